// How values become the codes of each format's rows, on the CPU and the GPU.
#pragma once

#include "embedding/row_codecs.hpp"

namespace pestle::PESTLE_ISA {

struct Range {
    F32 low;
    F32 high;
};

PESTLE_INLINE bool are_finite(F32 a, F32 b) {
    return lanes_of(max(magnitude_bits(a), magnitude_bits(b)) > splat(kInfinityBits - 1)) == 0;
}

PESTLE_INLINE F32 round_to_half(F32 value) {
    return widen_f16(narrow_f16(value));
}

/// A code is (value - origin) * inverse, and a row stores `scale` and `bias`.
struct ScaleRule {
    F32 origin;
    F32 inverse;
    F32 scale;
    F32 bias;
};

/// FBGEMM's 8-bit rule. Its table-batched layout rounds the stored numbers after the fact.
PESTLE_INLINE ScaleRule byte_rule(const Range& range, RowLayout layout) {
    const F32 span = range.high - range.low;
    const F32 guard = splat(layout == RowLayout::fused_cuda ? 1e-20F : 1e-8F);
    ScaleRule rule{range.low, splat(255.0F) / (span + guard), span / splat(255.0F), range.low};
    if (layout == RowLayout::table_batched) {
        rule.scale = round_to_half(rule.scale);
        rule.bias = round_to_half(rule.bias);
    }
    return rule;
}

/// FBGEMM's N-bit rule, whose codes allow for the rounding of the stored numbers.
template <int kBits>
PESTLE_INLINE ScaleRule half_rule(const Range& range) {
    const F32 bias = round_to_half(range.low);
    const F32 step = round_to_half((range.high - bias) / splat(float{(1 << kBits) - 1}));
    const F32 scale =
        as_float(select(magnitude_bits(step) > splat(0), as_bits(step), as_bits(splat(1.0F))));
    return {bias, splat(1.0F) / scale, scale, bias};
}

template <int kBits>
PESTLE_INLINE ScaleRule choose_rule(const Range& range, RowLayout layout) {
    return kBits == 8 && layout != RowLayout::fused_half ? byte_rule(range, layout)
                                                         : half_rule<kBits>(range);
}

/// The stored numbers as two float16 in each lane.
PESTLE_INLINE I32 half_scaling(const ScaleRule& rule) {
    return interleave<2>({widen_u16(narrow_f16(rule.scale)), widen_u16(narrow_f16(rule.bias))});
}

/// It may be below 0.
template <int kBits>
PESTLE_INLINE I32 round_code(F32 value, F32 origin, F32 inverse) {
    return round_to_int(min((value - origin) * inverse, splat(float{(1 << kBits) - 1})));
}

/// For the float formats. Below its largest exponent, HFP8 is an OCP type times a power of two.
template <class Element>
class FloatRule {
public:
    PESTLE_INLINE explicit FloatRule(const RowPlan& plan) : factor_(splat(1.0F)) {
        if constexpr (kIsByte) factor_ = power_of_two(plan.exponent_bias - Element::kBias);
    }

    /// `largest` starts as zeros, and keeps what `holds` needs.
    PESTLE_INLINE I32 encode(F32 given, I32& largest) const {
        const F32 value = kIsByte ? given * factor_ : given;
        largest = max(largest, magnitude_bits(value) + splat(kLift));
        return Element::encode(value);
    }

    PESTLE_INLINE static bool holds(I32 largest) {
        return first_lane(max_of_lanes(largest)) - kLift < kLimit;
    }

private:
    static constexpr bool kIsByte = Element::kSize == 1;
    /// Makes NaN and infinity negative, in the formats that keep them.
    static constexpr std::int32_t kLift = kIsByte ? 0 : 1 << 23;
    /// The bits of the least finite float that is too large.
    static constexpr std::int32_t kLimit = std::is_same_v<Element, Float16>      ? 0x477FF000
                                           : std::is_same_v<Element, BFloat16>   ? 0x7F7F8000
                                           : std::is_same_v<Element, Float8E4M3> ? 0x43780000
                                           : std::is_same_v<Element, Float8E5M2> ? 0x47700000
                                                                                 : kInfinityBits;

    F32 factor_;
};

}  // namespace pestle::PESTLE_ISA
