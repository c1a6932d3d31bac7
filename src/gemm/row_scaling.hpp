// The quantization of input rows from their spans, with one row in each lane.
#pragma once

#include <cfloat>

#include "simd/simd.hpp"

namespace pestle::PESTLE_ISA {

struct RowScaling {
    F32 scale;
    F32 inverse;
    I32 zero_point;
};

/// For codes from 0 to `top_code` that span -below to above.
PESTLE_INLINE RowScaling choose_scaling(F32 below, F32 above, float top_code) {
    const F32 step = below * splat(1 / top_code) + above * splat(1 / top_code);
    // The least normal float keeps the inverse finite. `step * 0` is 0 for a row of zeros, whose
    // products then stay clear of slow subnormals, and NaN for a row that is not finite.
    const F32 scale = max(step, splat(FLT_MIN));
    const F32 inverse = splat(1.0F) / scale;
    const I32 size = magnitude_bits(step);
    const I32 special = as_bits(step * splat(0.0F));
    return {as_float(select(size > splat(kInfinityBits - 1), special,
                            select(size > splat(0), as_bits(scale), special))),
            inverse, round_to_int(below * inverse) & splat(0xFF)};
}

}  // namespace pestle::PESTLE_ISA
