// Moving weights into and out of panels.
#pragma once

#include "gemm/layout.hpp"
#include "runtime/kernel_table.hpp"
#include "runtime/parallel.hpp"

namespace pestle {

/// Starts packed weights in the `layout.size` bytes at `buffer`, with scales of 1 and zeros in the
/// other arrays.
Layout& start_packing(const Layout& layout, std::byte* buffer);

/// Whether `count` zero points, where null means zeros, are anything but the middle of `codes`.
bool needs_zero_points(const std::int32_t* zero_points, Index count, DType codes);

/// Stores the zero points of `codes`, `stride` elements apart, if `packed` has room for them.
void pack_zero_points(Layout& packed, const std::int32_t* zero_points, Index stride, DType codes);

/// Packs the rows of `values` as the outputs from `first`, a multiple of kGroupColumns, within one
/// panel. Floats are converted to the format's type, and uint8 codes are stored as the int8 codes
/// 128 below them.
void pack_outputs(const KernelTable& table, Layout& packed, Index first, const ConstMatrix& values);

/// Calls `body(first, count)` with the outputs of each panel, on the threads that packing is worth.
template <class Body>
void for_each_panel(const Layout& layout, Executor* executor, const Body& body) {
    constexpr double kNsPerByte = 0.1;
    const Team team(executor, kNsPerByte * static_cast<double>(layout.size));
    team.for_each(ceil_div(layout.outputs, kPanelColumns), [&](Index panel, int /*worker*/) {
        body(panel * kPanelColumns, lesser(kPanelColumns, layout.outputs - panel * kPanelColumns));
    });
}

/// Packs every output, on threads.
void pack_all(const KernelTable& table, Layout& packed, const ConstMatrix& values,
              Executor* executor);

/// The inverse of `pack_outputs`, to the stored type or from one float type to another.
void unpack_outputs(const KernelTable& table, const Layout& packed, Index first,
                    const Matrix& values);

}  // namespace pestle
