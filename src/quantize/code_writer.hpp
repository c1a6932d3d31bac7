// The loop that turns floats into codes of 8, 4 or 2 bits, shared by every quantizer.
#pragma once

#include <type_traits>

#include "simd/simd.hpp"

namespace pestle::PESTLE_ISA {

/// Rounds a value in units of the scale. Infinities stay far enough out for pack_u8 to saturate.
PESTLE_INLINE I32 round_saturating(F32 value) {
    return round_to_int(min(value, splat(0x1p16F)));
}

/// Writes the first `count` bytes of `codes` as fields of `kBits` bits, the first in the low bits.
template <int kBits>
PESTLE_INLINE void store_fields(std::byte* target, I32 codes, Index count) {
    if constexpr (kBits == 4) {
        const I32 pairs = (codes | shift_right<4>(codes)) & splat(0x00FF00FF);
        codes = narrow<2>((pairs | shift_right<8>(pairs)) & splat(0xFFFF));
    } else if constexpr (kBits == 2) {
        const I32 pairs = codes | shift_right<6>(codes);
        codes = narrow<1>((pairs | shift_right<12>(pairs)) & splat(0xFF));
    }
    if (count == kVectorBytes) return store_elements<kBits / 2>(target, codes, Whole{});
    store_first(target, codes, ceil_div(count * kBits, 8));
}

/// Writes `count` codes. `rounded(index, lanes)` gives a vector of integers; each gains
/// `zero_point` and is clamped to 0..255, and the bytes are then XORed with `flip`. Codes of fewer
/// than 8 bits have to fit them already, and lanes past the end have to be zero.
template <int kBits = 8, class Rounded>
PESTLE_INLINE void write_codes(void* target, Index count, std::int32_t zero_point, I32 flip,
                               const Rounded& rounded) {
    auto* codes = static_cast<std::byte*>(target);
    const I32 offset = pack_offset(zero_point);
    for_each_vector<kVectorBytes>(0, count, [&](Index i, auto taken) PESTLE_INLINE_LAMBDA {
        constexpr bool kIsWhole = std::is_same_v<decltype(taken), Whole>;
        I32 parts[4] = {offset, offset, offset, offset};
        unroll<4>([&](Index part) PESTLE_INLINE_LAMBDA {
            const Index index = i + part * kLanes;
            if (kIsWhole || index + kLanes <= count) {
                parts[part] = rounded(index, Whole{});
            } else if (index < count) {
                parts[part] = rounded(index, count - index);
            }
        });
        store_fields<kBits>(codes, pack_u8(parts[0], parts[1], parts[2], parts[3], offset) ^ flip,
                            kIsWhole ? kVectorBytes : count - i);
        codes += kVectorBytes * kBits / 8;
    });
}

}  // namespace pestle::PESTLE_ISA
