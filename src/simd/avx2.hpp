// AVX2 with FMA and F16C. portable.hpp says what each operation does.
#pragma once

#include <immintrin.h>

#include <cstdint>

#include "runtime/arithmetic.hpp"
#include "simd/partial.hpp"

namespace pestle::PESTLE_ISA {

inline constexpr int kLanes = 8;
inline constexpr int kRegisters = 16;

// clang-format off
struct F32 { __m256 raw; };
struct I32 { __m256i raw; };
struct Mask { __m256i raw; };

PESTLE_INLINE F32 splat(float a) { return {_mm256_set1_ps(a)}; }
PESTLE_INLINE I32 splat(std::int32_t a) { return {_mm256_set1_epi32(a)}; }
PESTLE_INLINE F32 as_float(I32 a) { return {_mm256_castsi256_ps(a.raw)}; }
PESTLE_INLINE I32 as_bits(F32 a) { return {_mm256_castps_si256(a.raw)}; }

PESTLE_INLINE F32 operator+(F32 a, F32 b) { return {_mm256_add_ps(a.raw, b.raw)}; }
PESTLE_INLINE F32 operator-(F32 a, F32 b) { return {_mm256_sub_ps(a.raw, b.raw)}; }
PESTLE_INLINE F32 operator*(F32 a, F32 b) { return {_mm256_mul_ps(a.raw, b.raw)}; }
PESTLE_INLINE F32 operator/(F32 a, F32 b) { return {_mm256_div_ps(a.raw, b.raw)}; }
PESTLE_INLINE F32 square_root(F32 a) { return {_mm256_sqrt_ps(a.raw)}; }
PESTLE_INLINE F32 multiply_add(F32 a, F32 b, F32 c) { return {_mm256_fmadd_ps(a.raw, b.raw, c.raw)}; }
PESTLE_INLINE F32 min(F32 a, F32 b) { return {_mm256_min_ps(a.raw, b.raw)}; }
PESTLE_INLINE F32 max(F32 a, F32 b) { return {_mm256_max_ps(a.raw, b.raw)}; }
PESTLE_INLINE F32 subtract_product(F32 c, F32 a, F32 b) { return {_mm256_fnmadd_ps(a.raw, b.raw, c.raw)}; }

struct F64 { __m256d raw; };
PESTLE_INLINE F64 splat(double a) { return {_mm256_set1_pd(a)}; }
PESTLE_INLINE F64 as_double(I32 a) { return {_mm256_castsi256_pd(a.raw)}; }
PESTLE_INLINE I32 as_bits(F64 a) { return {_mm256_castpd_si256(a.raw)}; }
PESTLE_INLINE F64 operator+(F64 a, F64 b) { return {_mm256_add_pd(a.raw, b.raw)}; }
PESTLE_INLINE F64 operator-(F64 a, F64 b) { return {_mm256_sub_pd(a.raw, b.raw)}; }
PESTLE_INLINE F64 operator*(F64 a, F64 b) { return {_mm256_mul_pd(a.raw, b.raw)}; }
PESTLE_INLINE F64 multiply_add(F64 a, F64 b, F64 c) { return {_mm256_fmadd_pd(a.raw, b.raw, c.raw)}; }
PESTLE_INLINE F64 subtract_product(F64 c, F64 a, F64 b) { return {_mm256_fnmadd_pd(a.raw, b.raw, c.raw)}; }

PESTLE_INLINE I32 operator+(I32 a, I32 b) { return {_mm256_add_epi32(a.raw, b.raw)}; }
PESTLE_INLINE I32 operator-(I32 a, I32 b) { return {_mm256_sub_epi32(a.raw, b.raw)}; }
PESTLE_INLINE I32 operator*(I32 a, I32 b) { return {_mm256_mullo_epi32(a.raw, b.raw)}; }
PESTLE_INLINE I32 operator&(I32 a, I32 b) { return {_mm256_and_si256(a.raw, b.raw)}; }
PESTLE_INLINE I32 operator|(I32 a, I32 b) { return {_mm256_or_si256(a.raw, b.raw)}; }
PESTLE_INLINE I32 operator^(I32 a, I32 b) { return {_mm256_xor_si256(a.raw, b.raw)}; }
PESTLE_INLINE I32 min(I32 a, I32 b) { return {_mm256_min_epi32(a.raw, b.raw)}; }
PESTLE_INLINE I32 max(I32 a, I32 b) { return {_mm256_max_epi32(a.raw, b.raw)}; }
PESTLE_INLINE I32 max_unsigned(I32 a, I32 b) { return {_mm256_max_epu32(a.raw, b.raw)}; }
PESTLE_INLINE I32 max_u8(I32 a, I32 b) { return {_mm256_max_epu8(a.raw, b.raw)}; }
template <int kBits> PESTLE_INLINE I32 shift_left(I32 a) { return {_mm256_slli_epi32(a.raw, kBits)}; }
template <int kBits> PESTLE_INLINE I32 shift_right(I32 a) { return {_mm256_srli_epi32(a.raw, kBits)}; }
template <int kBits> PESTLE_INLINE I32 shift_right_signed(I32 a) { return {_mm256_srai_epi32(a.raw, kBits)}; }
PESTLE_INLINE I32 shift_left(I32 a, int bits) { return {_mm256_sllv_epi32(a.raw, _mm256_set1_epi32(bits))}; }

PESTLE_INLINE Mask operator>(I32 a, I32 b) { return {_mm256_cmpgt_epi32(a.raw, b.raw)}; }
PESTLE_INLINE I32 select(Mask mask, I32 yes, I32 no) { return {_mm256_blendv_epi8(no.raw, yes.raw, mask.raw)}; }
PESTLE_INLINE std::uint32_t lanes_of(Mask mask) { return static_cast<std::uint32_t>(_mm256_movemask_ps(_mm256_castsi256_ps(mask.raw))); }

PESTLE_INLINE I32 pick_bytes(const void* sixteen, I32 places) { return {_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(static_cast<const __m128i*>(sixteen))), places.raw)}; }

