// The two ends of a layer with static quantization: its codes, and the way from sums to its output.
#pragma once

#include <atomic>
#include <vector>

#include "pestle/conv.hpp"
#include "quantize/dense.hpp"
#include "runtime/checks.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle {

/// int8 weights, from floats or as they were given.
struct WeightCodes {
    WeightCodes(const Check& check, const ConstMatrix& weight, const float* given_scales,
                bool bounds_pairs);

    [[nodiscard]] ConstMatrix view() const { return {codes.data(), std::ssize(scales), depth}; }

    Index depth;
    std::vector<std::int8_t> codes;
    std::vector<float> scales;
};

/// `x` as dense uint8 rows.
class InputCodes {
public:
    InputCodes(const Check& check, const ConstMatrix& x, const Epilogue& epilogue);

    /// A row of the zero point.
    [[nodiscard]] const std::byte* padding() const { return memory_.as(); }
    [[nodiscard]] const std::byte* row(Index number) const {
        return static_cast<const std::byte*>(rows.data) + number * rows.cols;
    }

    ConstMatrix rows;
    QuantParams params;

private:
    Scratch memory_;
};

/// Any number of workers may write through one.
class Finisher {
public:
    /// Checks `y` and the epilogue. `scales` has one for each output, and is null for float sums.
    Finisher(const Check& check, const ConstMatrix& x, const Matrix& y, const Epilogue& epilogue,
             const float* scales);

    /// Finishes the outputs from `column` on, for the rows `row`, `row + row_step`, ...
    void write(const ConstMatrix& sums, Index row, Index column, Index row_step = 1) const;
    /// Throws if a NaN met 8-bit output.
    void end() const;

private:
    const Check& check_;
    const ConvKernels& kernels_ = kernels().conv;
    DenseOutput out_;
    DenseInput residual_;
    Index padded_outputs_;
    Scratch terms_;
    FinishRule rule_;
    mutable std::atomic<bool> met_nan_ = false;
};

}  // namespace pestle
