// The checks of table-batched training and the numbers of a step, which read no array.
#pragma once

#include <string>
#include <vector>

#include "runtime/checks.hpp"
#include "training/kernels.hpp"

namespace pestle {

inline constexpr Index kMostStepIds = INT32_MAX;

/// Checks the table's weights and pruning state.
TableView checked_view(const Check& check, const TrainingTable& table);

/// The tables of a call, feature by feature.
class FeatureViews {
public:
    /// Checks the states too if there is an `optimizer`.
    FeatureViews(const Check& check, TrainingTables given, const Optimizer* optimizer);

    [[nodiscard]] const std::vector<TableView>& views() const { return views_; }
    [[nodiscard]] const Index* numbers() const { return numbers_.data(); }

private:
    std::vector<Index> numbers_;
    std::vector<TableView> views_;
    std::vector<std::string> names_;
};

void check_pooling(const Check& check, const TrainingBatch& batch);

/// Checks the arguments of `backward`, but for how the bags match the gradient.
FeatureViews check_step(const Check& check, TrainingTables tables, const TrainingBatch& batch,
                        const ConstMatrix& gradient, const TrainingOptions& options,
                        const Matrix& weights_gradient);

/// For the step that comes next.
UpdateRule rule_for(const TrainingOptions& options);
inline std::uint64_t seed_of_step(const TrainingOptions& options) {
    return mix_bits(mix_bits(options.seed) + static_cast<std::uint64_t>(options.steps + 1));
}

}  // namespace pestle
