// AVX-512 F, BW, DQ and VL. portable.hpp says what each operation does.
#pragma once

#include <immintrin.h>

#include <cstdint>

#include "runtime/arithmetic.hpp"

namespace pestle::PESTLE_ISA {

inline constexpr int kLanes = 16;
inline constexpr int kRegisters = 32;

// clang-format off
struct F32 { __m512 raw; };
struct I32 { __m512i raw; };
struct Mask { __mmask16 raw; };

PESTLE_INLINE F32 splat(float a) { return {_mm512_set1_ps(a)}; }
PESTLE_INLINE I32 splat(std::int32_t a) { return {_mm512_set1_epi32(a)}; }
PESTLE_INLINE F32 as_float(I32 a) { return {_mm512_castsi512_ps(a.raw)}; }
PESTLE_INLINE I32 as_bits(F32 a) { return {_mm512_castps_si512(a.raw)}; }

PESTLE_INLINE F32 operator+(F32 a, F32 b) { return {_mm512_add_ps(a.raw, b.raw)}; }
PESTLE_INLINE F32 operator-(F32 a, F32 b) { return {_mm512_sub_ps(a.raw, b.raw)}; }
PESTLE_INLINE F32 operator*(F32 a, F32 b) { return {_mm512_mul_ps(a.raw, b.raw)}; }
PESTLE_INLINE F32 operator/(F32 a, F32 b) { return {_mm512_div_ps(a.raw, b.raw)}; }
PESTLE_INLINE F32 square_root(F32 a) { return {_mm512_sqrt_ps(a.raw)}; }
PESTLE_INLINE F32 multiply_add(F32 a, F32 b, F32 c) { return {_mm512_fmadd_ps(a.raw, b.raw, c.raw)}; }
PESTLE_INLINE F32 min(F32 a, F32 b) { return {_mm512_min_ps(a.raw, b.raw)}; }
PESTLE_INLINE F32 max(F32 a, F32 b) { return {_mm512_max_ps(a.raw, b.raw)}; }
PESTLE_INLINE F32 subtract_product(F32 c, F32 a, F32 b) { return {_mm512_fnmadd_ps(a.raw, b.raw, c.raw)}; }

struct F64 { __m512d raw; };
PESTLE_INLINE F64 splat(double a) { return {_mm512_set1_pd(a)}; }
PESTLE_INLINE F64 as_double(I32 a) { return {_mm512_castsi512_pd(a.raw)}; }
PESTLE_INLINE I32 as_bits(F64 a) { return {_mm512_castpd_si512(a.raw)}; }
PESTLE_INLINE F64 operator+(F64 a, F64 b) { return {_mm512_add_pd(a.raw, b.raw)}; }
PESTLE_INLINE F64 operator-(F64 a, F64 b) { return {_mm512_sub_pd(a.raw, b.raw)}; }
PESTLE_INLINE F64 operator*(F64 a, F64 b) { return {_mm512_mul_pd(a.raw, b.raw)}; }
PESTLE_INLINE F64 multiply_add(F64 a, F64 b, F64 c) { return {_mm512_fmadd_pd(a.raw, b.raw, c.raw)}; }
PESTLE_INLINE F64 subtract_product(F64 c, F64 a, F64 b) { return {_mm512_fnmadd_pd(a.raw, b.raw, c.raw)}; }

PESTLE_INLINE I32 operator+(I32 a, I32 b) { return {_mm512_add_epi32(a.raw, b.raw)}; }
PESTLE_INLINE I32 operator-(I32 a, I32 b) { return {_mm512_sub_epi32(a.raw, b.raw)}; }
PESTLE_INLINE I32 operator*(I32 a, I32 b) { return {_mm512_mullo_epi32(a.raw, b.raw)}; }
PESTLE_INLINE I32 operator&(I32 a, I32 b) { return {_mm512_and_si512(a.raw, b.raw)}; }
PESTLE_INLINE I32 operator|(I32 a, I32 b) { return {_mm512_or_si512(a.raw, b.raw)}; }
PESTLE_INLINE I32 operator^(I32 a, I32 b) { return {_mm512_xor_si512(a.raw, b.raw)}; }
PESTLE_INLINE I32 min(I32 a, I32 b) { return {_mm512_min_epi32(a.raw, b.raw)}; }
PESTLE_INLINE I32 max(I32 a, I32 b) { return {_mm512_max_epi32(a.raw, b.raw)}; }
PESTLE_INLINE I32 max_unsigned(I32 a, I32 b) { return {_mm512_max_epu32(a.raw, b.raw)}; }
PESTLE_INLINE I32 max_u8(I32 a, I32 b) { return {_mm512_max_epu8(a.raw, b.raw)}; }
template <int kBits> PESTLE_INLINE I32 shift_left(I32 a) { return {_mm512_slli_epi32(a.raw, kBits)}; }
template <int kBits> PESTLE_INLINE I32 shift_right(I32 a) { return {_mm512_srli_epi32(a.raw, kBits)}; }
template <int kBits> PESTLE_INLINE I32 shift_right_signed(I32 a) { return {_mm512_srai_epi32(a.raw, kBits)}; }
PESTLE_INLINE I32 shift_left(I32 a, int bits) { return {_mm512_sllv_epi32(a.raw, _mm512_set1_epi32(bits))}; }

PESTLE_INLINE Mask operator>(I32 a, I32 b) { return {_mm512_cmpgt_epi32_mask(a.raw, b.raw)}; }
PESTLE_INLINE I32 select(Mask mask, I32 yes, I32 no) { return {_mm512_mask_blend_epi32(mask.raw, no.raw, yes.raw)}; }
PESTLE_INLINE std::uint32_t lanes_of(Mask mask) { return mask.raw; }

PESTLE_INLINE I32 pick_bytes(const void* sixteen, I32 places) { return {_mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128(static_cast<const __m128i*>(sixteen))), places.raw)}; }

