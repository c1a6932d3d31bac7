// NEON with the 8-bit matrix and mixed-sign products of Armv8.6.
#pragma once

#define PESTLE_HAS_DOT_INSTRUCTION 1
#include "simd/neon.hpp"

namespace pestle::PESTLE_ISA {

#define PESTLE_HAS_DOT_U8S8 1

PESTLE_INLINE I32 dot_u8s8(I32 sum, I32 a, I32 b) {
    return from_s32(vusdotq_s32(as_s32(sum), as_u8(a), as_s8(b)));
}

#define PESTLE_HAS_MATRIX_U8S8 1

/// Adds to the 2 x 2 matrix `sum` the products of two rows `a` and two columns `b` of eight bytes.
PESTLE_INLINE I32 matrix_u8s8(I32 sum, I32 a, I32 b) {
    return from_s32(vusmmlaq_s32(as_s32(sum), as_u8(a), as_s8(b)));
}

PESTLE_INLINE I32 load_halves(const void* low, const void* high) {
    return from_u8(vcombine_u8(vld1_u8(static_cast<const std::uint8_t*>(low)),
                               vld1_u8(static_cast<const std::uint8_t*>(high))));
}

}  // namespace pestle::PESTLE_ISA
