// The arguments of the kernels of recurrent layers.
#pragma once

#include "cuda/jobs.hpp"

namespace pestle::cuda {

/// Which rows are frames. Lengths and masks stay on the device, so every row takes part in the
/// products, and those that are no frame hold zeros.
struct FrameTest {
    Index sequences;
    Index times;
    bool batch_first;
    Integers lengths;       ///< Optional.
    const std::byte* mask;  ///< Optional.
};

/// Passes over all the dense rows of a layer's input or output.
struct SpanJob {
    enum Stage : std::uint8_t { kClearPadding, kDrop };
    PESTLE_JOB(SpanJob, recurrent_kernels, 2);

    float* values;
    Index rows;
    Index columns;
    FrameTest test;
    Faults faults;
    float chance;
    std::uint64_t key;
};

/// One step of one direction, with a thread for each vector of each sequence. In a backward pass,
/// all but `saved` are gradients.
struct CellJob {
    enum Stage : std::uint8_t { kLstm, kGru, kEmit, kLstmBack, kGruBack, kGather };
    PESTLE_JOB_OF(CellJob, recurrent_kernels, 6, 4);

    FrameTest test;
    Index first_row;
    Index row_step;  ///< From one sequence to the next.
    Index sequences;
    Index cells;
    Index outputs;
    Index gate_starts[4];
    FloatRows biases[2];

    // With a row for each sequence.
    float* output;
    float* carried;
    float* product;      ///< That of the hidden weights, or for kEmit of the projection.
    float* unprojected;  ///< Null without a projection.

    // With a row for each frame.
    float* gates;  ///< Of the input product and then, if its gradient differs, the hidden one.
    Index gates_stride;  ///< In floats.
    FloatRows y;
    float* saved;  ///< Null without a tape.
    float* previous;
    float* kept;  ///< The projection's input, or the gradient of its output.
};

}  // namespace pestle::cuda
