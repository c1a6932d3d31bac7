// Moving grouped weights into and out of panels.
#pragma once

#include "gemm/layout.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle {

inline DType scale_type(const Layout& packed) {
    return packed.group_scale_bytes == 2 ? DType::float16 : DType::float32;
}

/// Whether float16 holds each of `scales` exactly.
bool fits_halves(const KernelTable& table, const ConstMatrix& scales);

/// Quantizes and packs up to kGroupColumns dense float32 rows as the outputs from `first`, whose
/// own scales `packed` already holds.
void fit_groups(const KernelTable& table, Layout& packed, Index first, const ConstMatrix& weights);

/// Packs every output, on threads.
void pack_groups(const KernelTable& table, Layout& packed, const ConstMatrix& codes,
                 const GroupParams& groups, Executor* executor);

/// Write the rows of the outputs from `first`, which for codes is a multiple of kGroupColumns.
/// `zero_points` may be empty.
void unpack_group_codes(const KernelTable& table, const Layout& packed, Index first,
                        const Matrix& codes);
void unpack_group_params(const KernelTable& table, const Layout& packed, Index first,
                         const Matrix& scales, const Matrix& zero_points);

}  // namespace pestle