PESTLE_INLINE F32 to_float(I32 a) { return {_mm512_cvtepi32_ps(a.raw)}; }
PESTLE_INLINE I32 round_to_int(F32 a) { return {_mm512_cvtps_epi32(a.raw)}; }
PESTLE_INLINE F32 even_lanes(F32 a) { return {_mm512_moveldup_ps(a.raw)}; }

PESTLE_INLINE I32 widen_u8(I32 a) { return {_mm512_cvtepu8_epi32(_mm512_castsi512_si128(a.raw))}; }
PESTLE_INLINE I32 widen_u16(I32 a) { return {_mm512_cvtepu16_epi32(_mm512_castsi512_si256(a.raw))}; }
PESTLE_INLINE I32 widen_s8_to_s16(I32 a) { return {_mm512_castsi256_si512(_mm256_cvtepi8_epi16(_mm512_castsi512_si128(a.raw)))}; }
PESTLE_INLINE F32 widen_f16(I32 a) { return {_mm512_cvtph_ps(_mm512_castsi512_si256(a.raw))}; }
PESTLE_INLINE I32 narrow_u16(I32 a) { return {_mm512_castsi256_si512(_mm512_cvtepi32_epi16(a.raw))}; }
PESTLE_INLINE I32 narrow_f16(F32 a) { return {_mm512_castsi256_si512(_mm512_cvtps_ph(a.raw, _MM_FROUND_TO_NEAREST_INT))}; }

PESTLE_INLINE __mmask64 first_bytes(Index count) { return count >= 64 ? ~0ULL : (1ULL << count) - 1; }
PESTLE_INLINE I32 load_first(const void* source, Index bytes) { return {_mm512_maskz_loadu_epi8(first_bytes(bytes), source)}; }
PESTLE_INLINE void store_first(void* target, I32 value, Index bytes) { _mm512_mask_storeu_epi8(target, first_bytes(bytes), value.raw); }
// clang-format on

template <int kBytes>
PESTLE_INLINE I32 load_bytes(const void* source) {
    if constexpr (kBytes == 16) {
        return {_mm512_castsi128_si512(_mm_loadu_si128(static_cast<const __m128i*>(source)))};
    } else if constexpr (kBytes == 32) {
        return {_mm512_castsi256_si512(_mm256_loadu_si256(static_cast<const __m256i*>(source)))};
    } else {
        return {_mm512_loadu_si512(source)};
    }
}

