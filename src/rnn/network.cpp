#include "rnn/network.hpp"

#include <vector>

#include "gemm/layout.hpp"
#include "quantize/copy.hpp"
#include "rnn/schedule.hpp"
#include "runtime/parallel.hpp"

namespace pestle {
namespace {

/// Keeps the width of a grouped row far below the limit on a product's sides.
constexpr Index kMostCells = Index{1} << 24;

Index columns_of(const RecurrentWeights& weights) {
    return weights.packed ? weights.packed->inputs() : weights.live.cols;
}

void check_weights(const Check& check, const char* name, const RecurrentWeights& weights,
                   Index rows, Index packed_rows, Index cols) {
    check.that(is_given(weights) == (rows != 0), name, rows != 0 ? " is missing" : " is given",
               "; expected the layers to be alike");
    if (!weights.packed) return Network::check_floats(check, name, weights.live, rows, cols);
    check.shape(name,
                {nullptr, DType::float32, weights.packed->outputs(), weights.packed->inputs()},
                packed_rows, cols);
}

}  // namespace

Gates gates_of(const Check& check, Cell cell, Index cells) {
    check.that(cell <= Cell::returnn_lstm, "the cell ", int(cell), " is unknown");
    check.that(cells >= 1 && cells <= kMostCells, "there are ", cells, " cells; expected 1 to ",
               kMostCells);
    if (cell == Cell::returnn_lstm) return {4, cells, {cells, 2 * cells, 0, 3 * cells}};
    return {cell == Cell::gru ? 3 : 4, cells, {0, cells, 2 * cells, 3 * cells}};
}

Network::Network(const Check& check, const Recurrent& network)
    : given(network),
      directions(network.direction == Direction::both ? 2 : 1),
      layers(std::ssize(network.layers) / directions) {
    check.that(network.direction <= Direction::both, "the direction is unknown");
    check.that(layers >= 1 && layers * directions == std::ssize(network.layers), "there are ",
               network.layers.size(),
               " layers; expected at least one, and an even number for both directions");
    const RecurrentLayer& first = network.layers.front();
    projects = is_given(first.projection);
    has_input_weights = is_given(first.input) || layers > 1;
    outputs = columns_of(first.hidden);
    gates = gates_of(check, network.cell, projects ? columns_of(first.projection) : outputs);
    inputs = has_input_weights ? columns_of(first.input) : directions * plain_width();
    check.that(is_lstm() || !projects, "a GRU has a projection; expected none");
    check.that(lesser(inputs, outputs) >= 1 && inputs <= kMaxSide && outputs <= kMostCells,
               "the first layer has ", inputs, " inputs and ", outputs,
               " outputs; expected at least one of each");

    for (Index number = 0; const RecurrentLayer& layer : network.layers) {
        check_weights(check, "the input weight", layer.input, has_input_weights ? plain_width() : 0,
                      grouped_width(), inputs_of(number++ / directions));
        check_weights(check, "the hidden weight", layer.hidden, plain_width(), grouped_width(),
                      outputs);
        check_weights(check, "the projection", layer.projection, projects ? outputs : 0, outputs,
                      gates.cells);
        check_floats(check, "the input bias", layer.input_bias, 1, plain_width());
        check_floats(check, "the hidden bias", layer.hidden_bias, 1, plain_width());
    }
}

void Network::check_floats(const Check& check, const char* name, const ConstMatrix& matrix,
                           Index rows, Index cols) {
    if (!is_given(matrix)) return;
    check.input(name, matrix);
    check.floats(name, matrix.dtype);
    check.shape(name, matrix, rows, cols);
}

void Network::check_floats(const Check& check, const char* name, const Matrix& matrix, Index rows,
                           Index cols) {
    check_floats(check, name, ConstMatrix(matrix), rows, cols);
    check.output(name, matrix);
}

void Network::check_call(const Check& check, const ConstMatrix& x, const ConstMatrix& y,
                         const RecurrentOptions& options) const {
    check.that(x.cols == inputs, "x has ", x.cols, " features; expected ", inputs);
    check_floats(check, "x", x, x.rows, inputs);
    check.shape("y", y, x.rows, directions * outputs);
    check_floats(check, "y", y, y.rows, y.cols);
    check_sequences(check, options.sequences, x.rows);
    check.that(options.dropout >= 0 && options.dropout <= 1, "the dropout is ", options.dropout,
               "; expected 0 to 1");
    check.that(!has_codes(options.format), "the format is ", name_of(options.format),
               "; expected a float one for live weights");
}

void Network::check_forward(const Check& check, const ConstMatrix& x, const Matrix& y,
                            const RecurrentState<ConstMatrix>& first,
                            const RecurrentState<Matrix>& last,
                            const RecurrentOptions& options) const {
    check_call(check, x, y, options);
    check.output("y", y);
    check_state(check, first, options.sequences.count);
    check_state(check, last, options.sequences.count);
    for (const ConstMatrix& input : {x, first.hidden, first.cell})
        check.disjoint("an input", input, y);
    if (!is_same_view(first.hidden, last.hidden))
        check.disjoint("the first state", first.hidden, last.hidden);
    if (!is_same_view(first.cell, last.cell))
        check.disjoint("the first state", first.cell, last.cell);
}

void Network::check_backward(const Check& check, const ConstMatrix& x,
                             const ConstMatrix& y_gradient,
                             const RecurrentState<ConstMatrix>& last_gradient,
                             const RecurrentGradients& gradients,
                             const RecurrentOptions& options) const {
    check_call(check, x, y_gradient, options);
    check_state(check, last_gradient, options.sequences.count);
    check_state(check, gradients.first, options.sequences.count);
    check_floats(check, "the gradient of x", gradients.x, x.rows, x.cols);
    for (const ConstMatrix& input : {x, y_gradient}) check.disjoint("an input", input, gradients.x);
    check.that(gradients.layers.empty() || gradients.layers.size() == given.layers.size(),
               "there are gradients for ", gradients.layers.size(), " layers; expected none or ",
               given.layers.size());
    for (std::size_t n = 0; n < given.layers.size(); ++n) {
        const RecurrentLayer& layer = given.layers[n];
        check.that(!layer.input.packed && !layer.hidden.packed && !layer.projection.packed,
                   "some weights are packed; expected live ones for a backward pass");
        if (gradients.layers.empty()) continue;
        const ConstMatrix bias(nullptr, DType::float32, 1, plain_width());
        const auto& wanted = gradients.layers[n];
        for (const auto& [gradient, like] : {std::pair{wanted.input, layer.input.live},
                                             {wanted.hidden, layer.hidden.live},
                                             {wanted.projection, layer.projection.live},
                                             {wanted.input_bias, bias},
                                             {wanted.hidden_bias, bias}}) {
            check_floats(check, "a weight's gradient", gradient, like.rows, like.cols);
            check.disjoint("a weight", like.data != nullptr ? like : ConstMatrix(), gradient);
        }
    }
}

void drop_outputs(const KernelTable& table, const Matrix& values, Index layer,
                  const RecurrentOptions& options) {
    if (options.dropout == 0) return;
    constexpr Index kRowsInTask = 64;
    const std::uint64_t key = dropout_key(options, layer);
    const Team team(options.executor, 0.3 * static_cast<double>(values.rows * values.cols));
    team.for_each(ceil_div(values.rows, kRowsInTask), [&](Index task, int /*worker*/) {
        for (Index row = task * kRowsInTask; row < lesser((task + 1) * kRowsInTask, values.rows);
             ++row) {
            table.recurrent.drop(reinterpret_cast<float*>(values.at(row, 0)), values.cols,
                                 static_cast<float>(options.dropout),
                                 mix_bits(key + static_cast<std::uint64_t>(row)));
        }
    });
}

Index tape_size(const Recurrent& network, Index rows) {
    constexpr Check check("tape_size");
    const Network checked(check, network);
    const Index width = Tape(checked, nullptr, 0).width();
    check.that(is_below(rows, kMaxElements / width), "there are ", rows, " rows; expected 0 to ",
               kMaxElements / width);
    return rows * width;
}

PackedWeights pack_gates(const ConstMatrix& weight, Cell cell, Format format, Executor* executor) {
    constexpr Check check("pack_gates");
    check.input("weight", weight);
    check.floats("weight", weight.dtype);
    const Gates gates = gates_of(check, cell, weight.rows / gates_of(check, cell, 1).count);
    check.that(weight.rows % gates.count == 0 && weight.cols >= 1, "weight is ", weight.rows, " x ",
               weight.cols, "; expected a multiple of ", gates.count,
               " rows, and at least one column");
    const Index rows = gates.count * round_up(gates.cells, kGroupCells);
    std::vector<float> values(static_cast<std::size_t>(rows * weight.cols));
    const Matrix grouped(values.data(), rows, weight.cols);
    for (Index first = 0; first < rows; first += kGroupCells) {
        const ConstMatrix part = grouped_rows(gates, weight, first);
        copy_block(kernels().quantize, part, grouped.block(first, 0, part.rows, part.cols));
    }
    return {grouped, format, executor};
}

}  // namespace pestle
