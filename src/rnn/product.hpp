// The products of a recurrence, which meet the same weights step after step.
#pragma once

#include <optional>

#include "gemm/driver.hpp"
#include "rnn/network.hpp"

namespace pestle {

/// A float32 matrix with dense rows, from one of its elements on.
template <class Void>
auto floats_of(const MatrixView<Void>& matrix, Index row = 0, Index column = 0) {
    using Float = std::conditional_t<std::is_const_v<Void>, const float, float>;
    return FloatRowsAt<Float>{static_cast<Float*>(matrix.data) + row * matrix.row_stride + column,
                              matrix.row_stride};
}

/// Weights as one call multiplies them. It packs live ones, unless they meet too few rows for that.
class StepWeights {
public:
    StepWeights() = default;
    /// `gates` is null for outputs that are not gates.
    StepWeights(const RecurrentWeights& given, const Gates* gates, const ConstMatrix& bias,
                Format format, Index rows);

    /// The memory that `prepare` needs.
    [[nodiscard]] Index bytes() const;
    void prepare(const KernelTable& table, std::byte* memory, Executor* executor);

    /// Has the right sizes even before `prepare`, and for weights that stay unpacked.
    [[nodiscard]] const Layout& layout() const { return packed_ != nullptr ? *packed_ : plan_; }
    [[nodiscard]] bool exists() const { return layout().outputs != 0; }
    /// Grouped, and zeros if there is none.
    [[nodiscard]] const float* bias() const { return bias_; }

private:
    friend class StepProduct;

    /// The live rows for the outputs from `first`, a multiple of kGroupColumns, to the end of its
    /// group.
    [[nodiscard]] ConstMatrix live_group(Index first) const;

    ConstMatrix live_;
    const Gates* gates_ = nullptr;
    ConstMatrix given_bias_;
    Layout plan_{};
    bool packs_ = false;
    const Layout* packed_ = nullptr;
    const float* bias_ = nullptr;
    Index bias_size_ = 0;
};

/// One worker's products with some weights. The GEMM driver's planning is done once, and each input
/// is prepared once for any number of ranges of outputs.
class StepProduct {
public:
    /// For inputs of at most `rows` rows.
    StepProduct(const KernelTable& table, const StepWeights& weights, Index rows);

    [[nodiscard]] Index bytes() const { return bytes_; }
    void use(std::byte* memory) { memory_ = memory; }

    /// `x` has dense float32 rows, and lasts until the last `multiply`.
    void take(const ConstMatrix& x);
    /// Writes the outputs from `begin`, a multiple of kPanelColumns, as the columns of `out`.
    void multiply(Index begin, const Matrix& out);

private:
    const StepWeights& weights_;
    Gemm gemm_;
    Index rows_;
    std::optional<InputPlan> input_;
    Index staging_offset_ = 0;
    Index runner_offset_ = 0;
    Index bytes_ = 0;
    std::byte* memory_ = nullptr;
};

}  // namespace pestle
