// The backward pass.
//
// The recurrence only finds the gradients of the gates. Those of the weights and the input then
// follow from a few products over all frames.
#include <algorithm>
#include <cstring>

#include "gemm/unpacked.hpp"
#include "quantize/dense.hpp"
#include "rnn/division.hpp"

namespace pestle {
namespace {

struct Call {
    const KernelTable& table;
    const Network& network;
    const Schedule& schedule;
    const RecurrentState<ConstMatrix>& last;
    const RecurrentGradients& gradients;
    const RecurrentOptions& options;
    Tape tape;
};

/// One direction of a layer. Every matrix is a gradient.
struct Side {
    StepWeights hidden;  ///< Transposed, as is the next.
    StepWeights projection;
    // With a row for each slot.
    Matrix output;
    Matrix carried;
    Matrix unprojected;
    // With a row for each frame.
    Matrix gates;  ///< Plain, for the input product and then, if that differs, the hidden one.
    Matrix projected;
    Tape::Part tape;
};

class Layer {
public:
    /// `x` has a row for each frame, as has `x_gradient` unless it is empty.
    Layer(const Call& call, Index number, const ConstMatrix& x,
          const Frames<const void>& y_gradient, const Matrix& x_gradient)
        : call_(call),
          network_(call.network),
          schedule_(call.schedule),
          number_(number),
          x_(x),
          y_gradient_(y_gradient),
          x_gradient_(x_gradient) {}

    void run() {
        const Scratch memory(arrange(nullptr));
        arrange(memory.as());
        const Division division(call_.table, network_, schedule_, sides_[0].hidden.layout(), 0,
                                kPanelColumns, call_.options.executor);
        Index worker_bytes = 0;
        for (int direction = 0; direction < network_.directions; ++direction)
            worker_bytes =
                greater(worker_bytes, Worker(*this, division, {.direction = direction}).bytes());
        division.run(worker_bytes,
                     [&](const Chain& chain, const Lockstep& lockstep, std::byte* own) {
                         Worker(*this, division, chain).run(lockstep, own);
                     });
        for (int direction = 0; direction < network_.directions; ++direction) {
            store_states(direction);
            find_input_gradient(direction);
            if (!call_.gradients.layers.empty()) find_weight_gradients(direction);
        }
    }

private:
    class Worker {
    public:
        Worker(const Layer& layer, const Division& division, const Chain& chain)
            : layer_(layer),
              network_(layer.network_),
              table_(layer.call_.table),
              division_(division),
              chain_(chain),
              side_(layer.sides_[chain.direction]),
              hidden_(table_, side_.hidden, division.most_slots()),
              projection_(table_, side_.projection, division.most_slots()) {}

        [[nodiscard]] Index bytes() const { return hidden_.bytes() + projection_.bytes(); }

        /// A turn starts with the hidden product of the turn before, so there is one more than
        /// steps.
        void run(const Lockstep& lockstep, std::byte* memory) {
            hidden_.use(memory);
            projection_.use(memory + hidden_.bytes());
            const Index phases = network_.projects ? 2 : 1;
            lockstep.run(chain_.steps * phases + 1, [&](Index phase, int part) {
                const Index turn = phase / phases;
                if (phase % phases == 0) gather_output(turn, part);
                if (phase % phases == phases - 1 && turn < chain_.steps)
                    run_cells(step_of(turn), part);
            });
        }

    private:
        [[nodiscard]] Index step_of(Index turn) const {
            return network_.is_reversed(chain_.direction) ? turn : chain_.steps - 1 - turn;
        }
        [[nodiscard]] Index first_frame(Index step) const {
            return layer_.schedule_.first_frame(step) + chain_.first_slot;
        }
        [[nodiscard]] Matrix slots(const Matrix& state, Index step, Span columns) const {
            return state.block(chain_.first_slot, columns.first, division_.active(chain_, step),
                               columns.count);
        }
        [[nodiscard]] Matrix frames(const Matrix& all, Index step) const {
            return all.block(first_frame(step), 0, division_.active(chain_, step), all.cols);
        }

