// The front of table-batched training on the CPU.
#include "pestle/training.hpp"

#include <array>

#include "jagged/index_types.hpp"
#include "training/arguments.hpp"
#include "training/backward.hpp"
#include "training/pruning.hpp"

namespace pestle {
namespace {

using rules::State;

template <class... Rules>
constexpr auto states_of(rules::List<Rules...> /*rules*/) {
    return std::array{std::array{Rules::kStates[0], Rules::kStates[1]}...};
}
constexpr auto kStates = states_of(rules::All{});

}  // namespace

Optimizer parse_optimizer(std::string_view name) {
    constexpr std::array kNames{"sgd",
                                "adagrad",
                                "rowwise_adagrad",
                                "adam",
                                "partial_rowwise_adam",
                                "lamb",
                                "partial_rowwise_lamb",
                                "lars",
                                "none"};
    return static_cast<Optimizer>(find_name("optimizer", name, kNames));
}

Decay parse_decay(std::string_view name) {
    constexpr std::array kNames{"usual", "l2", "decoupled"};
    return static_cast<Decay>(find_name("decay", name, kNames));
}

Index state_width(Optimizer optimizer, int state, Index width) {
    Check("state_width")
        .that(optimizer <= Optimizer::none && is_below(state, 2), "the optimizer is ",
              int(optimizer), " and the state ", state, "; expected a known one, and 0 or 1");
    const State kind =
        kStates[static_cast<std::size_t>(optimizer)][static_cast<std::size_t>(state)];
    return kind == State::columns ? width : kind == State::row ? 1 : 0;
}

TableView view_of(const TrainingTable& table) {
    return checked_view(Check("view_of"), table);
}

void start_pruning(const TrainingTable& table) {
    checked_view(Check("start_pruning"), table);
    with_index_type(table.addresses, [&](auto addresses) {
        for (Index id = 0; id < table.addresses.size; ++id) {
            addresses.set(id, id < table.weights.rows ? id : 0);
            table.utilities[id] = 0;
        }
    });
}

void forward(TrainingTables tables, const TrainingBatch& batch, const Matrix& out,
             Executor* executor) {
    constexpr Check check("forward");
    check_pooling(check, batch);
    const FeatureViews features(check, tables, nullptr);
    (batch.is_pooled ? lookup_bags : lookup_rows)(features.views(), batch.ids, batch.offsets, out,
                                                  {.pooling = batch.pooling,
                                                   .weights = batch.weights,
                                                   .executor = executor,
                                                   .batch_sizes = batch.batch_sizes});
}

void backward(TrainingTables tables, const TrainingBatch& batch, const ConstMatrix& gradient,
              TrainingOptions& options, const Matrix& weights_gradient, Executor* executor) {
    constexpr Check check("backward");
    const FeatureViews features =
        check_step(check, tables, batch, gradient, options, weights_gradient);
    const Batch parts(check, features.views(), batch.ids, batch.offsets, batch.batch_sizes,
                      {"the gradient", gradient, batch.is_pooled});
    const std::span all(tables.tables, static_cast<std::size_t>(tables.count));
    const Index steps = options.steps + 1;
    const bool prunes = is_pruning_due(steps, options.prune_interval);
    Index samples = 0;
    for (const TrainingTable& table : all)
        samples = greater(samples, prunes ? plan_sampling(table, steps).count : 0);
    const Scratch memory(samples * Index{sizeof(float)});

    update_tables({check, all, features.numbers(), features.views().data(), batch, parts,
                   weights_gradient, options.optimizer, rule_for(options),
                   static_cast<float>(options.max_gradient), seed_of_step(options), executor});
    for (const Batch::Part& part : parts.parts()) {
        const TrainingTable& table = tables.tables[features.numbers()[part.feature]];
        if (table.addresses.size != 0) count_uses(table, batch.ids.part(part.first_id, part.ids));
    }
    for (const TrainingTable& table : all) {
        if (prunes) prune(table, steps, options.prune_interval, memory.as<float>());
    }
    options.steps = steps;
}

}  // namespace pestle
