// The narrow float types. `decode` reads the low bytes of a vector, and `encode` fills them.
#pragma once

#include <type_traits>

#include "simd/simd.hpp"

namespace pestle::PESTLE_ISA {

/// Drops the low `kBits` bits, rounding to nearest even.
template <int kBits>
PESTLE_INLINE I32 shift_right_rounded(I32 bits) {
    const I32 odd = shift_right<kBits>(bits) & splat(1);
    return shift_right<kBits>(bits + splat((1 << (kBits - 1)) - 1) + odd);
}

struct Float16 {
    static constexpr int kSize = 2;
    PESTLE_INLINE static F32 decode(I32 raw) { return widen_f16(raw); }
    PESTLE_INLINE static I32 encode(F32 value) { return narrow_f16(value); }
};

/// In integer arithmetic, because AVX-512's own conversion drops subnormals.
struct BFloat16 {
    static constexpr int kSize = 2;
    /// Each lane's code, not yet narrowed.
    PESTLE_INLINE static I32 round(F32 value) {
        const I32 quiet_nan = shift_right<16>(as_bits(value)) | splat(0x40);
        return select(is_nan(value), quiet_nan, shift_right_rounded<16>(as_bits(value)));
    }
    PESTLE_INLINE static F32 decode(I32 raw) { return as_float(shift_left<16>(widen_u16(raw))); }
    PESTLE_INLINE static I32 encode(F32 value) { return narrow_u16(round(value)); }
};

/// An OCP 8-bit float. Codes above `kLargest` are NaN, except for `kInfinity` if it is below 0x7F.
template <int kMantissaBits, int kLargest, int kInfinity>
struct Float8 {
    static constexpr int kSize = 1;
    static constexpr int kBias = (1 << (6 - kMantissaBits)) - 1;
    static constexpr int kShift = 23 - kMantissaBits;
    static constexpr std::int32_t kRebias = (127 - kBias) << 23;
    static constexpr int kNan = 0x7F;
    /// The value of code 1.
    static constexpr float kStep = 1.0F / (1 << (kBias - 1 + kMantissaBits));

    PESTLE_INLINE static F32 decode(I32 raw) {
        const I32 code = widen_u8(raw);
        const I32 magnitude = code & splat(0x7F);
        const I32 normal = shift_left<kShift>(magnitude) + splat(kRebias);
        const I32 subnormal = as_bits(to_float(magnitude) * splat(kStep));
        I32 bits = select(splat(1 << kMantissaBits) > magnitude, subnormal, normal);
        bits = select(magnitude > splat(kLargest), splat(kInfinityBits), bits);
        constexpr int kLastOrdered = kInfinity == kNan ? kLargest : kInfinity;
        bits = select(magnitude > splat(kLastOrdered), splat(0x7FC00000), bits);
        return as_float(bits | shift_left<24>(code ^ magnitude));
    }

    PESTLE_INLINE static I32 encode(F32 value) {
        const I32 magnitude = magnitude_bits(value);
        const I32 normal = shift_right_rounded<kShift>(magnitude - splat(kRebias));
        // A float whose last place is kStep, so that adding it does the rounding.
        const F32 shifter = splat(kStep * 0x1p23F);
        const I32 subnormal = as_bits(as_float(magnitude) + shifter) - as_bits(shifter);
        I32 code =
            select(splat(kRebias + (1 << 23)) > magnitude, subnormal, min(normal, splat(kLargest)));
        code = select(magnitude > splat(kInfinityBits - 1), splat(kInfinity), code);
        code = select(is_nan(value), splat(kNan), code);
        return narrow<1>(code | shift_right<24>(as_bits(value) ^ magnitude));
    }
};

using Float8E4M3 = Float8<3, 0x7E, 0x7F>;
using Float8E5M2 = Float8<2, 0x7B, 0x7C>;

/// The floats of the `count` elements at `source`.
template <class Codec, class Count>
PESTLE_INLINE F32 load_decoded(const void* source, Count count) {
    if constexpr (std::is_same_v<Codec, Float16> && std::is_same_v<Count, Whole>) {
        return load_f16(source);
    } else {
        return Codec::decode(load_elements<Codec::kSize>(source, count));
    }
}

}  // namespace pestle::PESTLE_ISA
