// AVX-512 with the bfloat16 dot product.
#pragma once

#include <cstring>

#include "simd/avx512vnni.hpp"

namespace pestle::PESTLE_ISA {

#define PESTLE_HAS_DOT_BF16 1

/// Adds to each lane of `sum` the two products of its bfloat16 halves in `a` and `b`. Subnormals
/// count as zero.
PESTLE_INLINE F32 dot_bf16(F32 sum, I32 a, I32 b) {
    __m512bh left;
    __m512bh right;
    std::memcpy(&left, &a, sizeof left);
    std::memcpy(&right, &b, sizeof right);
    PESTLE_ACCUMULATE("vdpbf16ps", _mm512_dpbf16_ps, sum.raw, left, right);
    return sum;
}

}  // namespace pestle::PESTLE_ISA
