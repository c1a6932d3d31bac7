// The kinds of rows that embedding tables hold.
#pragma once

#include <cstdint>

namespace pestle {

/// The integer formats give each row a scale and a bias: value = scale * code + bias. Their first
/// code takes the low bits of the first byte.
enum class RowFormat : std::uint8_t { float32, float16, bfloat16, float8, int8, int4, int2 };

/// Where a row of an integer format keeps its scale and bias. Float rows hold only their values.
enum class RowLayout : std::uint8_t {
    fused,          ///< After the codes: float32 for int8, and float16 for int4 and int2.
    fused_half,     ///< After the codes, and float16 for int8 too.
    fused_cuda,     ///< As `fused`, but int8 codes are padded to a multiple of four.
    table_batched,  ///< Before the codes, as float16.
};

}  // namespace pestle
