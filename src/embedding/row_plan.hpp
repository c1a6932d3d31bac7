// What the kernels of the CPU and the GPU both know about rows.
#pragma once

#include "pestle/row_formats.hpp"
#include "runtime/arithmetic.hpp"

namespace pestle {

/// What a kernel has to know to read a row: its RowFormat, and for int8 the type of its scaling.
enum class RowCodec : std::uint8_t {
    float32,
    float16,
    bfloat16,
    float8,
    int8,
    int4,
    int2,
    int8_half
};
inline constexpr int kRowCodecs = 8;

/// The parts of one row. Positions are in bytes from its start.
struct RowPlan {
    RowCodec codec;
    Index width;
    Index bytes;
    Index codes;
    Index scaling;  ///< The scale, followed by the bias.
    int exponent_bits;
    int exponent_bias;
};

/// Stand-ins for ids that have no row.
inline constexpr Index kPrunedId = -1;
inline constexpr Index kPaddingId = -2;

}  // namespace pestle
