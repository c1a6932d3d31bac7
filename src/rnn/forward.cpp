// The forward pass.
//
// The input product is hoisted out of the steps in chunks of frames, which are long enough to run
// at full speed and short enough to stay in cache. The hidden product goes through the cells a few
// columns at a time, straight from the first-level cache.
#include <algorithm>
#include <cstring>

#include "quantize/dense.hpp"
#include "rnn/division.hpp"

namespace pestle {
namespace {

constexpr Index kChunkFrames = 128;
/// The cells that one stretch of the hidden product feeds. Its columns are whole panels.
constexpr Index kStretchCells = kPanelColumns;

struct Call {
    const KernelTable& table;
    const Network& network;
    const Schedule& schedule;
    const RecurrentState<ConstMatrix>& first;
    const RecurrentState<Matrix>& last;
    const RecurrentOptions& options;
    Tape tape;
};

/// One direction of a layer. The states have a row for each slot.
struct Side {
    StepWeights input;
    StepWeights hidden;
    StepWeights projection;
    /// The states before an even step and before an odd one.
    Matrix outputs[2];
    Matrix carried;
    Matrix unprojected;
    Tape::Part tape;
};

class Layer {
public:
    Layer(const Call& call, Index number, const Frames<const void>& x, const Frames<void>& y)
        : call_(call),
          network_(call.network),
          schedule_(call.schedule),
          number_(number),
          x_(x),
          y_(y) {}

    void run() {
        const Scratch memory(arrange(nullptr));
        arrange(memory.as());
        const Side& side = sides_[0];
        const double input_ns =
            side.input.exists() ? estimate_ns(call_.table, side.input.layout(), schedule_.frames())
                                : 0;
        const Division division(call_.table, network_, schedule_, side.hidden.layout(),
                                network_.directions * input_ns, granule(), call_.options.executor);
        chunk_rows_ = lesser(kChunkFrames + division.most_slots() - 1, schedule_.frames());
        const Index chunk_floats = chunk_rows_ * spread_stride(network_.grouped_width());
        const Scratch chunks(4 * chunk_floats * division.chains());
        Index worker_bytes = 0;
        for (int direction = 0; direction < network_.directions; ++direction)
            worker_bytes =
                greater(worker_bytes, Worker(*this, division, {.direction = direction}).bytes());

        division.run(worker_bytes,
                     [&](const Chain& chain, const Lockstep& lockstep, std::byte* own) {
                         Worker(*this, division, chain)
                             .run(lockstep, own, chunks.as<float>() + chain.number * chunk_floats);
                     });
        for (int direction = 0; direction < network_.directions; ++direction)
            store_states(direction);
    }

private:
    class Worker {
    public:
        Worker(const Layer& layer, const Division& division, const Chain& chain)
            : layer_(layer),
              network_(layer.network_),
              division_(division),
              chain_(chain),
              side_(layer.sides_[chain.direction]),
              is_reversed_(network_.is_reversed(chain.direction)),
              input_(layer.call_.table, side_.input, layer.chunk_rows_),
              hidden_(layer.call_.table, side_.hidden, division.most_slots()),
              projection_(layer.call_.table, side_.projection, division.most_slots()) {}

        [[nodiscard]] Index bytes() const {
            return input_.bytes() + hidden_.bytes() + projection_.bytes() + stretch_bytes() +
                   4 * layer_.chunk_rows_ * spread_stride(layer_.x_.values.cols);
        }

        void run(const Lockstep& lockstep, std::byte* memory, float* chunk) {
            for (StepProduct* product : {&input_, &hidden_, &projection_})
                product->use(std::exchange(memory, memory + product->bytes()));
            stretch_ = memory;
            gathered_ = memory + stretch_bytes();
            chunk_ = {chunk, DType::float32, layer_.chunk_rows_, network_.grouped_width(),
                      spread_stride(network_.grouped_width())};
            chunk_end_ = is_reversed_ ? chain_.steps : 0;
            chunk_begin_ = chunk_end_;

            const bool projects = network_.projects;
            lockstep.run(chain_.steps * (projects ? 2 : 1), [&](Index phase, int part) {
                const Index turn = projects ? phase / 2 : phase;
                const Index step = is_reversed_ ? chain_.steps - 1 - turn : turn;
                projects&& phase % 2 != 0 ? project(step, part) : advance(step, part);
            });
        }