PESTLE_INLINE F32 to_float(I32 a) { return {_mm256_cvtepi32_ps(a.raw)}; }
PESTLE_INLINE I32 round_to_int(F32 a) { return {_mm256_cvtps_epi32(a.raw)}; }

PESTLE_INLINE F32 even_lanes(F32 a) { return {_mm256_moveldup_ps(a.raw)}; }
template <int kBits> PESTLE_INLINE F32 order_fields(F32 a) { return a; }

PESTLE_INLINE I32 widen_u8(I32 a) { return {_mm256_cvtepu8_epi32(_mm256_castsi256_si128(a.raw))}; }
PESTLE_INLINE I32 widen_u16(I32 a) { return {_mm256_cvtepu16_epi32(_mm256_castsi256_si128(a.raw))}; }
PESTLE_INLINE I32 widen_s8_to_s16(I32 a) { return {_mm256_castsi128_si256(_mm_cvtepi8_epi16(_mm256_castsi256_si128(a.raw)))}; }
PESTLE_INLINE F32 widen_f16(I32 a) { return {_mm256_cvtph_ps(_mm256_castsi256_si128(a.raw))}; }
PESTLE_INLINE I32 narrow_u16(I32 a) { return {_mm256_permute4x64_epi64(_mm256_packus_epi32(a.raw, a.raw), 0x08)}; }
PESTLE_INLINE I32 narrow_f16(F32 a) { return {_mm256_castsi128_si256(_mm256_cvtps_ph(a.raw, _MM_FROUND_TO_NEAREST_INT))}; }
// clang-format on

template <int kBytes>
PESTLE_INLINE I32 load_bytes(const void* source) {
    const auto* half = static_cast<const __m128i*>(source);
    if constexpr (kBytes == 8) return {_mm256_castsi128_si256(_mm_loadl_epi64(half))};
    if constexpr (kBytes == 16) return {_mm256_castsi128_si256(_mm_loadu_si128(half))};
    return {_mm256_loadu_si256(static_cast<const __m256i*>(source))};
}

PESTLE_INLINE F32 load_f16(const void* source) {
    F32 result;
    PESTLE_WIDEN_HALVES(result.raw, source, 16, widen_f16(load_bytes<16>(source)).raw);
    return result;
}

PESTLE_INLINE F32 pinned(F32 value) {
    PESTLE_PIN(value.raw);
    return value;
}

template <int kBytes>
PESTLE_INLINE void store_bytes(void* target, I32 value) {
    auto* half = static_cast<__m128i*>(target);
    if constexpr (kBytes == 8) _mm_storel_epi64(half, _mm256_castsi256_si128(value.raw));
    if constexpr (kBytes == 16) _mm_storeu_si128(half, _mm256_castsi256_si128(value.raw));
    if constexpr (kBytes == 32) _mm256_storeu_si256(static_cast<__m256i*>(target), value.raw);
}

template <int kDistance>
PESTLE_INLINE I32 swap_lanes(I32 a) {
    if constexpr (kDistance == 4) return {_mm256_permute2x128_si256(a.raw, a.raw, 0x01)};
    return {_mm256_shuffle_epi32(a.raw, kDistance == 2 ? 0x4E : 0xB1)};
}

