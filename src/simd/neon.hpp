// The vectors that every Arm64 processor has. portable.hpp says what each operation does.
#pragma once

#include <arm_neon.h>

#include <cstdint>
#include <cstring>

#include "runtime/arithmetic.hpp"
#include "simd/partial.hpp"

namespace pestle::PESTLE_ISA {

inline constexpr int kLanes = 4;
inline constexpr int kRegisters = 32;

// clang-format off
struct F32 { float32x4_t raw; };
struct I32 { uint32x4_t raw; };
using Mask = I32;

PESTLE_INLINE int32x4_t as_s32(I32 a) { return vreinterpretq_s32_u32(a.raw); }
PESTLE_INLINE int8x16_t as_s8(I32 a) { return vreinterpretq_s8_u32(a.raw); }
PESTLE_INLINE uint8x16_t as_u8(I32 a) { return vreinterpretq_u8_u32(a.raw); }
PESTLE_INLINE uint16x4_t low_u16(I32 a) { return vreinterpret_u16_u32(vget_low_u32(a.raw)); }
PESTLE_INLINE I32 from_s32(int32x4_t a) { return {vreinterpretq_u32_s32(a)}; }
PESTLE_INLINE I32 from_u8(uint8x16_t a) { return {vreinterpretq_u32_u8(a)}; }
PESTLE_INLINE I32 from_low_u16(uint16x4_t a) { return {vreinterpretq_u32_u16(vcombine_u16(a, vdup_n_u16(0)))}; }
PESTLE_INLINE I32 from_words(std::uint64_t low, std::uint64_t high) { return {vcombine_u32(vcreate_u32(low), vcreate_u32(high))}; }

PESTLE_INLINE F32 splat(float a) { return {vdupq_n_f32(a)}; }
PESTLE_INLINE I32 splat(std::int32_t a) { return from_s32(vdupq_n_s32(a)); }
PESTLE_INLINE F32 as_float(I32 a) { return {vreinterpretq_f32_u32(a.raw)}; }
PESTLE_INLINE I32 as_bits(F32 a) { return {vreinterpretq_u32_f32(a.raw)}; }

PESTLE_INLINE F32 operator+(F32 a, F32 b) { return {vaddq_f32(a.raw, b.raw)}; }
PESTLE_INLINE F32 operator-(F32 a, F32 b) { return {vsubq_f32(a.raw, b.raw)}; }
PESTLE_INLINE F32 operator*(F32 a, F32 b) { return {vmulq_f32(a.raw, b.raw)}; }
PESTLE_INLINE F32 operator/(F32 a, F32 b) { return {vdivq_f32(a.raw, b.raw)}; }
PESTLE_INLINE F32 square_root(F32 a) { return {vsqrtq_f32(a.raw)}; }
PESTLE_INLINE F32 multiply_add(F32 a, F32 b, F32 c) { return {vfmaq_f32(c.raw, a.raw, b.raw)}; }
PESTLE_INLINE F32 min(F32 a, F32 b) { return {vminq_f32(a.raw, b.raw)}; }
PESTLE_INLINE F32 max(F32 a, F32 b) { return {vmaxq_f32(a.raw, b.raw)}; }
PESTLE_INLINE F32 subtract_product(F32 c, F32 a, F32 b) { return {vfmsq_f32(c.raw, a.raw, b.raw)}; }

struct F64 { float64x2_t raw; };
PESTLE_INLINE F64 splat(double a) { return {vdupq_n_f64(a)}; }
PESTLE_INLINE F64 as_double(I32 a) { return {vreinterpretq_f64_u32(a.raw)}; }
PESTLE_INLINE I32 as_bits(F64 a) { return {vreinterpretq_u32_f64(a.raw)}; }
PESTLE_INLINE F64 operator+(F64 a, F64 b) { return {vaddq_f64(a.raw, b.raw)}; }
PESTLE_INLINE F64 operator-(F64 a, F64 b) { return {vsubq_f64(a.raw, b.raw)}; }
PESTLE_INLINE F64 operator*(F64 a, F64 b) { return {vmulq_f64(a.raw, b.raw)}; }
PESTLE_INLINE F64 multiply_add(F64 a, F64 b, F64 c) { return {vfmaq_f64(c.raw, a.raw, b.raw)}; }
PESTLE_INLINE F64 subtract_product(F64 c, F64 a, F64 b) { return {vfmsq_f64(c.raw, a.raw, b.raw)}; }

PESTLE_INLINE I32 operator+(I32 a, I32 b) { return {vaddq_u32(a.raw, b.raw)}; }
PESTLE_INLINE I32 operator-(I32 a, I32 b) { return {vsubq_u32(a.raw, b.raw)}; }
PESTLE_INLINE I32 operator*(I32 a, I32 b) { return {vmulq_u32(a.raw, b.raw)}; }
PESTLE_INLINE I32 operator&(I32 a, I32 b) { return {vandq_u32(a.raw, b.raw)}; }
PESTLE_INLINE I32 operator|(I32 a, I32 b) { return {vorrq_u32(a.raw, b.raw)}; }
PESTLE_INLINE I32 operator^(I32 a, I32 b) { return {veorq_u32(a.raw, b.raw)}; }
PESTLE_INLINE I32 min(I32 a, I32 b) { return from_s32(vminq_s32(as_s32(a), as_s32(b))); }
PESTLE_INLINE I32 max(I32 a, I32 b) { return from_s32(vmaxq_s32(as_s32(a), as_s32(b))); }
PESTLE_INLINE I32 max_unsigned(I32 a, I32 b) { return {vmaxq_u32(a.raw, b.raw)}; }
PESTLE_INLINE I32 max_u8(I32 a, I32 b) { return from_u8(vmaxq_u8(as_u8(a), as_u8(b))); }
template <int kBits> PESTLE_INLINE I32 shift_left(I32 a) { return {vshlq_n_u32(a.raw, kBits)}; }
template <int kBits> PESTLE_INLINE I32 shift_right(I32 a) { return {vshrq_n_u32(a.raw, kBits)}; }
template <int kBits> PESTLE_INLINE I32 shift_right_signed(I32 a) { return from_s32(vshrq_n_s32(as_s32(a), kBits)); }
PESTLE_INLINE I32 shift_left(I32 a, int bits) { return {vshlq_u32(a.raw, vdupq_n_s32(bits))}; }

PESTLE_INLINE Mask operator>(I32 a, I32 b) { return {vcgtq_s32(as_s32(a), as_s32(b))}; }
PESTLE_INLINE I32 select(Mask mask, I32 yes, I32 no) { return {vbslq_u32(mask.raw, yes.raw, no.raw)}; }
PESTLE_INLINE std::uint32_t lanes_of(Mask mask) { return vaddvq_u32((mask & from_words(0x200000001, 0x800000004)).raw); }

PESTLE_INLINE I32 pick_bytes(const void* sixteen, I32 places) { return from_u8(vqtbl1q_u8(vld1q_u8(static_cast<const std::uint8_t*>(sixteen)), as_u8(places))); }

PESTLE_INLINE F32 to_float(I32 a) { return {vcvtq_f32_s32(as_s32(a))}; }
PESTLE_INLINE I32 round_to_int(F32 a) { return from_s32(vcvtnq_s32_f32(a.raw)); }

PESTLE_INLINE F32 even_lanes(F32 a) { return {vtrn1q_f32(a.raw, a.raw)}; }
template <int kBits> PESTLE_INLINE F32 order_fields(F32 a) { return a; }

PESTLE_INLINE I32 widen_u8(I32 a) { return {vmovl_u16(vget_low_u16(vmovl_u8(vget_low_u8(as_u8(a)))))}; }
PESTLE_INLINE I32 widen_u16(I32 a) { return {vmovl_u16(low_u16(a))}; }
PESTLE_INLINE I32 widen_s8_to_s16(I32 a) { return {vreinterpretq_u32_s16(vmovl_s8(vget_low_s8(as_s8(a))))}; }
PESTLE_INLINE F32 widen_f16(I32 a) { return {vcvt_f32_f16(vreinterpret_f16_u16(low_u16(a)))}; }
PESTLE_INLINE I32 narrow_u16(I32 a) { return from_low_u16(vmovn_u32(a.raw)); }
PESTLE_INLINE I32 narrow_f16(F32 a) { return from_low_u16(vreinterpret_u16_f16(vcvt_f16_f32(a.raw))); }
// clang-format on

template <int kBytes>
PESTLE_INLINE I32 load_bytes(const void* source) {
    if constexpr (kBytes == 16) {
        return from_u8(vld1q_u8(static_cast<const std::uint8_t*>(source)));
    } else {
        std::uint64_t word = 0;
        std::memcpy(&word, source, kBytes);
        return from_words(word, 0);
    }
}

template <int kBytes>
PESTLE_INLINE void store_bytes(void* target, I32 value) {
    std::memcpy(target, &value, kBytes);
}

PESTLE_INLINE I32 load_first(const void* source, Index bytes) {
    if (bytes == 16) return load_bytes<16>(source);
    const auto [low, high] = load_words(static_cast<const std::byte*>(source), bytes);
    return from_words(low, high);
}

PESTLE_INLINE void store_first(void* target, I32 value, Index bytes) {
    if (bytes == 16) return store_bytes<16>(target, value);
    std::byte buffer[16];
    store_bytes<16>(buffer, value);
    copy_short<8>(target, buffer, bytes);
}

template <int kDistance>
PESTLE_INLINE I32 swap_lanes(I32 a) {
    if constexpr (kDistance == 2) return {vextq_u32(a.raw, a.raw, 2)};
    return {vrev64q_u32(a.raw)};
}

template <int kBits>
PESTLE_INLINE F32 spread_fields(std::uint64_t word) {
    const I32 masks = kBits == 2 ? from_words(0xC00000003, 0xC000000030)
                                 : from_words(0xF00000000F, 0xF00000000F00);
    return to_float(splat(static_cast<std::int32_t>(word)) & masks);
}

PESTLE_INLINE I32 pack_u8(I32 a, I32 b, I32 c, I32 d, I32 offset) {
    const int16x8_t amount = vreinterpretq_s16_u32(offset.raw);
    const int16x8_t front = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(as_s32(a)), as_s32(b)), amount);
    const int16x8_t back = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(as_s32(c)), as_s32(d)), amount);
    return from_u8(vqmovun_high_s16(vqmovun_s16(front), back));
}

