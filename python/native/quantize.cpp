// The element-wise operations. Python has reduced each call to blocks of a matrix.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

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

    /// Calls `operation(output)` on a new array of the same shape.
    template <class Operation>
    [[nodiscard]] nb::object map(int dtype, const Operation& operation) const {
        Array result = array.make(array.shape(), static_cast<DType>(dtype));
        const Matrix output = result.matrix(column_axes);
        compute(size_of(matrix), [&] { operation(output); });
        return without_backward(result, {array.object()});
    }

    Array array;
    int column_axes;
    ConstMatrix matrix;
    Granularity granularity;
    Index count;
};

/// A scale and a zero point that are two numbers, or two arrays.
class Params {
public:
    Params(const Source& source, nb::handle scale, nb::handle zero_point) {
        if (nb::isinstance<nb::float_>(scale)) {
            single_ = {nb::cast<float>(scale), nb::cast<std::int32_t>(zero_point)};
            quantization = per_tensor(single_);
            return;
        }
        quantization = {
            scales_.emplace(scale, "scale").elements<float>(source.count),
            zero_points_.emplace(zero_point, "zero_point").elements<std::int32_t>(source.count),
            source.granularity};
    }

    Quantization quantization;

private:
    QuantParams single_;
    std::optional<Array> scales_;
    std::optional<Array> zero_points_;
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

nb::object convert_array(nb::handle x, nb::handle dtype) {
    const Source source(x, "x", {1, 0, 0});
    const int type = dtype.is_none() ? static_cast<int>(source.matrix.dtype) : nb::cast<int>(dtype);
    return source.map(type, [&](const Matrix& output) {
        convert(source.matrix, output, source.array.executor());
    });
}

std::pair<Array, Array> find_bounds(const Source& source) {
    Array lows = source.array.make({&source.count, 1}, DType::float32);
    Array highs = source.array.make({&source.count, 1}, DType::float32);
    auto* low = lows.elements<float>(source.count);
    auto* high = highs.elements<float>(source.count);
    compute(size_of(source.matrix), [&] {
        min_max(source.matrix, source.granularity, low, high, source.array.executor());
    });
    return {lows, highs};
}

nb::tuple min_max_arrays(nb::handle x, const Blocks& blocks) {
    const auto [lows, highs] = find_bounds({x, "x", blocks});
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
    module.def("convert", convert_array, nb::arg(), nb::arg().none());
    module.def("min_max", min_max_arrays);
    module.def("choose_params", choose_arrays);
}

}  // namespace pestle::python
