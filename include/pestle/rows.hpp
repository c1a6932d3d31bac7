// Rows of floats as bytes, in the formats of FBGEMM's embedding tables, and MX4.
#pragma once

#include <cstdint>
#include <string_view>

#include "pestle/array.hpp"
#include "pestle/export.h"
#include "pestle/row_formats.hpp"
#include "pestle/runtime.hpp"

namespace pestle {

PESTLE_EXPORT const char* name_of(RowFormat format) noexcept;
PESTLE_EXPORT const char* name_of(RowLayout layout) noexcept;
PESTLE_EXPORT RowFormat parse_row_format(std::string_view name);
PESTLE_EXPORT RowLayout parse_row_layout(std::string_view name);

struct RowSpec {
    RowFormat format = RowFormat::int8;
    std::int64_t width = 0;  ///< The values in a row.
    RowLayout layout = RowLayout::fused;
    /// For float8, which is FBGEMM's HFP8: 4 or 5 exponent bits, and a bias from -64 to 64. The
    /// largest exponent is not used.
    std::int32_t exponent_bits = 4;
    std::int32_t exponent_bias = 7;
};

/// The size of a row, without any padding after it.
PESTLE_EXPORT std::int64_t row_bytes(const RowSpec& spec);

/// The spec that Pestle picks for the rows of the float matrix `values`. For float8 it moves the
/// range so that the largest value could still grow fourfold.
PESTLE_EXPORT RowSpec choose_row_spec(const ConstMatrix& values, RowFormat format,
                                      Executor* executor = nullptr);

/// Writes each row of the float matrix `values` to a row of the uint8 matrix `bytes`, whose columns
/// are consecutive and at least row_bytes(spec). Any further columns become zero. A value that the
/// format cannot hold throws, which for float8 and the integer formats includes NaN and infinity.
PESTLE_EXPORT void encode_rows(const ConstMatrix& values, const RowSpec& spec, const Matrix& bytes,
                               Executor* executor = nullptr);

PESTLE_EXPORT void decode_rows(const ConstMatrix& bytes, const RowSpec& spec, const Matrix& values,
                               Executor* executor = nullptr);

/// How MX4 rounds the logarithm of a group's largest value. `even` is FBGEMM's default.
enum class Mx4Rounding : std::uint8_t { even, nearest, floor, ceil };

PESTLE_EXPORT Mx4Rounding parse_mx4_rounding(std::string_view name);

/// MX4 stores each 32 values as 16 bytes of E2M1 codes and one byte of shared exponent.
constexpr std::int64_t mx4_bytes(std::int64_t width) noexcept {
    return (width + 31) / 32 * 17;
}

/// `bytes` is a uint8 matrix with mx4_bytes(values.cols) consecutive columns. Zeros fill a row's
/// last group. NaN and infinity throw.
PESTLE_EXPORT void encode_mx4(const ConstMatrix& values, const Matrix& bytes,
                              Mx4Rounding rounding = Mx4Rounding::even,
                              Executor* executor = nullptr);

PESTLE_EXPORT void decode_mx4(const ConstMatrix& bytes, const Matrix& values,
                              Executor* executor = nullptr);

}  // namespace pestle
