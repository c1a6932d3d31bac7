// The kernels of recurrent layers.
//
// A grouped row has each gate of kGroupCells cells, and then those of the next cells; the last
// group is padded. Packed weights have their outputs in that order, so a few columns of a product
// hold all that some cells need. A plain row has one whole gate after another, as the caller's
// weights do.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gemm/kernels.hpp"
#include "rnn/cells.hpp"

namespace pestle {

inline constexpr Index kGroupCells = kGroupColumns;
inline constexpr int kMostGates = 4;

struct Gates {
    int count;
    Index cells;
    Index starts[kMostGates];  ///< In a plain row, for the gates in the order of cells.hpp.
};

/// Floats that need no alignment. The stride counts floats.
template <class Float>
struct FloatRowsAt {
    Float* first;
    Index stride;
};
using InputFloats = FloatRowsAt<const float>;
using OutputFloats = FloatRowsAt<float>;

/// Some groups of cells in some rows. Each pointer is at the first of those cells.
struct CellStep {
    Index rows;
    Index groups;
    InputFloats input;   ///< Grouped.
    InputFloats hidden;  ///< Grouped.
    OutputFloats carried;
    OutputFloats output;
    OutputFloats saved;  ///< Grouped; optional.
};

/// The same in reverse. All but `saved` are gradients.
struct CellStepBack {
    Index rows;
    Index cells;
    InputFloats saved;
    InputFloats output;
    OutputFloats carried;
    OutputFloats input;  ///< Plain, and followed by the hidden product's if that differs.
    Gates gates;
};

/// out = x * weights^T + bias, for weights that are not packed.
struct RowProducts {
    Index rows;
    Index outputs;
    Index depth;
    InputFloats x;
    InputFloats weights;
    const float* bias;
    OutputFloats out;
};

struct CellKernels {
    void (*step)(const CellStep& step);
    void (*back)(const CellStepBack& step);
};

struct RecurrentKernels {
    CellKernels lstm;
    CellKernels gru;
    void (*multiply_rows)(const RowProducts& products);
    /// From a plain row to a grouped one, with zeros for padding.
    void (*group)(const Gates& gates, const void* plain, float* grouped);
    /// Adds `count` floats to `sums`.
    void (*add)(const void* values, Index count, float* sums);
    /// Zeroes each value with the given chance, as `key` decides, and scales up the others.
    void (*drop)(float* values, Index count, float chance, std::uint64_t key);
};

}  // namespace pestle
