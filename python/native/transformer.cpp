// Fused parts of PyTorch models. Python describes each as nested tuples of plain tensors and
// numbers, in the order of the C++ struct's fields. They are read on every call, so nothing can go
// stale.
#include <vector>

#include "packed.hpp"
#include "torch_bridge.hpp"

namespace pestle::python {
namespace {

class Reader {
public:
    Block block(const nb::tuple& fields) {
        return {attention(fields[0]), norm(fields[1]), feed_forward(fields[2]), norm(fields[3]),
                nb::cast<bool>(fields[4])};
    }

    FeedForward feed_forward(const nb::tuple& fields) {
        return {projection(fields[0]), projection(fields[1]),
                static_cast<Activation>(nb::cast<int>(fields[2])), if_given(fields[3])};
    }

private:
    ConstMatrix row(nb::handle tensor) {
        if (tensor.is_none()) return {};
        Array array = Array::of_tensor(tensor, "a parameter");
        const ConstMatrix matrix = array.matrix(kMaxAxes);
        kept_.push_back(array.object());
        return matrix;
    }

    Projection projection(const nb::tuple& fields) {
        const Packed packed(Array::of_tensor(fields[0], "the packed weights"));
        kept_.push_back(packed.bytes.object());
        return {packed.weights, row(fields[1])};
    }

    std::optional<Projection> if_given(nb::handle fields) {
        return fields.is_none() ? std::nullopt
                                : std::optional(projection(nb::cast<nb::tuple>(fields)));
    }

    Attention attention(const nb::tuple& fields) {
        return {projection(fields[0]),
                projection(fields[1]),
                nb::cast<Index>(fields[2]),
                if_given(fields[3]),
                if_given(fields[4]),
                fields[5].is_none() ? std::nullopt : std::optional(nb::cast<float>(fields[5]))};
    }

    Norm norm(const nb::tuple& fields) {
        return {row(fields[0]), row(fields[1]), nb::cast<float>(fields[2]),
                nb::cast<bool>(fields[3]) ? NormKind::rms : NormKind::layer};
    }

    std::vector<nb::object> kept_;
};

/// `x` is [sequences, tokens, width], and `mask` has a byte for each token.
nb::object run_transformer(nb::handle x, const nb::list& described, nb::handle mask, bool causal) {
    Array source = Array::of_tensor(x, "the input");
    if (source.axes() != 3) raise_value_error("the input has {} axes; expected 3", source.axes());
    Reader reader;
    std::vector<Block> blocks;
    blocks.reserve(described.size());
    for (const nb::handle fields : described)
        blocks.push_back(reader.block(nb::cast<nb::tuple>(fields)));
    std::vector<Index> offsets;
    for (Index sequence = 0; sequence <= source.shape()[0]; ++sequence)
        offsets.push_back(sequence * source.shape()[1]);
    OptionalArray tokens(mask, "the mask");
    const TransformerOptions options{offsets,
                                     tokens ? ConstMatrix(tokens->matrix(kMaxAxes)) : ConstMatrix(),
                                     causal, source.executor()};

    const ConstMatrix input = source.matrix();
    Array result = source.make(source.shape(), source.dtype());
    const Matrix output = result.matrix();
    compute(size_of(input) * static_cast<double>(input.cols),
            [&] { transformer(blocks.data(), std::ssize(blocks), input, output, options); });
    return without_backward(result, {x});
}

nb::object run_feed_forward(nb::handle x, const nb::tuple& described) {
    Array source = Array::of_tensor(x, "the input");
    Reader reader;
    const FeedForward part = reader.feed_forward(described);
    const ConstMatrix input = source.matrix();
    Array result = source.make(source.with_columns(part.down.weights.outputs()), source.dtype());
    const Matrix output = result.matrix();
    compute(size_of(input) * static_cast<double>(part.up.weights.outputs()),
            [&] { feed_forward(part, input, output, source.executor()); });
    return without_backward(result, {x});
}

}  // namespace

void bind_transformer(nb::module_& module) {
    const auto any = nb::arg().none();
    module.def("transformer", run_transformer, any, any, any, any);
    module.def("feed_forward", run_feed_forward);
}

}  // namespace pestle::python
