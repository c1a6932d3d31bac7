// One product, as the fronts hand it to the driver.
#pragma once

#include <cstdlib>

#include "gemm/layout.hpp"
#include "pestle/linear.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle {

/// A norm that the rows of a dense float32 input pass through on their way to the tiles.
struct InputNorm {
    NormTerms terms;
    Matrix kept;  ///< If not empty, dense float32 rows that receive the normalized ones.
};

/// Two weights are a bounded pair if their sum is at most this in magnitude. Their products with
/// any two uint8 codes then add up within 16 bits.
inline constexpr int kPairBound = 128;

/// Whether columns 0 and 1, 2 and 3, and so on, are such pairs in each of some dense int8 rows.
inline bool has_bounded_pairs(const ConstMatrix& codes) {
    for (Index row = 0; row < codes.rows; ++row) {
        const auto* own = reinterpret_cast<const std::int8_t*>(codes.at(row, 0));
        for (Index k = 1; k < codes.cols; k += 2) {
            if (std::abs(own[k - 1] + own[k]) > kPairBound) return false;
        }
    }
    return true;
}

/// uint8 rows that exist only while they are needed.
class RowSource {
public:
    /// Writes whole rows, from `first` on.
    virtual void gather(Index first, const Matrix& target) const = 0;

protected:
    ~RowSource() = default;
};

/// Takes the place of the epilogue and the output.
class SumSink {
public:
    /// `sums` are int32 for 8-bit rows and otherwise floats, and are readable up to a whole vector.
    virtual void finish(Index row, Index column, const ConstMatrix& sums) const = 0;

protected:
    ~SumSink() = default;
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
    /// With these, `x` or `y` gives only a shape and an 8-bit type, and the strides of `x` are 0.
    const RowSource* source = nullptr;
    const SumSink* sink = nullptr;
    /// For uint8 `x` with a sink: whether `has_bounded_pairs` holds for the int8 weights.
    bool is_bounded = false;

    [[nodiscard]] bool sums_fit() const { return largest_sum <= INT32_MAX; }
    [[nodiscard]] const Product& product() const {
        if (is_bounded) return table.gemm.bounded;
        const int format = static_cast<int>(weights.format);
        const bool pairs =
            y.rows >= kFewestPairedRows && table.gemm.paired[format].tile_rows != 0 &&
            (!has_groups(weights.format) || weights.group_size >= kSmallestPairedGroup);
        return (pairs ? table.gemm.paired : table.gemm.products)[format];
    }
};

}  // namespace pestle