    private:
        static constexpr Index kStretchStride = spread_stride(kMostGates * kStretchCells);

        [[nodiscard]] Index stretch_bytes() const {
            return 4 * division_.most_slots() * kStretchStride;
        }
        [[nodiscard]] Index active(Index step) const { return division_.active(chain_, step); }
        [[nodiscard]] Index first_frame(Index step) const {
            return layer_.schedule_.first_frame(step) + chain_.first_slot;
        }
        [[nodiscard]] Matrix slots(const Matrix& state, Index step, Span columns) const {
            return state.block(chain_.first_slot, columns.first, active(step), columns.count);
        }
        [[nodiscard]] const Matrix& before(Index step) const {
            return side_.outputs[(step + Index{is_reversed_}) % 2];
        }
        [[nodiscard]] const Matrix& after(Index step) const { return before(step + 1); }

        /// Moves on to the chunk that holds `step`, and returns the step's first row in it. Every
        /// worker cuts the same chunks, whichever steps it runs.
        Index seek(Index step) {
            while (step < chunk_begin_ || step >= chunk_end_) {
                Index frames = 0;
                if (is_reversed_) {
                    for (chunk_end_ = chunk_begin_; chunk_begin_ > 0 && frames < kChunkFrames;)
                        frames += active(--chunk_begin_);
                } else {
                    for (chunk_begin_ = chunk_end_;
                         chunk_end_ < chain_.steps && frames < kChunkFrames;)
                        frames += active(chunk_end_++);
                }
                chunk_frames_ = frames;
                sought_step_ = is_reversed_ ? chunk_end_ : chunk_begin_;
                sought_row_ = is_reversed_ ? frames : 0;
            }
            while (sought_step_ < step) sought_row_ += active(sought_step_++);
            while (sought_step_ > step) sought_row_ -= active(--sought_step_);
            return sought_row_;
        }

        /// Calls `body(row, frame)` for the frames of the chunk.
        template <class Body>
        void for_each_frame(const Body& body) const {
            for (Index step = chunk_begin_, row = 0; step < chunk_end_; ++step) {
                for (Index slot = 0; slot < active(step); ++slot)
                    body(row++, first_frame(step) + slot);
            }
        }

        void fill_chunk(Span cells) {
            const Frames<const void>& x = layer_.x_;
            const int gates = network_.gates.count;
            const Matrix out = chunk_.block(0, gates * cells.first, chunk_frames_,
                                            gates * round_up(cells.count, kGroupCells));
            if (!side_.input.exists()) {
                const RecurrentKernels& kernels = layer_.call_.table.recurrent;
                Gates own = network_.gates;
                own.cells = cells.count;
                return for_each_frame([&](Index row, Index frame) {
                    auto* target = reinterpret_cast<float*>(out.at(row, 0));
                    kernels.group(
                        own, x.at(frame, chain_.direction * network_.plain_width() + cells.first),
                        target);
                    kernels.add(side_.input.bias() + gates * cells.first, out.cols, target);
                });
            }
            if (x.rows == nullptr && chain_.slots == layer_.schedule_.slots()) {
                input_.take(x.values.block(first_frame(chunk_begin_), 0, out.rows, x.values.cols));
            } else {
                const Matrix rows(gathered_, DType::float32, out.rows, x.values.cols,
                                  spread_stride(x.values.cols));
                for_each_frame([&](Index row, Index frame) {
                    std::memcpy(rows.at(row, 0), x.at(frame),
                                static_cast<std::size_t>(4 * rows.cols));
                });
                input_.take(rows);
            }
            input_.multiply(gates * cells.first, out);
        }

