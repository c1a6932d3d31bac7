// A product of two plain matrices.
#pragma once

#include "gemm/driver.hpp"
#include "gemm/packing.hpp"
#include "runtime/memory.hpp"

namespace pestle {

/// c = a * b, with `b` packed in a float `format` for this call alone.
inline void multiply_unpacked(const KernelTable& table, const ConstMatrix& a, const ConstMatrix& b,
                              const Matrix& c, Format format, const LinearOptions& options) {
    if (c.empty()) return;
    const Layout layout = Layout::plan(format, b.cols, b.rows);
    const Scratch memory(layout.size);
    Layout& packed = start_packing(layout, memory.as());
    pack_all(table, packed, b.transposed(), options.executor);
    multiply(Gemm{table, a, packed, c, options}, options.executor);
}

}  // namespace pestle
