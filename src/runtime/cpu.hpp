// What the processor offers and the operating system has enabled.
#pragma once

namespace pestle {

/// The names are those of the sets in cmake/InstructionSets.cmake.
struct CpuFeatures {
    bool portable = true;
    bool avx2 = false;  ///< With FMA and F16C.
    bool avxvnni = false;
    bool avx512 = false;  ///< F, BW, DQ and VL.
    bool avx512vnni = false;
    bool avx512bf16 = false;
    bool avx512zen = false;  ///< The same on an AMD core.
    bool neon = false;
    bool neondot = false;
    bool i8mm = false;
};

CpuFeatures detect_cpu_features();

}  // namespace pestle
