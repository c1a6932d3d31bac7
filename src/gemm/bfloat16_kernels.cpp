// Tiles for bfloat16 weights. Compiled once for each instruction set.
#include "gemm/tile.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle::PESTLE_ISA {
namespace {

#ifdef PESTLE_HAS_DOT_BF16

struct BFloat16Dot : DefaultTile {
    using Sum = F32;
    static constexpr DType kRowDType = DType::bfloat16;
    static constexpr int kUnitBytes = 4;
    static constexpr int kRowStepBytes = 4;
    static constexpr int kPhases = 1;

    PESTLE_INLINE static I32 weights(const std::byte* address, int /*phase*/) {
        return load_i32(address);
    }
    PESTLE_INLINE static I32 input(const std::byte* address, int /*phase*/) {
        return broadcast<std::int32_t>(address);
    }
    PESTLE_INLINE static F32 accumulate(F32 sum, I32 input, I32 weights) {
        return dot_bf16(sum, input, weights);
    }
};

#else

/// Multiplies the two halves of each unit in turn, as float32.
struct BFloat16Dot : FloatDot {
    static constexpr int kUnitBytes = 4;
    static constexpr int kRowStepBytes = 8;
    static constexpr int kPhases = 2;

    PESTLE_INLINE static F32 weights(const std::byte* address, int phase) {
        const I32 pairs = load_i32(address);
        return as_float(phase == 0 ? shift_left<16>(pairs) : pairs & splat(~0xFFFF));
    }
};

#endif

}  // namespace

void install_bfloat16_kernels(KernelTable& table) {
    install_product<BFloat16Dot, FloatEnds>(
        table.gemm.products[static_cast<int>(Format::bfloat16)]);
}

}  // namespace pestle::PESTLE_ISA
