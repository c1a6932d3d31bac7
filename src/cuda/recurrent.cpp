// The front of recurrent networks on the GPU.
//
// Products over all frames are hoisted out of the steps. A step is then one product on cuBLASLt and
// one kernel, and as many again for a projection.
#include <optional>

#include "cuda/blas.hpp"
#include "cuda/primitives.hpp"
#include "cuda/recurrent_jobs.hpp"
#include "rnn/network.hpp"
#include "rnn/schedule.hpp"

namespace pestle::cuda {
namespace {

float* floats_of(const Matrix& matrix) {
    return static_cast<float*>(matrix.data);
}

/// What the two passes share.
class Pass {
protected:
    Pass(const Check& check, const Network& network, const ConstMatrix& x,
         const RecurrentOptions& options, const Stream& stream)
        : check_(check),
          network_(network),
          options_(options),
          rows_(x.rows),
          count_(options.sequences.count),
          tape_(network, options.tape, x.rows),
          queue_(stream),
          multiply_(queue_, options.format) {
        const auto& [count, batch_first, lengths, mask, batch_sizes] = options.sequences;
        if (batch_sizes.size != 0) packed_.emplace(check, options.sequences, x.rows);
        check_placement(check, "the mask", mask);
        test_ = {count, x.rows / greater(count, 1), batch_first,
                 lengths.size != 0 ? integers(check, "lengths", lengths) : Integers{},
                 static_cast<const std::byte*>(mask.data)};
        for (const RecurrentLayer& layer : network.given.layers) {
            check.that(!layer.input.packed && !layer.hidden.packed && !layer.projection.packed,
                       "some weights are packed; expected live ones on a GPU");
            check_floats("a weight", {layer.input.live, layer.hidden.live, layer.projection.live,
                                      layer.input_bias, layer.hidden_bias});
        }
        check_floats("x", {x});
    }

    void check_floats(const char* name, std::initializer_list<ConstMatrix> matrices) const {
        for (const ConstMatrix& matrix : matrices) float_rows(check_, name, matrix);
    }

    Matrix make(Index rows, Index columns) {
        return queue_.allocate(DType::float32, rows, columns);
    }
    ConstMatrix operand(const ConstMatrix& values) {
        return as_operand(queue_, values, DType::float32);
    }

    /// `x` as float32, with zeros where there is no frame.
    ConstMatrix read_input(const ConstMatrix& x) {
        if (test_.lengths.size == 0 && test_.mask == nullptr) return operand(x);
        const Matrix own = make(x.rows, x.cols);
        copy(queue_, x, own);
        queue_.launch(SpanJob{floats_of(own), own.rows, own.cols, test_, queue_.faults()},
                      vectors_of(greater(own.rows, 1), own.cols), SpanJob::kClearPadding);
        return own;
    }

    void drop(const Matrix& values, Index layer) const {
        if (options_.dropout == 0) return;
        queue_.launch(SpanJob{floats_of(values),
                              values.rows,
                              values.cols,
                              {},
                              {},
                              static_cast<float>(options_.dropout),
                              dropout_key(options_, layer)},
                      vectors_of(values.rows, values.cols), SpanJob::kDrop);
    }

    /// One direction's rows of a state that may be absent.
    template <class Rows>
    [[nodiscard]] Rows part_of(const Rows& state, Index layer, int direction) const {
        return state.empty()
                   ? Rows()
                   : state.block(network_.index(layer, direction) * count_, 0, count_, state.cols);
    }

    /// A job with all that stays from layer to layer.
    [[nodiscard]] CellJob start_job(Index layer, int direction, const ConstMatrix& y,
                                    const Matrix& gates) const {
        const auto& starts = network_.gates.starts;
        const Tape::Part tape = tape_.exists() ? tape_.part(layer, direction) : Tape::Part();
        return {.test = test_,
                .cells = network_.gates.cells,
                .outputs = network_.outputs,
                .gate_starts = {starts[0], starts[1], starts[2], starts[3]},
                .output = floats_of(output_),
                .carried = floats_of(carried_),
                .unprojected = floats_of(unprojected_),
                .gates = floats_of(gates),
                .gates_stride = gates.row_stride,
                .y = float_rows(y.block(0, direction * network_.outputs, y.rows, network_.outputs)),
                .saved = floats_of(tape.saved),
                .previous = floats_of(tape.previous),
                .kept = floats_of(tape.unprojected)};
    }

    /// Points the job at each step in turn, and calls `body`.
    template <class Body>
    void for_each_step(CellJob& job, bool is_reversed, const Body& body) const {
        const Index steps = packed_ ? packed_->steps() : test_.times;
        const bool is_across = !packed_ && test_.batch_first;
        job.row_step = is_across ? steps : 1;
        for (Index turn = 0; turn < steps; ++turn) {
            const Index step = is_reversed ? steps - 1 - turn : turn;
            job.first_row = packed_ ? packed_->first_frame(step) : is_across ? step : step * count_;
            job.sequences = packed_ ? packed_->active(step) : count_;
            body();
        }
    }

