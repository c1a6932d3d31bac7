// Seeded ids and offsets of either type, between guard pages.
#pragma once

#include <numeric>

#include "test_matrix.hpp"

namespace pestle::test {

using Numbers = std::vector<Index>;

inline DType any_index_type(Random& random) {
    return random.pick({DType::int32, DType::int64});
}

class TestIndices {
public:
    TestIndices(DType dtype, Index size, Order order = Order::dense)
        : row_(dtype, 1, size, order) {}
    TestIndices(DType dtype, const Numbers& values, Order order = Order::dense)
        : TestIndices(dtype, std::ssize(values), order) {
        for (Index i = 0; i < row_.cols(); ++i)
            row_.set(0, i, static_cast<double>(values.data()[i]));
    }
    TestIndices(Random& random, const Numbers& values)
        : TestIndices(any_index_type(random), values,
                      random.pick({Order::dense, Order::unaligned})) {}

    [[nodiscard]] Indices view() const { return {row_.view().data, row_.dtype(), row_.cols()}; }
    operator Indices() const { return view(); }
    operator ConstIndices() const { return view(); }
    [[nodiscard]] DType dtype() const { return row_.dtype(); }

    [[nodiscard]] Numbers numbers() const {
        const std::vector<double> values = row_.values();
        return {values.begin(), values.end()};
    }

private:
    TestMatrix row_;
};

inline Numbers any_numbers(Random& random, Index count, Index low, Index high) {
    Numbers numbers(static_cast<std::size_t>(count));
    for (Index& number : numbers) number = random.between(low, high);
    return numbers;
}

inline Numbers offsets_of(const Numbers& lengths) {
    Numbers offsets(lengths.size() + 1);
    std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);
    return offsets;
}

}  // namespace pestle::test
