#include "c/tables.hpp"

using namespace pestle;
using namespace pestle::c;

pestle_training_options pestle_default_training_options(void) {
    const TrainingOptions usual;
    return {static_cast<pestle_optimizer>(usual.optimizer),
            usual.learning_rate,
            usual.epsilon,
            usual.beta1,
            usual.beta2,
            usual.trust,
            usual.weight_decay,
            static_cast<pestle_decay>(usual.decay),
            usual.max_gradient,
            usual.max_norm,
            usual.stochastic_rounding ? 1 : 0,
            usual.seed,
            usual.prune_interval,
            usual.steps};
}

pestle_status pestle_state_width(pestle_optimizer optimizer, int state, int64_t width,
                                 int64_t* columns) {
    return guard([&] {
        required("pestle_state_width", "columns", columns) =
            state_width(as_enum<Optimizer>(optimizer), state, width);
    });
}

pestle_status pestle_start_pruning(const pestle_training_table* table) {
    return guard(
        [&] { start_pruning(as_table(required("pestle_start_pruning", "table", table))); });
}

pestle_status pestle_forward(const pestle_training_table* tables, int64_t count,
                             pestle_indices feature_tables, const pestle_training_batch* batch,
                             pestle_matrix out, const pestle_executor* executor) {
    return guard([&] {
        forward({convert_all<TrainingTable>("pestle_forward", "tables", tables, count, as_table),
                 as_indices(feature_tables)},
                as_batch(required("pestle_forward", "batch", batch)), as_matrix(out),
                HostExecutor(executor).get());
    });
}

pestle_status pestle_backward(const pestle_training_table* tables, int64_t count,
                              pestle_indices feature_tables, const pestle_training_batch* batch,
                              pestle_matrix gradient, pestle_training_options* options,
                              const pestle_matrix* weights_gradient,
                              const pestle_executor* executor) {
    return guard([&] {
        pestle_training_options& given = required("pestle_backward", "options", options);
        TrainingOptions own = as_options(given);
        backward({convert_all<TrainingTable>("pestle_backward", "tables", tables, count, as_table),
                  as_indices(feature_tables)},
                 as_batch(required("pestle_backward", "batch", batch)), as_matrix(gradient), own,
                 weights_gradient != nullptr ? as_matrix(*weights_gradient) : Matrix(),
                 HostExecutor(executor).get());
        given.steps = own.steps;
    });
}
