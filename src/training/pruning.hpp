// In-training pruning: the most used ids of a large space get the rows of a smaller table.
#pragma once

#include "pestle/training.hpp"
#include "runtime/arithmetic.hpp"

namespace pestle {

/// Adds one to the utility of each id.
void count_uses(const TrainingTable& table, ConstIndices ids);

/// Whether rows are dealt anew once `steps` steps have been taken.
bool is_pruning_due(Index steps, Index interval);

/// The floats that `prune` needs room for.
Index count_samples(const TrainingTable& table);

/// Hands the rows of little used ids to much used ones that have none.
void prune(const TrainingTable& table, Index steps, Index interval, float* samples);

}  // namespace pestle
