#include "pestle/linear.hpp"

#include <array>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "gemm/driver.hpp"
#include "runtime/checks.hpp"

namespace pestle {
namespace {

constexpr std::array kActivationNames{"none", "relu", "gelu", "gelu_tanh", "silu"};
constexpr Check kCheck("linear");

bool is_known(Activation activation) {
    return static_cast<int>(activation) < kActivations;
}

void check_activation(Activation activation) {
    kCheck.that(is_known(activation), "the activation is ", int(activation), "; expected 0 to ",
                kActivations - 1);
}

void check_params(const char* scale, const char* zero_point, const QuantParams& params,
                  DType codes) {
    kCheck.scales(scale, &params.scale, 1);
    kCheck.zero_points(zero_point, &params.zero_point, 1, codes);
}

void check_types(const ConstMatrix& x, const Layout& weights, const Matrix& y,
                 const LinearOptions& options) {
    check_activation(options.activation);
    kCheck.type("y", y.dtype, y.dtype != DType::int64, "a float type, uint8, int8 or int32");
    if (is_code(x.dtype)) {
        kCheck.that(weights.format == Format::int8 && !weights.is_balanced(),
                    "x is 8-bit; expected int8 weights with no balance, such as from_codes makes");
        check_params("the input scale", "the input zero point", options.input, x.dtype);
    } else {
        kCheck.type("x", x.dtype, is_float(x.dtype), "a float type, uint8 or int8");
        kCheck.type("y", y.dtype, !is_index(y.dtype), "a float type, uint8 or int8 for float x");
    }
    if (is_code(y.dtype)) {
        check_params("the output scale", "the output zero point", options.output, y.dtype);
    }
    kCheck.that(y.dtype != DType::int32 ||
                    (options.activation == Activation::none && !is_given(options.residual) &&
                     (!is_given(options.bias) || options.bias.dtype == DType::int32)),
                "y holds raw int32 sums; expected no activation, residual or float bias");
}

void check_arrays(const ConstMatrix& x, const Layout& weights, const Matrix& y,
                  const LinearOptions& options) {
    kCheck.input("x", x);
    kCheck.output("y", y);
    kCheck.that(x.cols == weights.inputs, "x has ", x.cols, " features; expected ", weights.inputs);
    kCheck.shape("y", y, x.rows, weights.outputs);
    kCheck.disjoint("x", x, y);
    if (const ConstMatrix& bias = options.bias; is_given(bias)) {
        kCheck.input("the bias", bias);
        kCheck.shape("the bias", bias, 1, y.cols);
        kCheck.type("the bias", bias.dtype,
                    is_float(bias.dtype) || (bias.dtype == DType::int32 && is_code(x.dtype)),
                    "a float type, or int32 for 8-bit x");
        kCheck.disjoint("the bias", bias, y);
    }
    if (const ConstMatrix& residual = options.residual; is_given(residual)) {
        kCheck.input("the residual", residual);
        kCheck.shape("the residual", residual, y.rows, y.cols);
        kCheck.floats("the residual", residual.dtype);
        if (!is_same_view(residual, y)) kCheck.disjoint("the residual", residual, y);
    }
}

std::int32_t integer_at(const ConstMatrix& bias, Index column) {
    std::int32_t value = 0;
    std::memcpy(&value, bias.at(0, column), sizeof value);
    return value;
}

bool has_integer_bias(const LinearOptions& options) {
    return options.bias.dtype == DType::int32 && !options.bias.empty();
}

/// The greatest magnitude that a sum of 8-bit `x` could have. Refuses one that `y` cannot hold.
Index largest_sum(const ConstMatrix& x, const Layout& weights, const Matrix& y,
                  const LinearOptions& options) {
    Index bias = 0;
    for (Index n = 0; has_integer_bias(options) && n < weights.outputs; ++n) {
        bias = greater(bias, std::abs(Index{integer_at(options.bias, n)}));
    }
    const Index product = reach_of(x.dtype, options.input.zero_point) * weights.code_reach;
    const Index largest = bias + weights.inputs * product;
    if (y.dtype == DType::int32 && largest > INT32_MAX) {
        fail("linear", "K is ", weights.inputs,
             ", so a sum could overflow int32; expected at most ", (INT32_MAX - bias) / product,
             " or float output");
    }
    return largest;
}

}  // namespace

const char* name_of(Activation activation) noexcept {
    return is_known(activation) ? kActivationNames[static_cast<std::size_t>(activation)]
                                : "unknown";
}

Activation parse_activation(std::string_view name) {
    return static_cast<Activation>(find_name("activation", name, kActivationNames));
}

void linear(const ConstMatrix& x, const PackedWeights& weights, const Matrix& y,
            const LinearOptions& options) {
    const Layout& layout = Layout::of(weights);
    check_arrays(x, layout, y, options);
    check_types(x, layout, y, options);
    Gemm gemm{kernels(), x, layout, y, options};
    if (is_code(x.dtype)) gemm.largest_sum = largest_sum(x, layout, y, options);
    if (y.empty()) return;

    if (!gemm.sums_fit() && has_integer_bias(options)) {
        std::vector<float> bias(static_cast<std::size_t>(y.cols));
        const float* scales = weights.params().scales;
        for (std::size_t n = 0; n < bias.size(); ++n) {
            const auto sum = static_cast<float>(integer_at(options.bias, static_cast<Index>(n)));
            bias[n] = sum * (options.input.scale * scales[n]);
        }
        LinearOptions with_float_bias = options;
        with_float_bias.bias = {bias.data(), 1, y.cols};
        linear(x, weights, y, with_float_bias);
        return;
    }
    kCheck.that(multiply(gemm, options.executor),
                "a result is NaN; expected numbers or infinities for 8-bit output");
}

Linear::Linear(PackedWeights weights, const float* bias, Activation activation)
    : weights_(std::move(weights)), activation_(activation) {
    check_activation(activation);
    if (bias != nullptr) bias_.assign(bias, bias + weights_.outputs());
}

LinearOptions Linear::options() const noexcept {
    LinearOptions options;
    if (!bias_.empty()) options.bias = {bias_.data(), 1, static_cast<Index>(bias_.size())};
    options.activation = activation_;
    return options;
}

void Linear::operator()(const ConstMatrix& x, const Matrix& y, Executor* executor) const {
    LinearOptions call = options();
    call.executor = executor;
    linear(x, weights_, y, call);
}

}  // namespace pestle
