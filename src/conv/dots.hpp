// Exact products of uint8 inputs with int8 weights that stay in a register for several of them.
//
// `start` takes the sum of an output's weights and that of its negative ones. `input` and `weights`
// prepare the operands of `add`.
#pragma once

#include "simd/simd.hpp"

namespace pestle::PESTLE_ISA {

/// For weights in bounded pairs (see gemm/gemm.hpp).
struct BoundedWords {
#ifdef PESTLE_HAS_DOT_S8S8
    static constexpr std::int32_t kShift = 128;
#else
    static constexpr std::int32_t kShift = 0;
#endif

    PESTLE_INLINE static I32 start(I32 sums, I32 /*negative_sums*/, std::int32_t zero_point) {
        return sums * splat(kShift - zero_point);
    }
    PESTLE_INLINE static I32 input(I32 codes) {
        return kShift != 0 ? codes ^ splat(kByteSigns) : codes;
    }
    PESTLE_INLINE static I32 weights(I32 codes) { return codes; }
    PESTLE_INLINE static I32 add(I32 sum, I32 input, I32 weights) {
#ifdef PESTLE_DOT_WIDENS
        return dot_any_s8s8(sum, input, weights);
#elif defined(PESTLE_HAS_DOT_S8S8)
        return dot_s8s8(sum, input, weights);
#elif defined(PESTLE_HAS_DOT_U8S8)
        return dot_u8s8(sum, input, weights);
#else
        return dot_small_u8s8(sum, input, weights);
#endif
    }
};

#if defined(PESTLE_HAS_DOT_U8S8) || defined(PESTLE_HAS_DOT_S8S8)
using AnyWords = BoundedWords;
#else
/// As in gemm/int8_dot.hpp, but the weight gives its magnitude and hands its sign to the input.
struct AnyWords {
    struct Weights {
        I32 magnitudes;
        I32 flips;
    };

    PESTLE_INLINE static I32 start(I32 sums, I32 negative_sums, std::int32_t zero_point) {
        return sums * splat(128 - zero_point) - negative_sums;
    }
    PESTLE_INLINE static I32 input(I32 codes) { return codes; }
    PESTLE_INLINE static Weights weights(I32 codes) {
        return {abs_s8(codes), pinned(sign_s8(codes) ^ splat(kByteSigns))};
    }
    PESTLE_INLINE static I32 add(I32 sum, I32 input, Weights weights) {
        return dot_small_u8s8(sum, weights.magnitudes, input ^ weights.flips);
    }
};
#endif

}  // namespace pestle::PESTLE_ISA
