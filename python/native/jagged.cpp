// The jagged operators on values. The first axis of jagged values counts rows, and the first two
// axes of a padded array do. Python adds the gradients.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <utility>

#include "cuda.hpp"

namespace pestle::python {
namespace {

/// An array and the offsets that go with it.
struct Operand {
    Operand(nb::handle object, const char* name, nb::handle given_offsets, int row_axes = 1)
        : array(object, name),
          matrix(array.rows(row_axes)),
          offset_array(Array::of_indices(given_offsets, "offsets")),
          offsets(offset_array.flat_indices()) {}

    [[nodiscard]] Index segments() const { return std::max<Index>(offsets.size - 1, 0); }

    /// Has `operation(out, executor)` fill a new array whose first `row_axes` axes are its rows.
    template <class Operation>
    [[nodiscard]] nb::object fill(const Shape& shape, int row_axes,
                                  const Operation& operation) const {
        Array result = array.make(shape, matrix.dtype);
        const Matrix out = result.rows(row_axes);
        compute(size_of(matrix) + size_of(out), [&] { operation(out, array.executor()); });
        return result.object();
    }

    Array array;
    ConstMatrix matrix;
    Array offset_array;
    ConstIndices offsets;
};

void expect_shape(const char* name, const Array& array, const Shape& shape) {
    if (std::ranges::equal(array.shape(), std::span<const Index>(shape))) return;
    raise_value_error("{} has shape {}; expected {}", name, as_tuple(array.shape()),
                      as_tuple(shape));
}

/// Bad offsets give some length from 0 to `rows`, and are then refused by the operation.
Index longest(ConstIndices offsets, Index rows) {
    Index length = 0;
    for (Index i = 0, start = 0; i < offsets.size; ++i) {
        const Index end = std::clamp<Index>(offsets[i], 0, rows);
        length = std::max(length, end - std::exchange(start, end));
    }
    return length;
}

/// Writes a Python number as an element of `dtype`, which has to hold it.
void write_element(nb::handle number, DType dtype, std::int64_t& element) {
    if (is_float(dtype)) {
        const auto value = static_cast<double>(nb::float_(number));
        return convert({&value, 1, 1}, {&element, dtype, 1, 1});
    }
    const Index high = dtype == DType::uint8 ? 255 : INT64_MAX >> (64 - 8 * pestle::size_of(dtype));
    const nb::int_ whole(number);
    if (!whole.equal(number) || !nb::try_cast(whole, element) || element > high ||
        element < (dtype == DType::uint8 ? 0 : -high - 1)) {
        raise_value_error("padding is {}; expected a value of type {}", number, name_of(dtype));
    }
}

nb::object to_padded(nb::handle values, nb::handle offsets, std::optional<Index> max_length,
                     nb::handle padding) {
    const Operand in(values, "values", offsets);
    const std::array sizes{in.segments(),
                           max_length ? *max_length : longest(in.offsets, in.matrix.rows)};
    if (sizes[1] < 0) raise_value_error("max_length is {}; expected at least 0", sizes[1]);
    std::int64_t element = 0;
    write_element(padding, in.matrix.dtype, element);
    return in.fill(
        {sizes, in.array.shape().subspan(1)}, 2, [&](const Matrix& out, Executor* executor) {
            jagged::to_padded(in.matrix, in.offsets, out, {&element, out.dtype, 1, 1}, executor);
        });
}

nb::object from_padded(nb::handle padded, nb::handle offsets) {
    const Operand in(padded, "padded", offsets, 2);
    expect_shape("padded", in.array, in.array.with_rows(in.segments()));
    const Index rows = last_offset(in.offsets);
    return in.fill({{&rows, 1}, in.array.shape().subspan(2)}, 1,
                   [&](const Matrix& out, Executor* executor) {
                       jagged::from_padded(in.matrix, in.offsets, out, executor);
                   });
}

enum class RowsOut : std::uint8_t { segments, rows, last_offset };

template <auto kOperation, RowsOut kRows>
nb::object unary(nb::handle values, nb::handle offsets) {
    const Operand in(values, "values", offsets);
    const Index rows = kRows == RowsOut::segments      ? in.segments()
                       : kRows == RowsOut::last_offset ? last_offset(in.offsets)
                                                       : in.matrix.rows;
    return in.fill(in.array.with_rows(rows), 1, [&](const Matrix& out, Executor* executor) {
        kOperation(in.matrix, in.offsets, out, executor);
    });
}

template <auto kOperation, bool kIsPadded>
nb::object combine(nb::handle values, nb::handle offsets, nb::handle padded) {
    const Operand in(values, "values", offsets);
    Array dense(padded, "padded");
    const ConstMatrix other = dense.rows(2);
    expect_shape("padded", dense,
                 {std::array{in.segments(), dense.shape()[1]}, in.array.shape().subspan(1)});
    return in.fill({kIsPadded ? dense.shape() : in.array.shape()}, kIsPadded ? 2 : 1,
                   [&](const Matrix& out, Executor* executor) {
                       kOperation(in.matrix, in.offsets, other, out, executor);
                   });
}

/// `rows` is the number of rows of the result.
template <auto kOperation>
nb::object follow_plan(nb::handle values, nb::handle starts, nb::handle offsets, Index rows) {
    const Operand in(values, "values", offsets);
    const OptionalIndices firsts(starts, "starts");
    return in.fill(in.array.with_rows(rows), 1, [&](const Matrix& out, Executor* executor) {
        kOperation(in.matrix, firsts, in.offsets, out, executor);
    });
}

void expect_axes(const char* name, const Array& array, int axes) {
    if (array.axes() != axes)
        raise_value_error("{} has shape {}; expected {} axes", name, as_tuple(array.shape()), axes);
}

nb::object matmul(nb::handle values, nb::handle offsets, nb::handle matrices) {
    const Operand in(values, "values", offsets);
    const Array stack(matrices, "matrices");
    expect_axes("values", in.array, 2);
    expect_axes("matrices", stack, 3);
    expect_shape("matrices", stack, stack.with_rows(in.segments()));
    Index stride = 0;
    const ConstMatrix first = stack.first_of_stack(stride);
    return in.fill(in.array.with_columns(first.cols), 1,
                   [&](const Matrix& out, Executor* executor) {
                       jagged::matmul(in.matrix, in.offsets, first, stride, out, executor);
                   });
}

nb::object outer(nb::handle x, nb::handle y, nb::handle offsets) {
    const Operand in(x, "x", offsets);
    Array other(y, "y");
    expect_axes("x", in.array, 2);
    expect_axes("y", other, 2);
    const ConstMatrix right = other.rows();
    return in.fill({std::array{in.segments(), in.matrix.cols, right.cols}}, 2,
                   [&](const Matrix& out, Executor* executor) {
                       jagged::outer(in.matrix, right, in.offsets, out, executor);
                   });
}

nb::object weighted_sum(nb::handle values, nb::handle offsets, nb::handle weights) {
    const Operand in(values, "values", offsets);
    Array factors(weights, "weights");
    expect_axes("values", in.array, 2);
    expect_axes("weights", factors, 2);
    const ConstMatrix matrix = factors.rows();
    const Index heads = std::max<Index>(matrix.rows / std::max<Index>(in.segments(), 1), 1);
    return in.fill({std::array{matrix.rows, in.matrix.cols / heads}}, 1,
                   [&](const Matrix& out, Executor* executor) {
                       jagged::weighted_sum(in.matrix, in.offsets, matrix, out, executor);
                   });
}

/// `blocks` has the three numbers of each jagged::Columns. The widths are those of the inputs and
/// of the outputs.
nb::list regroup(const nb::sequence& arrays, const std::vector<Index>& given_widths,
                 nb::handle blocks, const std::vector<Index>& widths) {
    std::vector<Array> held;
    std::vector<ConstMatrix> inputs;
    held.reserve(given_widths.size() + widths.size());
    for (const nb::handle object : arrays) {
        expect_axes("an array", held.emplace_back(object, "an array", Reach::any), 2);
        held.back().expect_device(held[0].device());
        inputs.emplace_back(held.back().rows());
    }
    if (inputs.empty() || !std::ranges::equal(inputs, given_widths, {}, &ConstMatrix::cols)) {
        nb::list found;
        for (const ConstMatrix& input : inputs) found.append(input.cols);
        raise_value_error("the arrays have {} columns; expected {}", found, given_widths);
    }
    Array numbers(blocks, "blocks");
    const Index count = numbers.rows().rows;
    const auto* columns =
        reinterpret_cast<const jagged::Columns*>(numbers.elements<Index>(3 * count));

    nb::list results;
    std::vector<Matrix> outputs;
    double size = 0;
    for (const Index width : widths) {
        outputs.push_back(
            held.emplace_back(held[0].make(held[0].with_columns(width), inputs[0].dtype)).rows());
        results.append(held.back().object());
        size += size_of(outputs.back());
    }
    if (held[0].is_on_gpu()) {
        cuda::regroup(inputs.data(), std::ssize(inputs), columns, count, outputs.data(),
                      std::ssize(outputs), Gpu(held[0]));
        return results;
    }
    compute(size, [&] {
        jagged::regroup(inputs.data(), std::ssize(inputs), columns, count, outputs.data(),
                        std::ssize(outputs), held[0].executor());
    });
    return results;
}

}  // namespace

void bind_jagged(nb::module_& module) {
    const auto any = nb::arg().none();
    module.def("to_padded", to_padded, any, any, any, any);
    module.def("from_padded", from_padded);
    module.def("repeat", unary<jagged::repeat, RowsOut::last_offset>);
    module.def("segment_sum", unary<jagged::segment_sum, RowsOut::segments>);
    module.def("softmax", unary<jagged::softmax, RowsOut::rows>);
    module.def("add", combine<jagged::add, false>);
    module.def("multiply", combine<jagged::multiply, false>);
    module.def("add_to_padded", combine<jagged::add_to_padded, true>);
    module.def("gather", follow_plan<jagged::gather>);
    module.def("scatter_sum", follow_plan<jagged::scatter_sum>);
    module.def("jagged_matmul", matmul);
    module.def("outer", outer);
    module.def("weighted_sum", weighted_sum);
    module.def("regroup", regroup);
}

}  // namespace pestle::python
