// The loop that turns floats into 8-bit codes, shared by every quantizer.
#pragma once

#include "simd/simd.hpp"

namespace pestle::PESTLE_ISA {

/// Rounds a value in units of the scale. Infinities stay far enough out for pack_u8 to saturate.
PESTLE_INLINE I32 round_saturating(F32 value) {
    return round_to_int(min(value, splat(0x1p16F)));
}

/// Writes `count` codes. `rounded(index, lanes)` gives a vector of integers; each gains
/// `zero_point` and is clamped to 0..255, and the bytes are then XORed with `flip`.
template <class Rounded>
PESTLE_INLINE void write_codes(void* target, Index count, std::int32_t zero_point, I32 flip,
                               const Rounded& rounded) {
    auto* codes = static_cast<std::byte*>(target);
    const I32 offset = pack_offset(zero_point);
    Index i = 0;
    for (; i + kVectorBytes <= count; i += kVectorBytes) {
        I32 parts[4];
        unroll<4>([&](Index part)
                      PESTLE_INLINE_LAMBDA { parts[part] = rounded(i + part * kLanes, Whole{}); });
        store(codes + i, pack_u8(parts[0], parts[1], parts[2], parts[3], offset) ^ flip);
    }
    if (i == count) return;
    I32 parts[4] = {offset, offset, offset, offset};
    I32* part = parts;
    for_each_vector(i, count, [&](Index index, auto lanes) PESTLE_INLINE_LAMBDA {
        *part++ = rounded(index, lanes);
    });
    store_first(codes + i, pack_u8(parts[0], parts[1], parts[2], parts[3], offset) ^ flip,
                count - i);
}

}  // namespace pestle::PESTLE_ISA
