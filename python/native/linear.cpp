// Packing weights, and products.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "packed.hpp"
#include "torch_bridge.hpp"

namespace pestle::python {
namespace {

using Scaling = std::pair<float, std::int32_t>;

ConstMatrix two_axes(Array& array, const char* name) {
    if (array.axes() != 2)
        raise_value_error("{} has shape {}; expected [outputs, inputs]", name,
                          as_tuple(array.shape()));
    return array.matrix();
}

Bytes pack(nb::handle weight, std::string_view name, Index group_size, bool has_zero_points) {
    const Format format = parse_format(name);
    Array array(weight, "weight");
    const ConstMatrix matrix = two_axes(array, "weight");
    return as_bytes(compute(size_of(matrix), [&] {
        if (format == Format::int4)
            return PackedWeights(matrix, Grouping{group_size, has_zero_points}, array.executor());
        return PackedWeights(matrix, format, array.executor());
    }));
}

/// The last three arguments are for the formats with groups.
Bytes pack_codes(nb::handle codes, std::string_view name, nb::handle scales, nb::handle zero_points,
                 nb::handle input_scales, nb::handle shares, nb::handle common,
                 nb::handle group_scales, nb::handle group_zero_points, Index group_size) {
    const Format format = parse_format(name);
    Array array(codes, "codes");
    const ConstMatrix matrix = two_axes(array, "codes");
    OptionalArray arrays[] = {{scales, "scales"},
                              {zero_points, "zero_points"},
                              {input_scales, "input_scales"},
                              {shares, "shares"},
                              {common, "common"},
                              {group_scales, "scales"},
                              {group_zero_points, "zero_points"}};
    const CodeParams params{
        arrays[0].elements<float>(matrix.rows), arrays[1].elements<std::int32_t>(matrix.rows),
        arrays[2].elements<float>(matrix.cols), arrays[3].elements<float>(matrix.rows),
        arrays[4].elements<float>(matrix.cols)};
    const GroupParams groups{format == Format::int4 ? 4 : 8, group_size, arrays[5].matrix(),
                             arrays[6].matrix()};
    return as_bytes(compute(size_of(matrix), [&] {
        if (format >= Format::int4)
            return PackedWeights::from_groups(matrix, groups, params, array.executor());
        return PackedWeights::from_codes(matrix, params, array.executor(), format);
    }));
}

nb::tuple describe(nb::handle bytes) {
    const Packed packed(bytes);
    return nb::make_tuple(name_of(packed.weights.format()), packed.weights.outputs(),
                          packed.weights.inputs());
}

/// A new N x K array of the packed bytes' kind, filled by a method of the weights.
nb::object expand(const Packed& packed, DType dtype,
                  void (PackedWeights::*fill)(const Matrix&) const) {
    Array result =
        packed.bytes.make(std::array{packed.weights.outputs(), packed.weights.inputs()}, dtype);
    const Matrix matrix = result.matrix();
    compute(size_of(matrix), [&] { (packed.weights.*fill)(matrix); });
    return result.object();
}

nb::dict unpack(nb::handle bytes) {
    const Packed packed(bytes);
    const PackedWeights& weights = packed.weights;
    nb::dict parts;
    parts["values"] = expand(packed, dtype_of(weights.format()), &PackedWeights::unpack);
    const auto add = [&]<class T>(const char* name, const T* values, Index count) {
        if (values == nullptr) return;
        Array copy = packed.bytes.make({&count, 1}, dtype_of<T>());
        std::copy_n(values, count, copy.elements<T>(count));
        parts[name] = copy.object();
    };
    const CodeParams params = weights.params();
    add("scales", params.scales, weights.outputs());
    add("zero_points", params.zero_points, weights.outputs());
    add("input_scales", params.input_scales, weights.inputs());
    add("shares", params.shares, weights.outputs());
    add("common", params.common, weights.inputs());
    if (const auto [size, has_zero_points] = weights.grouping(); size != 0) {
        const std::array shape{weights.outputs(), (weights.inputs() + size - 1) / size};
        Array scales = packed.bytes.make(shape, weights.group_scale_type());
        Array zero_points = packed.bytes.make(shape, DType::uint8);
        weights.unpack_groups(scales.matrix(), zero_points.matrix());
        parts["group_scales"] = scales.object();
        if (has_zero_points) parts["group_zero_points"] = zero_points.object();
    }
    return parts;
}

nb::object dequantize_weights(nb::handle bytes, int dtype) {
    return expand(Packed(bytes), static_cast<DType>(dtype), &PackedWeights::dequantize);
}

/// `x` times the weights, as a new array with x's leading axes.
Array multiply(Array& x, const PackedWeights& weights, DType dtype, OptionalArray& residual,
               LinearOptions& options) {
    if (x.axes() == 0)
        raise_value_error("x is a scalar; expected {} features along its last axis",
                          weights.inputs());
    const ConstMatrix input = x.matrix();
    const Shape sizes = x.with_columns(weights.outputs());
    const std::span<const Index> shape = sizes;
    if (residual && !std::ranges::equal(residual->shape(), shape)) {
        raise_value_error("residual has shape {}; expected {}", as_tuple(residual->shape()),
                          as_tuple(shape));
    }
    Array y = x.make(shape, dtype);
    const Matrix output = y.matrix();
    options.residual = residual.matrix();
    options.executor = x.executor();
    compute(size_of(input) * static_cast<double>(output.cols),
            [&] { linear(input, weights, output, options); });
    return y;
}

/// Float input keeps its type, unless that is too narrow for a result.
DType default_output(DType input) {
    return is_float(input) && pestle::size_of(input) > 1 ? input : DType::float32;
}

nb::object linear_arrays(nb::handle x, nb::handle bytes, nb::handle bias, int activation,
                         nb::handle residual, std::optional<Scaling> input,
                         std::optional<Scaling> output, std::optional<int> dtype) {
    Array source(x, "x");
    const DType result = dtype ? static_cast<DType>(*dtype) : default_output(source.dtype());
    if (is_code(source.dtype()) != input.has_value()) {
        raise_value_error(
            "x has type {}; expected input_params=(scale, zero_point) for 8-bit x and for no other",
            name_of(source.dtype()));
    }
    if (is_code(result) != output.has_value()) {
        raise_value_error(
            "dtype is {}; expected output_params=(scale, zero_point) for 8-bit output and for no "
            "other",
            name_of(result));
    }
    OptionalArray biases(bias, "bias");
    OptionalArray residuals(residual, "residual");
    LinearOptions options{.bias = biases.matrix(),
                          .activation = static_cast<Activation>(activation)};
    if (input) options.input = {input->first, input->second};
    if (output) options.output = {output->first, output->second};
    return without_backward(multiply(source, Packed(bytes).weights, result, residuals, options),
                            {x, residual});
}

/// The whole call of a PyTorch layer. Returns None if it has to go through PyTorch's dispatcher.
nb::object linear_tensors(nb::handle x, nb::handle bytes, nb::handle bias, bool dispatched) {
    if (!dispatched &&
        !(is_plain_tensor(x) && has_plain_type(bytes) && (bias.is_none() || has_plain_type(bias))))
        return nb::none();
    Array source = Array::of_tensor(x, "the input");
    if (!is_float(source.dtype()))
        raise_value_error("the input has type {}; expected a float type", name_of(source.dtype()));
    LinearOptions options;
    std::optional<Array> biases;
    if (!bias.is_none()) options.bias = biases.emplace(Array::of_tensor(bias, "bias")).matrix();
    OptionalArray no_residual(nb::none(), "residual");
    const Packed packed(Array::of_tensor(bytes, "the packed weights"));
    const Array y = multiply(source, packed.weights, source.dtype(), no_residual, options);
    return dispatched ? y.object() : without_backward(y, {x, bias});
}

nb::object matmul(nb::handle a, nb::handle b, nb::handle a_zero_point, nb::handle b_zero_point) {
    const Array left(a, "a");
    const Array right(b, "b");
    MatmulOptions options{.executor = left.executor()};
    const ConstMatrix first = left.first_of_stack(options.batch.a_stride);
    const ConstMatrix second = right.first_of_stack(options.batch.b_stride);
    options.batch.count = left.axes() == 3 ? left.shape()[0] : 1;
    if (right.axes() != left.axes() ||
        (right.axes() == 3 && right.shape()[0] != options.batch.count)) {
        raise_value_error("a and b have shapes {} and {}; expected the same batch",
                          as_tuple(left.shape()), as_tuple(right.shape()));
    }
    std::optional<Array> of_a;
    std::optional<Array> of_b;
    if (!nb::try_cast(a_zero_point, options.a_zero_point, false)) {
        options.a_zero_points =
            of_a.emplace(a_zero_point, "a_zero_point").elements<std::int32_t>(first.rows);
    }
    if (!nb::try_cast(b_zero_point, options.b_zero_point, false)) {
        options.b_zero_points =
            of_b.emplace(b_zero_point, "b_zero_point").elements<std::int32_t>(second.cols);
    }
    const std::array shape{options.batch.count, first.rows, second.cols};
    const Array c = left.make(std::span(shape).last(left.shape().size()), DType::int32);
    if (options.batch.count == 0) return c.object();
    const Matrix output = c.first_of_stack(options.batch.c_stride);
    compute(size_of(first) * static_cast<double>(second.cols * options.batch.count),
            [&] { matmul_int8(first, second, output, options); });
    return c.object();
}

}  // namespace

void bind_linear(nb::module_& module) {
    const auto any = nb::arg().none();
    module.def("pack", pack);
    module.def("pack_codes", pack_codes, any, any, any, any, any, any, any, any, any, any);
    module.def("group_size",
               [](nb::handle bytes) { return Packed(bytes).weights.grouping().size; });
    module.def("describe", describe);
    module.def("unpack", unpack);
    module.def("dequantize_weights", dequantize_weights);
    module.def("parse_activation",
               [](std::string_view name) { return static_cast<int>(parse_activation(name)); });
    module.def("linear", linear_arrays, any, any, any, any, any, any, any, any);
    module.def("linear_tensors", linear_tensors, any, any, any, any);
    module.def("matmul_int8", matmul);
}

}  // namespace pestle::python
