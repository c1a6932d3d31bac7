// NEON with the 8-bit dot product of Armv8.2.
#pragma once

#define PESTLE_HAS_DOT_INSTRUCTION 1
#include "simd/neon.hpp"

namespace pestle::PESTLE_ISA {

#define PESTLE_HAS_DOT_S8S8 1

PESTLE_INLINE I32 dot_s8s8(I32 sum, I32 a, I32 b) {
    return from_s32(vdotq_s32(as_s32(sum), as_s8(a), as_s8(b)));
}

}  // namespace pestle::PESTLE_ISA
