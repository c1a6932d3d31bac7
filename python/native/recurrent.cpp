// Recurrent networks. Python gives one as (cell, direction, weights), with five arrays or None for
// each layer and direction, in the order of RecurrentLayer. A weight of bytes is packed.
#include <nanobind/stl/string_view.h>

#include <vector>

#include "cuda.hpp"
#include "packed.hpp"
#include "torch_bridge.hpp"

namespace pestle::python {
namespace {

constexpr std::size_t kParts = 5;

/// What the two passes share. `layout` is (batch_first, lengths, mask, batch_sizes), and `mode` is
/// (format, dropout, seed).
class Call {
public:
    Call(const nb::tuple& described, nb::handle input, const nb::tuple& layout,
         const nb::tuple& mode)
        : x(input, "the input", Reach::any),
          lengths_(x.fetch(layout[1]), "lengths", x.reach()),
          batch_sizes_(layout[3], "batch_sizes") {
        network = {static_cast<Cell>(nb::cast<int>(described[0])),
                   static_cast<Direction>(nb::cast<int>(described[1]))};
        const auto weights = nb::cast<nb::list>(described[2]);
        kept_.reserve(weights.size() + 4);
        for (std::size_t n = 0; n + kParts <= weights.size(); n += kParts) {
            network.layers.push_back({read_weights(weights[n]), read_weights(weights[n + 1]),
                                      read(weights[n + 2], "a bias"),
                                      read(weights[n + 3], "a bias"),
                                      read_weights(weights[n + 4])});
        }

        const ConstIndices sizes = batch_sizes_;
        const bool batch_first = nb::cast<bool>(layout[0]);
        if (x.axes() != 2 && (x.axes() != 3 || sizes.size != 0))
            raise_value_error("the input has shape {}; expected 2 or 3 axes", as_tuple(x.shape()));
        is_batched_ = x.axes() == 3 || sizes.size != 0;
        const Index count = sizes.size != 0 ? sizes[0]
                            : is_batched_   ? x.shape()[batch_first ? 0 : 1]
                                            : 1;
        if (!layout[1].is_none() && ConstIndices(lengths_).size != count)
            raise_value_error("lengths has {} values; expected {}", ConstIndices(lengths_).size,
                              count);
        options = {
            {count, batch_first, lengths_, read(x.fetch(layout[2]), "the mask", kMaxAxes), sizes},
            nb::cast<double>(mode[1]),
            nb::cast<std::uint64_t>(mode[2]),
            static_cast<Format>(nb::cast<int>(mode[0])),
            nullptr,
            x.executor()};
        rows = x.matrix();
    }

    ConstMatrix read(nb::handle object, const char* name, int column_axes = 1) {
        if (object.is_none()) return {};
        Array array = x.beside(object, name);
        return keep(array, array.matrix(column_axes));
    }

    ConstMatrix read_state(nb::handle object, const char* name, Index columns) {
        if (object.is_none()) return {};
        Array array = x.beside(object, name);
        if (const Shape expected = state_shape(columns);
            !std::ranges::equal(array.shape(), std::span<const Index>(expected)))
            raise_value_error("{} has shape {}; expected {}", name, as_tuple(array.shape()),
                              as_tuple(expected));
        return keep(array, array.matrix());
    }

    /// Appends a new array, or None, to `results`.
    Matrix make(nb::list& results, bool is_wanted, std::span<const Index> shape,
                DType dtype) const {
        if (!is_wanted) {
            results.append(nb::none());
            return {};
        }
        Array array = x.make(shape, dtype);
        results.append(array.object());
        return array.matrix();
    }

    [[nodiscard]] Shape state_shape(Index columns) const {
        const Index sizes[] = {std::ssize(network.layers), options.sequences.count};
        return {{sizes, is_batched_ ? 2U : 1U}, {&columns, 1}};
    }
    [[nodiscard]] Index outputs() const { return columns_of(network.layers.at(0).hidden); }
    [[nodiscard]] Index cells() const {
        const Index projected = columns_of(network.layers.at(0).projection);
        return projected != 0 ? projected : outputs();
    }
    [[nodiscard]] double operations() const {
        return static_cast<double>(rows.rows * outputs()) * static_cast<double>(cells());
    }

    Array x;
    ConstMatrix rows;
    Recurrent network;
    RecurrentOptions options;

private:
    static Index columns_of(const RecurrentWeights& weights) {
        return weights.packed ? weights.packed->inputs() : weights.live.cols;
    }