template <int kSize>
PESTLE_INLINE void zip(I32& a, I32& b) {
    if constexpr (kSize == 4) {
        const uint32x4_t first = vzip1q_u32(a.raw, b.raw);
        b.raw = vzip2q_u32(a.raw, b.raw);
        a.raw = first;
    } else {
        const uint64x2_t left = vreinterpretq_u64_u32(a.raw);
        const uint64x2_t right = vreinterpretq_u64_u32(b.raw);
        a.raw = vreinterpretq_u32_u64(vzip1q_u64(left, right));
        b.raw = vreinterpretq_u32_u64(vzip2q_u64(left, right));
    }
}

template <int kSize>
PESTLE_INLINE void unzip(I32& a, I32& b) {
    if constexpr (kSize == 8) return zip<8>(a, b);
    const uint32x4_t first = vuzp1q_u32(a.raw, b.raw);
    b.raw = vuzp2q_u32(a.raw, b.raw);
    a.raw = first;
}

PESTLE_INLINE void transpose(I32 (&rows)[kLanes / 2]) {
    zip<8>(rows[0], rows[1]);
}

PESTLE_INLINE void transpose(I32 (&rows)[kLanes]) {
    zip<4>(rows[0], rows[2]);
    zip<4>(rows[1], rows[3]);
    zip<4>(rows[0], rows[1]);
    zip<4>(rows[2], rows[3]);
}

