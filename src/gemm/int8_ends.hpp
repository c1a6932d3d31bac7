// How the sums of 8-bit tiles start, and how they end as floats.
//
// With za and zb as the zero points,
//     sum((a - za) * (b - zb)) = sum(a * b) - za * sum(b) - zb * sum(a - za).
// Sums start at the last two terms. They may wrap on the way, and are exact if the result fits.
#pragma once

#include "gemm/int8_dot.hpp"

namespace pestle::PESTLE_ISA {

template <bool kSharedZeroPoint>
struct IntegerStart {
    template <int kRows, int kVectors>
    PESTLE_INLINE static void start(const Strip& strip, Index row, I32 (&sums)[kRows][kVectors]) {
        const RowTerms* rows = strip.row_terms + row;
        const auto start_at = [&](const auto& value) PESTLE_INLINE_LAMBDA {
            for_each_sum<kRows, kVectors>([&](int i, Index j) PESTLE_INLINE_LAMBDA {
                sums[i][j] = value(i, j * kLanes);
                if constexpr (Int8Dot::kHasOffsets) sums[i][j] = sums[i][j] + splat(rows[i].offset);
            });
        };
        if (strip.start != nullptr) {
            start_at([&](Index i, Index column) PESTLE_INLINE_LAMBDA {
                return load_i32(strip.start + (row + i) * kPanelColumns + column);
            });
        } else {
            start_at([&](Index i, Index column) PESTLE_INLINE_LAMBDA {
                return splat(rows[kSharedZeroPoint ? 0 : i].zero_point) *
                       load_i32(strip.column_terms.negated_sums + column);
            });
        }
    }
};

struct ScaledEnds : IntegerStart<false> {
    static constexpr TileOutput kOutput = TileOutput::floats;

    template <int kRows, int kVectors>
    PESTLE_INLINE static void finish(const Strip& strip, Index row,
                                     const I32 (&sums)[kRows][kVectors]) {
        const RowTerms* rows = strip.row_terms + row;
        const float* scales = strip.column_terms.scales;
        store_float_tile<kRows, kVectors>(
            strip, row, [&](int i, Index j, F32 addend) PESTLE_INLINE_LAMBDA {
                const F32 scale = splat(rows[i].scale) * load_f32(scales + j * kLanes);
                return multiply_add(to_float(sums[i][j]), scale, addend);
            });
    }
};

}  // namespace pestle::PESTLE_ISA
