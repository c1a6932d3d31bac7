// Where the parts of a row lie, and the checks on a matrix of rows.
#pragma once

#include "embedding/kernels.hpp"
#include "runtime/checks.hpp"

namespace pestle {

inline constexpr Index kMaxRowWidth = Index{1} << 24;

/// Checks `spec`.
RowPlan plan_row(const Check& check, const RowSpec& spec);

/// `bytes` is a uint8 matrix with at least `row_bytes` consecutive columns.
void check_row_bytes(const Check& check, const char* name, const ConstMatrix& bytes,
                     Index row_bytes);

/// `values` are floats of `width`, and `bytes` as many such rows apart from them.
void check_row_pair(const Check& check, const ConstMatrix& values, const ConstMatrix& bytes,
                    Index width, Index row_bytes);

/// A lookup that reads the rows of `bytes` in order.
inline Lookup rows_in_order(const RowPlan& plan, const ConstMatrix& bytes) {
    return {.plan = plan, .table = bytes.at(0, 0), .stride = bytes.row_stride, .rows = bytes.rows};
}

}  // namespace pestle
