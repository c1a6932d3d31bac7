// AVX2 with the 256-bit, VEX-encoded dot product.
#pragma once

#include "simd/avx2.hpp"

namespace pestle::PESTLE_ISA {

#define PESTLE_HAS_DOT_U8S8 1

PESTLE_INLINE I32 dot_u8s8(I32 sum, I32 a, I32 b) {
    // Without the "avx" spellings, compilers emit the AVX-512 encoding of the same instruction.
    PESTLE_ACCUMULATE("%{vex%} vpdpbusd", _mm256_dpbusd_avx_epi32, sum.raw, a.raw, b.raw);
    return sum;
}

}  // namespace pestle::PESTLE_ISA
