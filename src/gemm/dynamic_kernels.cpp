// Dynamic quantization of input rows. Compiled once for each instruction set.
//
// A row's codes span its least and greatest value, unless a few values dwarf the rest. Then the
// codes span the rest, and what those few exceed it by is listed and multiplied in float. To tell,
// the row is dealt into kClasses classes by position, whatever the vector width, so every CPU
// decides alike.
#include <cfloat>

#include "quantize/code_writer.hpp"
#include "runtime/kernel_table.hpp"
#include "simd/simd.hpp"

namespace pestle::PESTLE_ISA {
namespace {

constexpr int kClasses = 16;
constexpr int kClassVectors = kClasses / kLanes;

/// Shorter rows have too few values in a class for its peak to mean anything.
constexpr Index kShortestSplitRow = 128;
/// A row is split if its peak is this many times the median of its classes' peaks...
constexpr float kSplitRatio = 4.0F;
/// ...and its codes then reach this many times that median.
constexpr float kBulkRatio = 1.5F;

/// A row as it is to be quantized.
template <bool kScaled>
struct Row {
    const std::byte* values;
    const float* input_scales;
    Index count;

    template <class Count>
    PESTLE_INLINE F32 load(Index k, Count lanes) const {
        const F32 value = load_floats(values, k, lanes);
        if constexpr (kScaled) return value * load_floats(input_scales, k, lanes);
        return value;
    }
};

/// The span of a row's codes: from -below to above.
struct Span {
    float below;
    float above;
};

struct Survey {
    Span span;   ///< Not finite if the row is not.
    float bulk;  ///< If not negative, the magnitude beyond which values are outliers.
};

PESTLE_INLINE int count_bits(std::uint32_t bits) {
    bits -= (bits >> 1) & 0x5555U;
    bits = (bits & 0x3333U) + ((bits >> 2) & 0x3333U);
    bits = (bits + (bits >> 4)) & 0x0F0FU;
    return static_cast<int>((bits + (bits >> 8)) & 0x1FU);
}

PESTLE_INLINE int count_above(const I32 (&peaks)[kClassVectors], I32 level) {
    std::uint32_t above = 0;
    unroll<kClassVectors>(
        [&](int j) PESTLE_INLINE_LAMBDA { above |= lanes_of(peaks[j] > level) << (j * kLanes); });
    return count_bits(above);
}

/// The least peak that at most half of the classes exceed.
PESTLE_INLINE float median_peak(const I32 (&peaks)[kClassVectors]) {
    std::int32_t each[kClasses];
    unroll<kClassVectors>([&](Index j)
                              PESTLE_INLINE_LAMBDA { store(each + j * kLanes, peaks[j]); });
    std::int32_t median = kInfinityBits;
    for (const std::int32_t peak : each) {
        const bool is_high = count_above(peaks, splat(peak)) <= kClasses / 2;
        median = is_high && peak < median ? peak : median;
    }
    return first_lane(as_float(splat(median)));
}

template <bool kScaled>
PESTLE_INLINE Survey survey(const Row<kScaled>& row) {
    // On a float's bits, the signed maximum finds the greatest positive value and the unsigned one
    // the most negative. Unlike float comparisons, both keep a NaN. Two sets halve the latency.
    I32 positive[2 * kClassVectors];
    I32 negative[2 * kClassVectors];
    unroll<2 * kClassVectors>([&](int j) PESTLE_INLINE_LAMBDA {
        positive[j] = splat(0);
        negative[j] = splat(kSignBit);
    });
    const auto take = [&](int j, F32 value) PESTLE_INLINE_LAMBDA {
        positive[j] = max(positive[j], as_bits(value));
        negative[j] = max_unsigned(negative[j], as_bits(value));
    };
    Index k = 0;
    for (; k + Index{2} * kClasses <= row.count; k += Index{2} * kClasses) {
        unroll<2 * kClassVectors>(
            [&](int j) PESTLE_INLINE_LAMBDA { take(j, row.load(k + Index{j} * kLanes, Whole{})); });
    }
    unroll<2 * kClassVectors>([&](int j) PESTLE_INLINE_LAMBDA {
        const Index first = k + Index{j} * kLanes;
        if (first < row.count) take(j, row.load(first, lesser(kLanes, row.count - first)));
    });

    I32 peaks[kClassVectors];
    I32 above = splat(0);
    I32 below = splat(0);
    unroll<kClassVectors>([&](int j) PESTLE_INLINE_LAMBDA {
        const I32 up = max(positive[j], positive[j + kClassVectors]);
        const I32 down = max_unsigned(negative[j], negative[j + kClassVectors]) ^ splat(kSignBit);
        peaks[j] = max(up, down);
        above = max(above, up);
        below = max(below, down);
    });
    above = max_of_lanes(above);
    below = max_of_lanes(below);
    const I32 level = as_bits(as_float(max(above, below)) * splat(1 / kSplitRatio));
    const bool split = row.count >= kShortestSplitRow && count_above(peaks, level) <= kClasses / 2;
    return {{first_lane(as_float(below)), first_lane(as_float(above))},
            split ? kBulkRatio * median_peak(peaks) : -1};
}

/// Lists what lies outside `span`, and returns how many there are, or 0 if they are too many.
template <bool kScaled>
PESTLE_INLINE std::int32_t list_outliers(const Row<kScaled>& row, Span span, Outlier* outliers) {
    std::int32_t found = 0;
    for_each_vector(0, row.count, [&](Index k, auto lanes) PESTLE_INLINE_LAMBDA {
        const F32 value = row.load(k, lanes);
        const F32 excess = value - max(min(value, splat(span.above)), splat(-span.below));
        std::uint32_t outside = lanes_of(magnitude_bits(excess) > splat(0));
        if (outside == 0) return;
        float each[kLanes];
        store(each, excess);
        for (; outside != 0; outside &= outside - 1, ++found) {
            const int lane = count_bits((outside - 1) & ~outside);
            if (found < kMaxOutliers)
                outliers[found] = {static_cast<std::int32_t>(k + lane), each[lane]};
        }
    });
    return found <= kMaxOutliers ? found : 0;
}

PESTLE_INLINE float dot_product(const std::byte* values, const float* other, Index count) {
    F32 sums[4] = {splat(0.0F), splat(0.0F), splat(0.0F), splat(0.0F)};
    const auto add = [&](int j, Index k, auto lanes) PESTLE_INLINE_LAMBDA {
        sums[j] =
            multiply_add(load_floats(values, k, lanes), load_floats(other, k, lanes), sums[j]);
    };
    Index k = 0;
    for (; k + kVectorBytes <= count; k += kVectorBytes) {
        unroll<4>([&](int j) PESTLE_INLINE_LAMBDA { add(j, k + Index{j} * kLanes, Whole{}); });
    }
    for_each_vector(k, count,
                    [&](Index at, auto lanes) PESTLE_INLINE_LAMBDA { add(0, at, lanes); });
    return first_lane(sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3])));
}

