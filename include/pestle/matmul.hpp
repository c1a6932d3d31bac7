// Exact products of 8-bit matrices.
#pragma once

#include <cstdint>

#include "pestle/array.hpp"
#include "pestle/export.h"
#include "pestle/runtime.hpp"

namespace pestle {

/// Several products of one shape. Strides count elements; 0 shares an input among all products.
struct Batch {
    std::int64_t count = 1;
    std::int64_t a_stride = 0;
    std::int64_t b_stride = 0;
    std::int64_t c_stride = 0;
};

struct MatmulOptions {
    std::int32_t a_zero_point = 0;
    std::int32_t b_zero_point = 0;
    /// If set, these replace the two above: one for each row of `a`, or for each column of `b`.
    const std::int32_t* a_zero_points = nullptr;
    const std::int32_t* b_zero_points = nullptr;
    Batch batch{};
    Executor* executor = nullptr;
};

/// c = (a - a_zero_point) * (b - b_zero_point), where `a` (M x K) and `b` (K x N) are each uint8 or
/// int8 and `c` (M x N) is int32. Refuses a K whose sum could overflow.
PESTLE_EXPORT void matmul_int8(const ConstMatrix& a, const ConstMatrix& b, const Matrix& c,
                               const MatmulOptions& options = {});

/// c = a * b for int64 matrices, with sums and products that wrap.
PESTLE_EXPORT void matmul_int64(const ConstMatrix& a, const ConstMatrix& b, const Matrix& c,
                                Executor* executor = nullptr);

}  // namespace pestle
