// Linear layers: y = activation(x * weights^T + bias + residual).
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "pestle/array.hpp"
#include "pestle/export.h"
#include "pestle/quantize.hpp"
#include "pestle/runtime.hpp"
#include "pestle/weights.hpp"

namespace pestle {

enum class Activation : std::uint8_t { none, relu, gelu, gelu_tanh, silu };

PESTLE_EXPORT const char* name_of(Activation activation) noexcept;
PESTLE_EXPORT Activation parse_activation(std::string_view name);

struct LinearOptions {
    /// 1 x N, of any float type. With 8-bit `x` it may be int32, in the units of the sums.
    ConstMatrix bias{};
    /// M x N, of any float type. It may be `y` itself.
    ConstMatrix residual{};
    Activation activation = Activation::none;
    QuantParams input{};   ///< The meaning of `x` when it is 8-bit.
    QuantParams output{};  ///< The meaning of `y` when it is 8-bit.
    Executor* executor = nullptr;
};

/// Computes the M x N matrix `y` from the M x K matrix `x`. Their types select the product:
///
///     x       weights            y
///     float   any                float or 8-bit; integer weights quantize each row of x on its own
///     8-bit   int8, no balance   float, 8-bit with FBGEMM's requantization, or raw int32 sums
///
/// For 8-bit `x`, make the weights with `from_codes`. int32 output refuses a K whose sum could
/// overflow. A NaN on its way to 8-bit output throws.
PESTLE_EXPORT void linear(const ConstMatrix& x, const PackedWeights& weights, const Matrix& y,
                          const LinearOptions& options = {});

/// Packed weights with their bias and activation. Any number of threads may call one layer.
class Linear {
public:
    /// `bias` is null or has one value for each output. It is copied.
    PESTLE_EXPORT explicit Linear(PackedWeights weights, const float* bias = nullptr,
                                  Activation activation = Activation::none);

    explicit Linear(const ConstMatrix& weight, const float* bias = nullptr,
                    Format format = Format::int8, Activation activation = Activation::none)
        : Linear(PackedWeights(weight, format), bias, activation) {}

    /// The layer's part of a call, for a caller of `linear` to add to.
    [[nodiscard]] PESTLE_EXPORT LinearOptions options() const noexcept;
    [[nodiscard]] const PackedWeights& weights() const noexcept { return weights_; }

    PESTLE_EXPORT void operator()(const ConstMatrix& x, const Matrix& y,
                                  Executor* executor = nullptr) const;

private:
    PackedWeights weights_;
    std::vector<float> bias_;
    Activation activation_;
};

}  // namespace pestle