        /// Adds up what reaches a step's output from the next step and from above.
        void gather_output(Index turn, int part) {
            const Span columns = division_.share(network_.outputs, kPanelColumns, part);
            if (columns.count == 0) return;
            if (turn > 0) {
                hidden_.take(frames(layer_.hidden_gates(side_), step_of(turn - 1)));
                hidden_.multiply(columns.first, slots(side_.output, step_of(turn - 1), columns));
            }
            if (turn == chain_.steps) return;
            const Index step = step_of(turn);
            const Matrix sums = slots(side_.output, step, columns);
            const Index column = chain_.direction * network_.outputs + columns.first;
            for (Index row = 0; row < sums.rows; ++row) {
                table_.recurrent.add(layer_.y_gradient_.at(first_frame(step) + row, column),
                                     columns.count, floats_of(sums, row, 0).first);
            }
            if (network_.projects)
                copy_block(
                    table_.quantize, sums,
                    side_.projected.block(first_frame(step), columns.first, sums.rows, sums.cols));
        }

        void run_cells(Index step, int part) {
            const Span cells = division_.share(network_.gates.cells, kPanelColumns, part);
            const Matrix output =
                slots(network_.projects ? side_.unprojected : side_.output, step, cells);
            if (network_.projects) {
                projection_.take(frames(side_.projected, step));
                projection_.multiply(cells.first, output);
            }
            network_.cell(table_).back({output.rows, cells.count,
                                        floats_of<const void>(side_.tape.saved, first_frame(step),
                                                              cells::kSaved * cells.first),
                                        floats_of<const void>(output),
                                        floats_of(side_.carried, chain_.first_slot, cells.first),
                                        floats_of(side_.gates, first_frame(step), cells.first),
                                        network_.gates});
        }

        const Layer& layer_;
        const Network& network_;
        const KernelTable& table_;
        const Division& division_;
        Chain chain_;
        const Side& side_;
        StepProduct hidden_;
        StepProduct projection_;
    };

    [[nodiscard]] Matrix input_gates(const Side& side) const {
        return side.gates.block(0, 0, side.gates.rows, network_.plain_width());
    }
    [[nodiscard]] Matrix hidden_gates(const Side& side) const {
        return side.gates.block(0, side.gates.cols - network_.plain_width(), side.gates.rows,
                                network_.plain_width());
    }

    /// Returns the size of the sides' memory, and sets them up if it is given.
    Index arrange(std::byte* memory) {
        Placement parts(memory);
        const Index slots = schedule_.slots();
        const Index frames = schedule_.frames();
        for (int direction = 0; direction < network_.directions; ++direction) {
            Side& side = sides_[direction];
            const RecurrentLayer& given = network_.layer(number_, direction);
            side.hidden = {
                given.hidden.live.transposed(), nullptr, {}, call_.options.format, frames};
            side.projection = {
                given.projection.live.transposed(), nullptr, {}, call_.options.format, frames};
            for (StepWeights* weights : {&side.hidden, &side.projection})
                parts.add(*weights, call_.table, call_.options.executor);
            side.output = parts.add(slots, network_.outputs);
            side.carried = parts.add(slots, network_.gates.cells);
            side.unprojected = parts.add(network_.projects ? slots : 0, network_.gates.cells);
            side.gates = parts.add(frames, network_.plain_width() * (network_.is_lstm() ? 1 : 2));
            side.projected = parts.add(network_.projects ? frames : 0, network_.outputs);
            if (memory == nullptr) continue;
            const Index index = network_.index(number_, direction);
            load_state(call_.table, schedule_, call_.last.hidden, index, side.output);
            load_state(call_.table, schedule_, call_.last.cell, index, side.carried);
            side.tape = call_.tape.part(number_, direction);
        }
        return parts.size();
    }

    void store_states(int direction) const {
        const Side& side = sides_[direction];
        const Index index = network_.index(number_, direction);
        for (Index slot = 0; slot < schedule_.slots(); ++slot) {
            if (!network_.is_lstm())
                call_.table.recurrent.add(side.carried.at(slot, 0), side.output.cols,
                                          floats_of(side.output, slot, 0).first);
            store_state(call_.table, schedule_, side.output, slot, call_.gradients.first.hidden,
                        index);
            store_state(call_.table, schedule_, side.carried, slot, call_.gradients.first.cell,
                        index);
        }
    }

    void multiply(const ConstMatrix& a, const ConstMatrix& b, const Matrix& c,
                  bool adds = false) const {
        multiply_unpacked(call_.table, a, b, c, call_.options.format,
                          {.residual = adds ? ConstMatrix(c) : ConstMatrix(),
                           .executor = call_.options.executor});
    }

    void find_input_gradient(int direction) const {
        if (x_gradient_.empty()) return;
        const Matrix gates = input_gates(sides_[direction]);
        if (network_.has_input_weights)
            return multiply(gates, network_.layer(number_, direction).input.live, x_gradient_,
                            direction > 0);
        convert(gates, x_gradient_.block(0, direction * gates.cols, gates.rows, gates.cols),
                call_.options.executor);
    }

