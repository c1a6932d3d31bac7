// One product, as the fronts hand it to the driver.
#pragma once

#include "gemm/layout.hpp"
#include "pestle/linear.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle {

/// Checked arguments with the meaning that `linear` gives them. `y` is not empty.
struct Gemm {
    const KernelTable& table;
    const ConstMatrix& x;
    const Layout& weights;
    const Matrix& y;
    const LinearOptions& options;
    /// Whether `x` is 8-bit and the sum over all of K, with an int32 bias, is sure to fit int32.
    bool sums_fit = false;
    /// Replaces `options.input.zero_point`, for int32 output.
    const std::int32_t* row_zero_points = nullptr;

    [[nodiscard]] const Product& product() const {
        return table.gemm.products[static_cast<int>(weights.format)];
    }
};

}  // namespace pestle
