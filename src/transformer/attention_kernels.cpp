// Attention with a running softmax. Compiled once for each instruction set.
//
// Each lane has a query. Keys and values are then only broadcast, so they need no packing or
// transposing, and the softmax needs no sums across lanes.
#include "runtime/kernel_table.hpp"
#include "simd/math.hpp"

namespace pestle::PESTLE_ISA {
namespace {

constexpr int kRows = 4;
constexpr int kMostVectors = kRegisters >= 32 ? 4 : kRegisters >= 16 ? 3 : 1;

/// 2^x, or zero where that no longer counts beside 1. Tiny shares would make products subnormal,
/// which some CPUs take a hundred cycles for.
PESTLE_INLINE F32 exp2_or_zero(F32 x) {
    const F32 power = exp2(x);
    return as_float(
        select(splat((127 - 60) << 23) > magnitude_bits(power), splat(0), as_bits(power)));
}

/// Numbers that are broadcast, as a matrix with any strides.
struct Scalars {
    const float* first;
    Index rows;
    Index row_stride;
    Index steps;
    Index step_stride;
};

/// Calls `finish(row, v, start(row, v) + sum over steps of a[row][step] * b[step][v])`. Up to a
/// multiple of kRows, further rows repeat the last.
template <int kVectors, class Start, class Finish>
PESTLE_INLINE void multiply(const Scalars& a, const float* b, const Start& start,
                            const Finish& finish) {
    for (Index row = 0; row < a.rows; row += kRows) {
        F32 sums[kRows][kVectors];
        Index offsets[kRows];
        unroll<kRows>([&](int i) PESTLE_INLINE_LAMBDA {
            offsets[i] = (lesser(row + i, a.rows - 1) - row) * a.row_stride;
            unroll<kVectors>([&](int v) PESTLE_INLINE_LAMBDA { sums[i][v] = start(row + i, v); });
        });
        Index at = row * a.row_stride;
        for (const float *line = b, *end = b + a.steps * kVectors * kLanes; line != end;
             line += Index{kVectors} * kLanes, at += a.step_stride) {
            F32 vectors[kVectors];
            unroll<kVectors>([&](Index v) PESTLE_INLINE_LAMBDA {
                vectors[v] = pinned(load_f32(line + v * kLanes));
            });
            unroll<kRows>([&](int i) PESTLE_INLINE_LAMBDA {
                const F32 scalar = broadcast<float>(a.first + at + offsets[i]);
                unroll<kVectors>([&](int v) PESTLE_INLINE_LAMBDA {
                    sums[i][v] = multiply_add(scalar, vectors[v], sums[i][v]);
                });
            });
        }
        unroll<kRows * kVectors>([&](int n) PESTLE_INLINE_LAMBDA {
            finish(row + n / kVectors, n % kVectors, sums[n / kVectors][n % kVectors]);
        });
    }
}

/// Calls `body(query, queries, column, lanes)` for each square of a matrix with `count` rows.
template <class Body>
PESTLE_INLINE void for_each_square(Index count, Index depth, const Body& body) {
    for (Index query = 0; query < count; query += kLanes) {
        for_each_vector(0, depth, [&](Index column, auto lanes) PESTLE_INLINE_LAMBDA {
            body(query, lesser(kLanes, count - query), column, lanes);
        });
    }
}

/// Writes the transpose of some queries, scaled for exp2. The last one fills its vector.
PESTLE_NOINLINE void load_queries(const HeadTask& task, Index first, Index count, float* target) {
    const Index width = round_up(count, kLanes);
    const F32 factor = splat(task.scale * kLog2E);
    for_each_square(
        count, task.depth,
        [&](Index query, Index queries, Index column, auto lanes) PESTLE_INLINE_LAMBDA {
            I32 square[kLanes];
            for (Index i = 0; i < kLanes; ++i)
                square[i] =
                    as_bits(load_floats(task.queries +
                                            (first + query + lesser(i, queries - 1)) * task.stride,
                                        column, lanes) *
                            factor);
            transpose(square);
            for (Index i = 0; i < kLanes; ++i)
                store(target + (column + i) * width + query, square[i]);
        });
}

/// Writes the transpose of `sums`, divided by each query's `total`.
PESTLE_NOINLINE void store_results(const HeadTask& task, Index first, Index count,
                                   const float* sums, const F32* totals) {
    const Index width = round_up(count, kLanes);
    for_each_square(
        count, task.depth,
        [&](Index query, Index queries, Index column, auto lanes) PESTLE_INLINE_LAMBDA {
            const F32 share = splat(1.0F) / totals[query / kLanes];
            I32 square[kLanes];
            for (Index i = 0; i < kLanes; ++i)
                square[i] = as_bits(
                    load_f32(sums + lesser(column + i, task.depth - 1) * width + query) * share);
            transpose(square);
            for (Index i = 0; i < queries; ++i)
                store_floats(task.out + (first + query + i) * task.out_stride, column,
                             as_float(square[i]), lanes);
        });
}

template <int kVectors>
void attend_queries(const HeadTask& given, Index first, Index count) {
    if constexpr (kVectors > 1) {
        if (count <= Index{kVectors - 1} * kLanes)
            return attend_queries<kVectors - 1>(given, first, count);
    }
    constexpr Index kWidth = Index{kVectors} * kLanes;
    const HeadTask task = given;
    float* queries = task.memory;
    float* sums = queries + round_up(task.depth, 16) * kWidth;
    float* scores = sums + round_up(task.depth, 16) * kWidth;
    const auto at = [](float* matrix, Index row, Index v)
                        PESTLE_INLINE_LAMBDA { return matrix + row * kWidth + v * kLanes; };
    load_queries(task, first, count, queries);

    const F32 lowest = as_float(splat(kSignBit | kInfinityBits));
    F32 peaks[kVectors];
    F32 totals[kVectors];
    unroll<kVectors>([&](int v) PESTLE_INLINE_LAMBDA {
        peaks[v] = lowest;
        totals[v] = splat(0.0F);
    });
    const Index end = task.causal ? first + count : task.length;
    for (Index key = 0; key < end; key += kKeysAtOnce) {
        const Index keys = lesser(kKeysAtOnce, end - key);
        multiply<kVectors>(
            {task.keys + key * task.stride, keys, task.stride, task.depth, 1}, queries,
            [](Index, int) PESTLE_INLINE_LAMBDA { return splat(0.0F); },
            [&](Index row, int v, F32 score)
                PESTLE_INLINE_LAMBDA { store(at(scores, row, v), score); });
        for (Index row = task.causal ? greater(first - key, 0) : keys; row < keys; ++row) {
            unroll<kVectors>([&](Index v) PESTLE_INLINE_LAMBDA {
                const Mask is_later =
                    splat(static_cast<std::int32_t>(key + row - first - v * kLanes)) >
                    lane_numbers();
                store(at(scores, row, v),
                      select(is_later, as_bits(lowest), load_i32(at(scores, row, v))));
            });
        }

        F32 decays[kVectors];
        unroll<kVectors>([&](int v) PESTLE_INLINE_LAMBDA { decays[v] = peaks[v]; });
        for (Index row = 0; row < keys; ++row) {
            unroll<kVectors>([&](int v) PESTLE_INLINE_LAMBDA {
                peaks[v] = max(peaks[v], load_f32(at(scores, row, v)));
            });
        }
        unroll<kVectors>([&](int v) PESTLE_INLINE_LAMBDA {
            decays[v] = exp2_or_zero(decays[v] - peaks[v]);
            F32 total = totals[v] * decays[v];
            for (Index row = 0; row < keys; ++row) {
                const F32 share = exp2_or_zero(load_f32(at(scores, row, v)) - peaks[v]);
                store(at(scores, row, v), share);
                total = total + share;
            }
            totals[v] = total;
        });
        multiply<kVectors>(
            {task.values + key * task.stride, task.depth, 1, keys, task.stride}, scores,
            [&](Index row, int v) PESTLE_INLINE_LAMBDA {
                return key == 0 ? splat(0.0F) : load_f32(at(sums, row, v)) * decays[v];
            },
            [&](Index row, int v, F32 sum) PESTLE_INLINE_LAMBDA { store(at(sums, row, v), sum); });
    }
    store_results(task, first, count, sums, totals);
}

void attend(const HeadTask& task) {
    // Tiles of like width, since a narrow one has too few sums to keep the multipliers busy.
    Index tiles = ceil_div(task.end - task.begin, Index{kMostVectors} * kLanes);
    for (Index first = task.begin; first < task.end; --tiles) {
        const Index count =
            lesser(round_up(ceil_div(task.end - first, tiles), kLanes), task.end - first);
        attend_queries<kMostVectors>(task, first, count);
        first += count;
    }
}

}  // namespace

void install_attention_kernels(KernelTable& table) {
    table.transformer.attend = attend;
}

}  // namespace pestle::PESTLE_ISA
