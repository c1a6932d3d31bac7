// Arithmetic on segments. Compiled once for each instruction set.
//
// Each kernel is written over a `Number`, whose values are vectors for the 32-bit types and single
// numbers for the 64-bit ones.
#include <cmath>
#include <type_traits>

#include "runtime/kernel_table.hpp"
#include "simd/math.hpp"

namespace pestle::PESTLE_ISA {
namespace {

template <class T>
struct Vectors {
    using Element = T;
    using Value = decltype(splat(T{}));
    static constexpr int kCount = kLanes;

    PESTLE_INLINE static Value all(T value) { return splat(value); }
    PESTLE_INLINE static Value from_bits(I32 bits) {
        if constexpr (std::is_same_v<T, float>) {
            return as_float(bits);
        } else {
            return bits;
        }
    }
    template <class Count>
    PESTLE_INLINE static Value load(const void* array, Index index, Count count) {
        return from_bits(as_bits(load_floats(array, index, count)));
    }
    template <class Count>
    PESTLE_INLINE static void save(void* array, Index index, Value value, Count count) {
        if constexpr (std::is_same_v<T, float>) {
            store_floats(array, index, value, count);
        } else {
            store_floats(array, index, as_float(value), count);
        }
    }
};

template <class T>
struct Singles {
    using Element = T;
    using Value = T;
    static constexpr int kCount = 1;

