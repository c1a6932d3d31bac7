// The exact 8-bit Dot of this instruction set.
//
// Besides what tile.hpp lists, it says how input codes are stored: `store_codes` takes a vector of
// signed codes (the uint8 code minus 128), and the tile then multiplies by signed code +
// kCodeShift. The result of `store_codes` sums, over its bytes, to the row's RowTerms::offset.
#pragma once

#include "gemm/tile.hpp"

namespace pestle::PESTLE_ISA {

struct Int8DotBase : DefaultTile {
    using Sum = I32;
    static constexpr int kUnitBytes = 4;
    static constexpr int kPhases = 1;

    PESTLE_INLINE static I32 weights(const std::byte* address, int /*phase*/) {
        return load_i32(address);
    }
};

#if defined(PESTLE_HAS_DOT_U8S8) || defined(PESTLE_HAS_DOT_S8S8)

struct Int8Dot : Int8DotBase {
    static constexpr int kRowStepBytes = 4;
    static constexpr bool kHasOffsets = false;

#ifdef PESTLE_HAS_DOT_U8S8
    static constexpr DType kRowDType = DType::uint8;
    static constexpr std::int32_t kCodeShift = 128;
    PESTLE_INLINE static I32 accumulate(I32 sum, I32 input, I32 weights) {
        return dot_u8s8(sum, input, weights);
    }
#else
    static constexpr DType kRowDType = DType::int8;
    static constexpr std::int32_t kCodeShift = 0;
    PESTLE_INLINE static I32 accumulate(I32 sum, I32 input, I32 weights) {
        return dot_s8s8(sum, input, weights);
    }
#endif

    PESTLE_INLINE static I32 input(const std::byte* address, int /*phase*/) {
        return broadcast<std::int32_t>(address);
    }
    PESTLE_INLINE static I32 store_codes(std::byte* target, I32 codes) {
        store(target, codes ^ splat(kCodeShift != 0 ? kByteSigns : 0));
        return splat(0);
    }
};

#else

/// vpmaddubsw saturates at 16 bits unless its unsigned bytes are at most 128, so the input gives
/// its magnitude and hands its sign to the weight. Negating a weight would overflow at -128.
/// Inverting its bits cannot, and ~w = -w - 1 costs each sum only the magnitudes of the row's
/// negative codes, which the row's offset puts back.
struct Int8Dot : Int8DotBase {
    static constexpr int kRows = 5;
    static constexpr int kTallest = kRows;
    static constexpr DType kRowDType = DType::int8;
    static constexpr int kRowStepBytes = 8;
    static constexpr std::int32_t kCodeShift = 0;
    static constexpr bool kHasOffsets = true;

    struct Input {
        I32 magnitudes;
        I32 signs;
    };

    PESTLE_INLINE static Input input(const std::byte* address, int /*phase*/) {
        return {broadcast<std::int32_t>(address), broadcast<std::int32_t>(address + 4)};
    }
    PESTLE_INLINE static I32 accumulate(I32 sum, Input input, I32 weights) {
        return dot_small_u8s8(sum, input.magnitudes, weights ^ input.signs);
    }
    PESTLE_INLINE static I32 store_codes(std::byte* target, I32 codes) {
        const Input split{abs_s8(codes), sign_s8(codes)};
        store_zipped(target, split.magnitudes, split.signs);
        return split.magnitudes & split.signs;
    }
};

#endif

}  // namespace pestle::PESTLE_ISA