    void find_weight_gradients(int direction) const {
        const Side& side = sides_[direction];
        const auto& wanted = call_.gradients.layers.data()[network_.index(number_, direction)];
        multiply(input_gates(side).transposed(), x_, wanted.input);
        multiply(hidden_gates(side).transposed(), side.tape.previous, wanted.hidden);
        multiply(side.projected.transposed(), side.tape.unprojected, wanted.projection);
        if (wanted.input_bias.empty() && wanted.hidden_bias.empty()) return;

        constexpr Index kColumnsInTask = 512;
        std::vector<float> sums(static_cast<std::size_t>(side.gates.cols));
        const Team team(call_.options.executor,
                        0.2 * static_cast<double>(side.gates.rows * side.gates.cols));
        team.for_each(ceil_div(side.gates.cols, kColumnsInTask), [&](Index task, int /*worker*/) {
            const Index first = task * kColumnsInTask;
            for (Index row = 0; row < side.gates.rows; ++row)
                call_.table.recurrent.add(side.gates.at(row, first),
                                          lesser(kColumnsInTask, side.gates.cols - first),
                                          sums.data() + first);
        });
        const auto write = [&](const Matrix& bias, const float* values) {
            copy_block(call_.table.quantize, {values, bias.rows, bias.cols}, bias);
        };
        write(wanted.input_bias, sums.data());
        write(wanted.hidden_bias, sums.data() + side.gates.cols - network_.plain_width());
    }

    const Call& call_;
    const Network& network_;
    const Schedule& schedule_;
    Index number_;
    ConstMatrix x_;
    Frames<const void> y_gradient_;
    Matrix x_gradient_;
    Side sides_[2];
};

}  // namespace

void recurrent_backward(const Recurrent& network, const ConstMatrix& x,
                        const ConstMatrix& y_gradient,
                        const RecurrentState<ConstMatrix>& last_gradient,
                        const RecurrentGradients& gradients, const RecurrentOptions& options) {
    constexpr Check check("recurrent_backward");
    const Network checked(check, network);
    checked.check_backward(check, x, y_gradient, last_gradient, gradients, options);
    check_cpu_format(check, options.format);
    const Schedule schedule(check, options.sequences, x.rows);
    const Index frames = schedule.frames();
    check.that(options.tape != nullptr || frames == 0,
               "there is no tape; expected that of a forward pass");

    const Call call{kernels(),
                    checked,
                    schedule,
                    last_gradient,
                    gradients,
                    options,
                    {checked, options.tape, frames}};
    const Index* rows = schedule.rows();
    const bool is_gathered = frames != x.rows || rows != nullptr;
    const Index between = frames * y_gradient.cols;
    const Index gathered = is_gathered ? frames * x.cols : 0;
    const Scratch memory(4 * (2 * gathered + between * lesser(checked.layers - 1, 2)));

    const DenseInput top(y_gradient, DType::float32, options.executor);
    Frames<const void> source{top, rows};
    for (Index layer = checked.layers - 1; layer > 0; --layer) {
        const Matrix target(memory.as<float>() + 2 * gathered + (layer - 1) % 2 * between, frames,
                            y_gradient.cols);
        Layer(call, layer, call.tape.output(layer - 1), source, target).run();
        drop_outputs(call.table, target, layer - 1, options);
        source = {target};
    }

    const DenseOutput x_gradient(gradients.x, DType::float32, options.executor);
    if (is_gathered) {
        const Matrix own_x(memory.as<float>(), frames, x.cols);
        const Matrix own_gradient(memory.as<float>() + gathered, frames, x_gradient.cols);
        for (Index frame = 0; frame < frames; ++frame)
            copy_block(call.table.quantize, x.block(rows[frame], 0, 1, x.cols),
                       own_x.block(frame, 0, 1, x.cols));
        Layer(call, 0, own_x, source, own_gradient).run();
        if (x_gradient.empty()) return;
        for (Index frame = 0; frame < frames; ++frame)
            std::copy_n(own_gradient.at(frame, 0), x_gradient.row_bytes(),
                        x_gradient.row(rows[frame]));
        for (const Index row : schedule.padding())
            std::fill_n(x_gradient.row(row), x_gradient.row_bytes(), std::byte{0});
    } else {
        Layer(call, 0, x, source, x_gradient).run();
    }
    x_gradient.finish();
}

}  // namespace pestle