    PESTLE_INLINE static T all(T value) { return value; }
    template <class Count>
    PESTLE_INLINE static T load(const void* array, Index index, Count /*count*/) {
        return element<T>(array, index);
    }
    template <class Count>
    PESTLE_INLINE static void save(void* array, Index index, T value, Count /*count*/) {
        set_element(array, index, value);
    }
};

PESTLE_INLINE double multiply_add(double a, double b, double c) {
    return a * b + c;
}
PESTLE_INLINE double max(double a, double b) {
    return a > b ? a : b;
}
PESTLE_INLINE double exponential(double x) {
    return std::exp(x);
}
PESTLE_INLINE F32 exponential(F32 x) {
    return exp2(x * splat(kLog2E));
}

template <class Number>
PESTLE_INLINE const std::byte* advance(const void* array, Index elements) {
    return static_cast<const std::byte*>(array) +
           elements * Index{sizeof(typename Number::Element)};
}

template <class Number, bool kMultiplies>
void zip_elements(const void* a, const void* b, void* out, Index count) {
    for_each_vector<Number::kCount>(0, count, [&](Index i, auto lanes) PESTLE_INLINE_LAMBDA {
        const auto left = Number::load(a, i, lanes);
        const auto right = Number::load(b, i, lanes);
        Number::save(out, i, kMultiplies ? left * right : left + right, lanes);
    });
}

/// Sums rows in blocks, each in passes that keep some columns in registers. The passes jump about,
/// so they prefetch the memory after the block in order.
template <class Number, bool kIsWeighted>
PESTLE_INLINE void sum_rows(const WeightedRows& rows, void* out) {
    using Element = typename Number::Element;
    constexpr Index kBlockRows = 32;
    constexpr int kVectors = 4;
    Index first = 0;
    do {
        const Index end = lesser(rows.count, first + kBlockRows);
        auto ahead = reinterpret_cast<std::uintptr_t>(rows.first) +
                     static_cast<std::uintptr_t>(end * rows.stride) * sizeof(Element);
        const auto pass = [&]<int kTaken>(std::integral_constant<int, kTaken>, Index column,
                                          auto lanes) PESTLE_INLINE_LAMBDA {
            constexpr Index kBytes = Index{kTaken} * Number::kCount * Index{sizeof(Element)};
            typename Number::Value sums[kTaken];
            unroll<kTaken>([&](int v) PESTLE_INLINE_LAMBDA { sums[v] = Number::all(0); });
            for (Index row = first; row < end; ++row, ahead += kBytes) {
                unroll<kBytes / kCacheLine>(
                    [&](int line) PESTLE_INLINE_LAMBDA { prefetch(ahead, line * kCacheLine); });
                unroll<kTaken>([&](int v) PESTLE_INLINE_LAMBDA {
                    const auto value = Number::load(
                        rows.first, row * rows.stride + column + Index{v} * Number::kCount, lanes);
                    if constexpr (kIsWeighted) {
                        sums[v] = multiply_add(Number::all(element<Element>(rows.weights, row)),
                                               value, sums[v]);
                    } else {
                        sums[v] = sums[v] + value;
                    }
                });
            }
            unroll<kTaken>([&](int v) PESTLE_INLINE_LAMBDA {
                const Index at = column + Index{v} * Number::kCount;
                Number::save(out, at, first == 0 ? sums[v] : Number::load(out, at, lanes) + sums[v],
                             lanes);
            });
        };
        Index column = 0;
        for (; column + kVectors * Number::kCount <= rows.width;
             column += kVectors * Number::kCount) {
            pass(std::integral_constant<int, kVectors>{}, column, Whole{});
        }
        for_each_vector<Number::kCount>(column, rows.width,
                                        [&](Index at, auto lanes) PESTLE_INLINE_LAMBDA {
                                            pass(std::integral_constant<int, 1>{}, at, lanes);
                                        });
        first = end;
    } while (first < rows.count);
}

/// Up to a vector of the 32-bit elements from `index` to `end`, followed by `rest`. There are
/// `total` elements, so all but the last few loads can be whole ones.
PESTLE_INLINE I32 load_until(const void* array, Index index, Index end, Index total, I32 rest) {
    const F32 loaded = index + kLanes <= total ? load_floats(array, index, Whole{})
                                               : load_floats(array, index, total - index);
    return fill_rest(as_bits(loaded), lesser(end - index, kLanes), rest);
}

template <class Number>
void sum_segments(const SegmentRun& given, const void* values, Index total, Index width,
                  void* out) {
    const SegmentRun run = given;
    for (Index segment = run.begin; segment < run.end; ++segment) {
        const Index first = run.offsets[segment];
        const Index end = run.offsets[segment + 1];
        if constexpr (Number::kCount > 1) {
            if (width == 1) {
                auto sum = Number::from_bits(load_until(values, first, end, total, splat(0)));
                for (Index i = first + kLanes; i < end; i += kLanes)
                    sum = sum + Number::from_bits(load_until(values, i, end, total, splat(0)));
                set_element(out, segment, first_lane(sum_of_lanes(sum)));
                continue;
            }
        }
        sum_rows<Number, false>({advance<Number>(values, first * width), end - first, width, width},
                                const_cast<std::byte*>(advance<Number>(out, segment * width)));
    }
}

template <class Number>
void weigh(const WeightedRows& given, void* sum) {
    const WeightedRows rows = given;
    sum_rows<Number, true>(rows, sum);
}

/// The softmax of the floats from `first` to `end`.
PESTLE_INLINE void softmax_of_run(const void* values, Index first, Index end, Index total,
                                  void* out) {
    const I32 lowest = splat(kSignBit | kInfinityBits);
    const auto load = [&](Index i) PESTLE_INLINE_LAMBDA {
        return as_float(load_until(values, i, end, total, lowest));
    };
    F32 peak = as_float(lowest);
    for (Index i = first; i < end; i += kLanes) peak = max(peak, load(i));
    peak = as_float(fold(as_bits(peak), [](I32 a, I32 b) PESTLE_INLINE_LAMBDA {
        return as_bits(max(as_float(a), as_float(b)));
    }));
    F32 sum = splat(0.0F);
    F32 last = sum;
    const Index tail = end - (end - first) % kLanes;
    for (Index i = first; i < end; i += kLanes) {
        last = exponential(load(i) - peak);
        sum = sum + last;
        if (i < tail) store_floats(out, i, last, Whole{});
    }
    const F32 share = splat(1.0F) / sum_of_lanes(sum);
    for (Index i = first; i < tail; i += kLanes)
        store_floats(out, i, load_floats(out, i, Whole{}) * share, Whole{});
    if (tail < end) store_floats(out, tail, last * share, end - tail);
}

template <class Number>
void softmax(const SegmentRun& given, const void* values, Index total, Index width, void* out) {
    const SegmentRun run = given;
    for (Index segment = run.begin; segment < run.end; ++segment) {
        const Index first = run.offsets[segment] * width;
        const Index end = run.offsets[segment + 1] * width;
        if (first == end) continue;
        if (Number::kCount > 1 && width == 1) {
            softmax_of_run(values, first, end, total, out);
            continue;
        }
        for_each_vector<Number::kCount>(
            first, first + width, [&](Index top, auto lanes) PESTLE_INLINE_LAMBDA {
                auto peak = Number::load(values, top, lanes);
                for (Index i = top + width; i < end; i += width)
                    peak = max(peak, Number::load(values, i, lanes));
                auto sum = Number::all(0);
                for (Index i = top; i < end; i += width) {
                    const auto power = exponential(Number::load(values, i, lanes) - peak);
                    Number::save(out, i, power, lanes);
                    sum = sum + power;
                }
                const auto share = Number::all(1) / sum;
                for (Index i = top; i < end; i += width)
                    Number::save(out, i, Number::load(out, i, lanes) * share, lanes);
            });
    }
}

template <class Number>
PESTLE_INLINE void install(ArithmeticKernels& kernels) {
    kernels.add = zip_elements<Number, false>;
    kernels.multiply = zip_elements<Number, true>;
    kernels.sum = sum_segments<Number>;
    if constexpr (std::is_floating_point_v<typename Number::Element>) {
        kernels.softmax = softmax<Number>;
        kernels.weigh = weigh<Number>;
    }
}

}  // namespace

void install_arithmetic_kernels(KernelTable& table) {
    install<Vectors<float>>(table.jagged.float32);
    install<Singles<double>>(table.jagged.float64);
    install<Vectors<std::int32_t>>(table.jagged.int32);
    install<Singles<std::uint64_t>>(table.jagged.int64);
}

}  // namespace pestle::PESTLE_ISA
