// The C structs of embedding tables as C++ ones.
#pragma once

#include "c/boundary.hpp"

namespace pestle::c {

inline RowSpec as_spec(const pestle_row_spec& spec) {
    return {as_enum<RowFormat>(spec.format), spec.width, as_enum<RowLayout>(spec.layout),
            spec.exponent_bits, spec.exponent_bias};
}

inline TableView as_view(const pestle_table_view& given) {
    TableView view{
        as_matrix(given.bytes), as_spec(given.spec), as_indices(given.remap), {}, given.name};
    if (given.padding_id != nullptr) view.padding_id = *given.padding_id;
    return view;
}

inline TrainingTable as_table(const pestle_training_table& table) {
    return {as_matrix(table.weights),
            {as_matrix(table.states[0]), as_matrix(table.states[1])},
            as_indices(table.addresses),
            table.utilities,
            table.name};
}

inline TrainingBatch as_batch(const pestle_training_batch& batch) {
    return {as_indices(batch.ids), as_indices(batch.offsets), as_enum<Pooling>(batch.pooling),
            batch.unpooled == 0,   as_matrix(batch.weights),  as_matrix(batch.batch_sizes)};
}

inline LookupOptions as_options(const pestle_lookup_options* options, Executor* executor) {
    const pestle_lookup_options given = options != nullptr ? *options : pestle_lookup_options{};
    return {as_enum<Pooling>(given.pooling),
            as_matrix(given.weights),
            given.positional != 0,
            given.allow_pruned != 0,
            executor,
            as_matrix(given.batch_sizes)};
}

inline TrainingOptions as_options(const pestle_training_options& given) {
    return {as_enum<Optimizer>(given.optimizer),
            given.learning_rate,
            given.epsilon,
            given.beta1,
            given.beta2,
            given.trust,
            given.weight_decay,
            as_enum<Decay>(given.decay),
            given.max_gradient,
            given.max_norm,
            given.stochastic_rounding != 0,
            given.seed,
            given.prune_interval,
            given.steps};
}

inline jagged::Columns as_columns(const pestle_columns& block) {
    return {block.input, block.first, block.count};
}

}  // namespace pestle::c
