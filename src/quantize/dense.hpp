// Whole matrices in the form that kernels take.
#pragma once

#include "pestle/quantize.hpp"
#include "quantize/copy.hpp"
#include "runtime/memory.hpp"

namespace pestle {

/// A matrix with no gaps and of one type: the given one if it is such, and otherwise new memory.
template <class Void>
class Dense : public MatrixView<Void> {
public:
    /// Copies an input at once. An output is copied by `finish`.
    Dense(const MatrixView<Void>& given, DType type, Executor* executor)
        : MatrixView<Void>(given.data, type, given.rows, given.cols),
          given_(given),
          executor_(executor) {
        if (given.empty() ||
            (has_dense_rows(given, type) && (given.row_stride == given.cols || given.rows == 1)))
            return;
        memory_ = allocate(given.rows * row_bytes());
        this->data = memory_.get();
        if constexpr (std::is_const_v<Void>)
            convert(given, {memory_.get(), type, given.rows, given.cols}, executor);
    }

    void finish() const {
        if (memory_) convert(*this, given_, executor_);
    }

    [[nodiscard]] Index row_bytes() const { return this->cols * size_of(this->dtype); }
    [[nodiscard]] auto* row(Index number) const { return this->at(0, 0) + number * row_bytes(); }

private:
    MatrixView<Void> given_;
    Executor* executor_;
    std::shared_ptr<std::byte> memory_;
};

using DenseInput = Dense<const void>;
using DenseOutput = Dense<void>;

}  // namespace pestle