    template <class View>
    View keep(const Array& array, const View& view) {
        kept_.push_back(array.object());
        return view;
    }

    RecurrentWeights read_weights(nb::handle object) {
        if (object.is_none()) return {};
        Array array = x.beside(object, "a weight");
        if (array.dtype() == DType::uint8 && !x.is_on_gpu())
            return keep(array, Packed::view(array));
        return keep(array, array.matrix());
    }

    OptionalIndices lengths_;
    OptionalIndices batch_sizes_;
    bool is_batched_;
    std::vector<nb::object> kept_;
};

/// Returns the output, the two last states and the tape.
nb::list forward(const nb::tuple& described, nb::handle x, nb::handle hidden, nb::handle cell,
                 const nb::tuple& layout, const nb::tuple& mode, bool keeps_tape) {
    Call call(described, x, layout, mode);
    const RecurrentState<ConstMatrix> first{
        call.read_state(hidden, "the hidden state", call.outputs()),
        call.read_state(cell, "the cell state", call.cells())};
    nb::list results;
    const DType dtype = call.x.dtype();
    const Index directions = call.network.direction == Direction::both ? 2 : 1;
    const Matrix y =
        call.make(results, true, call.x.with_columns(directions * call.outputs()), dtype);
    const RecurrentState<Matrix> last{
        call.make(results, true, call.state_shape(call.outputs()), dtype),
        call.make(results, call.network.cell != Cell::gru, call.state_shape(call.cells()), dtype)};
    const Index tape = keeps_tape ? tape_size(call.network, y.rows) : 0;
    call.options.tape =
        static_cast<float*>(call.make(results, keeps_tape, {&tape, 1}, DType::float32).data);
    if (call.x.is_on_gpu()) {
        cuda::recurrent(call.network, call.rows, y, first, last, call.options, Gpu(call.x));
    } else {
        compute(call.operations(),
                [&] { recurrent(call.network, call.rows, y, first, last, call.options); });
    }
    for (std::size_t n = 0; n < 3 && call.x.is_tensor(); ++n) {
        if (!results[n].is_none())
            results[n] = without_backward(Array::of_tensor(results[n], "a result", call.x.reach()),
                                          {x, hidden, cell});
    }
    return results;
}

/// Returns the gradients of x, the first states and the weights, where `wanted` says so.
nb::list backward(const nb::tuple& described, nb::handle x, const nb::tuple& layout,
                  const nb::tuple& mode, nb::handle tape, const nb::tuple& given,
                  const nb::tuple& wanted) {
    Call call(described, x, layout, mode);
    Array kept = call.x.beside(tape, "the tape");
    call.options.tape = kept.elements<float>(tape_size(call.network, call.rows.rows));
    const ConstMatrix y = call.read(given[0], "the gradient");
    const RecurrentState<ConstMatrix> last{call.read(given[1], "a state's gradient"),
                                           call.read(given[2], "a state's gradient")};

    nb::list results;
    const auto make = [&](std::span<const Index> shape) {
        return call.make(results, nb::cast<bool>(wanted[results.size()]), shape, DType::float32);
    };
    const auto like = [&](const ConstMatrix& values) {
        return make(std::array{values.rows, values.cols});
    };
    RecurrentGradients gradients{
        make(call.x.shape()),
        {make(call.state_shape(call.outputs())), make(call.state_shape(call.cells()))}};
    for (const RecurrentLayer& layer : call.network.layers) {
        gradients.layers.push_back(
            {like(layer.input.live), like(layer.hidden.live), make({&layer.input_bias.cols, 1}),
             make({&layer.hidden_bias.cols, 1}), like(layer.projection.live)});
    }
    if (call.x.is_on_gpu()) {
        cuda::recurrent_backward(call.network, call.rows, y, last, gradients, call.options,
                                 Gpu(call.x));
    } else {
        compute(call.operations(), [&] {
            recurrent_backward(call.network, call.rows, y, last, gradients, call.options);
        });
    }
    return results;
}

Bytes pack(nb::handle weight, int cell, std::string_view format) {
    Array array(weight, "a weight");
    const ConstMatrix matrix = array.matrix();
    return as_bytes(compute(size_of(matrix), [&] {
        return pack_gates(matrix, static_cast<Cell>(cell), parse_format(format), array.executor());
    }));
}

}  // namespace

void bind_recurrent(nb::module_& module) {
    const auto any = nb::arg().none();
    module.def("recurrent", forward, any, any, any, any, any, any, any);
    module.def("recurrent_backward", backward);
    module.def("pack_gates", pack);
}

}  // namespace pestle::python