template <int kBits>
PESTLE_INLINE F32 spread_fields(std::uint64_t word) {
    if constexpr (kBits == 2) {
        const I32 masks{
            _mm256_setr_epi32(3, 3 << 2, 3 << 4, 3 << 6, 3 << 8, 3 << 10, 3 << 12, 3 << 14)};
        return to_float(I32{_mm256_set1_epi16(static_cast<short>(word))} & masks);
    } else {
        // The top field would be taken for a sign where it stands.
        const __m256i shifts = _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28);
        return to_float(I32{_mm256_srlv_epi32(_mm256_set1_epi32(static_cast<int>(word)), shifts)} &
                        splat(15));
    }
}

PESTLE_INLINE I32 pack_u8(I32 a, I32 b, I32 c, I32 d, I32 offset) {
    const __m256i front = _mm256_adds_epi16(_mm256_packs_epi32(a.raw, b.raw), offset.raw);
    const __m256i back = _mm256_adds_epi16(_mm256_packs_epi32(c.raw, d.raw), offset.raw);
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    return {_mm256_permutevar8x32_epi32(_mm256_packus_epi16(front, back), order)};
}

/// Swaps the upper half of `a` with the lower half of `b`.
PESTLE_INLINE void exchange_halves(I32& a, I32& b) {
    const __m256i first = _mm256_inserti128_si256(a.raw, _mm256_castsi256_si128(b.raw), 1);
    b.raw = _mm256_permute2x128_si256(a.raw, b.raw, 0x31);
    a.raw = first;
}

/// As `zip`, but within each 128-bit half.
template <int kSize>
PESTLE_INLINE void zip_halves(I32& a, I32& b) {
    const __m256i first =
        kSize == 4 ? _mm256_unpacklo_epi32(a.raw, b.raw) : _mm256_unpacklo_epi64(a.raw, b.raw);
    b.raw = kSize == 4 ? _mm256_unpackhi_epi32(a.raw, b.raw) : _mm256_unpackhi_epi64(a.raw, b.raw);
    a.raw = first;
}

template <int kSize>
PESTLE_INLINE void zip(I32& a, I32& b) {
    zip_halves<kSize>(a, b);
    exchange_halves(a, b);
}

template <int kSize>
PESTLE_INLINE void unzip(I32& a, I32& b) {
    exchange_halves(a, b);
    if constexpr (kSize == 8) return zip_halves<8>(a, b);
    const F32 first{_mm256_shuffle_ps(as_float(a).raw, as_float(b).raw, 0x88)};
    b = as_bits(F32{_mm256_shuffle_ps(as_float(a).raw, as_float(b).raw, 0xDD)});
    a = as_bits(first);
}

PESTLE_INLINE void transpose(I32 (&rows)[kLanes / 2]) {
    zip_halves<8>(rows[0], rows[1]);
    zip_halves<8>(rows[2], rows[3]);
    exchange_halves(rows[0], rows[2]);
    exchange_halves(rows[1], rows[3]);
}

/// Transposes the 4 x 4 block in each 128-bit half of four rows.
PESTLE_INLINE void transpose_quads(I32* rows) {
    const __m256i low01 = _mm256_unpacklo_epi32(rows[0].raw, rows[1].raw);
    const __m256i high01 = _mm256_unpackhi_epi32(rows[0].raw, rows[1].raw);
    const __m256i low23 = _mm256_unpacklo_epi32(rows[2].raw, rows[3].raw);
    const __m256i high23 = _mm256_unpackhi_epi32(rows[2].raw, rows[3].raw);
    rows[0] = {_mm256_unpacklo_epi64(low01, low23)};
    rows[1] = {_mm256_unpackhi_epi64(low01, low23)};
    rows[2] = {_mm256_unpacklo_epi64(high01, high23)};
    rows[3] = {_mm256_unpackhi_epi64(high01, high23)};
}

PESTLE_INLINE void transpose(I32 (&rows)[kLanes]) {
    transpose_quads(rows);
    transpose_quads(rows + 4);
    for (int i = 0; i < 4; ++i) exchange_halves(rows[i], rows[i + 4]);
}

