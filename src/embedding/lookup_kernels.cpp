// Pooled and plain lookups. Compiled once for each instruction set.
//
// A bag's sums stay in registers. A row that is too wide for them takes several passes, each over a
// few rows of the bag and the next columns.
#include <utility>

#include "embedding/row_codecs.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle::PESTLE_ISA {
namespace {

/// The most vectors of columns in one pass. Portable kernels are slow to compile.
constexpr int kMostVectors = kRegisters >= 16 ? 8 : 2;

/// Codes are positive and biases mostly negative, so their separate sums grow and then cancel.
/// Joining them after this many rows keeps the rounding error near that of a plain sum.
constexpr Index kRowsBetweenBiases = 64;

/// Adds weighted rows in the order of their ids.
template <class Codec, int kVectors>
struct Sum {
    static constexpr bool kCountsPruned = true;

    PESTLE_INLINE void start() {
        biases = splat(0.0F);
        unroll<kVectors>([&](int v) PESTLE_INLINE_LAMBDA { values[v] = splat(0.0F); });
    }

    /// `each(take)` calls `take(vector, codes, count)` for each vector of the row.
    template <class Each>
    PESTLE_INLINE void add(const Codec& codec, const std::byte* scaling, const void* weights,
                           Index position, const Each& each) {
        F32 factor = splat(1.0F);
        if constexpr (kIsScaled<Codec>) {
            auto [scale, bias] = Codec::Scaler::load(scaling);
            if (weights != nullptr) [[unlikely]] {
                const F32 weight = splat(element<float>(weights, position));
                scale = scale * weight;
                bias = bias * weight;
            }
            factor = scale;
            biases = biases + bias;
        } else if (weights != nullptr) [[unlikely]] {
            factor = splat(element<float>(weights, position));
        }
        each([&](int v, const std::byte* codes, auto count) PESTLE_INLINE_LAMBDA {
            values[v] = multiply_add(factor, codec.load(codes, count), values[v]);
        });
    }

    /// Makes `values` all that there is to keep.
    PESTLE_INLINE void pause(const Codec& codec) {
        if constexpr (kIsScaled<Codec>) {
            const F32 bias = codec.times_unit(Codec::Scaler::all_biases(biases));
            unroll<kVectors>([&](int v) PESTLE_INLINE_LAMBDA { values[v] = values[v] + bias; });
            biases = splat(0.0F);
        }
    }

    PESTLE_INLINE void finish(const Codec& codec, Pooling pooling, Index rows) {
        if (pooling == Pooling::mean) [[unlikely]] {
            const F32 share = splat(1.0F / static_cast<float>(greater(rows, 1)));
            unroll<kVectors>([&](int v) PESTLE_INLINE_LAMBDA { values[v] = values[v] * share; });
            biases = biases * share;
        }
        unroll<kVectors>([&](int v) PESTLE_INLINE_LAMBDA {
            if constexpr (kIsScaled<Codec>) {
                values[v] = codec.settle(values[v], Codec::Scaler::all_biases(biases));
            } else {
                values[v] = codec.settle(values[v]);
            }
        });
    }

    F32 biases;
    F32 values[kVectors];
};

/// Keeps each column's greatest value, or its first NaN.
template <class Codec, int kVectors>
struct Max {
    static constexpr bool kCountsPruned = false;

    PESTLE_INLINE void start() {
        unroll<kVectors>([&](int v) PESTLE_INLINE_LAMBDA {
            values[v] = as_float(splat(kSignBit | kInfinityBits));
        });
    }

    template <class Each>
    PESTLE_INLINE void add(const Codec& codec, const std::byte* scaling, const void* /*weights*/,
                           Index /*position*/, const Each& each) {
        const RowReader<Codec> read(codec, scaling);
        each([&](int v, const std::byte* codes, auto count) PESTLE_INLINE_LAMBDA {
            const F32 next = max(values[v], read(codes, count));
            values[v] = as_float(select(is_nan(values[v]), as_bits(values[v]), as_bits(next)));
        });
    }

    PESTLE_INLINE void pause(const Codec& /*codec*/) {}

    PESTLE_INLINE void finish(const Codec& codec, Pooling /*pooling*/, Index rows) {
        unroll<kVectors>([&](int v) PESTLE_INLINE_LAMBDA {
            values[v] = rows == 0 ? splat(0.0F) : codec.settle(values[v]);
        });
    }

