// For testing the GPU's kernels on a driver whose device memory is the host's.
#pragma once

#include <cmath>

#include "pestle/pestle.h"
#include "support/harness.hpp"

namespace pestle::test {

inline constexpr cuda::Stream kStream{};

inline DType any_gpu_floats(Random& random) {
    return random.pick({DType::float32, DType::float32, DType::float16, DType::bfloat16});
}

inline TestMatrix bell_matrix(Random& random, DType dtype, Index rows, Index cols) {
    return {dtype, rows, cols, [&](Index, Index) { return random.bell(); },
            random.pick({Order::dense, Order::padded})};
}

inline TestMatrix copy_of(const TestMatrix& matrix) {
    return {matrix.dtype(), matrix.rows(), matrix.cols(), matrix};
}

inline void expect_close(const TestMatrix& found, const TestMatrix& expected,
                         double tolerance = 2e-5) {
    if (found.dtype() != DType::float32) tolerance += found.dtype() == DType::float16 ? 1e-3 : 8e-3;
    for (Index n = 0; n < found.rows() * found.cols(); ++n) {
        const double value = expected(n / found.cols(), n % found.cols());
        ASSERT_NEAR(found(n / found.cols(), n % found.cols()), value,
                    tolerance * (1 + std::abs(value)))
            << n;
    }
    EXPECT_TRUE(found.gaps_untouched());
}

}  // namespace pestle::test