        void advance(Index step, int part) {
            const Span cells = division_.share(network_.gates.cells, layer_.granule(), part);
            const Index row = seek(step);
            if (step == (is_reversed_ ? chunk_end_ - 1 : chunk_begin_)) fill_chunk(cells);

            const Index rows = active(step);
            const int gates = network_.gates.count;
            const Matrix& output = network_.projects ? side_.unprojected : after(step);
            hidden_.take(slots(before(step), step, {0, network_.outputs}));
            // One row waits for the weights, so it goes back and forth to meet those still in
            // cache.
            const bool turns = step % 2 != 0 && rows == 1;
            const Index stretches = ceil_div(cells.count, kStretchCells);
            for (Index n = 0; n < stretches; ++n) {
                const Index first = cells.first + (turns ? stretches - 1 - n : n) * kStretchCells;
                const Index groups =
                    ceil_div(lesser(kStretchCells, cells.first + cells.count - first), kGroupCells);
                const Matrix product(stretch_, DType::float32, rows, gates * groups * kGroupCells,
                                     kStretchStride);
                hidden_.multiply(gates * first, product);
                network_.cell(layer_.call_.table)
                    .step(
                        {rows, groups, floats_of<const void>(chunk_, row, gates * first),
                         floats_of<const void>(product),
                         floats_of(side_.carried, chain_.first_slot, first),
                         floats_of(output, chain_.first_slot, first),
                         layer_.call_.tape.exists()
                             ? floats_of(side_.tape.saved, first_frame(step), cells::kSaved * first)
                             : OutputFloats{}});
            }
            network_.projects ? record(step, output, cells, side_.tape.unprojected)
                              : emit(step, cells);
        }

        void project(Index step, int part) {
            const Span columns = division_.share(network_.outputs, kPanelColumns, part);
            if (columns.count == 0) return;
            projection_.take(slots(side_.unprojected, step, {0, network_.gates.cells}));
            projection_.multiply(columns.first, slots(after(step), step, columns));
            emit(step, columns);
        }

        void emit(Index step, Span columns) const {
            const Matrix values = slots(after(step), step, columns);
            const Index column = chain_.direction * network_.outputs + columns.first;
            for (Index row = 0; row < values.rows; ++row) {
                std::memcpy(layer_.y_.at(first_frame(step) + row, column), values.at(row, 0),
                            static_cast<std::size_t>(4 * columns.count));
            }
            record(step, before(step), columns, side_.tape.previous);
        }

        void record(Index step, const Matrix& state, Span columns, const Matrix& kept) const {
            if (!layer_.call_.tape.exists()) return;
            copy_block(layer_.call_.table.quantize, slots(state, step, columns),
                       kept.block(first_frame(step), columns.first, active(step), columns.count));
        }

        const Layer& layer_;
        const Network& network_;
        const Division& division_;
        Chain chain_;
        const Side& side_;
        bool is_reversed_;
        StepProduct input_;
        StepProduct hidden_;
        StepProduct projection_;
        std::byte* stretch_ = nullptr;
        std::byte* gathered_ = nullptr;
        Matrix chunk_;  ///< Shared by the chain's parts, each of which has its own columns.
        Index chunk_begin_ = 0;
        Index chunk_end_ = 0;
        Index chunk_frames_ = 0;
        Index sought_step_ = 0;
        Index sought_row_ = 0;
    };

    /// The fewest cells whose gates fill whole panels.
    [[nodiscard]] Index granule() const { return network_.is_lstm() ? kGroupCells : kPanelColumns; }

