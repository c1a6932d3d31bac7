// Dynamic quantization of input rows. Compiled once for each instruction set.
#include <type_traits>

#include "gemm/row_scaling.hpp"
#include "quantize/code_writer.hpp"
#include "runtime/kernel_table.hpp"
#include "simd/simd.hpp"

namespace pestle::PESTLE_ISA {
namespace {

constexpr int kClassVectors = kClasses / kLanes;

/// A row as it is to be quantized.
template <bool kScaled>
struct Row {
    const std::byte* values;
    const float* input_scales;
    Index count;

    template <class Count>
    [[nodiscard]] PESTLE_INLINE F32 load(Index k, Count lanes) const {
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

/// The greatest magnitudes above and below zero in each class, as bits, for a batch of rows.
struct Peaks {
    I32 above[kClassVectors][kLanes];
    I32 below[kClassVectors][kLanes];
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
PESTLE_INLINE float median_peak(const Peaks& batch, Index slot) {
    I32 peaks[kClassVectors];
    unroll<kClassVectors>([&](int j) PESTLE_INLINE_LAMBDA {
        peaks[j] = max(batch.above[j][slot], batch.below[j][slot]);
    });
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
PESTLE_INLINE void survey(const Row<kScaled>& row, Peaks& peaks, Index slot) {
    // On a float's bits, the signed maximum finds the greatest positive value and the unsigned one
    // the most negative. Unlike float comparisons, both keep a NaN.
    I32 positive[kClassVectors];
    I32 negative[kClassVectors];
    unroll<kClassVectors>([&](int j) PESTLE_INLINE_LAMBDA {
        positive[j] = splat(0);
        negative[j] = splat(kSignBit);
    });
    const auto take = [&](int j, I32 up, I32 down) PESTLE_INLINE_LAMBDA {
        positive[j] = max(positive[j], up);
        negative[j] = max_unsigned(negative[j], down);
    };
    Index k = 0;
    for (; k + Index{4} * kClasses <= row.count; k += Index{4} * kClasses) {
        unroll<kClassVectors>([&](int j) PESTLE_INLINE_LAMBDA {
            I32 v[4];
            unroll<4>([&](Index i) PESTLE_INLINE_LAMBDA {
                v[i] = as_bits(row.load(k + i * kClasses + Index{j} * kLanes, Whole{}));
            });
            take(j, max(max(v[0], v[1]), max(v[2], v[3])),
                 max_unsigned(max_unsigned(v[0], v[1]), max_unsigned(v[2], v[3])));
        });
    }
    for_each_vector<kClasses>(k, row.count, [&](Index first, auto count) PESTLE_INLINE_LAMBDA {
        unroll<kClassVectors>([&](int j) PESTLE_INLINE_LAMBDA {
            const Index skipped = Index{j} * kLanes;
            I32 value = splat(0);
            if constexpr (std::is_same_v<decltype(count), Whole>) {
                value = as_bits(row.load(first + skipped, count));
            } else if (count > skipped) {
                value = as_bits(row.load(first + skipped, lesser(kLanes, count - skipped)));
            }
            take(j, value, value);
        });
    });
    unroll<kClassVectors>([&](int j) PESTLE_INLINE_LAMBDA {
        peaks.above[j][slot] = positive[j];
        peaks.below[j][slot] = negative[j] ^ splat(kSignBit);
    });
}

/// The spans of a batch, with one row in each lane. They are not finite if the row is not.
struct Spans {
    float below[kLanes];
    float above[kLanes];
    std::uint32_t lopsided;  ///< A bit for each row that has few classes near its peak.
};

PESTLE_INLINE Spans find_spans(Peaks peaks) {
    I32 above = splat(0);
    I32 below = splat(0);
    for (int j = 0; j < kClassVectors; ++j) {
        transpose(peaks.above[j]);
        transpose(peaks.below[j]);
        unroll<kLanes>([&](int i) PESTLE_INLINE_LAMBDA {
            above = max(above, peaks.above[j][i]);
            below = max(below, peaks.below[j][i]);
        });
    }
    const I32 level = as_bits(as_float(max(above, below)) * splat(1 / kSplitRatio));
    I32 high_classes = splat(0);
    unroll<kClasses>([&](int n) PESTLE_INLINE_LAMBDA {
        const I32 peak =
            max(peaks.above[n / kLanes][n % kLanes], peaks.below[n / kLanes][n % kLanes]);
        high_classes = high_classes + shift_right<31>(level - peak);
    });
    const I32 peak = max(above, below);
    Spans spans;
    store(spans.below, below);
    store(spans.above, above);
    spans.lopsided = lanes_of(splat(kClasses / 2 + 1) > high_classes) & lanes_of(peak > splat(0)) &
                     lanes_of(splat(kInfinityBits) > peak);
    return spans;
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

/// Narrows a lopsided row's span to its bulk, if few values lie outside. Returns their number.
template <bool kScaled>
PESTLE_INLINE std::int32_t split(const Row<kScaled>& row, const Peaks& peaks, Index slot,
                                 Spans& spans, Outlier* outliers) {
    const float bulk = kBulkRatio * median_peak(peaks, slot);
    const Span inner{spans.below[slot] < bulk ? spans.below[slot] : bulk,
                     spans.above[slot] < bulk ? spans.above[slot] : bulk};
    const std::int32_t found = list_outliers(row, inner, outliers);
    if (found > 0) {
        spans.below[slot] = inner.below;
        spans.above[slot] = inner.above;
    }
    return found;
}

/// The quantization of a batch, with one row in each lane.
struct Params {
    float scales[kLanes];
    float inverses[kLanes];
    std::int32_t zero_points[kLanes];
};

PESTLE_INLINE Params choose_params(const Spans& spans, float top_code) {
    const auto [scale, inverse, zero_point] =
        choose_scaling(load_f32(spans.below), load_f32(spans.above), top_code);
    Params params;
    store(params.scales, scale);
    store(params.inverses, inverse);
    store(params.zero_points, zero_point);
    return params;
}

template <bool kScaled>
PESTLE_INLINE bool quantize_rows_as(const FloatRows job) {
    // A batch shares its reductions and divisions, and should still be in cache for its second
    // pass.
    constexpr Index kBatchValues = 8192;
    Index batch = kLanes;
    while (batch > 4 && batch * job.count > kBatchValues) batch /= 2;
    const auto row_at = [&](Index i) PESTLE_INLINE_LAMBDA {
        return Row<kScaled>{job.source + i * job.source_stride, job.input_scales, job.count};
    };
    bool any_outliers = false;
    for (Index first = 0; first < job.rows; first += batch) {
        const Index rows = lesser(batch, job.rows - first);
        RowTerms* terms = job.terms + first;
        Peaks peaks;
        for (Index i = 0; i < rows; ++i) {
            const Row<kScaled> row = row_at(first + i);
            survey(row, peaks, i);
            terms[i] = {};
            if (job.common != nullptr)
                terms[i].projection = dot_product(row.values, job.common, row.count);
        }
        for (Index i = rows; i < kLanes; ++i) {
            unroll<kClassVectors>([&](int j) PESTLE_INLINE_LAMBDA {
                peaks.above[j][i] = peaks.below[j][i] = splat(0);
            });
        }

        Spans spans = find_spans(peaks);
        for (Index i = 0; job.count >= kShortestSplitRow && (spans.lopsided >> i) != 0; ++i) {
            if (((spans.lopsided >> i) & 1) == 0) continue;
            terms[i].outliers = split(row_at(first + i), peaks, i, spans,
                                      job.outliers + (first + i) * kMaxOutliers);
            any_outliers |= terms[i].outliers > 0;
        }

        const Params params = choose_params(spans, job.top_code);
        for (Index i = 0; i < rows; ++i) {
            const Row<kScaled> row = row_at(first + i);
            const F32 inverse = splat(params.inverses[i]);
            terms[i].scale = params.scales[i];
            terms[i].zero_point = params.zero_points[i];
            const auto write = [&](const auto& clip) PESTLE_INLINE_LAMBDA {
                write_codes(job.target + (first + i) * job.target_stride, row.count,
                            params.zero_points[i], splat(0),
                            [&](Index k, auto lanes) PESTLE_INLINE_LAMBDA {
                                return round_to_int(clip(row.load(k, lanes)) * inverse);
                            });
            };
            if (terms[i].outliers == 0) {
                write([](F32 value) PESTLE_INLINE_LAMBDA { return value; });
            } else {
                const F32 low = splat(-spans.below[i]);
                const F32 high = splat(spans.above[i]);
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
