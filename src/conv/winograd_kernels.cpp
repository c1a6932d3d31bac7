// Winograd's F(4 x 4, 3 x 3) in exact integers. Compiled once for each instruction set.
//
// It needs a quarter of the products, and without an 8-bit dot instruction 16-bit products are
// about as fast as 8-bit ones. With the fractions moved to the last step, transformed inputs (up to
// 68 x 255) and weights (49 x 128) fit 16 bits, and that step gives 576 times each sum, modulo
// 2^32. The odd factor has an inverse there, so sums within 2^25 come out whole.
//
// Transformed weights would take eight times the memory, so they are made on the way, in cache.
#include "gemm/tile.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle::PESTLE_ISA {

#ifdef PESTLE_HAS_PAIR_PRODUCTS
namespace {

constexpr int kIn = kWinogradIn;
constexpr int kOut = kWinogradOut;
constexpr Index kRowBytes = Index{2} * kVectorBytes;
constexpr Index kChunkBytes = kWinogradSteps * kRowBytes;
constexpr int kTallest = 6;

PESTLE_INLINE void transform_inputs(I16 (&d)[kIn]) {
    const I16 even = d[4] - shift_left<2>(d[2]);
    const I16 odd = d[3] - shift_left<2>(d[1]);
    const I16 even_step = d[4] - d[2];
    const I16 odd_step = shift_left<1>(d[3] - d[1]);
    d[0] = shift_left<2>(d[0] - d[2]) + even_step;
    d[5] = d[5] - d[3] - (odd_step + odd_step);
    d[1] = even + odd;
    d[2] = even - odd;
    d[3] = even_step + odd_step;
    d[4] = even_step - odd_step;
}

/// The taps as a polynomial at 0, 1, -1, 2, -2 and infinity.
PESTLE_INLINE I16 transform_weights(int position, I16 a, I16 b, I16 c) {
    if (position == 0) return a;
    if (position == 5) return c;
    const I16 even = position <= 2 ? a + c : a + shift_left<2>(c);
    const I16 odd = position <= 2 ? b : b + b;
    return position % 2 != 0 ? even + odd : even - odd;
}

/// Leaves 24 >> kOutputShifts times each output in the first four.
constexpr int kOutputShifts[kOut] = {0, 1, 2, 2};
PESTLE_INLINE void transform_sums(I32 (&m)[kIn]) {
    const I32 near_sum = m[1] + m[2];
    const I32 near_difference = m[1] - m[2];
    const I32 far_sum = m[3] + m[4];
    const I32 far_difference = m[3] - m[4];
    const I32 six = pinned(splat(6));
    m[0] = m[0] * six + far_sum - shift_left<2>(near_sum);
    m[1] = far_difference - near_difference - near_difference;
    m[2] = far_sum - near_sum;
    m[3] = m[5] * six + far_difference + far_difference - near_difference;
}

void transform_tile(const std::byte* const* pixels, Index channels, std::byte* target,
                    Index position_stride) {
    for_each_vector<2 * kLanes>(0, channels, [&](Index first, auto count) PESTLE_INLINE_LAMBDA {
        I16 columns[kIn][kIn];
        for (Index i = 0; i < kIn; ++i) {
            I16 row[kIn];
            unroll<kIn>([&](Index j) PESTLE_INLINE_LAMBDA {
                const std::byte* source = pixels[i * kIn + j] + first;
                if constexpr (std::is_same_v<decltype(count), Whole>) {
                    row[j] = halves_of_u8(load_elements<2>(source, count));
                } else {
                    row[j] = halves_of_u8(load_first(source, count));
                }
            });
            transform_inputs(row);
            unroll<kIn>([&](Index j) PESTLE_INLINE_LAMBDA { columns[j][i] = row[j]; });
        }
        for (Index j = 0; j < kIn; ++j) {
            I16 column[kIn];
            unroll<kIn>([&](Index i) PESTLE_INLINE_LAMBDA { column[i] = columns[j][i]; });
            transform_inputs(column);
            unroll<kIn>([&](Index i) PESTLE_INLINE_LAMBDA {
                store(target + (i * kIn + j) * position_stride + 2 * first, as_bits(column[i]));
            });
        }
    });
}

/// Writes one row of positions, as [position][step][output].
template <int kRow>
PESTLE_NOINLINE void transform_chunk(const std::byte* weights, Index block_bytes, Index steps,
                                     std::byte* target) {
    for (Index step = 0; step < steps; ++step) {
        unroll<2>([&](Index v) PESTLE_INLINE_LAMBDA {
            const std::byte* taps = weights + step * kWinogradStepBytes +
                                    v * kLanes / kGroupColumns * block_bytes +
                                    v * kLanes % kGroupColumns * 2;
            const auto tap = [&](Index n) PESTLE_INLINE_LAMBDA {
                return halves_of_s8(load_elements<2>(taps + n * 2 * kGroupColumns, Whole{}));
            };
            I16 row[3];
            unroll<3>([&](Index j) PESTLE_INLINE_LAMBDA {
                row[j] = transform_weights(kRow, tap(j), tap(3 + j), tap(6 + j));
            });
            unroll<kIn>([&](int j) PESTLE_INLINE_LAMBDA {
                store(target + j * kChunkBytes + step * kRowBytes + v * kVectorBytes,
                      as_bits(transform_weights(j, row[0], row[1], row[2])));
            });
        });
    }
}

struct HalfDot : DefaultTile {
    using Sum = I32;
    static constexpr int kUnitBytes = 4;
    static constexpr int kRowStepBytes = 4;
    static constexpr int kPhases = 1;

