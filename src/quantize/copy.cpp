#include "quantize/copy.hpp"

#include <cstdlib>
#include <cstring>

namespace pestle {
namespace {

/// The side of the squares in which scattered elements move, so that their lines stay in cache.
constexpr Index kSide = 64;

template <class Body>
void for_each_square(const ConstMatrix& source, const Matrix& target, Index height, Body body) {
    for (Index row = 0; row < source.rows; row += height) {
        for (Index col = 0; col < source.cols; col += kSide) {
            const Index rows = lesser(height, source.rows - row);
            const Index cols = lesser(kSide, source.cols - col);
            body(source.block(row, col, rows, cols), target.block(row, col, rows, cols));
        }
    }
}

bool dense_rows(const ConstMatrix& matrix) {
    return has_dense_rows(matrix, matrix.dtype);
}

void convert_run(const QuantizeKernels& kernels, DType from, const std::byte* source, DType to,
                 std::byte* target, Index count) {
    if (from == to) {
        std::memcpy(target, source, static_cast<std::size_t>(count * size_of(from)));
    } else if (to == DType::float32) {
        kernels.to_float32[static_cast<int>(from)](source, target, count);
    } else if (from == DType::float32) {
        kernels.from_float32[static_cast<int>(to)](source, target, count);
    } else {
        constexpr Index kChunk = 1024;
        alignas(kCacheLine) float wide[kChunk];
        for (Index done = 0; done < count; done += kChunk) {
            const Index part = lesser(kChunk, count - done);
            kernels.to_float32[static_cast<int>(from)](source + done * size_of(from), wide, part);
            kernels.from_float32[static_cast<int>(to)](wide, target + done * size_of(to), part);
        }
    }
}

void convert_rows(const QuantizeKernels& kernels, const ConstMatrix& source, const Matrix& target) {
    const bool one_run = source.row_stride == source.cols && target.row_stride == source.cols;
    for (Index row = 0; row < (one_run ? 1 : source.rows); ++row) {
        convert_run(kernels, source.dtype, source.at(row, 0), target.dtype, target.at(row, 0),
                    one_run ? source.rows * source.cols : source.cols);
    }
}

template <Index kSize>
void gather(const ConstMatrix& source, const Matrix& target) {
    const Index from_step = source.col_stride * kSize;
    const Index to_step = target.col_stride * kSize;
    for (Index row = 0, cols = source.cols; row < source.rows; ++row) {
        const std::byte* from = source.at(row, 0);
        std::byte* to = target.at(row, 0);
        for (Index col = 0; col < cols; ++col) {
            std::memcpy(to + col * to_step, from + col * from_step, kSize);
        }
    }
}

/// Copies a square between two layouts of one type.
void rearrange(const QuantizeKernels& kernels, const ConstMatrix& source, const Matrix& target) {
    const Index size = size_of(source.dtype);
    // Such as the three colours of an image, which would leave a transpose's vectors mostly empty.
    constexpr Index kFew = 4;
    const bool transposes = size <= 4 && lesser(source.rows, source.cols) > kFew;
    if (transposes && source.row_stride == 1 && target.col_stride == 1) {
        kernels.transpose[size / 2](source.at(0, 0), source.col_stride * size, target.at(0, 0),
                                    target.row_stride * size, source.cols, source.rows);
    } else if ((transposes && source.col_stride == 1 && target.row_stride == 1) ||
               source.cols < lesser(source.rows, kFew + 1)) {
        rearrange(kernels, source.transposed(), target.transposed());
    } else {
        const auto copy = size == 1   ? gather<1>
                          : size == 2 ? gather<2>
                          : size == 4 ? gather<4>
                                      : gather<8>;
        copy(source, target);
    }
}

/// Converts a square through a dense buffer, for a source or target whose rows are not dense.
PESTLE_NOINLINE void convert_scattered(const QuantizeKernels& kernels, const ConstMatrix& source,
                                       const Matrix& target) {
    alignas(kCacheLine) std::byte bytes[kSide * kSide * 2];
    const DType dtype = dense_rows(source) ? target.dtype : source.dtype;
    const Index height = Index{sizeof bytes} / (kSide * size_of(dtype));
    for_each_square(source, target, height, [&](const ConstMatrix& from, const Matrix& to) {
        const Matrix buffer(bytes, dtype, from.rows, from.cols);
        copy_block(kernels, from, buffer);
        copy_block(kernels, buffer, to);
    });
}

}  // namespace

void copy_block(const QuantizeKernels& kernels, const ConstMatrix& source, const Matrix& target) {
    if (source.empty()) return;
    if (dense_rows(source) && dense_rows(target)) {
        convert_rows(kernels, source, target);
    } else if (source.row_stride == 1 && target.row_stride == 1 && source.rows > 1) {
        convert_rows(kernels, source.transposed(), target.transposed());
    } else if (source.dtype == target.dtype) {
        for_each_square(source, target, kSide, [&](const ConstMatrix& from, const Matrix& to) {
            rearrange(kernels, from, to);
        });
    } else {
        convert_scattered(kernels, source, target);
    }
}

}  // namespace pestle
