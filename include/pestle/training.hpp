// Training embedding tables, with the optimizer fused into the backward pass.
//
// All of a run's state is in the caller's arrays and in TrainingOptions. A copy of those is a
// checkpoint, and the run goes on from it bit for bit, on any number of threads.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "pestle/array.hpp"
#include "pestle/embedding.hpp"
#include "pestle/export.h"
#include "pestle/runtime.hpp"

namespace pestle {

/// docs/training.md has the formulas. `none` leaves the weights alone, and adds their gradient to
/// the first state.
enum class Optimizer : std::uint8_t {
    sgd,
    adagrad,
    rowwise_adagrad,
    adam,
    partial_rowwise_adam,
    lamb,
    partial_rowwise_lamb,
    lars,
    none,
};

/// `l2` adds the decay to the gradient, and `decoupled` takes it off the weights. `usual` is
/// `decoupled` for the kinds of Adam and LAMB, and `l2` for the rest.
enum class Decay : std::uint8_t { usual, l2, decoupled };

PESTLE_EXPORT Optimizer parse_optimizer(std::string_view name);
PESTLE_EXPORT Decay parse_decay(std::string_view name);

/// The columns of an optimizer's state number 0 or 1 for a table of this width: 0, 1 or the width.
PESTLE_EXPORT std::int64_t state_width(Optimizer optimizer, int state, std::int64_t width);

/// A table in the caller's memory, which no other table shares. Columns are consecutive.
struct TrainingTable {
    Matrix weights{};  ///< float32, float16 or bfloat16.
    /// float32, with a row for each row of `weights` and `state_width` columns. Zero at the start.
    Matrix states[2]{};
    /// For pruning, the row of each id. Row 0 is shared by the ids that have none of their own.
    Indices addresses{};
    /// For pruning, how much each id has been used.
    float* utilities = nullptr;
    const char* name = nullptr;
};

/// The tables of a call, and which one each feature uses.
struct TrainingTables {
    const TrainingTable* tables = nullptr;
    std::int64_t count = 0;
    ConstIndices features{};  ///< Empty for one feature on each table.

    TrainingTables(const TrainingTable* first, std::int64_t size, ConstIndices feature_tables = {})
        : tables(first), count(size), features(feature_tables) {}
    TrainingTables(const TrainingTable& table) : TrainingTables(&table, 1) {}
    TrainingTables(const std::vector<TrainingTable>& all, ConstIndices feature_tables = {})
        : TrainingTables(all.data(), static_cast<std::int64_t>(all.size()), feature_tables) {}
};

/// The input of a step. Each field means what it does for `lookup_bags`.
struct TrainingBatch {
    ConstIndices ids{};
    ConstIndices offsets{};
    Pooling pooling = Pooling::sum;  ///< Or `mean`.
    bool is_pooled = true;           ///< Otherwise the output is that of `lookup_rows`.
    ConstMatrix weights{};
    ConstMatrix batch_sizes{};
};

struct TrainingOptions {
    Optimizer optimizer = Optimizer::rowwise_adagrad;
    double learning_rate = 0.01;
    double epsilon = 1e-8;
    double beta1 = 0.9;  ///< Also LARS's momentum.
    double beta2 = 0.999;
    double trust = 0.001;  ///< LARS's eta.
    double weight_decay = 0;
    Decay decay = Decay::usual;
    double max_gradient = 0;  ///< If not 0, the limit on each element of the output's gradient.
    double max_norm = 0;      ///< If not 0, the limit on the norm of an updated row.
    bool stochastic_rounding = true;  ///< For 16-bit weights.
    std::uint64_t seed = 0;
    std::int64_t prune_interval = 1001;  ///< In steps.
    std::int64_t steps = 0;              ///< How many have been taken.
};

/// The table as lookups and serving take it, with no copy.
PESTLE_EXPORT TableView view_of(const TrainingTable& table);

/// Gives each of the first ids the row of its number and the rest row 0, and clears the utilities.
PESTLE_EXPORT void start_pruning(const TrainingTable& table);

PESTLE_EXPORT void forward(TrainingTables tables, const TrainingBatch& batch, const Matrix& out,
                           Executor* executor = nullptr);

/// Takes one step, and counts it in `options.steps`. `gradient` is that of `forward`'s output. Each
/// row's gradients are summed in the order of the ids, and the optimizer is applied once to the
/// sum. Other rows and their states stay as they are. `weights_gradient`, if given, gets the
/// gradient of `batch.weights`. If an argument or id is refused, no table has changed.
PESTLE_EXPORT void backward(TrainingTables tables, const TrainingBatch& batch,
                            const ConstMatrix& gradient, TrainingOptions& options,
                            const Matrix& weights_gradient = {}, Executor* executor = nullptr);

}  // namespace pestle