    F32 values[kVectors];
};

PESTLE_INLINE std::uintptr_t address_of_row(const Lookup& lookup, Index position) {
    return reinterpret_cast<std::uintptr_t>(lookup.table) +
           element<std::uintptr_t>(lookup.ids, position) *
               static_cast<std::uintptr_t>(lookup.stride);
}

/// Prefetches later rows in the order of their bytes, `kBytes` at each step, whatever order the
/// passes read them in. Memory then has an even stream of requests for neighbouring lines.
template <Index kBytes>
class RowStream {
public:
    PESTLE_INLINE RowStream(const Lookup& lookup, Index position, Index steps)
        : position_(position + lookup.ahead), steps_(steps) {}

    PESTLE_INLINE void step(const Lookup& lookup) {
        if (--left_ == 0) {
            left_ = steps_;
            // A prefetch holds up the core until its address is translated, so they go in groups.
            if (position_ % kRowsTouched == 0) {
                unroll<kRowsTouched>([&](int i) PESTLE_INLINE_LAMBDA {
                    prefetch(address_of_row(lookup, position_ + i));
                });
            }
            address_ = address_of_row(lookup, position_++);
            // The scale and the bias are not among the steps' bytes.
            prefetch(address_, lookup.plan.bytes - kMostExtraBytes - 1);
            prefetch(address_, lookup.plan.bytes - 1);
        }
        unroll<ceil_div(kBytes, kCacheLine)>(
            [&](Index line) PESTLE_INLINE_LAMBDA { prefetch(address_, line * kCacheLine); });
        address_ += kBytes;
    }

private:
    static constexpr Index kMostExtraBytes = 11;