    void launch(const CellJob& job, CellJob::Stage stage) const {
        queue_.launch(job, vectors_of(job.sequences, greater(job.cells, job.outputs)), stage);
    }
    static Matrix active(const CellJob& job, const Matrix& state) {
        return state.block(0, 0, job.sequences, state.cols);
    }

    const Check& check_;
    const Network& network_;
    const RecurrentOptions& options_;
    Index rows_;
    Index count_;
    Tape tape_;
    FrameTest test_{};
    std::optional<Schedule> packed_;
    Queue queue_;
    Multiplier multiply_;
    // The states, or their gradients.
    Matrix output_ = make(count_, network_.outputs);
    Matrix carried_ = make(count_, network_.gates.cells);
    Matrix unprojected_ = make(network_.projects ? count_ : 0, network_.gates.cells);
};

class Forward : Pass {
public:
    Forward(const Check& check, const Network& network, const ConstMatrix& x,
            const RecurrentState<ConstMatrix>& first, const RecurrentState<Matrix>& last,
            const RecurrentOptions& options, const Stream& stream)
        : Pass(check, network, x, options, stream), first_(first), last_(last) {
        check_floats("a state", {first.hidden, first.cell, last.hidden, last.cell});
    }

    void run(const ConstMatrix& x, const Matrix& y) {
        check_floats("y", {y});
        const Index spares = tape_.exists() ? 0 : lesser(network_.layers - 1, 2);
        const Matrix between = make(spares * rows_, y.cols);
        ConstMatrix source = read_input(x);
        for (Index layer = 0; layer < network_.layers; ++layer) {
            const bool is_last = layer + 1 == network_.layers;
            const Matrix target = is_last ? y
                                  : tape_.exists()
                                      ? tape_.output(layer)
                                      : between.block(layer % 2 * rows_, 0, rows_, y.cols);
            for (int direction = 0; direction < network_.directions; ++direction)
                run_side(layer, direction, source, target);
            if (!is_last) drop(target, layer);
            source = target;
        }
    }

private:
    void run_side(Index layer, int direction, const ConstMatrix& x, const Matrix& y) {
        const RecurrentLayer& given = network_.layer(layer, direction);
        const Index width = network_.plain_width();
        if (network_.has_input_weights)
            multiply_(x, operand(given.input.live).transposed(), gates_);
        CellJob job = start_job(layer, direction, y,
                                network_.has_input_weights
                                    ? gates_
                                    : writable(x.block(0, direction * width, rows_, width)));
        job.biases[0] = float_rows(given.input_bias);
        job.biases[1] = float_rows(given.hidden_bias);
        copy(queue_, part_of(first_.hidden, layer, direction), output_);
        copy(queue_, part_of(network_.is_lstm() ? first_.cell : first_.hidden, layer, direction),
             carried_);

        const ConstMatrix hidden = operand(given.hidden.live).transposed();
        const ConstMatrix projection = operand(given.projection.live).transposed();
        for_each_step(job, network_.is_reversed(direction), [&] {
            multiply_(active(job, output_), hidden, active(job, product_));
            job.product = floats_of(product_);
            launch(job, network_.is_lstm() ? CellJob::kLstm : CellJob::kGru);
            if (!network_.projects) return;
            multiply_(active(job, unprojected_), projection, active(job, projected_));
            job.product = floats_of(projected_);
            launch(job, CellJob::kEmit);
        });
        copy(queue_, output_, part_of(last_.hidden, layer, direction));
        copy(queue_, carried_, part_of(last_.cell, layer, direction));
    }

    const RecurrentState<ConstMatrix>& first_;
    const RecurrentState<Matrix>& last_;
    Matrix gates_ = make(network_.has_input_weights ? rows_ : 0, network_.plain_width());
    Matrix product_ = make(count_, network_.plain_width());
    Matrix projected_ = make(network_.projects ? count_ : 0, network_.outputs);
};

class Backward : Pass {
public:
    Backward(const Check& check, const Network& network, const ConstMatrix& x,
             const RecurrentState<ConstMatrix>& last, const RecurrentGradients& gradients,
             const RecurrentOptions& options, const Stream& stream)
        : Pass(check, network, x, options, stream), last_(last), gradients_(gradients) {
        check_floats("a state",
                     {last.hidden, last.cell, gradients.first.hidden, gradients.first.cell});
        const auto check_gradient = [&](const Matrix& gradient) {
            check_placement(check, "a gradient", gradient);
            check.type("a gradient", gradient.dtype, gradient.dtype == DType::float32,
                       "float32 on a GPU");
            check.that(gradient.rows <= 1 || gradient.row_stride > 0,
                       "a gradient has a negative stride; expected none on a GPU");
        };
        check_gradient(gradients.x);
        for (const auto& [input, hidden, input_bias, hidden_bias, projection] : gradients.layers) {
            for (const Matrix& gradient : {input, hidden, input_bias, hidden_bias, projection})
                check_gradient(gradient);
        }
    }

