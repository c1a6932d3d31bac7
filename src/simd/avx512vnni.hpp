// AVX-512 with the 8-bit dot product.
#pragma once

#include "simd/avx512.hpp"

namespace pestle::PESTLE_ISA {

#define PESTLE_HAS_DOT_U8S8 1

PESTLE_INLINE I32 dot_u8s8(I32 sum, I32 a, I32 b) {
    PESTLE_ACCUMULATE("vpdpbusd", _mm512_dpbusd_epi32, sum.raw, a.raw, b.raw);
    return sum;
}

}  // namespace pestle::PESTLE_ISA
