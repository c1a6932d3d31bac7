// Moving a block of one matrix into another, whatever their types and strides.
#pragma once

#include "pestle/array.hpp"
#include "quantize/kernels.hpp"

namespace pestle {

/// Whether kernels can walk the rows of `matrix` in place as elements of `dtype`.
inline bool has_dense_rows(const ConstMatrix& matrix, DType dtype) {
    return matrix.dtype == dtype && (matrix.col_stride == 1 || matrix.cols == 1);
}

/// `pestle::convert` without its checks, on the calling thread.
void copy_block(const QuantizeKernels& kernels, const ConstMatrix& source, const Matrix& target);

}  // namespace pestle
