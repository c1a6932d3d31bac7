// Argument checks shared by the fronts. Each message names the operation, the value and what is
// accepted.
#pragma once

#include <cstdint>
#include <span>
#include <sstream>
#include <stdexcept>
#include <string_view>

#include "pestle/array.hpp"
#include "runtime/arithmetic.hpp"

namespace pestle {

/// The most elements in a matrix, and the most that it may span. Keeps byte counts far from 2^63.
inline constexpr Index kMaxElements = Index{1} << 48;

/// By value, so that a check that passes need not store its arguments.
template <class... Parts>
// NOLINTNEXTLINE(performance-unnecessary-value-param)
[[noreturn]] PESTLE_NOINLINE void fail(const char* operation, Parts... parts) {
    std::ostringstream message;
    message << operation << ": ";
    (message << ... << parts);
    throw std::invalid_argument(message.str());
}

/// The position of `name` among `names`, which are the accepted values of `what`.
std::size_t find_name(const char* what, std::string_view name, std::span<const char* const> names);

struct CodeRange {
    std::int32_t low;
    std::int32_t high;
};

/// The zero points that go with a type of code. int32 holds sums, whose zero point is always 0.
constexpr CodeRange range_of(DType codes) {
    if (codes == DType::int32) return {0, 0};
    return codes == DType::int8 ? CodeRange{-128, 127} : CodeRange{0, 255};
}

/// The greatest |code - zero_point|.
constexpr Index reach_of(DType codes, std::int32_t zero_point) {
    return greater(range_of(codes).high - zero_point, zero_point - range_of(codes).low);
}

/// Whether an optional matrix is there at all, though perhaps empty.
inline bool is_given(const ConstMatrix& matrix) {
    return matrix.data != nullptr || matrix.rows != 0 || matrix.cols != 0;
}

/// For a view that is known to be of writable memory.
inline Matrix writable(const ConstMatrix& view) {
    return {const_cast<void*>(view.data),
            view.dtype,
            view.rows,
            view.cols,
            view.row_stride,
            view.col_stride};
}

/// Whether two matrices of one shape are the same elements.
inline bool is_same_view(const ConstMatrix& a, const ConstMatrix& b) {
    return a.data == b.data && a.dtype == b.dtype &&
           (a.rows == 1 || a.row_stride == b.row_stride) &&
           (a.cols == 1 || a.col_stride == b.col_stride);
}

/// The checks of one operation.
class Check {
public:
    explicit constexpr Check(const char* operation) : operation_(operation) {}

    template <class... Parts>
    PESTLE_INLINE void that(bool condition, Parts... message) const {
        if (!condition) fail(operation_, message...);
    }

    template <class... Parts>
    [[noreturn]] void refuse(const Parts&... message) const {
        fail(operation_, message...);
    }

    /// `matrix` has a known type, sizes within the limits, and data unless it is empty.
    void input(const char* name, const ConstMatrix& matrix) const;
    /// As `input`, and no two elements share an address.
    void output(const char* name, const ConstMatrix& matrix) const;
    /// No element of `output` is one of `input`'s.
    void disjoint(const char* name, const ConstMatrix& input, const ConstMatrix& output) const;

    void shape(const char* name, const ConstMatrix& matrix, Index rows, Index cols) const {
        that(matrix.rows == rows && matrix.cols == cols, name, " is ", matrix.rows, " x ",
             matrix.cols, "; expected ", rows, " x ", cols);
    }

    void type(const char* name, DType dtype, bool accepted, const char* expected) const {
        if (!accepted)
            fail(operation_, name, " has type ", name_of(dtype), "; expected ", expected);
    }
    void floats(const char* name, DType dtype) const {
        type(name, dtype, is_float(dtype), "a float type");
    }
    void codes(const char* name, DType dtype) const {
        type(name, dtype, is_code(dtype), "uint8 or int8");
    }

    /// `values` passes as an input, and has one of the two index types.
    void indices(const char* name, const ConstIndices& values) const {
        input(name, values.row());
        type(name, values.dtype, is_index(values.dtype), "int32 or int64");
    }
    void indices(const char* name, const ConstIndices& values, Index size) const {
        indices(name, values);
        that(values.size == size, name, " has ", values.size, " values; expected ", size);
    }

    /// Each scale is positive and has a finite reciprocal.
    void scales(const char* name, const float* values, Index count) const;
    /// Each zero point, if there are any, is a code of type `codes`.
    void zero_points(const char* name, const std::int32_t* values, Index count, DType codes) const;

private:
    const char* operation_;
};

}  // namespace pestle
