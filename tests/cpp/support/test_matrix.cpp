#include "test_matrix.hpp"

#include <algorithm>
#include <numeric>

#include "reference.hpp"

namespace pestle::test {
namespace {

/// As a float of any type this is NaN, so reading a gap shows too.
constexpr std::byte kFiller{0xFF};

}  // namespace

Order any_order(Random& random) {
    return random.one_in(2) ? Order::dense : static_cast<Order>(random.between(1, 5));
}

TestMatrix::TestMatrix(DType dtype, Index rows, Index cols, Order order)
    : view_(nullptr, dtype, rows, cols) {
    if (order == Order::padded) view_.row_stride += 5;
    if (order == Order::transposed) view_ = {nullptr, dtype, rows, cols, 1, rows};
    if (order == Order::strided) view_ = {nullptr, dtype, rows, cols, 3 * cols, 2};
    const Index size = size_of(dtype);
    const Index span =
        view_.empty() ? 0
                      : ((rows - 1) * view_.row_stride + (cols - 1) * view_.col_stride + 1) * size;
    const Index lead = order == Order::unaligned ? 1 : 0;
    const bool at_end = order != Order::unaligned && order != Order::reversed;
    memory_ = std::make_shared<GuardedMemory>(static_cast<std::size_t>(lead + span), at_end);
    std::fill_n(memory_->data(), memory_->size(), kFiller);
    view_.data = memory_->data() + lead;
    if (order == Order::reversed && span > 0) {
        view_ = {view_.at(rows - 1, 0), dtype, rows, cols, -cols};
    }
}

TestMatrix::TestMatrix(DType dtype, Index rows, Index cols, const Values& values, Order order)
    : TestMatrix(dtype, rows, cols, order) {
    for (Index i = 0; i < rows * cols; ++i) set(i / cols, i % cols, values(i / cols, i % cols));
}

TestMatrix TestMatrix::random(Random& random, DType dtype, Index rows, Index cols) {
    const auto next = [&](Index, Index) {
        return is_float(dtype) ? random.bell() : random.code(dtype);
    };
    return {dtype, rows, cols, next, any_order(random)};
}

double TestMatrix::operator()(Index row, Index col) const {
    return read(view_.dtype, view_.at(row, col));
}

void TestMatrix::set(Index row, Index col, double value) const {
    write(view_.dtype, view_.at(row, col), value);
}

std::vector<double> TestMatrix::values() const {
    std::vector<double> all;
    all.reserve(static_cast<std::size_t>(rows() * cols()));
    for (Index i = 0; i < rows() * cols(); ++i) all.push_back((*this)(i / cols(), i % cols()));
    return all;
}

bool TestMatrix::gaps_untouched() const {
    std::vector<std::byte> bytes(memory_->data(), memory_->data() + memory_->size());
    for (Index i = 0; i < rows() * cols(); ++i) {
        const auto offset = view_.at(i / cols(), i % cols()) - memory_->data();
        std::fill_n(bytes.begin() + offset, size_of(dtype()), kFiller);
    }
    return std::ranges::all_of(bytes, [](std::byte byte) { return byte == kFiller; });
}

std::vector<double> multiply_rows(const std::vector<double>& a, Index a_rows,
                                  const std::vector<double>& b, Index b_rows, Index depth) {
    std::vector<double> product;
    for (Index i = 0; i < a_rows * b_rows; ++i) {
        const double* left = a.data() + i / b_rows * depth;
        product.push_back(
            std::inner_product(left, left + depth, b.data() + i % b_rows * depth, 0.0));
    }
    return product;
}

}  // namespace pestle::test