    /// Returns the size of the sides' memory, and sets them up if it is given.
    Index arrange(std::byte* memory) {
        Placement parts(memory);
        const Index slots = schedule_.slots();
        for (int direction = 0; direction < network_.directions; ++direction) {
            Side& side = sides_[direction];
            if (memory == nullptr) choose_weights(side, network_.layer(number_, direction));
            for (StepWeights* weights : {&side.input, &side.hidden, &side.projection})
                parts.add(*weights, call_.table, call_.options.executor);
            for (Matrix& outputs : side.outputs) outputs = parts.add(slots, network_.outputs);
            side.carried = parts.add(slots, network_.gates.cells);
            side.unprojected = parts.add(network_.projects ? slots : 0, network_.gates.cells);
            if (memory != nullptr) load_states(direction);
        }
        return parts.size();
    }

    void choose_weights(Side& side, const RecurrentLayer& given) const {
        const Format format = call_.options.format;
        side.input = {given.input, &network_.gates, given.input_bias, format, schedule_.frames()};
        side.hidden = {given.hidden, &network_.gates, given.hidden_bias, format,
                       schedule_.frames()};
        side.projection = {given.projection, nullptr, {}, format, schedule_.frames()};
    }

    void load_states(int direction) {
        Side& side = sides_[direction];
        const Index index = network_.index(number_, direction);
        const auto& [hidden, cell] = call_.first;
        load_state(call_.table, schedule_, hidden, index, side.outputs[0]);
        // Going backward, a slot joins at a step of either kind.
        if (network_.is_reversed(direction))
            load_state(call_.table, schedule_, hidden, index, side.outputs[1]);
        load_state(call_.table, schedule_, network_.is_lstm() ? cell : hidden, index, side.carried);
        if (call_.tape.exists()) side.tape = call_.tape.part(number_, direction);
    }

    void store_states(int direction) const {
        const Side& side = sides_[direction];
        const Index index = network_.index(number_, direction);
        for (Index slot = 0; slot < schedule_.slots(); ++slot) {
            const Index parity = network_.is_reversed(direction) ? 0 : schedule_.length(slot) % 2;
            store_state(call_.table, schedule_, side.outputs[parity], slot, call_.last.hidden,
                        index);
            store_state(call_.table, schedule_, side.carried, slot, call_.last.cell, index);
        }
    }

    const Call& call_;
    const Network& network_;
    const Schedule& schedule_;
    Index number_;
    Frames<const void> x_;
    Frames<void> y_;
    Side sides_[2];
    Index chunk_rows_ = 0;
};

}  // namespace

void recurrent(const Recurrent& network, const ConstMatrix& x, const Matrix& y,
               const RecurrentState<ConstMatrix>& first, const RecurrentState<Matrix>& last,
               const RecurrentOptions& options) {
    constexpr Check check("recurrent");
    const Network checked(check, network);
    checked.check_forward(check, x, y, first, last, options);
    check_cpu_format(check, options.format);
    const Schedule schedule(check, options.sequences, x.rows);
    if (schedule.slots() == 0) return;

    const Index frames = schedule.frames();
    const Call call{
        kernels(), checked, schedule, first, last, options, {checked, options.tape, frames}};
    const DenseInput input(x, DType::float32, options.executor);
    const DenseOutput output(y, DType::float32, options.executor);
    const Index between = call.tape.exists() ? 0 : frames * y.cols;
    const Scratch memory(4 * between * lesser(checked.layers - 1, 2));
    Frames<const void> source{input, schedule.rows()};
    for (Index layer = 0; layer + 1 < checked.layers; ++layer) {
        const Matrix target =
            call.tape.exists() ? call.tape.output(layer)
                               : Matrix(memory.as<float>() + layer % 2 * between, frames, y.cols);
        Layer(call, layer, source, {target}).run();
        drop_outputs(call.table, target, layer, options);
        source = {target};
    }
    Layer(call, checked.layers - 1, source, {output, schedule.rows()}).run();
    for (const Index row : schedule.padding())
        std::fill_n(output.row(row), output.row_bytes(), std::byte{0});
    output.finish();
}

}  // namespace pestle
