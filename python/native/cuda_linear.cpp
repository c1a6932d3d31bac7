// Linear layers whose weights are on a GPU.
#include <nanobind/stl/optional.h>

#include <deque>

#include "cuda.hpp"
#include "torch_bridge.hpp"

namespace pestle::python {
namespace {

/// Views the tensors that pestle._packed calls parts.
class GpuWeights {
public:
    GpuWeights(const nb::dict& parts, Index inputs, int bits, Index group_size)
        : values_(parts["values"], "the weights", Reach::any), inputs_(inputs) {
        const auto part = [&](const char* name) -> OptionalArray& {
            return kept_.emplace_back(parts.attr("get")(name), name, values_);
        };
        weights_.values = values_.matrix();
        const Index outputs = weights_.values.rows;
        weights_.params = {part("scales").elements<float>(outputs),
                           part("zero_points").elements<std::int32_t>(outputs),
                           part("input_scales").elements<float>(inputs),
                           part("shares").elements<float>(outputs),
                           part("common").elements<float>(inputs)};
        weights_.groups = {bits, group_size, part("group_scales").matrix(),
                           part("group_zero_points").matrix()};
    }

    [[nodiscard]] nb::object multiply(nb::handle input, nb::handle bias, int activation,
                                      nb::handle residual, std::optional<int> dtype) const {
        Array x = values_.beside(input, "the input");
        if (x.axes() == 0 || x.shape().back() != inputs_)
            raise_value_error("the input has shape {}; expected {} features", as_tuple(x.shape()),
                              inputs_);
        Array y = x.make(x.with_columns(weights_.values.rows),
                         dtype ? static_cast<DType>(*dtype) : x.dtype());
        OptionalArray biases(bias, "bias", values_);
        OptionalArray residuals(residual, "residual", values_);
        if (residuals && !std::ranges::equal(residuals->shape(), y.shape()))
            raise_value_error("residual has shape {}; expected {}", as_tuple(residuals->shape()),
                              as_tuple(y.shape()));
        const ConstMatrix rows = x.matrix();
        cuda::linear(rows, weights_, y.matrix(),
                     {biases.matrix(), residuals.matrix(), static_cast<Activation>(activation)},
                     Gpu(x));
        return without_backward(y, {input, bias, residual});
    }

private:
    Array values_;
    Index inputs_;
    std::deque<OptionalArray> kept_;
    cuda::Weights weights_;
};

}  // namespace

void bind_cuda_linear(nb::module_& module) {
    const auto any = nb::arg().none();
    nb::class_<GpuWeights>(module, "GpuWeights")
        .def(nb::init<const nb::dict&, Index, int, Index>())
        .def("multiply", &GpuWeights::multiply, any, any, any, any, any);
}

}  // namespace pestle::python
