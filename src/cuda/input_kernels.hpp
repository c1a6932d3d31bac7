// Dynamic quantization of input rows, by the CPU's rules. A thread's vectors are all of the same
// four classes.
#pragma once

#include "cuda/device.hpp"
#include "cuda/linear_jobs.hpp"
#include "gemm/row_scaling.hpp"

namespace pestle::cuda {

/// A row as it is to be quantized, with zeros past its end. One warp shares it.
struct InputRow {
    [[nodiscard]] PESTLE_INLINE F32 load(Index input) const {
        const F32 values = load_columns(call.x, number, input, call.inputs);
        return call.input_scales != nullptr
                   ? values * load_columns(call.input_scales, input, call.inputs)
                   : values;
    }

    const LinearCall& call;
    Index number;
};

/// From -below to above.
struct InputSpan {
    [[nodiscard]] PESTLE_INLINE F32 clip(F32 values) const {
        return max(min(values, splat(above)), splat(-below));
    }

    float below;
    float above;
};

/// The greatest in the warp, for magnitudes as bits.
PESTLE_INLINE float peak_of(I32 bits) {
    return first_lane(as_float(splat(fold_warp(
        first_lane(max_of_lanes(bits)),
        [](std::int32_t a, std::int32_t b) PESTLE_INLINE_LAMBDA { return a > b ? a : b; }))));
}

/// The least peak that at most half of the classes exceed.
PESTLE_INLINE float median_of(I32 peaks) {
    constexpr int kThreads = kClasses / kLanes;
    const auto of_thread = [&](int source) PESTLE_INLINE_LAMBDA {
        return generate<I32>([&](int n)
                                 PESTLE_INLINE_LAMBDA { return from_lane(peaks.lane[n], source); });
    };
    for (int distance = kThreads; distance < kWarpThreads; distance *= 2)
        peaks = max(peaks, of_thread(lane() ^ distance));
    I32 higher = splat(0);
    for (int source = 0; source < kThreads; ++source) {
        const I32 others = of_thread(source);
        unroll<kLanes>([&](int n) PESTLE_INLINE_LAMBDA {
            higher = higher + select(splat(signed_lane(others, n)) > peaks, splat(1), splat(0));
        });
    }
    const I32 candidates = select(higher > splat(kClasses / 2), splat(kInfinityBits), peaks);
    return fold_warp(first_lane(as_float(min_of_lanes(candidates))),
                     [](float a, float b) PESTLE_INLINE_LAMBDA { return a < b ? a : b; });
}

/// Lists what lies outside `span`, and returns how many there are, or 0 if they are too many.
PESTLE_INLINE int list_outliers(const InputRow& row, InputSpan span, Outlier* outliers) {
    int found = 0;
    for (Index first = 0; first < row.call.inputs; first += Index{kLanes} * kWarpThreads) {
        const Index input = first + Index{kLanes} * lane();
        const F32 values = row.load(input);
        const F32 excess = values - span.clip(values);
        unroll<kLanes>([&](int n) PESTLE_INLINE_LAMBDA {
            const bool is_outside = excess.lane[n] != 0;
            const auto [alike, before] = find_peers(is_outside ? 1 : 0);
            if (is_outside && found + before < kMaxOutliers)
                outliers[found + before] = {static_cast<std::int32_t>(input + n), excess.lane[n]};
            found += is_outside ? alike : kWarpThreads - alike;
        });
    }
    return found <= kMaxOutliers ? found : 0;
}

/// `above` and `below` are this thread's peaks.
PESTLE_INLINE void write_integers(const InputRow& row, I32 above, I32 below, std::byte* target,
                                  InputTerms& terms) {
    const Index inputs = row.call.inputs;
    InputSpan span{peak_of(below), peak_of(above)};
    const float peak = peak_of(max(above, below));
    const float median = median_of(max(above, below));
    int outliers = 0;
    if (inputs >= kShortestSplitRow && peak * 0 == 0 && peak > 0 &&
        median <= peak * (1 / kSplitRatio)) {
        const float bulk = kBulkRatio * median;
        const InputSpan inner{span.below < bulk ? span.below : bulk,
                              span.above < bulk ? span.above : bulk};
        outliers = list_outliers(row, inner, terms.outliers);
        if (outliers > 0) span = inner;
    }
    const RowScaling scaling = choose_scaling(splat(span.below), splat(span.above), 255);
    I32 sums = splat(0);
    along_row(round_up(inputs, kByteBlock), [&](Index input) PESTLE_INLINE_LAMBDA {
        const I32 codes = max(min(round_to_int(span.clip(row.load(input)) * scaling.inverse),
                                  splat(255) - scaling.zero_point),
                              splat(0) - scaling.zero_point);
        sums = sums + codes;
        store_piece(target + input,
                    piece_of<kLanes>(narrow<1>(codes + scaling.zero_point) ^ splat(kByteSigns)));
    });
    const std::int32_t sum = sum_of_warp(first_lane(sum_of_lanes(sums)));
    if (lane() != 0) return;
    terms.scale = first_lane(scaling.scale);
    terms.zero_point = first_lane(scaling.zero_point) - 128;
    terms.sum = sum;
    terms.outlier_count = outliers;
}

PESTLE_INLINE void write_floats(const InputRow& row, float peak, std::byte* target,
                                InputTerms& terms) {
    constexpr float kLargest = 448;
    const RowScaling scaling = choose_scaling(splat(0.0F), splat(peak), kLargest);
    along_row(round_up(row.call.inputs, kByteBlock), [&](Index input) PESTLE_INLINE_LAMBDA {
        store_piece(target + input,
                    piece_of<kLanes>(Float8E4M3::encode(row.load(input) * scaling.inverse)));
    });
    if (lane() == 0) terms.scale = first_lane(scaling.scale);
}

template <int kIsFloat8>
PESTLE_INLINE void perform(const InputCodesJob& job) {
    const LinearCall& call = job.call;
    const Index width = round_up(call.inputs, kByteBlock);
    share<kWarpThreads>(0, call.rows + 1 - kIsFloat8, [&](Index number) PESTLE_INLINE_LAMBDA {
        std::byte* target = job.codes + number * width;
        if (number == call.rows) {
            return along_row(width, [&](Index input) PESTLE_INLINE_LAMBDA {
                store_piece(target + input, Piece<kLanes>{{0x01010101}});
            });
        }
        const InputRow row{call, number};
        I32 above = splat(0);
        I32 below = splat(0);
        along_row(call.inputs, [&](Index input) PESTLE_INLINE_LAMBDA {
            const I32 bits = as_bits(row.load(input));
            above = max(above, bits);
            below = max(below, bits ^ splat(kSignBit));
        });
        if constexpr (kIsFloat8 != 0) {
            write_floats(row, peak_of(max(above, below)), target, job.terms[number]);
        } else {
            write_integers(row, above, below, target, job.terms[number]);
        }
        const float projection = sum_along_row(
            call.common != nullptr ? call.inputs : 0, [&](Index input) PESTLE_INLINE_LAMBDA {
                return load_columns(call.x, number, input, call.inputs) *
                       load_columns(call.common, input, call.inputs);
            });
        if (lane() == 0) job.terms[number].projection = projection;
    });
}

}  // namespace pestle::cuda
