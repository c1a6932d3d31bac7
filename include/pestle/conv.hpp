// int8 convolution in one to three dimensions. An image is a matrix with a row for each pixel, the
// last axis running fastest, and a column for each channel. The images of a batch follow one
// another.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <memory>

#include "pestle/array.hpp"
#include "pestle/export.h"
#include "pestle/linear.hpp"
#include "pestle/quantize.hpp"

namespace pestle {

/// Depth, height and width. Fewer dimensions have ones in front.
using Sizes = std::array<std::int64_t, 3>;

struct Window {
    Sizes size{1, 1, 1};
    Sizes stride{1, 1, 1};
    Sizes dilation{1, 1, 1};
    /// A transposed convolution takes these off its output. Negative ones do the opposite.
    Sizes padding_before{};
    Sizes padding_after{};
    bool is_transposed = false;
};

PESTLE_EXPORT Sizes output_sizes(const Window& window, const Sizes& input);

/// What becomes of each sum, in convolutions and sparse layers:
///
///     y = min(activation(sum * input scale * weight scale * factor + bias + residual), ceiling)
///
/// `y` may be float, 8-bit, or int32 for the bare sums. A NaN on its way to 8 bits throws.
struct Epilogue {
    QuantParams input{};     ///< What 8-bit `x` means, or how float `x` is quantized.
    QuantParams output{};    ///< For 8-bit `y`.
    ConstMatrix factors{};   ///< 1 x outputs, such as a batch normalization's.
    ConstMatrix bias{};      ///< 1 x outputs.
    ConstMatrix residual{};  ///< Like `y`, and float or 8-bit.
    QuantParams residual_params{};
    Activation activation = Activation::none;
    float ceiling = std::numeric_limits<float>::infinity();
    Executor* executor = nullptr;
};

/// Packed weights. Copies share them, and any number of threads may call one.
class Convolution {
public:
    /// `weight` has a row for each output channel, with the input channels of its group for each
    /// position of the window. It is float, which gets a scale for each row, or int8 with `scales`.
    PESTLE_EXPORT Convolution(const ConstMatrix& weight, const Window& window,
                              std::int64_t groups = 1, const float* scales = nullptr);

    /// `x` holds images of `sizes`, and `y` as many of `output_sizes`.
    PESTLE_EXPORT void operator()(const ConstMatrix& x, const Sizes& sizes, const Matrix& y,
                                  const Epilogue& epilogue) const;

    [[nodiscard]] PESTLE_EXPORT const Window& window() const noexcept;
    [[nodiscard]] PESTLE_EXPORT std::int64_t outputs() const noexcept;

private:
    struct State;
    std::shared_ptr<const State> state_;
};

/// The greatest code in each window of uint8 or int8 images. Padding counts as the least code.
PESTLE_EXPORT void max_pool(const ConstMatrix& x, const Sizes& sizes, const Window& window,
                            const Matrix& y, Executor* executor = nullptr);

/// Writes int8 codes from -127 to 127 for the float `weight`, and a scale for each row.
/// `bounds_pairs` also keeps the sums of columns 0 and 1, 2 and 3, and so on, within 128 either
/// way, which makes exact products faster on x86 without VNNI. Layers ask for that unless they are
/// depthwise.
PESTLE_EXPORT void quantize_outputs(const ConstMatrix& weight, const Matrix& codes, float* scales,
                                    bool bounds_pairs = true);

}  // namespace pestle
