// Seeded matrices in every memory layout, between guard pages.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <random>
#include <vector>

#include "guarded_memory.hpp"
#include "pestle/pestle.hpp"

namespace pestle::test {

using Index = std::int64_t;

/// The same numbers under every standard library.
class Random {
public:
    explicit Random(std::uint64_t seed) : engine_(seed) {}

    Index between(Index low, Index high) {
        return low + static_cast<Index>(engine_() % static_cast<std::uint64_t>(high - low + 1));
    }
    double uniform() { return static_cast<double>(engine_() >> 11) * 0x1p-52 - 1; }
    /// Bell-shaped, with a standard deviation of 1.
    double bell() { return uniform() + uniform() + uniform(); }
    bool one_in(Index count) { return between(1, count) == 1; }

    template <class T>
    T pick(std::initializer_list<T> choices) {
        return choices.begin()[between(0, static_cast<Index>(choices.size()) - 1)];
    }

    DType code_type() { return pick({DType::uint8, DType::int8}); }
    DType float_type() {
        return one_in(2) ? DType::float32 : pick({DType::float64, DType::float16, DType::bfloat16});
    }
    /// Any code, and often an extreme one.
    std::int32_t code(DType codes) {
        const Index code = one_in(4) ? 255 * between(0, 1) : between(0, 255);
        return static_cast<std::int32_t>(code - (codes == DType::int8 ? 128 : 0));
    }

private:
    std::mt19937_64 engine_;
};

enum class Order : std::uint8_t { dense, padded, unaligned, transposed, strided, reversed };

/// Dense half of the time.
Order any_order(Random& random);

class TestMatrix {
public:
    using Values = std::function<double(Index row, Index col)>;

    TestMatrix(DType dtype, Index rows, Index cols, Order order = Order::dense);
    TestMatrix(DType dtype, Index rows, Index cols, const Values& values,
               Order order = Order::dense);

    /// Random codes or bell-shaped floats, in any order.
    static TestMatrix random(Random& random, DType dtype, Index rows, Index cols);

    operator Matrix() const { return view_; }
    operator ConstMatrix() const { return view_; }
    [[nodiscard]] const Matrix& view() const { return view_; }
    [[nodiscard]] Index rows() const { return view_.rows; }
    [[nodiscard]] Index cols() const { return view_.cols; }
    [[nodiscard]] DType dtype() const { return view_.dtype; }

    [[nodiscard]] double operator()(Index row, Index col) const;
    void set(Index row, Index col, double value) const;
    /// Row by row.
    [[nodiscard]] std::vector<double> values() const;

    /// Whether the bytes between the elements are as they began.
    [[nodiscard]] bool gaps_untouched() const;

private:
    std::shared_ptr<GuardedMemory> memory_;
    Matrix view_;
};

/// a * b^T, row by row, where the rows of both have `depth` elements.
std::vector<double> multiply_rows(const std::vector<double>& a, Index a_rows,
                                  const std::vector<double>& b, Index b_rows, Index depth);

}  // namespace pestle::test
