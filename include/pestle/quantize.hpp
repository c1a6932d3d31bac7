// Affine quantization, real = scale * (code - zero_point), and conversion between types.
// Results are the same on every CPU. Inputs and outputs must not overlap.
#pragma once

#include <cstdint>

#include "pestle/array.hpp"
#include "pestle/export.h"
#include "pestle/runtime.hpp"

namespace pestle {

struct QuantParams {
    float scale = 1;
    std::int32_t zero_point = 0;
};

/// The blocks of a matrix that each share one scale and zero point. They are numbered row by row,
/// and the last ones may be cut short. A size of 0 means the whole axis.
struct Granularity {
    std::int64_t block_rows = 0;
    std::int64_t block_cols = 0;

    static constexpr Granularity per_tensor() { return {0, 0}; }
    static constexpr Granularity per_row() { return {1, 0}; }
    static constexpr Granularity per_column() { return {0, 1}; }
    static constexpr Granularity per_group(std::int64_t size) { return {1, size}; }
};

/// The number of blocks in a `rows` x `cols` matrix.
PESTLE_EXPORT std::int64_t block_count(Granularity granularity, std::int64_t rows,
                                       std::int64_t cols);

/// One scale and zero point for each block. Scales are positive, and zero points lie in the range
/// of the codes. Null `zero_points` means zeros.
struct Quantization {
    const float* scales = nullptr;
    const std::int32_t* zero_points = nullptr;
    Granularity granularity{};
};

/// A per-tensor Quantization that points into `params`.
constexpr Quantization per_tensor(const QuantParams& params) {
    return {&params.scale, &params.zero_point, Granularity::per_tensor()};
}

struct ChooseOptions {
    bool symmetric = false;  ///< Put zero in the middle of the codes if the range has both signs.
    bool power_of_two = false;  ///< Round the scale up to a power of two.
};

/// The parameters that map [low, high], widened to hold zero, onto uint8 or int8 codes. They equal
/// FBGEMM's, so the scale is at least 6.1e-5.
PESTLE_EXPORT QuantParams choose_params(float low, float high, DType codes,
                                        ChooseOptions options = {});

/// Writes the least and greatest value of each block of the float matrix `x`, which must not be
/// empty. Both are NaN for a block that holds one.
PESTLE_EXPORT void min_max(const ConstMatrix& x, Granularity granularity, float* lows, float* highs,
                           Executor* executor = nullptr);

/// codes = clamp(zero_point + round_to_even(x * (1 / scale))), as uint8 or int8. Infinity
/// saturates. A NaN throws, and leaves `codes` unspecified.
PESTLE_EXPORT void quantize(const ConstMatrix& x, const Quantization& quantization,
                            const Matrix& codes, Executor* executor = nullptr);

/// x = scale * (codes - zero_point), from uint8, int8 or int32 to any float type.
PESTLE_EXPORT void dequantize(const ConstMatrix& codes, const Quantization& quantization,
                              const Matrix& x, Executor* executor = nullptr);

/// `quantize` to the type `codes` and then `dequantize` into `y`, which may be `x`.
PESTLE_EXPORT void fake_quantize(const ConstMatrix& x, const Quantization& quantization,
                                 DType codes, const Matrix& y, Executor* executor = nullptr);

/// out = clamp(to.zero_point + round_to_even((codes - from.zero_point) * (from.scale / to.scale))),
/// from uint8, int8 or int32 to uint8 or int8.
PESTLE_EXPORT void requantize(const ConstMatrix& codes, const Quantization& from, QuantParams to,
                              const Matrix& out, Executor* executor = nullptr);

/// Copies `source` to `target`, which has the same shape and any strides. Float types convert to
/// one another through float32, rounding to nearest even and keeping subnormals and NaN. A finite
/// value too large for an 8-bit float saturates. Integer types are only copied.
PESTLE_EXPORT void convert(const ConstMatrix& source, const Matrix& target,
                           Executor* executor = nullptr);

inline void transpose(const ConstMatrix& source, const Matrix& target,
                      Executor* executor = nullptr) {
    convert(source.transposed(), target, executor);
}

}  // namespace pestle
