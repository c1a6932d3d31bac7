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

/// Room for a part of a matrix that kernels cannot use in place.
class Stage {
public:
    explicit Stage(void* memory) : memory_(memory) {}

    /// `part` with dense rows of `dtype`, copied here if need be.
    [[nodiscard]] ConstMatrix read(const QuantizeKernels& kernels, const ConstMatrix& part,
                                   DType dtype) {
        if (has_dense_rows(part, dtype)) return part;
        const Matrix copy = as(dtype, part);
        copy_block(kernels, part, copy);
        return copy;
    }

    /// Has `fill` write `part` as dense rows of `dtype`, by way of this stage if need be.
    template <class Fill>
    void write(const QuantizeKernels& kernels, const Matrix& part, DType dtype, const Fill& fill) {
        if (has_dense_rows(part, dtype)) {
            fill(part);
            return;
        }
        const Matrix copy = as(dtype, part);
        fill(copy);
        copy_block(kernels, copy, part);
    }

    /// The room as a dense matrix with the shape of `like`.
    [[nodiscard]] Matrix as(DType dtype, const ConstMatrix& like) {
        return {memory_, dtype, like.rows, like.cols};
    }

private:
    void* memory_;
};

}  // namespace pestle