PESTLE_INLINE void interleave_bytes(I32 (&rows)[4]) {
    const uint8x16x2_t even = vzipq_u8(as_u8(rows[0]), as_u8(rows[2]));
    const uint8x16x2_t odd = vzipq_u8(as_u8(rows[1]), as_u8(rows[3]));
    rows[0] = from_u8(vzip1q_u8(even.val[0], odd.val[0]));
    rows[1] = from_u8(vzip2q_u8(even.val[0], odd.val[0]));
    rows[2] = from_u8(vzip1q_u8(even.val[1], odd.val[1]));
    rows[3] = from_u8(vzip2q_u8(even.val[1], odd.val[1]));
}

#ifndef PESTLE_HAS_DOT_INSTRUCTION
#define PESTLE_HAS_DOT_S8S8 1
#define PESTLE_DOT_WIDENS 1

/// For an `a` whose lanes are equal. A tile widens each operand once, so four multiplications
/// remain.
PESTLE_INLINE I32 dot_s8s8(I32 sum, I32 a, I32 b) {
    const I32 by_position = from_words(0x0D0905010C080400, 0x0F0B07030E0A0602);
    const int8x16_t sorted = vqtbl1q_s8(as_s8(b), as_u8(by_position));
    const int16x8_t front = vmovl_s8(vget_low_s8(sorted));
    const int16x8_t back = vmovl_high_s8(sorted);
    const int16x8_t input = vmovl_s8(vget_low_s8(as_s8(a)));
    int32x4_t total = vmlal_laneq_s16(as_s32(sum), vget_low_s16(front), input, 0);
    total = vmlal_high_laneq_s16(total, front, input, 1);
    total = vmlal_laneq_s16(total, vget_low_s16(back), input, 2);
    return from_s32(vmlal_high_laneq_s16(total, back, input, 3));
}

/// The same for any `a`.
PESTLE_INLINE I32 dot_any_s8s8(I32 sum, I32 a, I32 b) {
    const int16x8_t front = vmull_s8(vget_low_s8(as_s8(a)), vget_low_s8(as_s8(b)));
    const int16x8_t back = vmull_high_s8(as_s8(a), as_s8(b));
    return sum + from_s32(vpaddq_s32(vpaddlq_s16(front), vpaddlq_s16(back)));
}
#endif

PESTLE_INLINE F32 load_f16(const void* source) {
    return widen_f16(load_bytes<2 * kLanes>(source));
}

PESTLE_INLINE F32 pinned(F32 value) {
    return value;
}

}  // namespace pestle::PESTLE_ISA
