// Copies, running sums and sorting, which other operations on the GPU are made of.
#pragma once

#include "cuda/queue.hpp"

namespace pestle::cuda {

inline Integers wide(Index* values, Index count) {
    return {values, count, true};
}

/// The threads that give each vector of a matrix one.
inline Grid vectors_of(Index rows, Index columns) {
    return {rows * ceil_div(columns, kThreadColumns)};
}

/// As a CopyJob, for matrices that have been checked.
void copy(const Queue& queue, const ConstMatrix& source, const Matrix& target,
          const ConstMatrix& addend = {}, float constant = 0);

/// `values`, or a copy unless it has that type and rows that follow one another.
ConstMatrix as_operand(Queue& queue, const ConstMatrix& values, DType dtype);

/// As a ScanJob.
void scan(Queue& queue, const Integers& lengths, const Integers& sums, const Faults& faults,
          bool is_inclusive = false);

struct Sorted {
    Index* keys;
    const std::int32_t* positions;  ///< Those of equal keys rise.
};

/// Sorts fewer than 2^31 keys from 0 to `greatest`, and may overwrite them.
Sorted sort(Queue& queue, Index* keys, Index count, Index greatest);

}  // namespace pestle::cuda
