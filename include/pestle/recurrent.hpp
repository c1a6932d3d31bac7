// LSTM and GRU networks, with the formulas and weight shapes of torch.nn.LSTM and GRU.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "pestle/array.hpp"
#include "pestle/export.h"
#include "pestle/runtime.hpp"
#include "pestle/weights.hpp"

namespace pestle {

/// A cell, and the order of its gates in the rows of the weights.
enum class Cell : std::uint8_t {
    lstm,          ///< Input, forget, candidate, output.
    gru,           ///< Reset, update, candidate.
    returnn_lstm,  ///< Candidate, input, forget, output.
};

enum class Direction : std::uint8_t { forward, backward, both };

/// Live floats, which each call reads anew, or packed weights, which cannot be trained.
struct RecurrentWeights {
    ConstMatrix live;
    std::optional<PackedWeights> packed;

    RecurrentWeights(const ConstMatrix& values = {}) : live(values) {}
    RecurrentWeights(const Matrix& values) : live(values) {}
    RecurrentWeights(PackedWeights values) : packed(std::move(values)) {}
};

/// One direction of one layer. With G gates, H cells and R outputs:
template <class Weights, class Row>
struct LayerParts {
    /// G H x inputs. A lone layer may lack it; `x` is then the product, for each direction.
    Weights input{};
    Weights hidden{};      ///< G H x R.
    Row input_bias{};      ///< 1 x G H; optional.
    Row hidden_bias{};     ///< 1 x G H; optional.
    Weights projection{};  ///< R x H; optional, for an LSTM. Without it, R is H.
};

/// Packed `input` and `hidden` come from `pack_gates`.
using RecurrentLayer = LayerParts<RecurrentWeights, ConstMatrix>;

struct Recurrent {
    Cell cell = Cell::lstm;
    Direction direction = Direction::forward;
    /// Layer by layer, with the forward direction before the backward one.
    std::vector<RecurrentLayer> layers{};
};

/// Packs G H x K weights with the gates of each 16 cells together.
PESTLE_EXPORT PackedWeights pack_gates(const ConstMatrix& weight, Cell cell, Format format,
                                       Executor* executor = nullptr);

/// Which rows of `x` and `y` are the frames of which sequence. At most one of the last three is
/// given. A row that is no frame is not read, leaves the states as they are, and gives zeros.
struct Sequences {
    std::int64_t count = 1;
    bool batch_first = false;  ///< Otherwise the rows go by time, and then by sequence.
    ConstIndices lengths{};
    ConstMatrix mask{};  ///< 1 x rows of uint8, with 0 for a row that is no frame.
    /// For rows without padding, as in PyTorch's PackedSequence: how many of the first sequences
    /// have a frame at each time.
    ConstIndices batch_sizes{};
};

/// Each has a row for each element of `layers` and, within that, each sequence. Empty inputs are
/// zeros, and empty outputs are not written.
template <class Rows>
struct RecurrentState {
    Rows hidden{};  ///< R columns.
    Rows cell{};    ///< H columns, for an LSTM.
};

struct RecurrentOptions {
    Sequences sequences{};
    /// The chance that an output of any layer but the last is dropped.
    double dropout = 0;
    std::uint64_t seed = 0;
    /// In which live weights are multiplied: float32 or bfloat16.
    Format format = Format::float32;
    /// For training, `tape_size` floats in which the forward pass keeps what the backward one
    /// needs.
    float* tape = nullptr;
    Executor* executor = nullptr;
};

/// Runs the rows of the float matrix `x` into those of `y`, which has R columns for each direction.
/// `last` may be `first`, to go on from call to call.
PESTLE_EXPORT void recurrent(const Recurrent& network, const ConstMatrix& x, const Matrix& y,
                             const RecurrentState<ConstMatrix>& first = {},
                             const RecurrentState<Matrix>& last = {},
                             const RecurrentOptions& options = {});

/// The floats in a tape for an `x` of so many rows.
PESTLE_EXPORT std::int64_t tape_size(const Recurrent& network, std::int64_t rows);

/// Where gradients are written. Those that are empty are not computed.
struct RecurrentGradients {
    Matrix x{};
    RecurrentState<Matrix> first{};
    std::vector<LayerParts<Matrix, Matrix>> layers{};  ///< Empty, or as long as the network's.
};

/// Takes the gradients of `y` and the last state, with the `network`, `x` and `options` of a
/// forward pass that had a tape.
PESTLE_EXPORT void recurrent_backward(const Recurrent& network, const ConstMatrix& x,
                                      const ConstMatrix& y_gradient,
                                      const RecurrentState<ConstMatrix>& last_gradient,
                                      const RecurrentGradients& gradients,
                                      const RecurrentOptions& options);

}  // namespace pestle
