// A network whose shapes have been checked, and the layout of its tape.
#pragma once

#include "pestle/recurrent.hpp"
#include "runtime/checks.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle {

Gates gates_of(const Check& check, Cell cell, Index cells);

/// The rows of plain weights that make the columns of a grouped row from `first`, a multiple of
/// kGroupCells, to the end of that gate's group.
inline ConstMatrix grouped_rows(const Gates& gates, const ConstMatrix& weights, Index first) {
    const Index cell = first / kGroupCells / gates.count * kGroupCells;
    return weights.block(gates.starts[first / kGroupCells % gates.count] + cell, 0,
                         lesser(kGroupCells, gates.cells - cell), weights.cols);
}

inline bool is_given(const RecurrentWeights& weights) {
    return weights.packed.has_value() || is_given(weights.live);
}

inline void check_cpu_format(const Check& check, Format format) {
    check.that(format != Format::float16,
               "the format is float16; expected float32 or bfloat16 for live weights on a CPU");
}

struct Network {
    Network(const Check& check, const Recurrent& network);

    [[nodiscard]] Index index(Index layer, int direction) const {
        return layer * directions + direction;
    }
    [[nodiscard]] const RecurrentLayer& layer(Index number, int direction) const {
        return given.layers.data()[index(number, direction)];
    }
    [[nodiscard]] bool is_reversed(int direction) const {
        return direction == 1 || given.direction == Direction::backward;
    }
    [[nodiscard]] Index inputs_of(Index layer) const {
        return layer == 0 ? inputs : directions * outputs;
    }
    [[nodiscard]] Index padded_cells() const { return round_up(gates.cells, kGroupCells); }
    [[nodiscard]] Index plain_width() const { return gates.count * gates.cells; }
    [[nodiscard]] Index grouped_width() const { return gates.count * padded_cells(); }
    [[nodiscard]] bool is_lstm() const { return given.cell != Cell::gru; }
    [[nodiscard]] const CellKernels& cell(const KernelTable& table) const {
        return is_lstm() ? table.recurrent.lstm : table.recurrent.gru;
    }

    void check_forward(const Check& check, const ConstMatrix& x, const Matrix& y,
                       const RecurrentState<ConstMatrix>& first, const RecurrentState<Matrix>& last,
                       const RecurrentOptions& options) const;
    void check_backward(const Check& check, const ConstMatrix& x, const ConstMatrix& y_gradient,
                        const RecurrentState<ConstMatrix>& last_gradient,
                        const RecurrentGradients& gradients, const RecurrentOptions& options) const;

    /// For a matrix that may be absent.
    static void check_floats(const Check& check, const char* name, const ConstMatrix& matrix,
                             Index rows, Index cols);
    static void check_floats(const Check& check, const char* name, const Matrix& matrix, Index rows,
                             Index cols);

    const Recurrent& given;
    int directions;
    Index layers;
    Gates gates{};
    Index inputs;
    Index outputs;  ///< Of one direction.
    bool projects;
    bool has_input_weights;

private:
    /// Checks what both passes take. `y` may be a gradient.
    void check_call(const Check& check, const ConstMatrix& x, const ConstMatrix& y,
                    const RecurrentOptions& options) const;
    template <class Rows>
    void check_state(const Check& check, const RecurrentState<Rows>& state, Index sequences) const {
        const Index rows = std::ssize(given.layers) * sequences;
        check_floats(check, "the hidden state", state.hidden, rows, outputs);
        check_floats(check, "the cell state", state.cell, rows, is_lstm() ? gates.cells : 0);
    }
};

/// What the forward pass keeps. Each matrix has a row for each frame.
class Tape {
public:
    struct Part {
        Matrix saved;        ///< By the cells.
        Matrix previous;     ///< The input of the hidden product.
        Matrix unprojected;  ///< The input of the projection.
    };

    Tape(const Network& network, float* memory, Index frames)
        : network_(network), memory_(memory), frames_(frames) {}

    [[nodiscard]] bool exists() const { return memory_ != nullptr; }
    /// The floats for each frame.
    [[nodiscard]] Index width() const { return start_of(network_.layers) - network_.inputs_of(1); }

    /// The output of any layer but the last, after dropout.
    [[nodiscard]] Matrix output(Index layer) const {
        return at(start_of(layer + 1) - network_.inputs_of(1), network_.inputs_of(1));
    }
    [[nodiscard]] Part part(Index layer, int direction) const {
        const Index first = start_of(layer) + direction * part_width();
        return {at(first, saved_width()), at(first + saved_width(), network_.outputs),
                at(first + saved_width() + network_.outputs, unprojected_width())};
    }

private:
    [[nodiscard]] Index saved_width() const { return cells::kSaved * network_.padded_cells(); }
    [[nodiscard]] Index unprojected_width() const {
        return network_.projects ? network_.gates.cells : 0;
    }
    [[nodiscard]] Index part_width() const {
        return saved_width() + network_.outputs + unprojected_width();
    }
    [[nodiscard]] Index start_of(Index layer) const {
        return layer * (network_.directions * part_width() + network_.inputs_of(1));
    }
    [[nodiscard]] Matrix at(Index start, Index columns) const {
        return {memory_ + start * frames_, frames_, columns};
    }

    const Network& network_;
    float* memory_;
    Index frames_;
};

/// A row's key is this one mixed with its number.
inline std::uint64_t dropout_key(const RecurrentOptions& options, Index layer) {
    return mix_bits(mix_bits(options.seed) + static_cast<std::uint64_t>(layer));
}

/// Applies the dropout that follows `layer` to its dense output, or to the gradient of that.
void drop_outputs(const KernelTable& table, const Matrix& values, Index layer,
                  const RecurrentOptions& options);

}  // namespace pestle