template <bool kScaled>
PESTLE_INLINE bool quantize_rows_as(const FloatRows job) {
    // Rows are surveyed a few at a time, so that the latency of one's reductions and divisions
    // overlaps the next one's loads.
    constexpr Index kBatch = 4;
    const auto row_at = [&](Index i) PESTLE_INLINE_LAMBDA {
        return Row<kScaled>{job.source + i * job.source_stride, job.input_scales, job.count};
    };
    bool any_outliers = false;
    for (Index first = 0; first < job.rows; first += kBatch) {
        const Index last = lesser(first + kBatch, job.rows);
        Span spans[kBatch];
        float inverses[kBatch];
        for (Index i = first; i < last; ++i) {
            const Row<kScaled> row = row_at(i);
            auto [span, bulk] = survey(row);
            RowTerms terms{};
            if (job.common != nullptr)
                terms.projection = dot_product(row.values, job.common, row.count);
            const bool is_finite = span.below <= FLT_MAX && span.above <= FLT_MAX;
            if (is_finite && bulk >= 0) {
                const Span inner{span.below < bulk ? span.below : bulk,
                                 span.above < bulk ? span.above : bulk};
                terms.outliers = list_outliers(row, inner, job.outliers + i * kMaxOutliers);
                if (terms.outliers > 0) span = inner;
                any_outliers |= terms.outliers > 0;
            }
            // Adding the least normal float keeps the inverse of a row of zeros finite.
            const float scale = span.below * (1.0F / 255) + span.above * (1.0F / 255);
            const float inverse = 1 / (scale + FLT_MIN);
            terms.scale = is_finite ? (scale > 0 ? scale + FLT_MIN : 0) : scale * 0;
            terms.zero_point =
                is_finite ? static_cast<std::int32_t>(span.below * inverse + 0.5F) : 0;
            job.terms[i] = terms;
            spans[i - first] = span;
            inverses[i - first] = inverse;
        }
        for (Index i = first; i < last; ++i) {
            const Row<kScaled> row = row_at(i);
            const F32 inverse = splat(inverses[i - first]);
            const auto write = [&](const auto& value) PESTLE_INLINE_LAMBDA {
                write_codes(job.target + i * job.target_stride, row.count, job.terms[i].zero_point,
                            splat(0), [&](Index k, auto lanes) PESTLE_INLINE_LAMBDA {
                                return round_to_int(value(row.load(k, lanes)) * inverse);
                            });
            };
            if (job.terms[i].outliers == 0) {
                write([](F32 value) PESTLE_INLINE_LAMBDA { return value; });
            } else {
                const F32 low = splat(-spans[i - first].below);
                const F32 high = splat(spans[i - first].above);
                write([&](F32 value) PESTLE_INLINE_LAMBDA { return max(min(value, high), low); });
            }
        }
    }
    return any_outliers;
}

bool quantize_rows(const FloatRows& job) {
    return job.input_scales != nullptr ? quantize_rows_as<true>(job) : quantize_rows_as<false>(job);
}

}  // namespace

void install_dynamic_kernels(KernelTable& table) {
    table.gemm.quantize_rows = quantize_rows;
}

}  // namespace pestle::PESTLE_ISA