    std::uintptr_t address_ = 0;
    Index position_;
    Index steps_;
    Index left_ = 1;
};

enum class Width : std::uint8_t { below_vector, one_pass, passes };

/// The one loop behind every pooled lookup. The last pass overlaps the one before, and so does the
/// last vector of a single pass, so that no load needs a mask.
template <class Codec, template <class, int> class Pool, int kVectors, Width kWidth>
bool pool_bags(const Lookup& given, Pooling pooling, const Index* offsets,
               const RowsOfFloats<std::byte>& rows) {
    constexpr bool kHasPasses = kWidth == Width::passes;
    constexpr Index kStep = kLanes * Codec::kBits / 8;
    constexpr Index kColumns = Index{kVectors} * kLanes;
    constexpr Index kRun = kHasPasses         ? kRowsInPass
                           : kIsScaled<Codec> ? kRowsBetweenBiases
                                              : INT64_MAX / 2;
    // Copies, which no store to the output can change.
    const Lookup lookup = given;
    const RowsOfFloats<std::byte> out = rows;
    const Codec codec(lookup.plan);
    const Index width = lookup.plan.width;
    const Index whole_bytes = round_up(width, ceil_div(8, Codec::kBits));
    const Index passes = kHasPasses ? ceil_div(width, kColumns) : 1;
    // Within a pass, the column of the last vector.
    const Index last = kHasPasses ? kColumns - kLanes : greater(whole_bytes - kLanes, 0);
    const Index last_codes = last * Codec::kBits / 8;
    std::conditional_t<kWidth == Width::below_vector, Index, Whole> count{};
    if constexpr (kWidth == Width::below_vector) count = width;

    Index first = offsets[0] - lookup.first;
    // NOLINTNEXTLINE(misc-const-correctness): only kernels with passes use it.
    RowStream<kVectors * kStep> stream(lookup, first, passes);
    std::byte* target = out.first;
    for (const Index* offset = offsets + 1; offset != offsets + 1 + out.count;
         ++offset, target += out.stride) {
        const Index begin = first;
        const Index end = *offset - lookup.first;
        Index skipped = 0;
        Pool<Codec, kVectors> pool;
        pool.start();
        do {
            const Index stop = lesser(end, first + kRun);
            for (Index pass = 0; pass < passes; ++pass) {
                const Index column =
                    kHasPasses ? lesser(pass * kColumns, whole_bytes - kColumns) : 0;
                const Index start = lookup.plan.codes + column * Codec::kBits / 8;
                const std::byte* table = lookup.table + start;
                const Index scaling = lookup.plan.scaling - start;
                if constexpr (kHasPasses) {
                    pool.start();
                    if (first != begin) {
                        unroll<kVectors>([&](Index v) PESTLE_INLINE_LAMBDA {
                            pool.values[v] =
                                load_f32(lookup.carried + pass * kColumns + v * kLanes);
                        });
                    }
                }
                for (Index i = first; i < stop; ++i) {
                    if constexpr (kHasPasses) {
                        stream.step(lookup);
                    } else {
                        const std::uintptr_t later = address_of_row(lookup, i + lookup.ahead);
                        unroll<ceil_div(kVectors * kStep + (kIsScaled<Codec> ? 1 : 0), kCacheLine)>(
                            [&](Index line)
                                PESTLE_INLINE_LAMBDA { prefetch(later, line * kCacheLine); });
                        prefetch(later, lookup.plan.bytes - 1);
                    }
                    const auto id = element<Index>(lookup.ids, i);
                    if (!is_below(id, lookup.rows)) [[unlikely]] {
                        if (id >= 0 || id < given.lowest_id) return false;
                        if (pass == 0 && (id == kPaddingId || !pool.kCountsPruned)) ++skipped;
                        continue;
                    }
                    const std::byte* codes = table + id * lookup.stride;
                    pool.add(codec, codes + scaling, lookup.weights, i,
                             [&](const auto& take) PESTLE_INLINE_LAMBDA {
                                 unroll<kVectors - 1>([&](int v) PESTLE_INLINE_LAMBDA {
                                     take(v, codes + v * kStep, Whole{});
                                 });
                                 take(kVectors - 1, codes + last_codes, count);
                             });
                }
                if (stop < end) {
                    pool.pause(codec);
                    if constexpr (kHasPasses) {
                        unroll<kVectors>([&](Index v) PESTLE_INLINE_LAMBDA {
                            store(lookup.carried + pass * kColumns + v * kLanes, pool.values[v]);
                        });
                    }
                    continue;
                }
                pool.finish(codec, pooling, end - begin - skipped);
                std::byte* part = target + 4 * column;
                unroll<kVectors - 1>([&](Index v) PESTLE_INLINE_LAMBDA {
                    store_floats(part, v * kLanes, pool.values[v], Whole{});
                });
                constexpr bool kIsAlwaysWhole = Codec::kBits >= 8 && kWidth != Width::below_vector;
                if (kIsAlwaysWhole || column + last + kLanes <= width) [[likely]] {
                    store_floats(part, last, pool.values[kVectors - 1], Whole{});
                } else {
                    store_floats(part, last, pool.values[kVectors - 1], width - column - last);
                }
            }
            first = stop;
        } while (first < end);
    }
    return true;
}

template <class Codec, int kVectors = kMostVectors>
EmbeddingKernels::Pool sum_kernel(Index vectors, bool has_passes) {
    if constexpr (kVectors > 1) {
        if (vectors < kVectors) return sum_kernel<Codec, kVectors - 1>(vectors, has_passes);
    }
    if constexpr (2 * kVectors > kMostVectors) {
        if (has_passes) return pool_bags<Codec, Sum, kVectors, Width::passes>;
    }
    return pool_bags<Codec, Sum, kVectors, Width::one_pass>;
}

template <class Codec>
EmbeddingKernels::Pool choose_kernel(Index width, Pooling pooling) {
    if (pooling == Pooling::max) {
        if (width < kLanes) return pool_bags<Codec, Max, 1, Width::below_vector>;
        constexpr int kVectors = kMostVectors / 2;
        return width < Index{kVectors} * kLanes ? pool_bags<Codec, Max, 1, Width::passes>
                                                : pool_bags<Codec, Max, kVectors, Width::passes>;
    }
    if (width < kLanes) return pool_bags<Codec, Sum, 1, Width::below_vector>;
    const Index vectors = ceil_div(width, kLanes);
    const Index passes = ceil_div(vectors, kMostVectors);
    return sum_kernel<Codec>(ceil_div(vectors, passes), passes > 1);
}

template <class Codec>
bool pool(const Lookup& lookup, Pooling pooling, const Index* offsets,
          const RowsOfFloats<std::byte>& out) {
    return choose_kernel<Codec>(lookup.plan.width, pooling)(lookup, pooling, offsets, out);
}

/// The vectors that a plain lookup decodes in one turn of its loop.
constexpr int kReadVectors = kMostVectors / 2;

/// A row ends with `kVectors` vectors, of which the last overlaps the one before.
template <class Codec, int kVectors, class Count>
bool read_rows(const Lookup& given, Index position, const RowsOfFloats<std::byte>& out) {
    constexpr Index kStep = kLanes * Codec::kBits / 8;
    const Lookup lookup = given;
    const Codec codec(lookup.plan);
    const Index width = lookup.plan.width;
    const Index turns = (ceil_div(width, kLanes) - kVectors) / kReadVectors;
    const Index last = greater(round_up(width, ceil_div(8, Codec::kBits)) - kLanes, 0);
    const Index last_codes = lookup.plan.codes + last * Codec::kBits / 8;
    Count count{};
    if constexpr (std::is_same_v<Count, Index>) count = width;

    std::byte* target = out.first;
    const Index stride = out.stride;
    for (Index i = position - lookup.first, end = i + out.count; i < end; ++i, target += stride) {
        Index id = i;
        auto later = reinterpret_cast<std::uintptr_t>(target);
        if (lookup.ids != nullptr) [[likely]] {
            id = element<Index>(lookup.ids, i);
            later = address_of_row(lookup, i + lookup.ahead);
            prefetch(later, lookup.plan.bytes - 1);
        }
        if (!is_below(id, lookup.rows)) [[unlikely]] {
            if (id >= 0 || id < given.lowest_id) return false;
            for_each_vector(0, width, [&](Index column, auto lanes) PESTLE_INLINE_LAMBDA {
                store_floats(target, column, splat(0.0F), lanes);
            });
            continue;
        }
        const std::byte* row = lookup.table + id * lookup.stride;
        const RowReader<Codec> reader(codec, row + lookup.plan.scaling);
        const std::byte* codes = row + lookup.plan.codes;
        std::byte* floats = target;
        const auto decode = [&]<int kCount>(std::integral_constant<int, kCount>,
                                            Index prefetched) PESTLE_INLINE_LAMBDA {
            for (Index at = 0; at < prefetched; at += kCacheLine) prefetch(later, at);
            unroll<kCount>([&](Index v) PESTLE_INLINE_LAMBDA {
                store_floats(floats, v * kLanes, codec.settle(reader(codes + v * kStep, Whole{})),
                             Whole{});
            });
            codes += kCount * kStep;
            later += kCount * kStep;
            floats += Index{kCount} * kVectorBytes;
        };
        for (Index turn = 0; turn < turns; ++turn)
            decode(std::integral_constant<int, kReadVectors>{}, kReadVectors * kStep);
        decode(std::integral_constant<int, kVectors - 1>{},
               kVectors * kStep + (kIsScaled<Codec> ? 1 : 0));
        const F32 values = codec.settle(reader(row + last_codes, count));
        if ((Codec::kBits >= 8 && std::is_same_v<Count, Whole>) || last + kLanes <= width)
            [[likely]] {
            store_floats(target, last, values, Whole{});
        } else {
            store_floats(target, last, values, width - last);
        }
    }
    return true;
}

template <class Codec, int kVectors = kReadVectors>
bool read(const Lookup& lookup, Index position, const RowsOfFloats<std::byte>& out) {
    if constexpr (kVectors > 1) {
        if (ceil_div(lookup.plan.width, kLanes) % kReadVectors != kVectors % kReadVectors)
            return read<Codec, kVectors - 1>(lookup, position, out);
    } else if (lookup.plan.width < kLanes) {
        return read_rows<Codec, 1, Index>(lookup, position, out);
    }
    return read_rows<Codec, kVectors, Whole>(lookup, position, out);
}

template <int kNumber = 0>
void install(EmbeddingKernels& kernels) {
    using Codec = decltype(codec_for<static_cast<RowCodec>(kNumber)>({}));
    kernels.pool[kNumber] = pool<Codec>;
    kernels.read[kNumber] = read<Codec>;
    if constexpr (kNumber + 1 < kRowCodecs) install<kNumber + 1>(kernels);
}

}  // namespace

void install_lookup_kernels(KernelTable& table) {
    install(table.embedding);
}

}  // namespace pestle::PESTLE_ISA
