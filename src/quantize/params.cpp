// Choosing a scale and a zero point. The arithmetic is FBGEMM's, precision for precision, so that
// parameters carry over between the two libraries.
#include <algorithm>
#include <cfloat>
#include <cmath>

#include "pestle/quantize.hpp"
#include "runtime/checks.hpp"

namespace pestle {

QuantParams choose_params(float low, float high, DType codes, ChooseOptions options) {
    constexpr Check check("choose_params");
    check.codes("codes", codes);
    check.that(std::isfinite(low) && std::isfinite(high) && low <= high, "the range is [", low,
               ", ", high, "]; expected finite bounds in order");
    const auto [first_code, last_code] = range_of(codes);
    constexpr float kIntervals = 255;

    const bool centred = options.symmetric && low < 0 && high > 0;
    if (centred) {
        const double step = std::max(std::abs(low / 128.0F), std::abs(high / 127.0F));
        low = static_cast<float>(std::max(-128 * step, -double{FLT_MAX}));
        high = static_cast<float>(std::min(127 * step, double{FLT_MAX}));
    }
    low = std::min(low, 0.0F);
    high = std::max(high, 0.0F);

    auto scale = static_cast<float>((double{high} - double{low}) / kIntervals);
    if (scale == 0 || std::isinf(1 / scale)) scale = 0.1F;
    if (options.power_of_two)
        scale = static_cast<float>(std::exp2(std::ceil(std::log2(double{scale}))));

    // Smaller scales would vanish in half precision.
    constexpr float kLeastScale = 6.1e-5F;
    if (scale < kLeastScale) {
        const float stretch = kLeastScale / scale;
        scale = kLeastScale;
        if (low == 0) {
            high = kLeastScale * kIntervals;
        } else if (high == 0) {
            low = -kLeastScale * kIntervals;
        } else {
            low *= stretch;
            high *= stretch;
        }
    }

    // Anchor the end of the range at which rounding errs less.
    const double low_steps = double{low} / scale;
    const double high_steps = double{high} / scale;
    const bool from_low =
        std::abs(first_code) + std::abs(low_steps) < std::abs(last_code) + std::abs(high_steps);
    double zero_point = from_low ? first_code - low_steps : last_code - high_steps;
    if (centred) zero_point = (first_code + last_code) / 2.0;
    zero_point = std::nearbyint(std::clamp<double>(zero_point, first_code, last_code));
    return {scale, static_cast<std::int32_t>(zero_point)};
}

}  // namespace pestle
