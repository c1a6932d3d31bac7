// Activation functions. Each keeps NaN, and each that has no bound turns both infinities into
// something that is not finite. A Value is F32 or Bundle.
#pragma once

#include <numbers>

#include "simd/simd.hpp"

namespace pestle::PESTLE_ISA {

/// Horner's rule, from the highest coefficient down.
template <class Value, class... Floats>
PESTLE_INLINE Value polynomial(Value x, float highest, Floats... others) {
    Value sum = splat(highest);
    ((sum = multiply_add(sum, x, splat(others))), ...);
    return sum;
}

/// 2^x as whole * (1 + fraction * slope), for x up to 127. `whole` is zero from -126.5 down.
template <class Value>
struct PowerOfTwo {
    PESTLE_INLINE explicit PowerOfTwo(Value x) {
        // Adding this rounds x to an integer and leaves it, biased like an exponent, in the low
        // bits.
        const F32 shifter = splat(0x1.8p23F + 127);
        x = max(splat(-127.0F), x);
        const Value shifted = x + shifter;
        whole = exponent_from_low_bits(shifted);
        fraction = x - (shifted - shifter);
        slope = polynomial(fraction, 0.00132647387F, 0.00967151667F, 0.0555073375F, 0.24022242F,
                           0.693146978F);
    }

    Value whole;
    Value fraction;
    Value slope;
};

/// Within 2e-7.
template <class Value>
PESTLE_INLINE Value exp2(Value x) {
    const PowerOfTwo power(x);
    return power.whole * multiply_add(power.slope, power.fraction, splat(1.0F));
}

/// ln(x) within 1e-7 times its size or 1, for a normal x above zero.
PESTLE_INLINE F32 logarithm(F32 x) {
    // x = 2^exponent * m, with m from sqrt(1/2) to sqrt(2), and ln(m) = 2 atanh((m - 1) / (m + 1)).
    const I32 exponent =
        shift_right_signed<23>(as_bits(x) - as_bits(splat(std::numbers::sqrt2_v<float> / 2)));
    const F32 m = as_float(as_bits(x) - shift_left<23>(exponent));
    const F32 s = (m - splat(1.0F)) / (m + splat(1.0F));
    const F32 series = multiply_add(
        s, polynomial(s * s, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3, 2.0F), x * splat(0.0F));
    return multiply_add(to_float(exponent), splat(std::numbers::ln2_v<float>), series);
}

PESTLE_INLINE F32 relu(F32 x) {
    // x * 0 is zero for a finite x and NaN otherwise, and `max` passes that NaN on.
    return max(x, multiply_add(x, splat(0.0F), splat(0.0F)));
}

/// x * Phi(x) = max(x, 0) - |x| * Phi(-|x|). The polynomial is a minimax fit of log2 Phi(-t),
/// weighted by its effect on the result, and keeps falling beyond the fitted range.
PESTLE_INLINE F32 gelu(F32 x) {
    const F32 t = as_float(magnitude_bits(x));
    const F32 tail =
        exp2(polynomial(t, -2.3349405e-06F, 3.3737719e-05F, -0.000161293395F, -0.00019170455F,
                        0.00712686638F, -0.0525336139F, -0.459198281F, -1.15110604F, -1.0F));
    return max(splat(0.0F), x) - t * tail;
}

/// x / (1 + 2^exponent). An exponent of 128 or more makes the divisor infinite.
template <class Value>
PESTLE_INLINE Value gate(F32 x, Value exponent) {
    const PowerOfTwo power(min(splat(128.0F), exponent));
    return x / multiply_add(power.whole, multiply_add(power.slope, power.fraction, splat(1.0F)),
                            splat(1.0F));
}

inline constexpr float kLog2E = std::numbers::log2e_v<float>;

template <class Value>
PESTLE_INLINE Value sigmoid(Value x) {
    return gate(splat(1.0F), x * splat(-kLog2E));
}

/// With u = e^(2x) - 1, which keeps its precision near zero, this is u / (u + 2).
template <class Value>
PESTLE_INLINE Value hyperbolic_tangent(Value x) {
    const PowerOfTwo power(min(splat(64.0F), x * splat(2 * kLog2E)));
    const Value u =
        multiply_add(power.whole * power.fraction, power.slope, power.whole - splat(1.0F));
    return u / (u + splat(2.0F));
}

PESTLE_INLINE F32 silu(F32 x) {
    return gate(x, x * splat(-kLog2E));
}

/// x * (1 + tanh(u)) / 2 = x * sigmoid(2u), with u = sqrt(2 / pi) * (x + 0.044715 x^3).
PESTLE_INLINE F32 gelu_tanh(F32 x) {
    constexpr float kLinear = -2 * 0.797884561F * kLog2E;
    return gate(x, x * polynomial(x * x, kLinear * 0.044715F, kLinear));
}

}  // namespace pestle::PESTLE_ISA
