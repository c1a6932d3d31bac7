// What the formulas of cells.hpp need on vectors, and dropout.
#pragma once

#include "simd/math.hpp"

namespace pestle::PESTLE_ISA {

// The derivatives, from the functions' values.
PESTLE_INLINE F32 sigmoid_slope(F32 value) {
    return value * (splat(1.0F) - value);
}
PESTLE_INLINE F32 tangent_slope(F32 value) {
    return (splat(1.0F) - value) * (splat(1.0F) + value);
}

/// 0 or 1 / (1 - chance) for a vector of the row that has `key`.
PESTLE_INLINE F32 dropout_factors(float chance, std::uint64_t key, Index column) {
    const I32 draw = shift_right<8>(noise(splat(static_cast<std::int32_t>(key)), column));
    return as_float(select(splat(static_cast<std::int32_t>(chance * 0x1p24F)) > draw, splat(0),
                           as_bits(splat(chance < 1 ? 1 / (1 - chance) : 0.0F))));
}

}  // namespace pestle::PESTLE_ISA
