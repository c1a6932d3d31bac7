// The kernels that quantize, convert and transpose. No pointer to elements needs alignment.
#pragma once

#include <cstddef>
#include <cstdint>

#include "pestle/array.hpp"
#include "runtime/arithmetic.hpp"

namespace pestle {

inline constexpr int kFloatTypes = static_cast<int>(DType::float8_e5m2) + 1;

/// Consecutive elements in groups that each share a scale and a zero point.
struct GroupedRun {
    const void* source;
    void* target;
    Index count;
    Index group;  ///< Elements in each group but the last.
    const float* scales;
    const std::int32_t* zero_points;  ///< Null for zeros.
    DType codes;                      ///< The type of the integer side.
};

struct QuantizeKernels {
    using Convert = void (*)(const void* source, void* target, Index count);
    /// Writes the transpose of a `rows` x `cols` matrix. Strides are in bytes.
    using Transpose = void (*)(const std::byte* source, Index source_stride, std::byte* target,
                               Index target_stride, Index rows, Index cols);

    Convert to_float32[kFloatTypes];
    Convert from_float32[kFloatTypes];
    Transpose transpose[3];  ///< For elements of 1, 2 and 4 bytes.

    /// From float32. Returns false if it met a NaN.
    bool (*quantize)(const GroupedRun& run);
    /// To float32.
    void (*dequantize)(const GroupedRun& run);
    /// Widens each group's bounds to hold its float32 values. The bounds are order keys: a float's
    /// bits with the magnitude inverted if negative, which order as integers and keep NaN
    /// outermost.
    void (*widen_bounds)(const void* values, Index count, Index group, std::int32_t* lows,
                         std::int32_t* highs);
};

}  // namespace pestle