    void run(const ConstMatrix& x, const ConstMatrix& y_gradient) {
        check_floats("the gradient of y", {y_gradient});
        copy(queue_, {}, ones_, {}, 1);
        const Matrix between = make(lesser(network_.layers - 1, 2) * rows_, y_gradient.cols);
        ConstMatrix source = y_gradient;
        for (Index layer = network_.layers - 1; layer >= 0; --layer) {
            const Matrix target =
                layer == 0 ? gradients_.x
                           : between.block((layer - 1) % 2 * rows_, 0, rows_, y_gradient.cols);
            const ConstMatrix input =
                layer == 0 ? read_input(x) : ConstMatrix(tape_.output(layer - 1));
            for (int direction = 0; direction < network_.directions; ++direction) {
                run_steps(layer, direction, source);
                run_products(layer, direction, input, target);
            }
            if (layer > 0) drop(target, layer - 1);
            source = target;
        }
    }

private:
    [[nodiscard]] Matrix input_gates() const {
        return gates_.block(0, 0, rows_, network_.plain_width());
    }
    [[nodiscard]] Matrix hidden_gates() const {
        return gates_.block(0, gates_.cols - network_.plain_width(), rows_, network_.plain_width());
    }

    void run_steps(Index layer, int direction, const ConstMatrix& y_gradient) {
        const RecurrentLayer& given = network_.layer(layer, direction);
        CellJob job = start_job(layer, direction, y_gradient, gates_);
        job.kept = floats_of(projected_);
        copy(queue_, part_of(last_.hidden, layer, direction), output_);
        copy(queue_, part_of(last_.cell, layer, direction), carried_);

        const ConstMatrix hidden = operand(given.hidden.live);
        const ConstMatrix projection = operand(given.projection.live);
        const auto of_step = [&](const Matrix& all) {
            return ConstMatrix(all.at(job.first_row, 0), DType::float32, job.sequences, all.cols,
                               job.row_step * all.row_stride);
        };
        for_each_step(job, !network_.is_reversed(direction), [&] {
            if (network_.projects) {
                launch(job, CellJob::kGather);
                multiply_(of_step(projected_), projection, active(job, unprojected_));
            }
            launch(job, network_.is_lstm() ? CellJob::kLstmBack : CellJob::kGruBack);
            multiply_(of_step(hidden_gates()), hidden, active(job, output_), true);
        });
        copy(queue_, output_, part_of(gradients_.first.hidden, layer, direction),
             network_.is_lstm() ? Matrix() : carried_);
        copy(queue_, carried_, part_of(gradients_.first.cell, layer, direction));
    }

    void run_products(Index layer, int direction, const ConstMatrix& x, const Matrix& x_gradient) {
        const Index width = network_.plain_width();
        if (network_.has_input_weights) {
            multiply_(input_gates(), operand(network_.layer(layer, direction).input.live),
                      x_gradient, direction > 0);
        } else if (!x_gradient.empty()) {
            copy(queue_, input_gates(), x_gradient.block(0, direction * width, rows_, width));
        }
        if (gradients_.layers.empty()) return;
        const auto& wanted = gradients_.layers.data()[network_.index(layer, direction)];
        const Tape::Part tape = tape_.part(layer, direction);
        multiply_(input_gates().transposed(), x, wanted.input);
        multiply_(hidden_gates().transposed(), tape.previous, wanted.hidden);
        multiply_(projected_.transposed(), tape.unprojected, wanted.projection);
        multiply_(ones_, input_gates(), wanted.input_bias);
        multiply_(ones_, hidden_gates(), wanted.hidden_bias);
    }

    const RecurrentState<ConstMatrix>& last_;
    const RecurrentGradients& gradients_;
    Matrix gates_ = make(rows_, network_.plain_width() * (network_.is_lstm() ? 1 : 2));
    Matrix projected_ = make(network_.projects ? rows_ : 0, network_.outputs);
    Matrix ones_ = make(1, rows_);
};

}  // namespace

void recurrent(const Recurrent& network, const ConstMatrix& x, const Matrix& y,
               const RecurrentState<ConstMatrix>& first, const RecurrentState<Matrix>& last,
               const RecurrentOptions& options, const Stream& stream) {
    constexpr Check check("recurrent");
    const Network checked(check, network);
    checked.check_forward(check, x, y, first, last, options);
    Forward(check, checked, x, first, last, options, stream).run(x, y);
}

void recurrent_backward(const Recurrent& network, const ConstMatrix& x,
                        const ConstMatrix& y_gradient,
                        const RecurrentState<ConstMatrix>& last_gradient,
                        const RecurrentGradients& gradients, const RecurrentOptions& options,
                        const Stream& stream) {
    constexpr Check check("recurrent_backward");
    const Network checked(check, network);
    checked.check_backward(check, x, y_gradient, last_gradient, gradients, options);
    check.that(options.tape != nullptr || x.rows == 0,
               "there is no tape; expected that of a forward pass");
    Backward(check, checked, x, last_gradient, gradients, options, stream).run(x, y_gradient);
}

}  // namespace pestle::cuda
