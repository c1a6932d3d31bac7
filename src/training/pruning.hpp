// In-training pruning: the most used ids of a large space get the rows of a smaller table.
#pragma once

#include "pestle/training.hpp"
#include "runtime/arithmetic.hpp"

namespace pestle {

/// Adds one to the utility of each id.
void count_uses(const TrainingTable& table, ConstIndices ids);

/// Whether rows are dealt anew once `steps` steps have been taken.
bool is_pruning_due(Index steps, Index interval);

/// The ids whose utilities decide the threshold, which is the one of that `rank` from the least.
struct Sampling {
    Index first;
    Index stride;
    Index count;  ///< 0 if each id has a row.
    Index rank;
};

Sampling plan_sampling(const TrainingTable& table, Index steps);

/// Hands the rows of little used ids to much used ones that have none. `samples` has room for them.
void prune(const TrainingTable& table, Index steps, Index interval, float* samples);

}  // namespace pestle
