// The element-wise operations. Python has reduced each call to blocks of a matrix.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "array.hpp"
#include "torch_bridge.hpp"

namespace pestle::python {
namespace {

/// The axes that are columns, and the rows and columns of a block.
using Blocks = std::tuple<int, Index, Index>;

/// An input and its blocks.
struct Source {
    Source(nb::handle object, const char* name, const Blocks& blocks)
        : array(object, name),
          column_axes(std::get<0>(blocks)),
          matrix(array.matrix(column_axes)),
          granularity{std::get<1>(blocks), std::get<2>(blocks)},
          count(block_count(granularity, matrix.rows, matrix.cols)) {}

    /// Calls `operation(output)` on a new array of the same shape, which is column-major if this
    /// is.
    template <class Operation>
    [[nodiscard]] nb::object map(int dtype, const Operation& operation) const {
        const bool is_transposed = array.axes() == 2 && column_axes == 1 &&
                                   matrix.row_stride == 1 && matrix.col_stride >= matrix.rows &&
                                   matrix.rows > 1 && matrix.cols > 1;
        const Index reversed[] = {matrix.cols, matrix.rows};
        Array result =
            array.make(is_transposed ? reversed : array.shape(), static_cast<DType>(dtype));
        const Matrix output = result.matrix(column_axes);
        compute(size_of(matrix), [&] { operation(is_transposed ? output.transposed() : output); });
        const nb::object guarded = without_backward(result, {array.object()});
        return is_transposed ? nb::object(guarded.attr("T")) : guarded;
    }

    Array array;
    int column_axes;
    ConstMatrix matrix;
    Granularity granularity;
    Index count;
};

/// Two numbers, or an array of scales with one zero point or an array of those.
class Params {
public:
    Params(const Source& source, nb::handle scale, nb::handle zero_point) {
        if (nb::isinstance<nb::float_>(scale)) {
            single_ = {nb::cast<float>(scale), nb::cast<std::int32_t>(zero_point)};
            quantization = per_tensor(single_);
            return;
        }
        const auto* scales = scales_.emplace(scale, "scale").elements<float>(source.count);
        const bool is_shared = nb::isinstance<nb::int_>(zero_point);
        if (is_shared)
            repeated_.assign(static_cast<std::size_t>(source.count),
                             nb::cast<std::int32_t>(zero_point));
        quantization = {scales,
                        is_shared ? repeated_.data()
                                  : zero_points_.emplace(zero_point, "zero_point")
                                        .elements<std::int32_t>(source.count),
                        source.granularity};
    }

    Quantization quantization;

private:
    QuantParams single_;
    std::optional<Array> scales_;
    std::optional<Array> zero_points_;
    std::vector<std::int32_t> repeated_;
};

template <void (*kOperation)(const ConstMatrix&, const Quantization&, const Matrix&, Executor*)>
nb::object apply(nb::handle x, const Blocks& blocks, nb::handle scale, nb::handle zero_point,
                 int dtype) {
    const Source source(x, "the input", blocks);
    const Params params(source, scale, zero_point);
    return source.map(dtype, [&](const Matrix& output) {
        kOperation(source.matrix, params.quantization, output, source.array.executor());
    });
}

nb::object requantize_array(nb::handle codes, const Blocks& blocks, nb::handle scale,
                            nb::handle zero_point, float new_scale, std::int32_t new_zero_point,
                            int dtype) {
    const Source source(codes, "the input", blocks);
    const Params params(source, scale, zero_point);
    return source.map(dtype, [&](const Matrix& output) {
        requantize(source.matrix, params.quantization, {new_scale, new_zero_point}, output,
                   source.array.executor());
    });
}

nb::object fake_quantize_array(nb::handle x, const Blocks& blocks, nb::handle scale,
                               nb::handle zero_point, int codes) {
    const Source source(x, "the input", blocks);
    const Params params(source, scale, zero_point);
    return source.map(static_cast<int>(source.matrix.dtype), [&](const Matrix& output) {
        fake_quantize(source.matrix, params.quantization, static_cast<DType>(codes), output,
                      source.array.executor());
    });
}

nb::object convert_array(nb::handle x, int dtype) {
    const Source source(x, "x", {1, 0, 0});
    return source.map(dtype, [&](const Matrix& output) {
        convert(source.matrix, output, source.array.executor());
    });
}

nb::object transpose_array(nb::handle x) {
    Array array(x, "x");
    if (array.axes() != 2)
        raise_value_error("x has shape {}; expected a matrix", as_tuple(array.shape()));
    const ConstMatrix source = array.matrix().transposed();
    Array result = array.make(std::array{source.rows, source.cols}, source.dtype);
    const Matrix target = result.matrix();
    compute(size_of(source), [&] { convert(source, target, array.executor()); });
    return without_backward(result, {x});
}

/// The results have `shape`, with an element for each block.
nb::tuple min_max_arrays(nb::handle x, const Blocks& blocks, const std::vector<Index>& shape) {
    const Source source(x, "x", blocks);
    if (source.matrix.empty())
        raise_value_error("x has shape {}; expected at least one element",
                          as_tuple(source.array.shape()));
    Array lows = source.array.make(shape, DType::float32);
    Array highs = source.array.make(shape, DType::float32);
    auto* low = lows.elements<float>(source.count);
    auto* high = highs.elements<float>(source.count);
    compute(size_of(source.matrix), [&] {
        min_max(source.matrix, source.granularity, low, high, source.array.executor());
    });
    return nb::make_tuple(lows.object(), highs.object());
}

nb::tuple choose_arrays(nb::handle lows, nb::handle highs, Index count, int dtype, bool symmetric,
                        bool power_of_two) {
    Array low_array(lows, "lows");
    Array high_array(highs, "highs");
    Array scales = low_array.make(low_array.shape(), DType::float32);
    Array zero_points = low_array.make(low_array.shape(), DType::int32);
    const auto* low = low_array.elements<float>(count);
    const auto* high = high_array.elements<float>(count);
    auto* scale = scales.elements<float>(count);
    auto* zero_point = zero_points.elements<std::int32_t>(count);
    for (Index i = 0; i < count; ++i) {
        const QuantParams params =
            choose_params(low[i], high[i], static_cast<DType>(dtype), {symmetric, power_of_two});
        scale[i] = params.scale;
        zero_point[i] = params.zero_point;
    }
    return nb::make_tuple(scales.object(), zero_points.object());
}

}  // namespace

void bind_quantize(nb::module_& module) {
    module.def("quantize", apply<quantize>);
    module.def("dequantize", apply<dequantize>);
    module.def("requantize", requantize_array);
    module.def("convert", convert_array);
    module.def("fake_quantize", fake_quantize_array);
    module.def("transpose", transpose_array);
    module.def("min_max", min_max_arrays);
    module.def("choose_params", choose_arrays);
}

}  // namespace pestle::python
