// Convolutions, pooling and sparse layers. Images are [batch, *sizes, channels], with any strides.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "torch_bridge.hpp"

namespace pestle::python {
namespace {

Window as_window(const nb::tuple& fields) {
    return {nb::cast<Sizes>(fields[0]), nb::cast<Sizes>(fields[1]), nb::cast<Sizes>(fields[2]),
            nb::cast<Sizes>(fields[3]), nb::cast<Sizes>(fields[4]), nb::cast<bool>(fields[5])};
}

/// The rows of an array. Images with their channels first are transposed here, faster than their
/// own library would.
Matrix rows_of(Array& array) {
    const fft::Tensor view = array.tensor();
    const int last = array.axes() - 1;
    Index pixels = 1;
    bool has_planes = last >= 2 && view.shape.data[0] > 1 && view.shape.data[last] > 1;
    for (int axis = last - 1; axis > 0; pixels *= view.shape.data[axis--])
        has_planes = has_planes && view.strides.data[axis] == pixels;
    if (!has_planes) return array.matrix();

    Array copy = array.make(array.shape(), array.dtype());
    const Matrix rows = copy.matrix();
    const Matrix firsts(view.data, view.dtype, view.shape.data[0], 1, view.strides.data[0]);
    for (Index image = 0; image < firsts.rows; ++image) {
        convert({firsts.at(image, 0), view.dtype, pixels, rows.cols, 1, view.strides.data[last]},
                rows.block(image * pixels, 0, pixels, rows.cols), array.executor());
    }
    array = std::move(copy);
    return rows;
}

/// From (input, output, factors, bias, residual_params, activation, ceiling), where parameters are
/// (scale, zero_point) or None.
class Ending {
public:
    Ending(const nb::tuple& fields, nb::handle residual, const Array& x, DType dtype,
           std::span<const Index> shape, bool is_coded)
        : factors_(fields[2], "factors"),
          bias_(fields[3], "bias"),
          residual_(residual, "the residual") {
        if (residual_ && !std::ranges::equal(residual_->shape(), shape))
            raise_value_error("the residual has shape {}; expected {}",
                              as_tuple(residual_->shape()), as_tuple(shape));
        const auto params = [](nb::handle pair, bool is_needed, const char* name) {
            if (pair.is_none() == is_needed)
                raise_value_error(
                    "{} is {}; expected (scale, zero_point) for 8-bit values, and otherwise None",
                    name, pair);
            std::pair<float, std::int32_t> own{1, 0};
            if (is_needed && !nb::try_cast(pair, own))
                raise_value_error("{} is {}; expected one scale and one integer zero point", name,
                                  pair);
            return QuantParams{own.first, own.second};
        };
        epilogue = {params(fields[0], is_coded, "input_params"),
                    params(fields[1], is_code(dtype), "output_params"),
                    factors_.matrix(),
                    bias_.matrix(),
                    residual_ ? ConstMatrix(rows_of(*residual_)) : ConstMatrix(),
                    params(fields[4], residual_ && is_code(residual_->dtype()), "residual_params"),
                    static_cast<Activation>(nb::cast<int>(fields[5])),
                    nb::cast<float>(fields[6]),
                    x.executor()};
    }

    Epilogue epilogue;

private:
    OptionalArray factors_;
    OptionalArray bias_;
    OptionalArray residual_;
};

/// The sizes of the images in `x`, which has `axes` of them, and of those that a window makes.
struct Extents {
    Extents(const Array& x, int own_axes, const Window& window)
        : axes(static_cast<std::size_t>(own_axes)) {
        if (x.axes() != own_axes + 2 || axes - 1 > 2)
            raise_value_error("x has shape {}; expected a batch, {} sizes and channels",
                              as_tuple(x.shape()), own_axes);
        batch = x.shape()[0];
        std::ranges::copy(x.shape().subspan(1, axes), in.end() - own_axes);
        out = output_sizes(window, in);
    }

    [[nodiscard]] Shape result(Index channels, bool channels_first = false) const {
        const auto sizes = std::span<const Index>(out).last(axes);
        return channels_first ? Shape{{&batch, 1}, {&channels, 1}, sizes}
                              : Shape{{&batch, 1}, sizes, {&channels, 1}};
    }

