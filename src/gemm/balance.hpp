// Quantizing float weights.
//
// One scale for each output is too coarse for two things that trained weights often have: a vector
// common to all outputs, and inputs whose weights are much smaller than the others' (and whose
// values, in return, are much larger). The common vector is taken out and multiplied in float, and
// each input's weights are stretched by what its values are then shrunk by.
#pragma once

#include <vector>

#include "gemm/layout.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle {

/// Each array is empty if the weights are better off without it.
struct Balance {
    std::vector<float> input_scales;
    std::vector<float> shares;  ///< 1, or 0 for an output that is smaller than the common vector.
    std::vector<float> common;
};

Balance choose_balance(const KernelTable& table, const ConstMatrix& weight, Executor* executor);

/// Writes the codes and scales of `packed`, which already holds its balance. An output with a
/// weight that is not finite gets a NaN scale.
void quantize_weights(const KernelTable& table, const ConstMatrix& weight, Layout& packed,
                      Executor* executor);

}  // namespace pestle
