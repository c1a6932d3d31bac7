#include "training/arguments.hpp"

#include <cfloat>
#include <cmath>

#include "embedding/table_ids.hpp"
#include "jagged/index_types.hpp"

namespace pestle {
namespace {

RowFormat format_of(DType dtype) {
    return dtype == DType::float32   ? RowFormat::float32
           : dtype == DType::float16 ? RowFormat::float16
                                     : RowFormat::bfloat16;
}

void check_columns(const Check& check, const char* name, const Matrix& matrix) {
    check.output(name, matrix);
    check.that(matrix.empty() || matrix.cols == 1 || matrix.col_stride == 1, name,
               " has the column stride ", matrix.col_stride, "; expected 1");
}

TableView checked_table(const Check& check, const TrainingTable& table, Index number,
                        const Optimizer* optimizer) {
    try {
        constexpr Check bare("");
        const TableView view = checked_view(bare, table);
        for (int n = 0; optimizer != nullptr && n < 2; ++n) {
            const char* name = n == 0 ? "the first state" : "the second state";
            const Matrix& state = table.states[n];
            const Index width = state_width(*optimizer, n, table.weights.cols);
            check_columns(bare, name, state);
            if (width == 0 && state.empty()) continue;
            bare.type(name, state.dtype, state.dtype == DType::float32, "float32");
            bare.shape(name, state, table.weights.rows, width);
        }
        return view;
    } catch (const std::invalid_argument& error) {
        check.refuse(table_name({.name = table.name}, number), error.what());
    }
}

void check_options(const Check& check, const TrainingOptions& options) {
    check.that(options.optimizer <= Optimizer::none, "the optimizer is unknown");
    check.that(options.decay <= Decay::decoupled, "the kind of decay is unknown");
    const auto within = [&](const char* name, double value, double least, double beyond,
                            const char* expected) {
        check.that(value >= least && value < beyond, name, " is ", value, "; expected ", expected);
    };
    for (const auto& [name, value] : {std::pair{"the learning rate", options.learning_rate},
                                      {"the trust", options.trust},
                                      {"the weight decay", options.weight_decay},
                                      {"max_gradient", options.max_gradient},
                                      {"max_norm", options.max_norm},
                                      {"epsilon", options.epsilon}})
        within(name, value, 0, FLT_MAX, "a finite number of at least 0");
    within("beta1", options.beta1, 0, 1, "at least 0 and below 1");
    within("beta2", options.beta2, 0, 1, "at least 0 and below 1");
    check.that(options.prune_interval >= 1, "the pruning interval is ", options.prune_interval,
               "; expected at least 1");
    check.that(is_below(options.steps, INT64_MAX), "steps is ", options.steps,
               "; expected at least 0");
}

void check_weights(const Check& check, const char* name, const ConstMatrix& weights, Index ids) {
    if (!is_given(weights)) return;
    check.input(name, weights);
    check.floats(name, weights.dtype);
    check.shape(name, weights, 1, ids);
}

}  // namespace

TableView checked_view(const Check& check, const TrainingTable& table) {
    const Matrix& weights = table.weights;
    check_columns(check, "weights", weights);
    check.type("weights", weights.dtype,
               weights.dtype == DType::float32 || weights.dtype == DType::float16 ||
                   weights.dtype == DType::bfloat16,
               "float32, float16 or bfloat16");
    if (table.addresses.size != 0) {
        check.indices("addresses", table.addresses);
        check.that(table.utilities != nullptr, "utilities is null; expected one for each address");
        check.that(weights.rows >= 1 && weights.rows - 1 <= largest_index(table.addresses.dtype),
                   "weights has ", weights.rows,
                   " rows; expected at least one, and no more than an address can count");
    }
    const Index size = size_of(weights.dtype);
    return {
        {weights.data, DType::uint8, weights.rows, weights.cols * size, weights.row_stride * size},
        {format_of(weights.dtype), weights.cols},
        table.addresses,
        {},
        table.name};
}

FeatureViews::FeatureViews(const Check& check, TrainingTables given, const Optimizer* optimizer) {
    check.that(given.count >= 1 && given.count <= INT32_MAX && given.tables != nullptr,
               "there are ", given.count, " tables; expected at least one");
    if (given.features.size != 0) check.indices("the features' tables", given.features);
    std::vector<TableView> own;
    own.reserve(static_cast<std::size_t>(given.count));
    for (Index number = 0; number < given.count; ++number)
        own.push_back(checked_table(check, given.tables[number], number, optimizer));

    const Index features = given.features.size != 0 ? given.features.size : given.count;
    numbers_.resize(static_cast<std::size_t>(features));
    views_.reserve(numbers_.size());
    for (Index feature = 0; feature < features; ++feature) {
        const Index number = given.features.size != 0 ? given.features[feature] : feature;
        check.that(is_below(number, given.count), "feature ", feature, " has the table ", number,
                   "; expected 0 to ", given.count - 1);
        numbers_.data()[feature] = number;
        views_.push_back(own.data()[number]);
        // Messages would otherwise give the feature's number as the table's.
        if (number != feature && views_.back().name == nullptr) {
            names_.resize(own.size());
            views_.back().name = (names_.data()[number] = std::to_string(number)).c_str();
        }
    }
}

void check_pooling(const Check& check, const TrainingBatch& batch) {
    check.that(batch.pooling == Pooling::sum || batch.pooling == Pooling::mean,
               "the pooling cannot be trained; expected sum or mean");
    check.that(batch.is_pooled || !is_given(batch.weights),
               "there are weights; expected none without pooling");
}

FeatureViews check_step(const Check& check, TrainingTables tables, const TrainingBatch& batch,
                        const ConstMatrix& gradient, const TrainingOptions& options,
                        const Matrix& weights_gradient) {
    check_options(check, options);
    check_pooling(check, batch);
    FeatureViews features(check, tables, &options.optimizer);
    check.indices("ids", batch.ids);
    check.that(batch.ids.size <= kMostStepIds, "there are ", batch.ids.size,
               " ids; expected fewer than 2^31");
    check.input("the gradient", gradient);
    check_weights(check, "weights", batch.weights, batch.ids.size);
    check_weights(check, "weights_gradient", weights_gradient, batch.ids.size);
    check.output("weights_gradient", weights_gradient);
    for (const ConstMatrix& input : {gradient, batch.weights, batch.ids.row()})
        check.disjoint("an input", input, weights_gradient);
    for (const TrainingTable& table :
         std::span(tables.tables, static_cast<std::size_t>(tables.count))) {
        check.disjoint("the gradient", gradient, table.weights);
        check.that(options.optimizer != Optimizer::none || table.addresses.size == 0,
                   "a table is pruned; expected an optimizer with it");
    }
    return features;
}

UpdateRule rule_for(const TrainingOptions& options) {
    const Optimizer optimizer = options.optimizer;
    const bool is_lamb =
        optimizer == Optimizer::lamb || optimizer == Optimizer::partial_rowwise_lamb;
    const bool is_adam =
        optimizer == Optimizer::adam || optimizer == Optimizer::partial_rowwise_adam;
    const bool is_decoupled =
        options.decay == Decay::usual ? is_adam || is_lamb : options.decay == Decay::decoupled;
    const bool is_inner = is_decoupled ? is_lamb : optimizer == Optimizer::lars;
    const double decay = optimizer == Optimizer::none ? 0 : options.weight_decay;
    const auto single = [](double value) { return static_cast<float>(value); };
    const auto correction = [&](double beta) {
        return single(1 / (1 - std::pow(beta, static_cast<double>(options.steps + 1))));
    };
    return {
        .terms = {.one = 1,
                  .rate = single(options.learning_rate),
                  .epsilon = single(options.epsilon),
                  .keep = single(is_decoupled && !is_inner ? 1 - options.learning_rate * decay : 1),
                  .inner_decay = single(is_inner ? decay : 0),
                  .trust = single(options.trust),
                  .beta = {single(options.beta1), single(options.beta2)},
                  .beta_complement = {single(1 - options.beta1), single(1 - options.beta2)},
                  .correction = {correction(options.beta1), correction(options.beta2)}},
        .l2_decay = single(is_decoupled || is_inner ? 0 : decay),
        .max_norm = single(options.max_norm),
        .rounds_at_random = options.stochastic_rounding};
}

}  // namespace pestle
