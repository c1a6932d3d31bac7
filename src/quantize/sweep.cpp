#include "quantize/sweep.hpp"

#include <cstdlib>
#include <utility>

namespace pestle {
namespace {

bool is_one_run(const ConstMatrix& matrix) {
    return matrix.row_stride == matrix.cols * matrix.col_stride;
}

template <class Void>
MatrixView<Void> as_one_row(const MatrixView<Void>& matrix) {
    return {matrix.data, matrix.dtype, 1, matrix.rows * matrix.cols, 0, matrix.col_stride};
}

bool runs_down(const ConstMatrix& matrix) {
    return matrix.rows > 1 &&
           (matrix.cols == 1 || std::abs(matrix.row_stride) < std::abs(matrix.col_stride));
}

Index block_size(Index given, Index axis) {
    return given == 0 ? axis : lesser(given, axis);
}

}  // namespace

Sweep::Sweep(ConstMatrix& source, Matrix& target, Granularity granularity)
    : block_rows_(block_size(granularity.block_rows, source.rows)),
      block_cols_(block_size(granularity.block_cols, source.cols)) {
    // Blocks that form a single row or column keep their numbers when transposed.
    const bool blocks_in_line = block_rows_ == source.rows || block_cols_ == source.cols;
    const bool is_narrow = source.cols < lesser(source.rows, kCacheLine / 4);
    if (blocks_in_line && runs_down(source) && (runs_down(target) || is_narrow)) {
        source = source.transposed();
        target = target.transposed();
        std::swap(block_rows_, block_cols_);
    }
    const bool blocks_are_runs =
        block_cols_ == source.cols || (block_rows_ == 1 && source.cols % block_cols_ == 0);
    if (blocks_are_runs && is_one_run(source) && is_one_run(target)) {
        source = as_one_row(source);
        target = as_one_row(target);
        block_cols_ *= std::exchange(block_rows_, 1);
    }
    rows_ = source.rows;
    cols_ = source.cols;
    blocks_across_ = ceil_div(cols_, block_cols_);

    constexpr Index kSquareSide = 64;
    const Index widest = runs_down(source) || runs_down(target) ? kSquareSide : Patch::kElements;
    width_ = lesser(cols_, block_cols_ <= widest ? widest / block_cols_ * block_cols_ : widest);
    height_ = Patch::kElements / width_;
    patches_per_block_ = ceil_div(block_cols_, width_);
    patches_across_ =
        patches_per_block_ > 1 ? blocks_across_ * patches_per_block_ : ceil_div(cols_, width_);
}

Patch Sweep::patch(Index number) const {
    const Index row = number / patches_across_ * height_;
    const Index across = number % patches_across_;
    Index col = across * width_;
    Index end = cols_;
    if (patches_per_block_ > 1) {
        const Index block_start = across / patches_per_block_ * block_cols_;
        col = block_start + across % patches_per_block_ * width_;
        end = lesser(end, block_start + block_cols_);
    }
    return {row, col, lesser(height_, rows_ - row), lesser(width_, end - col)};
}

}  // namespace pestle
