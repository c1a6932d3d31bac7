// AVX-512 on AMD's cores, where two more vector pipes can add while two multiply.
#pragma once

#include "simd/avx512bf16.hpp"

namespace pestle::PESTLE_ISA {

/// Adds each byte, and wraps.
PESTLE_INLINE I32 add_bytes(I32 a, I32 b) {
    return {_mm512_add_epi8(a.raw, b.raw)};
}

}  // namespace pestle::PESTLE_ISA