PESTLE_INLINE void interleave_bytes(I32 (&rows)[4]) {
    const auto low = [&](int n) PESTLE_INLINE_LAMBDA {
        return _mm256_unpacklo_epi8(rows[n].raw, rows[n + 1].raw);
    };
    const auto high = [&](int n) PESTLE_INLINE_LAMBDA {
        return _mm256_unpackhi_epi8(rows[n].raw, rows[n + 1].raw);
    };
    const auto a = _mm256_unpacklo_epi16(low(0), low(2));
    const auto b = _mm256_unpackhi_epi16(low(0), low(2));
    const auto c = _mm256_unpacklo_epi16(high(0), high(2));
    const auto d = _mm256_unpackhi_epi16(high(0), high(2));
    rows[0] = {_mm256_inserti128_si256(a, _mm256_castsi256_si128(b), 1)};
    rows[1] = {_mm256_inserti128_si256(c, _mm256_castsi256_si128(d), 1)};
    rows[2] = {_mm256_permute2x128_si256(a, b, 0x31)};
    rows[3] = {_mm256_permute2x128_si256(c, d, 0x31)};
}

#define PESTLE_HAS_PAIR_PRODUCTS 1

/// As dot_u8s8, but exact only while the bytes of `a` are at most 128, or those of `b` are bounded
/// pairs (see gemm/gemm.hpp).
PESTLE_INLINE I32 dot_small_u8s8(I32 sum, I32 a, I32 b) {
    const __m256i pairs = _mm256_maddubs_epi16(a.raw, b.raw);
    sum.raw = _mm256_add_epi32(sum.raw, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
    PESTLE_PIN(sum.raw);
    return sum;
}

/// The 16-bit sums of the products of neighbouring bytes. `join_pairs` adds the two in each lane.
PESTLE_INLINE I32 pair_products(I32 a, I32 b) {
    return {_mm256_maddubs_epi16(a.raw, b.raw)};
}
PESTLE_INLINE I32 add_pairs(I32 sums, I32 pairs) {
    PESTLE_ADD_TO("vpaddw", _mm256_add_epi16, sums.raw, pairs.raw);
    PESTLE_PIN(sums.raw);
    return sums;
}
PESTLE_INLINE I32 join_pairs(I32 pairs) {
    return {_mm256_madd_epi16(pairs.raw, _mm256_set1_epi16(1))};
}

// clang-format off
/// Twice kLanes signed 16-bit numbers, whose sums wrap.
struct I16 { __m256i raw; };
PESTLE_INLINE I16 operator+(I16 a, I16 b) { return {_mm256_add_epi16(a.raw, b.raw)}; }
PESTLE_INLINE I16 operator-(I16 a, I16 b) { return {_mm256_sub_epi16(a.raw, b.raw)}; }
template <int kBits> PESTLE_INLINE I16 shift_left(I16 a) { return {_mm256_slli_epi16(a.raw, kBits)}; }
PESTLE_INLINE I16 halves_of_u8(I32 a) { return {_mm256_cvtepu8_epi16(_mm256_castsi256_si128(a.raw))}; }
PESTLE_INLINE I16 halves_of_s8(I32 a) { return {_mm256_cvtepi8_epi16(_mm256_castsi256_si128(a.raw))}; }
PESTLE_INLINE I32 as_bits(I16 a) { return {a.raw}; }
/// The sum of the two products of 16-bit halves in each lane.
PESTLE_INLINE I32 dot_s16(I32 a, I32 b) { return {_mm256_madd_epi16(a.raw, b.raw)}; }

PESTLE_INLINE I32 abs_s8(I32 a) { return {_mm256_abs_epi8(a.raw)}; }
/// 0xFF in each negative byte, and 0 in the others.
PESTLE_INLINE I32 sign_s8(I32 a) { return {_mm256_cmpgt_epi8(_mm256_setzero_si256(), a.raw)}; }
// clang-format on

// These two avoid vmaskmov, which is slow on many AMD cores and has no byte form.
PESTLE_INLINE I32 load_first(const void* source, Index bytes) {
    if (bytes == 32) return load_bytes<32>(source);
    const auto [low, high] =
        load_words(static_cast<const std::byte*>(source) + (bytes & 16), bytes);
    const __m128i rest = _mm_set_epi64x(static_cast<long long>(high), static_cast<long long>(low));
    if (bytes < 16) return {_mm256_set_m128i(_mm_setzero_si128(), rest)};
    return {_mm256_inserti128_si256(load_bytes<16>(source).raw, rest, 1)};
}

PESTLE_INLINE void store_first(void* target, I32 value, Index bytes) {
    if (bytes == 32) return store_bytes<32>(target, value);
    std::byte buffer[32];
    store_bytes<32>(buffer, value);
    copy_short<16>(target, buffer, bytes);
}

}  // namespace pestle::PESTLE_ISA
