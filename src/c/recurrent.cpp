#include "c/boundary.hpp"

using namespace pestle;
using namespace pestle::c;

namespace {

RecurrentWeights as_weights(const pestle_matrix& live, const pestle_linear* packed) {
    return packed != nullptr ? RecurrentWeights(packed->weights()) : as_matrix(live);
}

RecurrentLayer as_layer(const pestle_recurrent_layer& layer) {
    return {as_weights(layer.input, layer.packed_input),
            as_weights(layer.hidden, layer.packed_hidden), as_matrix(layer.input_bias),
            as_matrix(layer.hidden_bias), as_weights(layer.projection, layer.packed_projection)};
}

LayerParts<Matrix, Matrix> as_gradients(const pestle_recurrent_layer& layer) {
    return {as_matrix(layer.input), as_matrix(layer.hidden), as_matrix(layer.input_bias),
            as_matrix(layer.hidden_bias), as_matrix(layer.projection)};
}

Recurrent as_network(const pestle_recurrent_network& network) {
    return {as_enum<Cell>(network.cell), as_enum<Direction>(network.direction),
            convert_all<RecurrentLayer>("pestle_recurrent", "layers", network.layers, network.count,
                                        as_layer)};
}

template <class Rows>
RecurrentState<Rows> as_state(const pestle_recurrent_state* state) {
    if (state == nullptr) return {};
    return {as_matrix(state->hidden), as_matrix(state->cell)};
}

RecurrentGradients all_gradients(const pestle_matrix& x, const pestle_recurrent_state* first,
                                 const pestle_recurrent_layer* layers, std::int64_t count) {
    return {as_matrix(x), as_state<Matrix>(first),
            convert_all<LayerParts<Matrix, Matrix>>("pestle_recurrent_backward", "layer_gradients",
                                                    layers, layers != nullptr ? count : 0,
                                                    as_gradients)};
}

RecurrentOptions as_options(const pestle_recurrent_options* given, Executor* executor) {
    if (given == nullptr) return {.executor = executor};
    return {{given->sequences, given->batch_first != 0, as_indices(given->lengths),
             as_matrix(given->mask), as_indices(given->batch_sizes)},
            given->dropout,
            given->seed,
            as_enum<Format>(given->format),
            given->tape,
            executor};
}

}  // namespace

pestle_status pestle_pack_gates(pestle_matrix weight, pestle_cell cell, pestle_format format,
                                const pestle_executor* executor, pestle_linear** packed) {
    return create("pestle_pack_gates", "packed", packed, [&] {
        return Linear(pack_gates(as_matrix(weight), as_enum<Cell>(cell), as_enum<Format>(format),
                                 HostExecutor(executor).get()));
    });
}

pestle_status pestle_tape_size(pestle_recurrent_network network, int64_t rows, int64_t* floats) {
    return guard([&] {
        required("pestle_tape_size", "floats", floats) = tape_size(as_network(network), rows);
    });
}

pestle_status pestle_recurrent(pestle_recurrent_network network, pestle_matrix x, pestle_matrix y,
                               const pestle_recurrent_state* first,
                               const pestle_recurrent_state* last,
                               const pestle_recurrent_options* options,
                               const pestle_executor* executor) {
    return guard([&] {
        recurrent(as_network(network), as_matrix(x), as_matrix(y), as_state<ConstMatrix>(first),
                  as_state<Matrix>(last), as_options(options, HostExecutor(executor).get()));
    });
}

pestle_status pestle_recurrent_backward(
    pestle_recurrent_network network, pestle_matrix x, pestle_matrix y_gradient,
    const pestle_recurrent_state* last_gradient, pestle_matrix x_gradient,
    const pestle_recurrent_state* first_gradient, const pestle_recurrent_layer* layer_gradients,
    const pestle_recurrent_options* options, const pestle_executor* executor) {
    return guard([&] {
        recurrent_backward(
            as_network(network), as_matrix(x), as_matrix(y_gradient),
            as_state<ConstMatrix>(last_gradient),
            all_gradients(x_gradient, first_gradient, layer_gradients, network.count),
            as_options(options, HostExecutor(executor).get()));
    });
}

pestle_status pestle_cuda_recurrent(pestle_recurrent_network network, pestle_matrix x,
                                    pestle_matrix y, const pestle_recurrent_state* first,
                                    const pestle_recurrent_state* last,
                                    const pestle_recurrent_options* options,
                                    const pestle_stream* stream) {
    return guard([&] {
        cuda::recurrent(as_network(network), as_matrix(x), as_matrix(y),
                        as_state<ConstMatrix>(first), as_state<Matrix>(last),
                        as_options(options, nullptr), as_stream(stream));
    });
}

pestle_status pestle_cuda_recurrent_backward(
    pestle_recurrent_network network, pestle_matrix x, pestle_matrix y_gradient,
    const pestle_recurrent_state* last_gradient, pestle_matrix x_gradient,
    const pestle_recurrent_state* first_gradient, const pestle_recurrent_layer* layer_gradients,
    const pestle_recurrent_options* options, const pestle_stream* stream) {
    return guard([&] {
        cuda::recurrent_backward(
            as_network(network), as_matrix(x), as_matrix(y_gradient),
            as_state<ConstMatrix>(last_gradient),
            all_gradients(x_gradient, first_gradient, layer_gradients, network.count),
            as_options(options, nullptr), as_stream(stream));
    });
}