    std::size_t axes;
    Index batch = 0;
    Sizes in{1, 1, 1};
    Sizes out{};
};

nb::object convolve(const Convolution& layer, nb::handle x, int axes, nb::handle residual,
                    const nb::tuple& fields, int dtype, bool channels_first) {
    Array in(x, "x");
    const Extents extents(in, axes, layer.window());
    Array out = in.make(extents.result(layer.outputs()), static_cast<DType>(dtype));
    const Ending ending(fields, residual, in, out.dtype(), out.shape(), true);
    const Matrix rows = rows_of(in);
    const Matrix results = out.matrix();
    compute(size_of(results) * 16, [&] { layer(rows, extents.in, results, ending.epilogue); });
    if (!channels_first) return without_backward(out, {x, residual});

    Array planes = in.make(extents.result(layer.outputs(), true), out.dtype());
    const Matrix all = planes.rows(2);
    for (Index image = 0; image < extents.batch; ++image) {
        transpose(results.block(image * all.cols, 0, all.cols, results.cols),
                  all.block(image * results.cols, 0, results.cols, all.cols), in.executor());
    }
    return without_backward(planes, {x, residual});
}

nb::object pool(nb::handle x, int axes, const nb::tuple& fields) {
    Array in(x, "x");
    const Window window = as_window(fields);
    const Extents extents(in, axes, window);
    const Matrix rows = rows_of(in);
    Array out = in.make(extents.result(rows.cols), in.dtype());
    const Matrix results = out.matrix();
    compute(size_of(rows), [&] { max_pool(rows, extents.in, window, results, in.executor()); });
    return out.object();
}

nb::object multiply_sparse(const SparseLinear& layer, nb::handle x, nb::handle residual,
                           const nb::tuple& fields, int dtype, bool is_coded) {
    Array in(x, "x");
    const Matrix rows = in.matrix();
    Array out = in.make(in.with_columns(layer.outputs()), static_cast<DType>(dtype));
    const Ending ending(fields, residual, in, out.dtype(), out.shape(), is_coded);
    const Matrix results = out.matrix();
    compute(size_of(results) * 16, [&] { layer(rows, results, ending.epilogue); });
    return without_backward(out, {x, residual});
}

nb::object multiply_int64(nb::handle a, nb::handle b) {
    Array left(a, "a");
    Array right(b, "b");
    if (right.axes() != 2)
        raise_value_error("b has shape {}; expected a matrix", as_tuple(right.shape()));
    const Matrix first = left.matrix();
    const Matrix second = right.matrix();
    Array out = left.make(left.with_columns(second.cols), DType::int64);
    const Matrix results = out.matrix();
    compute(size_of(first) * static_cast<double>(second.cols),
            [&] { matmul_int64(first, second, results, left.executor()); });
    return out.object();
}

}  // namespace

void bind_conv(nb::module_& module) {
    const auto any = nb::arg().none();
    nb::class_<Convolution>(module, "Convolution")
        .def("__init__",
             [](Convolution* self, nb::handle codes, nb::handle scales, const nb::tuple& window,
                Index groups) {
                 Array weight(codes, "the codes");
                 const Matrix rows = weight.matrix();
                 new (self) Convolution(rows, as_window(window), groups,
                                        Array(scales, "scales").elements<float>(rows.rows));
             })
        .def(
            "output_shape",
            [](const Convolution& self, nb::handle x, int axes) {
                return as_tuple(Extents(Array(x, "x"), axes, self.window()).result(self.outputs()));
            })
        .def("run", convolve, any, any, any, any, any, any);
    nb::class_<SparseLinear>(module, "SparseLinear")
        .def(
            "__init__",
            [](SparseLinear* self, nb::handle values, std::string_view format, nb::handle scales) {
                Array weight(values, "weight");
                const Matrix rows = weight.matrix();
                new (self) SparseLinear(rows, parse_format(format),
                                        OptionalArray(scales, "scales").elements<float>(rows.rows));
            },
            any, any, any)
        .def("is_sparse_for", &SparseLinear::is_sparse_for)
        .def("run", multiply_sparse, any, any, any, any, any);
    module.def("max_pool", pool);
    module.def("matmul_int64", multiply_int64);
    module.def("quantize_outputs", [](nb::handle values, bool bounds_pairs) {
        Array weight(values, "weight");
        const Matrix rows = weight.matrix();
        Array codes = Array::make_plain(std::array{rows.rows, rows.cols}, DType::int8);
        Array scales = Array::make_plain(std::array{rows.rows}, DType::float32);
        quantize_outputs(rows, codes.matrix(), scales.elements<float>(rows.rows), bounds_pairs);
        return nb::make_tuple(codes.object(), scales.object());
    });
}

}  // namespace pestle::python
