// Reading the scales, zero points and codes of grouped weights.
#pragma once

#include "gemm/kernels.hpp"
#include "simd/simd.hpp"

namespace pestle::PESTLE_ISA {

/// A vector of columns in the group that lies `offset` bytes after a strip's first.
PESTLE_INLINE F32 group_scales(const GroupTerms& groups, Index offset, Index column) {
    return groups.has_half_scales ? load_f16(groups.scales + offset + 2 * column)
                                  : load_f32(groups.scales + offset + 4 * column);
}

PESTLE_INLINE F32 group_zero_points(const GroupTerms& groups, Index offset, Index column) {
    if (groups.zero_points == nullptr) return splat(groups.planes == 1 ? 8.0F : 128.0F);
    return to_float(widen_u8(load_elements<1>(groups.zero_points + offset + column, Whole{})));
}

/// A vector of columns' weights for input `k` of a strip, without the columns' own scales.
PESTLE_INLINE F32 grouped_weights(const Strip& strip, std::int32_t k, Index column) {
    const GroupTerms& groups = strip.groups;
    const Index group = k / static_cast<std::int32_t>(groups.size);
    const std::byte* unit =
        strip.b + ((k + group * groups.size * (groups.planes - 1)) >> 3) * strip.step_stride +
        4 * column;
    const int to_top = 28 - 8 * (k & 3) - (k & 4);
    I32 codes = shift_right<28>(shift_left(load_i32(unit), to_top));
    if (groups.planes > 1)
        codes = codes | shift_left<4>(shift_right<28>(shift_left(
                            load_i32(unit + groups.size / 8 * strip.step_stride), to_top)));
    const Index offset = group * groups.stride;
    return (to_float(codes) - group_zero_points(groups, offset, column)) *
           group_scales(groups, offset, column);
}

}  // namespace pestle::PESTLE_ISA
