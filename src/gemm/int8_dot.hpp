// The exact 8-bit Dot of this instruction set.
//
// Besides what tile.hpp lists, it says how input codes are stored. `store_codes` takes a vector of
// signed codes (the uint8 code minus 128), and the tile then multiplies by signed code +
// kCodeShift. It adds their part of RowTerms::offset to the lanes of `offset`; `add_codes` sums
// them likewise.
#pragma once

#include "gemm/tile.hpp"

namespace pestle::PESTLE_ISA {

inline constexpr std::int32_t kByteOnes = 0x01010101;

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
#ifdef PESTLE_DOT_WIDENS
    static constexpr int kRows = 5;
    static constexpr int kTallest = kRows;
#endif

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
    PESTLE_INLINE static I32 add_codes(I32 sum, I32 codes) {
        return accumulate(sum, splat(kByteOnes), codes);
    }
    PESTLE_INLINE static void store_codes(std::byte* target, I32 codes, I32& /*offset*/) {
        store(target, codes ^ splat(kCodeShift != 0 ? kByteSigns : 0));
    }

#ifdef PESTLE_HAS_MATRIX_U8S8
    /// Takes steps and rows in pairs, with the sums held meanwhile as 2 x 2 matrices.
    template <int kHeight, int kWidth>
    PESTLE_INLINE static Index lead(const Strip& strip, const std::byte* a,
                                    std::uintptr_t& /*ahead*/, I32 (&sums)[kHeight][kWidth]) {
        constexpr int kPairs = kHeight / 2;
        if constexpr (kPairs < 2) {
            return 0;
        } else {
            const auto regroup = [&]() PESTLE_INLINE_LAMBDA {
                for_each_sum<kPairs, kWidth>([&](int i, int j) PESTLE_INLINE_LAMBDA {
                    zip<8>(sums[2 * i][j], sums[2 * i + 1][j]);
                });
            };
            const Index steps = strip.steps / 2 * 2;
            const Index a_stride = strip.a_stride;
            const Index step_stride = strip.step_stride;
            const std::byte* b = strip.b;
            regroup();
            for (Index step = 0; step < steps; step += 2, a += 8, b += 2 * step_stride) {
                I32 pairs[kPairs];
                unroll<kPairs>([&](Index i) PESTLE_INLINE_LAMBDA {
                    pairs[i] = load_halves(a + 2 * i * a_stride, a + (2 * i + 1) * a_stride);
                });
                unroll<kWidth>([&](Index j) PESTLE_INLINE_LAMBDA {
                    I32 left = load_i32(b + j * kVectorBytes);
                    I32 right = load_i32(b + j * kVectorBytes + step_stride);
                    if constexpr (kHeight % 2 != 0) {
                        const std::byte* last = a + (kHeight - 1) * a_stride;
                        I32& sum = sums[kHeight - 1][j];
                        sum = dot_u8s8(dot_u8s8(sum, input(last, 0), left), input(last + 4, 0),
                                       right);
                    }
                    zip<4>(left, right);
                    unroll<kPairs>([&](int i) PESTLE_INLINE_LAMBDA {
                        sums[2 * i][j] = matrix_u8s8(sums[2 * i][j], pairs[i], left);
                        sums[2 * i + 1][j] = matrix_u8s8(sums[2 * i + 1][j], pairs[i], right);
                    });
                });
            }
            regroup();
            return steps;
        }
    }
#endif
};

#else

/// vpmaddubsw saturates at 16 bits unless its unsigned bytes are at most 128, so the input gives
/// its magnitude and hands its sign to the weight. Negating a weight would overflow at -128.
/// Inverting its bits cannot, and ~w = -w - 1 costs each sum only the magnitudes of the row's
/// negative codes, which the row's offset puts back.
struct Int8Dot : Int8DotBase {
    static constexpr int kRows = kRegisters >= 32 ? 5 : 3;
    static constexpr int kVectors = 4;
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
    PESTLE_INLINE static I32 add_codes(I32 sum, I32 codes) {
        return dot_small_u8s8(sum, splat(kByteOnes), codes);
    }
    PESTLE_INLINE static void store_codes(std::byte* target, I32 codes, I32& offset) {
        const Input split{abs_s8(codes), sign_s8(codes)};
        store_zipped(target, split.magnitudes, split.signs);
        offset = dot_small_u8s8(offset, split.magnitudes & split.signs, splat(kByteOnes));
    }
};

#define PESTLE_HAS_INT7_DOT 1

/// Weights in bounded pairs need no sign trick.
struct BoundedDot : Int8DotBase {
    static constexpr int kRows = kRegisters >= 32 ? 5 : 3;
    static constexpr int kVectors = 4;
    static constexpr int kTallest = 5;
    static constexpr DType kRowDType = DType::uint8;
    static constexpr int kRowStepBytes = 4;

    PESTLE_INLINE static I32 input(const std::byte* address, int /*phase*/) {
        return broadcast<std::int32_t>(address);
    }
    PESTLE_INLINE static I32 accumulate(I32 sum, I32 input, I32 weights) {
        return dot_small_u8s8(sum, input, weights);
    }
};

/// Seven bits on each side also let two steps share 16-bit sums.
struct Int7Dot : BoundedDot {
    static constexpr int kRows = 4;
    static constexpr int kVectors = DefaultTile::kVectors;
    static constexpr int kTallest = kRows;

    template <int kHeight, int kWidth>
    PESTLE_INLINE static Index lead(const Strip& strip, const std::byte* a, std::uintptr_t& ahead,
                                    I32 (&sums)[kHeight][kWidth]) {
        const Index steps = strip.steps / 2 * 2;
        const Index a_stride = strip.a_stride;
        const Index step_stride = strip.step_stride;
        const auto ahead_step = static_cast<std::uintptr_t>(strip.ahead_step);
        for (const std::byte *b = strip.b, *end = b + steps * step_stride; b != end;
             b += 2 * step_stride, a += 8) {
            unroll<2>([&](Index step) PESTLE_INLINE_LAMBDA {
                prefetch_weights<kWidth * kVectorBytes>(b + step * step_stride, ahead, ahead_step);
            });
            unroll<kHeight>([&](Index i) PESTLE_INLINE_LAMBDA {
                const I32 first = input(a + i * a_stride, 0);
                const I32 second = input(a + i * a_stride + 4, 0);
                unroll<kWidth>([&](Index j) PESTLE_INLINE_LAMBDA {
                    const I32 pairs = pair_products(first, load_i32(b + j * kVectorBytes));
                    sums[i][j] = pinned(
                        sums[i][j] +
                        join_pairs(add_pairs(
                            pairs,
                            pair_products(second, load_i32(b + step_stride + j * kVectorBytes)))));
                });
            });
        }
        return steps;
    }
};

#endif

}  // namespace pestle::PESTLE_ISA
