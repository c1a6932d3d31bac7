// One product, as the fronts hand it to the driver.
#pragma once

#include "gemm/layout.hpp"
#include "pestle/linear.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle {

/// A norm that the rows of a dense float32 input pass through on their way to the tiles.
struct InputNorm {
    NormTerms terms;
    Matrix kept;  ///< If not empty, dense float32 rows that receive the normalized ones.
};

/// Checked arguments with the meaning that `linear` gives them. `y` is not empty.
struct Gemm {
    const KernelTable& table;
    ConstMatrix x;
    const Layout& weights;
    Matrix y;
    LinearOptions options;
    /// For 8-bit `x`, a bound on the magnitude of a sum over all of K with its int32 bias.
    Index largest_sum = INT64_MAX;
    /// Replaces `options.input.zero_point`, for int32 output.
    const std::int32_t* row_zero_points = nullptr;
    const InputNorm* norm = nullptr;
    /// The output in the first column of `y`, for a StripRunner that computes only some.
    Index first_output = 0;

    [[nodiscard]] bool sums_fit() const { return largest_sum <= INT32_MAX; }
    [[nodiscard]] const Product& product() const {
        const int format = static_cast<int>(weights.format);
        const bool pairs =
            y.rows >= kFewestPairedRows && table.gemm.paired[format].tile_rows != 0 &&
            (!has_groups(weights.format) || weights.group_size >= kSmallestPairedGroup);
        return (pairs ? table.gemm.paired : table.gemm.products)[format];
    }
};

}  // namespace pestle
