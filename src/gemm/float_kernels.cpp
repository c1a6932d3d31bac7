// Tiles for float32 and float16 weights. Compiled once for each instruction set.
#include "gemm/tile.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle::PESTLE_ISA {
namespace {

struct Float32Dot : FloatDot {
    static constexpr int kUnitBytes = 4;
    static constexpr int kRowStepBytes = 4;
    static constexpr int kPhases = 1;

    PESTLE_INLINE static F32 weights(const std::byte* address, int /*phase*/) {
        return load_f32(address);
    }
};

struct Float16Dot : FloatDot {
    static constexpr int kUnitBytes = 2;
    static constexpr int kRowStepBytes = 4;
    static constexpr int kPhases = 1;

    PESTLE_INLINE static F32 weights(const std::byte* address, int /*phase*/) {
        return load_f16(address);
    }
};

}  // namespace

void install_float_kernels(KernelTable& table) {
    install_product<Float32Dot, FloatEnds>(table.gemm.products[static_cast<int>(Format::float32)]);
    install_product<Float16Dot, FloatEnds>(table.gemm.products[static_cast<int>(Format::float16)]);
}

}  // namespace pestle::PESTLE_ISA
