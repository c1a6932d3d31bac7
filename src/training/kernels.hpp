// The kernels of the backward pass through embedding tables.
#pragma once

#include <cstddef>
#include <cstdint>

#include "pestle/training.hpp"
#include "runtime/arithmetic.hpp"
#include "training/rules.hpp"

namespace pestle {

inline constexpr int kOptimizers = static_cast<int>(Optimizer::none) + 1;

/// One id's share of its row's gradient: `factor` times the floats `offset` after a table's first.
struct Term {
    std::uint32_t offset;
    float factor;
};

struct Occurrence {
    Index row;
    Term term;
};

/// Rows in memory that needs no alignment.
struct StridedRows {
    std::byte* first;
    Index stride;  ///< In bytes.
};

/// What the kernels have to know about a table in one step.
struct TableStep {
    DType dtype;
    Index width;
    StridedRows weights;
    StridedRows states[2];
    const std::byte* gradients;  ///< float32.
    std::uint64_t seed;          ///< Of this table and step.
};

/// Kernels look this far past the ends of `rows` and `terms`, where any values may lie.
inline constexpr Index kUpdateLookahead = 64;

/// Distinct rows, each with the terms from the previous row's end up to its own.
struct RowGroups {
    Index count;
    const Index* rows;
    const std::uint32_t* ends;
    const Term* terms;
};

using rules::UpdateRule;

struct TrainingKernels {
    /// `room` holds two rows of floats, each in whole cache lines.
    void (*update[kOptimizers])(const TableStep& table, const UpdateRule& rule,
                                const RowGroups& groups, float* room);
    /// Writes the product of each occurrence's term with its row.
    void (*project)(const TableStep& table, const Occurrence* occurrences, Index count,
                    float* products);
    /// In place. NaN stays.
    void (*clip)(float* values, Index count, float limit);
};

}  // namespace pestle