    PESTLE_INLINE static I32 weights(const std::byte* address, int /*phase*/) {
        return load_i32(address);
    }
    PESTLE_INLINE static I32 input(const std::byte* address, int /*phase*/) {
        return broadcast<std::int32_t>(address);
    }
    PESTLE_INLINE static I32 accumulate(I32 sum, I32 input, I32 weights) {
        return pinned(sum + dot_s16(input, weights));
    }
};

/// Sums go on from the output if `start` is set.
struct CarriedEnds {
    template <int kRows, int kVectors>
    PESTLE_INLINE static void start(const Strip& strip, Index row, I32 (&sums)[kRows][kVectors]) {
        for_each_sum<kRows, kVectors>([&](Index i, Index j) PESTLE_INLINE_LAMBDA {
            sums[i][j] = strip.start != nullptr
                             ? load_i32(strip.out + (row + i) * kRowBytes + j * kVectorBytes)
                             : splat(0);
        });
    }
    template <int kRows, int kVectors>
    PESTLE_INLINE static void finish(const Strip& strip, Index row,
                                     const I32 (&sums)[kRows][kVectors]) {
        std::byte* out = strip.out + row * kRowBytes;
        for_each_sum<kRows, kVectors>([&](Index i, Index j) PESTLE_INLINE_LAMBDA {
            store(out + i * kRowBytes + j * kVectorBytes, sums[i][j]);
        });
    }
};

void finish_tiles(const WinogradStrip& job, const std::byte* products, Index position_stride) {
    constexpr std::uint32_t kInverseOfNine = 0x38E38E39;
    const I32 zero_point = splat(job.zero_point);
    const Index row_stride = job.tiles * kOut * kRowBytes;
    for (Index n = 0; n < 2 * job.tiles; ++n) {
        I32 columns[kOut][kIn];
        for (Index i = 0; i < kIn; ++i) {
            I32 row[kIn];
            unroll<kIn>([&](Index j) PESTLE_INLINE_LAMBDA {
                row[j] = load_i32(products + (i * kIn + j) * position_stride + n * kVectorBytes);
            });
            transform_sums(row);
            unroll<kOut>([&](Index j) PESTLE_INLINE_LAMBDA { columns[j][i] = row[j]; });
        }
        const I32 excess = load_i32(job.weight_sums + n % 2 * kLanes) * zero_point;
        std::byte* sums = job.sums + n / 2 * kOut * kRowBytes + n % 2 * kVectorBytes;
        unroll<kOut>([&](Index j) PESTLE_INLINE_LAMBDA {
            transform_sums(columns[j]);
            unroll<kOut>([&](Index i) PESTLE_INLINE_LAMBDA {
                const I32 factor = splat(static_cast<std::int32_t>(
                    kInverseOfNine << (kOutputShifts[i] + kOutputShifts[j])));
                store(sums + i * row_stride + j * kRowBytes,
                      shift_right_signed<6>(columns[j][i] * factor) - excess);
            });
        });
    }
}

void multiply_transformed(const WinogradStrip& job) {
    static constexpr decltype(&transform_chunk<0>) kTransforms[kIn] = {
        transform_chunk<0>, transform_chunk<1>, transform_chunk<2>,
        transform_chunk<3>, transform_chunk<4>, transform_chunk<5>};
    static constexpr Product::Tile kTiles[kTallest] = {
        run_tiles<HalfDot, CarriedEnds, 1, 2>, run_tiles<HalfDot, CarriedEnds, 2, 2>,
        run_tiles<HalfDot, CarriedEnds, 3, 2>, run_tiles<HalfDot, CarriedEnds, 4, 2>,
        run_tiles<HalfDot, CarriedEnds, 5, 2>, run_tiles<HalfDot, CarriedEnds, 6, 2>};
    const Index runs = ceil_div(job.tiles, kTallest);
    const Index height = job.tiles / runs;
    const Index tall_rows = job.tiles % runs * (height + 1);
    const Index block_bytes = job.steps * kWinogradStepBytes;
    std::byte* const products = job.spare + kIn * kChunkBytes;
    const Index products_stride = (job.tiles | 1) * kRowBytes;

    // The tiles fetch the codes that come next, a little with each step.
    Strip strip{.a_stride = job.tile_stride,
                .step_stride = kRowBytes,
                .ahead_step = ceil_div(kWinogradStepBytes, kWinogradPositions * runs)};
    for (Index first = 0; first < job.steps; first += kWinogradSteps) {
        const std::byte* codes = job.weights + first * kWinogradStepBytes;
        strip.steps = lesser(kWinogradSteps, job.steps - first);
        strip.start = first != 0 ? job.weight_sums : nullptr;
        strip.ahead = reinterpret_cast<std::uintptr_t>(codes + strip.steps * kWinogradStepBytes);
        for (Index position = 0; position < kWinogradPositions; ++position) {
            if (position % kIn == 0)
                kTransforms[position / kIn](codes, block_bytes, strip.steps, job.spare);
            strip.b = job.spare + position % kIn * kChunkBytes;
            const auto run = [&](Index begin, Index end, Index rows) PESTLE_INLINE_LAMBDA {
                if (begin == end) return;
                strip.a = job.inputs + position * job.position_stride + begin * job.tile_stride +
                          4 * first;
                strip.out = products + position * products_stride + begin * kRowBytes;
                strip.rows = end - begin;
                kTiles[rows - 1](strip);
                strip.ahead +=
                    static_cast<std::uintptr_t>(strip.rows / rows * strip.steps * strip.ahead_step);
            };
            run(0, tall_rows, height + 1);
            run(tall_rows, job.tiles, height);
        }
    }
    finish_tiles(job, products, products_stride);
}

}  // namespace
#endif

void install_winograd_kernels([[maybe_unused]] KernelTable& table) {
#ifdef PESTLE_HAS_PAIR_PRODUCTS
    table.conv.transform_tile = transform_tile;
    table.conv.multiply_transformed = multiply_transformed;
#endif
}

}  // namespace pestle::PESTLE_ISA
