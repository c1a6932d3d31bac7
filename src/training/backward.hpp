// The backward pass that every optimizer shares.
#pragma once

#include <span>

#include "embedding/batch.hpp"
#include "training/kernels.hpp"

namespace pestle {

/// The most floats in the output gradients of one table.
inline constexpr Index kMostGradientFloats = UINT32_MAX;

/// Arguments that have been checked, but for the ids' values.
struct BackwardJob {
    const Check& check;
    std::span<const TrainingTable> tables;
    const Index* feature_tables;
    const TableView* feature_views;
    const TrainingBatch& input;
    const Batch& batch;  ///< Its rows are the output's gradient.
    Matrix weights_gradient;
    Optimizer optimizer;
    UpdateRule rule;
    float max_gradient;
    std::uint64_t seed;  ///< Of this step.
    Executor* executor;
};

/// Throws before it changes any table, or not at all.
void update_tables(const BackwardJob& job);

}  // namespace pestle
