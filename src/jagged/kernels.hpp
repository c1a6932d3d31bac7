// The kernels of the jagged operators. Matrices are dense, and no pointer to elements needs
// alignment.
#pragma once

#include <cstddef>
#include <cstdint>

#include "pestle/array.hpp"
#include "runtime/arithmetic.hpp"

namespace pestle {

/// The segments from `begin` to `end`, of checked offsets.
struct SegmentRun {
    const Index* offsets;
    Index begin;
    Index end;
};

/// Moves rows of `row_bytes` bytes. A kernel may read anything up to `source_end`.
struct Move {
    const std::byte* source;
    const std::byte* source_end;
    std::byte* target;
    Index row_bytes;
    Index padded_rows;     ///< For each segment of a padded array.
    std::uint64_t filler;  ///< The padding element, repeated.
    const Index* starts;   ///< For `gather`.
};

/// Some bytes of each row of a matrix, or zeros if `source` is null.
struct ByteColumns {
    const std::byte* source;
    const std::byte* source_end;
    Index stride;
    Index bytes;
};

/// Rows of `width` elements, `stride` elements apart. `weights` has one element for each.
struct WeightedRows {
    const void* first;
    Index count;
    Index width;
    Index stride;
    const void* weights;
};

/// For one type. Those of the integer types have no `softmax` or `weigh`.
struct ArithmeticKernels {
    using Zip = void (*)(const void* a, const void* b, void* out, Index count);
    /// `values` has `rows` rows in all.
    using PerSegment = void (*)(const SegmentRun& run, const void* values, Index rows, Index width,
                                void* out);

    Zip add;
    Zip multiply;
    PerSegment sum;
    PerSegment softmax;
    void (*weigh)(const WeightedRows& rows, void* sum);
};

struct JaggedKernels {
    using Mover = void (*)(const SegmentRun& run, const Move& move);

    void (*widen)(ConstIndices values, Index* wide);
    /// The bitwise OR of the steps between the values. It is negative if a step or a value is.
    Index (*step_bits)(const Index* values, Index count);
    /// Inclusive sums, of the type of `lengths`. Returns false for a negative length or an
    /// overflow.
    bool (*cumsum)(ConstIndices lengths, void* sums);
    /// `starts` may be null.
    void (*ranges)(const SegmentRun& run, const Index* starts, Indices out);

    Mover to_padded;
    Mover from_padded;
    Mover repeat;
    Mover gather;
    /// Writes the rows from `begin` to `end` of a matrix that has `blocks` side by side.
    void (*regroup)(const ByteColumns* blocks, Index count, Index begin, Index end,
                    std::byte* target, Index row_bytes);

    ArithmeticKernels float32;
    ArithmeticKernels float64;
    ArithmeticKernels int32;
    ArithmeticKernels int64;
};

}  // namespace pestle
