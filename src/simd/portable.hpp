// Plain C++, in loops that compilers turn into whatever vectors the baseline has.
// It is also the specification of every other header in this folder.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "runtime/arithmetic.hpp"
#include "simd/partial.hpp"

namespace pestle::PESTLE_ISA {

inline constexpr int kLanes = 4;  ///< 4, 8 or 16.
inline constexpr int kRegisters =
    12;  ///< Decides the size of tiles, which here are slow to compile.

// clang-format off
struct F32 { float lane[kLanes]; };
struct I32 { std::uint32_t lane[kLanes]; };  ///< Arithmetic wraps.
using Mask = I32;
// clang-format on

template <class Vector, class Function>
PESTLE_INLINE Vector generate(const Function& function) {
    if constexpr (std::is_same_v<Vector, I32>) {
        // As loops, the thousands of these in an integer tile take five times as long to compile.
        return {{static_cast<std::uint32_t>(function(0)), static_cast<std::uint32_t>(function(1)),
                 static_cast<std::uint32_t>(function(2)), static_cast<std::uint32_t>(function(3))}};
    } else {
        F32 result;
        for (int i = 0; i < kLanes; ++i) result.lane[i] = static_cast<float>(function(i));
        return result;
    }
}
#define PESTLE_LANES(Vector, expression) \
    generate<Vector>([&]([[maybe_unused]] int i) PESTLE_INLINE_LAMBDA { return (expression); })

/// Not std::bit_cast, which GCC 12 for Arm64 miscompiles on these aggregates at -O3.
template <class To, class From>
PESTLE_INLINE To reinterpret(const From& from) {
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

/// A vector's bytes as an array of smaller elements.
template <class T>
struct Elements {
    T at[sizeof(I32) / sizeof(T)];
};
template <class T>
PESTLE_INLINE Elements<T> as(I32 a) {
    return reinterpret<Elements<T>>(a);
}
PESTLE_INLINE std::int32_t signed_lane(const I32& a, int i) {
    return static_cast<std::int32_t>(a.lane[i]);
}

// clang-format off
PESTLE_INLINE F32 splat(float a) { return PESTLE_LANES(F32, a); }
PESTLE_INLINE I32 splat(std::int32_t a) { return PESTLE_LANES(I32, a); }
PESTLE_INLINE F32 as_float(I32 a) { return reinterpret<F32>(a); }
PESTLE_INLINE I32 as_bits(F32 a) { return reinterpret<I32>(a); }

PESTLE_INLINE F32 operator+(F32 a, F32 b) { return PESTLE_LANES(F32, a.lane[i] + b.lane[i]); }
PESTLE_INLINE F32 operator-(F32 a, F32 b) { return PESTLE_LANES(F32, a.lane[i] - b.lane[i]); }
PESTLE_INLINE F32 operator*(F32 a, F32 b) { return PESTLE_LANES(F32, a.lane[i] * b.lane[i]); }
PESTLE_INLINE F32 operator/(F32 a, F32 b) { return PESTLE_LANES(F32, a.lane[i] / b.lane[i]); }
PESTLE_INLINE F32 square_root(F32 a) { return PESTLE_LANES(F32, std::sqrt(a.lane[i])); }
/// a * b + c, with one rounding or two.
#ifdef __CUDACC_RTC__
PESTLE_INLINE F32 multiply_add(F32 a, F32 b, F32 c) { return PESTLE_LANES(F32, fmaf(a.lane[i], b.lane[i], c.lane[i])); }
#else
PESTLE_INLINE F32 multiply_add(F32 a, F32 b, F32 c) { return a * b + c; }
#endif
/// A NaN in `b` is returned; with one in `a`, the result is either NaN or `b`.
PESTLE_INLINE F32 min(F32 a, F32 b) { return PESTLE_LANES(F32, a.lane[i] < b.lane[i] ? a.lane[i] : b.lane[i]); }
PESTLE_INLINE F32 max(F32 a, F32 b) { return PESTLE_LANES(F32, a.lane[i] > b.lane[i] ? a.lane[i] : b.lane[i]); }
/// c - a * b, with one rounding or two.
PESTLE_INLINE F32 subtract_product(F32 c, F32 a, F32 b) { return c - a * b; }

/// Half as many lanes, with only what transforms need.
struct F64 { double lane[2]; };
PESTLE_INLINE F64 splat(double a) { return {{a, a}}; }
PESTLE_INLINE F64 as_double(I32 a) { return reinterpret<F64>(a); }
PESTLE_INLINE I32 as_bits(F64 a) { return reinterpret<I32>(a); }
PESTLE_INLINE F64 operator+(F64 a, F64 b) { return {{a.lane[0] + b.lane[0], a.lane[1] + b.lane[1]}}; }
PESTLE_INLINE F64 operator-(F64 a, F64 b) { return {{a.lane[0] - b.lane[0], a.lane[1] - b.lane[1]}}; }
PESTLE_INLINE F64 operator*(F64 a, F64 b) { return {{a.lane[0] * b.lane[0], a.lane[1] * b.lane[1]}}; }
PESTLE_INLINE F64 multiply_add(F64 a, F64 b, F64 c) { return a * b + c; }
PESTLE_INLINE F64 subtract_product(F64 c, F64 a, F64 b) { return c - a * b; }

PESTLE_INLINE I32 operator+(I32 a, I32 b) { return PESTLE_LANES(I32, a.lane[i] + b.lane[i]); }
PESTLE_INLINE I32 operator-(I32 a, I32 b) { return PESTLE_LANES(I32, a.lane[i] - b.lane[i]); }
PESTLE_INLINE I32 operator*(I32 a, I32 b) { return PESTLE_LANES(I32, a.lane[i] * b.lane[i]); }
PESTLE_INLINE I32 operator&(I32 a, I32 b) { return PESTLE_LANES(I32, a.lane[i] & b.lane[i]); }
PESTLE_INLINE I32 operator|(I32 a, I32 b) { return PESTLE_LANES(I32, a.lane[i] | b.lane[i]); }
PESTLE_INLINE I32 operator^(I32 a, I32 b) { return PESTLE_LANES(I32, a.lane[i] ^ b.lane[i]); }
PESTLE_INLINE I32 min(I32 a, I32 b) { return PESTLE_LANES(I32, signed_lane(a, i) < signed_lane(b, i) ? a.lane[i] : b.lane[i]); }
PESTLE_INLINE I32 max(I32 a, I32 b) { return PESTLE_LANES(I32, signed_lane(a, i) > signed_lane(b, i) ? a.lane[i] : b.lane[i]); }
PESTLE_INLINE I32 max_unsigned(I32 a, I32 b) { return PESTLE_LANES(I32, a.lane[i] > b.lane[i] ? a.lane[i] : b.lane[i]); }
template <int kBits> PESTLE_INLINE I32 shift_left(I32 a) { return PESTLE_LANES(I32, a.lane[i] << kBits); }
template <int kBits> PESTLE_INLINE I32 shift_right(I32 a) { return PESTLE_LANES(I32, a.lane[i] >> kBits); }
template <int kBits> PESTLE_INLINE I32 shift_right_signed(I32 a) { return PESTLE_LANES(I32, signed_lane(a, i) >> kBits); }
PESTLE_INLINE I32 shift_left(I32 a, int bits) { return PESTLE_LANES(I32, a.lane[i] << bits); }

PESTLE_INLINE Mask operator>(I32 a, I32 b) { return PESTLE_LANES(I32, signed_lane(a, i) > signed_lane(b, i) ? ~0U : 0U); }
PESTLE_INLINE I32 select(Mask mask, I32 yes, I32 no) { return no ^ (mask & (yes ^ no)); }

PESTLE_INLINE F32 to_float(I32 a) { return PESTLE_LANES(F32, signed_lane(a, i)); }

/// Lane i takes lane i ^ kDistance.
template <int kDistance> PESTLE_INLINE I32 swap_lanes(I32 a) { return PESTLE_LANES(I32, a.lane[i ^ kDistance]); }

/// Lane i takes lane i & ~1.
PESTLE_INLINE F32 even_lanes(F32 a) { return PESTLE_LANES(F32, a.lane[i & ~1]); }

/// Each lane gets one of the low kLanes fields of `word`, times a power of two that depends only on
/// the lane. `order_fields` then moves field i to lane i. Both steps are linear, so a sum of many
/// words needs the second one and the scaling only once. `kBits` is 2 or 4.
template <int kBits> PESTLE_INLINE F32 spread_fields(std::uint64_t word) { return to_float(splat(static_cast<std::int32_t>(word)) & PESTLE_LANES(I32, ((1U << kBits) - 1) << (kBits * i))); }
template <int kBits> PESTLE_INLINE F32 order_fields(F32 a) { return a; }

/// Widening reads the low bytes of a vector, and narrowing fills them.
PESTLE_INLINE I32 widen_u8(I32 a) { const auto in = as<std::uint8_t>(a); return PESTLE_LANES(I32, in.at[i]); }
PESTLE_INLINE I32 widen_u16(I32 a) { const auto in = as<std::uint16_t>(a); return PESTLE_LANES(I32, in.at[i]); }
// clang-format on

/// Sign-extends the low kLanes bytes to 16 bits each.
PESTLE_INLINE I32 widen_s8_to_s16(I32 a) {
    const auto in = as<std::uint8_t>(a);
    Elements<std::uint16_t> result{};
    for (int i = 0; i < kLanes; ++i)
        result.at[i] = static_cast<std::uint16_t>((in.at[i] ^ 0x80) - 0x80);
    return reinterpret<I32>(result);
}

/// Makes words of the four rows' first bytes, their second bytes, and so on.
PESTLE_INLINE void interleave_bytes(I32 (&rows)[4]) {
    std::uint8_t words[4 * kLanes][4];
    for (int row = 0; row < 4; ++row) {
        for (int n = 0; n < 4 * kLanes; ++n) words[n][row] = element<std::uint8_t>(&rows[row], n);
    }
    std::memcpy(rows, words, sizeof words);
}

/// Each byte of `places` says which of the 16 bytes to take.
PESTLE_INLINE I32 pick_bytes(const void* sixteen, I32 places) {
    auto result = as<std::uint8_t>(places);
    for (std::uint8_t& place : result.at) place = element<std::uint8_t>(sixteen, place);
    return reinterpret<I32>(result);
}

/// Bit i is set if lane i is.
PESTLE_INLINE std::uint32_t lanes_of(Mask mask) {
    std::uint32_t bits = 0;
    for (int i = 0; i < kLanes; ++i) bits |= mask.lane[i] & (1U << i);
    return bits;
}

/// Rounds to nearest even. Exact below 2^22 in magnitude; beyond that, and up to 2^31 if positive,
/// the result only keeps the sign and stays at least that large. Unspecified for NaN.
PESTLE_INLINE I32 round_to_int(F32 a) {
    const F32 shifter = splat(0x1.8p23F);
    return as_bits(max(a, splat(-0x1p22F)) + shifter) - as_bits(shifter);
}

/// `kBytes` is the size of a vector, half or a quarter of it. The other bytes are unspecified.
template <int kBytes>
PESTLE_INLINE I32 load_bytes(const void* source) {
    I32 result{};
    std::memcpy(&result, source, kBytes);
    return result;
}

template <int kBytes>
PESTLE_INLINE void store_bytes(void* target, I32 value) {
    std::memcpy(target, &value, kBytes);
}

/// Reads `bytes` bytes, up to a whole vector, and zeroes the rest. The memory beyond is not
/// touched.
PESTLE_INLINE I32 load_first(const void* source, Index bytes) {
    I32 result{};
    copy_short<sizeof result>(&result, source, bytes);
    return result;
}

PESTLE_INLINE void store_first(void* target, I32 value, Index bytes) {
    copy_short<sizeof value>(target, &value, bytes);
}

/// Each lane is at most 65535.
PESTLE_INLINE I32 narrow_u16(I32 a) {
    Elements<std::uint16_t> result{};
    for (int i = 0; i < kLanes; ++i) result.at[i] = static_cast<std::uint16_t>(a.lane[i]);
    return reinterpret<I32>(result);
}

/// The lanes of a, b, c and d in order, each plus an offset and clamped to a byte. The offset,
/// 0 to 255, is in every 16 bits of `offset`.
PESTLE_INLINE I32 pack_u8(I32 a, I32 b, I32 c, I32 d, I32 offset) {
    const I32 parts[] = {a, b, c, d};
    const I32 amount = offset & splat(0xFFFF);
    Elements<std::uint8_t> result;
    for (int part = 0; part < 4; ++part) {
        const I32 sum = max(min(parts[part], splat(255) - amount) + amount, splat(0));
        for (int i = 0; i < kLanes; ++i) {
            result.at[part * kLanes + i] = static_cast<std::uint8_t>(sum.lane[i]);
        }
    }
    return reinterpret<I32>(result);
}

PESTLE_INLINE I32 max_u8(I32 a, I32 b) {
    auto result = as<std::uint8_t>(a);
    const auto other = as<std::uint8_t>(b);
    for (int i = 0; i < 4 * kLanes; ++i) {
        result.at[i] = result.at[i] > other.at[i] ? result.at[i] : other.at[i];
    }
    return reinterpret<I32>(result);
}

/// IEEE half conversions. They keep subnormals, and make a NaN quiet with the top of its payload.
PESTLE_INLINE F32 widen_f16(I32 a) {
    const I32 half = widen_u16(a);
#ifdef __CUDACC_RTC__
    return generate<F32>([&](int i) {
        float value;
        PESTLE_WIDEN_HALF(value, static_cast<std::uint16_t>(half.lane[i]));
        return value;
    });
#else
    const I32 magnitude = half & splat(0x7FFF);
    // Compilers vectorize this better than a comparison.
    const auto above = [&](std::int32_t limit) PESTLE_INLINE_LAMBDA {
        return shift_right_signed<31>(splat(limit) - magnitude);
    };
    const I32 normal = shift_left<13>(magnitude) + splat(112 << 23);
    const I32 bits = select(above(0x3FF), normal, as_bits(to_float(magnitude) * splat(0x1p-24F))) |
                     (above(0x7BFF) & splat(0x7F800000)) | (above(0x7C00) & splat(0x00400000));
    return as_float(bits | shift_left<16>(half ^ magnitude));
#endif
}

PESTLE_INLINE I32 narrow_f16(F32 a) {
    const I32 magnitude = as_bits(a) & splat(INT32_MAX);
    const I32 top = shift_right<13>(magnitude);
    const I32 normal = shift_right<13>(magnitude + splat(0xFFF - (112 << 23)) + (top & splat(1)));
    const I32 subnormal = as_bits(as_float(magnitude) + splat(0.5F)) - as_bits(splat(0.5F));
    I32 half = select(splat(113 << 23) > magnitude, subnormal, min(normal, splat(0x7C00)));
    half = select(magnitude > splat(0x7F800000), (top & splat(0x3FF)) | splat(0x7E00), half);
    return narrow_u16(half | shift_right<16>(as_bits(a) ^ magnitude));
}

/// Makes `a` and `b` the halves of a[0], b[0], a[1], b[1], ..., for elements of 4 or 8 bytes.
template <int kSize>
PESTLE_INLINE void zip(I32& a, I32& b) {
    const I32 first = kSize == 4 ? I32{{a.lane[0], b.lane[0], a.lane[1], b.lane[1]}}
                                 : I32{{a.lane[0], a.lane[1], b.lane[0], b.lane[1]}};
    b = kSize == 4 ? I32{{a.lane[2], b.lane[2], a.lane[3], b.lane[3]}}
                   : I32{{a.lane[2], a.lane[3], b.lane[2], b.lane[3]}};
    a = first;
}

/// The inverse of `zip`.
template <int kSize>
PESTLE_INLINE void unzip(I32& a, I32& b) {
    zip<kSize>(a, b);
    if constexpr (kSize == 4) zip<kSize>(a, b);
}

/// For elements of 8 bytes.
PESTLE_INLINE void transpose(I32 (&rows)[kLanes / 2]) {
    zip<8>(rows[0], rows[1]);
}

PESTLE_INLINE void transpose(I32 (&rows)[kLanes]) {
    for (int i = 0; i < kLanes; ++i) {
        for (int j = 0; j < i; ++j) {
            const std::uint32_t below = rows[i].lane[j];
            rows[i].lane[j] = rows[j].lane[i];
            rows[j].lane[i] = below;
        }
    }
}

// A header offers 8-bit products in one of three ways, and says which with a macro:
//   PESTLE_HAS_DOT_U8S8       dot_u8s8, as below
//   PESTLE_HAS_DOT_S8S8       dot_s8s8, the same with signed `a`; PESTLE_DOT_WIDENS if it needs two
//                             registers for each vector of weights
//   PESTLE_HAS_PAIR_PRODUCTS  the operations in avx2.hpp that are built on vpmaddubsw
// PESTLE_HAS_DOT_BF16 and PESTLE_HAS_MATRIX_U8S8 announce optional products.
#define PESTLE_HAS_DOT_U8S8 1

/// Adds to each lane of `sum` the four products of its unsigned bytes in `a` and signed ones in
/// `b`.
PESTLE_INLINE I32 dot_u8s8(I32 sum, I32 a, I32 b) {
    // Floats hold these sums exactly, and every processor multiplies vectors of them.
    F32 total = splat(0x1.8p23F);
    const I32 origin = as_bits(total);
    total = total + to_float(a & splat(0xFF)) * to_float(shift_right_signed<24>(shift_left<24>(b)));
    total = total + to_float(shift_right<8>(a) & splat(0xFF)) *
                        to_float(shift_right_signed<24>(shift_left<16>(b)));
    total = total + to_float(shift_right<16>(a) & splat(0xFF)) *
                        to_float(shift_right_signed<24>(shift_left<8>(b)));
    total = total + to_float(shift_right<24>(a)) * to_float(shift_right_signed<24>(b));
    return sum + as_bits(total) - origin;
}

#undef PESTLE_LANES

PESTLE_INLINE F32 load_f16(const void* source) {
    return widen_f16(load_bytes<2 * kLanes>(source));
}

/// `value`, with the optimizer kept from looking at how it was made.
PESTLE_INLINE F32 pinned(F32 value) {
    return value;
}

}  // namespace pestle::PESTLE_ISA