PESTLE_INLINE F32 load_f16(const void* source) {
    F32 result;
    PESTLE_WIDEN_HALVES(result.raw, source, 32, widen_f16(load_bytes<32>(source)).raw);
    return result;
}

PESTLE_INLINE F32 pinned(F32 value) {
    PESTLE_PIN(value.raw);
    return value;
}

template <int kBytes>
PESTLE_INLINE void store_bytes(void* target, I32 value) {
    if constexpr (kBytes == 16) {
        _mm_storeu_si128(static_cast<__m128i*>(target), _mm512_castsi512_si128(value.raw));
    } else if constexpr (kBytes == 32) {
        _mm256_storeu_si256(static_cast<__m256i*>(target), _mm512_castsi512_si256(value.raw));
    } else {
        _mm512_storeu_si512(target, value.raw);
    }
}

template <int kDistance>
PESTLE_INLINE I32 swap_lanes(I32 a) {
    if constexpr (kDistance >= 4) {
        return {_mm512_shuffle_i32x4(a.raw, a.raw, kDistance == 8 ? 0x4E : 0xB1)};
    } else {
        return {_mm512_shuffle_epi32(a.raw, kDistance == 2 ? _MM_PERM_BADC : _MM_PERM_CDAB)};
    }
}

/// The broadcast is part of a load and the fields stay where they are, so no shuffle unit is
/// needed.
template <int kBits>
PESTLE_INLINE F32 spread_fields(std::uint64_t word) {
    const __m512i shifts =
        kBits == 2 ? _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30)
                   : _mm512_setr_epi32(0, 0, 4, 4, 8, 8, 12, 12, 16, 16, 20, 20, 24, 24, 28, 28);
    const __m512i masks = _mm512_sllv_epi32(_mm512_set1_epi32((1 << kBits) - 1), shifts);
    const __m512i copies = kBits == 2 ? _mm512_set1_epi32(static_cast<int>(word))
                                      : _mm512_set1_epi64(static_cast<long long>(word));
    return {_mm512_cvtepu32_ps(_mm512_and_si512(copies, masks))};
}

template <int kBits>
PESTLE_INLINE F32 order_fields(F32 a) {
    if constexpr (kBits == 2) return a;
    const __m512i order = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15);
    return {_mm512_permutexvar_ps(order, a.raw)};
}

PESTLE_INLINE I32 pack_u8(I32 a, I32 b, I32 c, I32 d, I32 offset) {
    const __m512i front = _mm512_adds_epi16(_mm512_packs_epi32(a.raw, b.raw), offset.raw);
    const __m512i back = _mm512_adds_epi16(_mm512_packs_epi32(c.raw, d.raw), offset.raw);
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return {_mm512_permutexvar_epi32(order, _mm512_packus_epi16(front, back))};
}

/// Makes `a` the lanes of both that `order` names, and `b` those that are `shift` further on.
PESTLE_INLINE void deal(I32& a, I32& b, __m512i order, std::int32_t shift) {
    const __m512i first = _mm512_permutex2var_epi32(a.raw, order, b.raw);
    b.raw = _mm512_permutex2var_epi32(a.raw, (I32{order} + splat(shift)).raw, b.raw);
    a.raw = first;
}

template <int kSize>
PESTLE_INLINE void zip(I32& a, I32& b) {
    deal(a, b,
         kSize == 4 ? _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23)
                    : _mm512_setr_epi32(0, 1, 16, 17, 2, 3, 18, 19, 4, 5, 20, 21, 6, 7, 22, 23),
         8);
}

template <int kSize>
PESTLE_INLINE void unzip(I32& a, I32& b) {
    deal(a, b,
         kSize == 4 ? _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30)
                    : _mm512_setr_epi32(0, 1, 4, 5, 8, 9, 12, 13, 16, 17, 20, 21, 24, 25, 28, 29),
         kSize / 4);
}

template <std::size_t kCount, std::size_t kDistance = kCount / 2, std::size_t kRow = 0>
PESTLE_INLINE void zip_rows(I32 (&rows)[kCount]) {
    if constexpr ((kRow & kDistance) == 0) zip<64 / kCount>(rows[kRow], rows[kRow + kDistance]);
    if constexpr (kRow + 1 < kCount) {
        zip_rows<kCount, kDistance, kRow + 1>(rows);
    } else if constexpr (kDistance > 1) {
        zip_rows<kCount, kDistance / 2>(rows);
    }
}

/// Each round of zips turns one bit of the row's number into one of the lane's.
template <std::size_t kCount>
PESTLE_INLINE void transpose(I32 (&rows)[kCount]) {
    zip_rows(rows);
}

PESTLE_INLINE void interleave_bytes(I32 (&rows)[4]) {
    // Unpacking stays within quarters, so each first gets a word from every quarter.
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    for (I32& row : rows) row.raw = _mm512_permutexvar_epi32(order, row.raw);
    const auto low = [&](int n) PESTLE_INLINE_LAMBDA {
        return _mm512_unpacklo_epi8(rows[n].raw, rows[n + 1].raw);
    };
    const auto high = [&](int n) PESTLE_INLINE_LAMBDA {
        return _mm512_unpackhi_epi8(rows[n].raw, rows[n + 1].raw);
    };
    const auto a = _mm512_unpacklo_epi16(low(0), low(2));
    const auto b = _mm512_unpackhi_epi16(low(0), low(2));
    const auto c = _mm512_unpacklo_epi16(high(0), high(2));
    const auto d = _mm512_unpackhi_epi16(high(0), high(2));
    rows[0] = {a};
    rows[1] = {b};
    rows[2] = {c};
    rows[3] = {d};
}

#define PESTLE_HAS_PAIR_PRODUCTS 1

PESTLE_INLINE I32 dot_small_u8s8(I32 sum, I32 a, I32 b) {
    const __m512i pairs = _mm512_maddubs_epi16(a.raw, b.raw);
    sum.raw = _mm512_add_epi32(sum.raw, _mm512_madd_epi16(pairs, _mm512_set1_epi16(1)));
    PESTLE_PIN(sum.raw);
    return sum;
}

PESTLE_INLINE I32 pair_products(I32 a, I32 b) {
    return {_mm512_maddubs_epi16(a.raw, b.raw)};
}
PESTLE_INLINE I32 add_pairs(I32 sums, I32 pairs) {
    PESTLE_ADD_TO("vpaddw", _mm512_add_epi16, sums.raw, pairs.raw);
    PESTLE_PIN(sums.raw);
    return sums;
}
PESTLE_INLINE I32 join_pairs(I32 pairs) {
    return {_mm512_madd_epi16(pairs.raw, _mm512_set1_epi16(1))};
}

// clang-format off
struct I16 { __m512i raw; };
PESTLE_INLINE I16 operator+(I16 a, I16 b) { return {_mm512_add_epi16(a.raw, b.raw)}; }
PESTLE_INLINE I16 operator-(I16 a, I16 b) { return {_mm512_sub_epi16(a.raw, b.raw)}; }
template <int kBits> PESTLE_INLINE I16 shift_left(I16 a) { return {_mm512_slli_epi16(a.raw, kBits)}; }
PESTLE_INLINE I16 halves_of_u8(I32 a) { return {_mm512_cvtepu8_epi16(_mm512_castsi512_si256(a.raw))}; }
PESTLE_INLINE I16 halves_of_s8(I32 a) { return {_mm512_cvtepi8_epi16(_mm512_castsi512_si256(a.raw))}; }
PESTLE_INLINE I32 as_bits(I16 a) { return {a.raw}; }
PESTLE_INLINE I32 dot_s16(I32 a, I32 b) { return {_mm512_madd_epi16(a.raw, b.raw)}; }

PESTLE_INLINE I32 abs_s8(I32 a) { return {_mm512_abs_epi8(a.raw)}; }
PESTLE_INLINE I32 sign_s8(I32 a) { return {_mm512_movm_epi8(_mm512_movepi8_mask(a.raw))}; }
// clang-format on

}  // namespace pestle::PESTLE_ISA
