#include "conv/geometry.hpp"

#include <cstdlib>
#include <numeric>

namespace pestle {
namespace {

constexpr Index kMostExtent = Index{1} << 20;
constexpr Index kMostTaps = Index{1} << 17;

std::vector<AxisPhase> phases_along(const Window& window, std::size_t axis) {
    const Index stride = window.stride[axis];
    const Index dilation = window.dilation[axis];
    const Index padding = window.padding_before[axis];
    if (!window.is_transposed) {
        AxisPhase phase{0,        1,
                        stride,   -padding,
                        dilation, std::vector<Index>(static_cast<std::size_t>(window.size[axis]))};
        std::iota(phase.taps.begin(), phase.taps.end(), 0);
        return {phase};
    }
    std::vector<AxisPhase> phases;
    phases.reserve(static_cast<std::size_t>(stride));
    for (Index first = 0; first < stride; ++first)
        phases.push_back({first, stride, 1, 0, dilation / std::gcd(dilation, stride)});
    for (Index tap = window.size[axis] - 1; tap >= 0; --tap) {
        const Index reach = tap * dilation - padding;
        AxisPhase& phase = phases.data()[(reach % stride + stride) % stride];
        if (phase.taps.empty()) phase.offset = (phase.first - reach) / stride;
        phase.taps.push_back(tap);
    }
    return phases;
}

}  // namespace

void check_window(const Check& check, const Window& window) {
    for (std::size_t axis = 0; axis < 3; ++axis) {
        for (const Index value : {window.size[axis], window.stride[axis], window.dilation[axis]})
            check.that(value >= 1 && value <= kMostExtent,
                       "a size, stride or dilation of the window is ", value,
                       "; expected 1 to 2^20");
        for (const Index value : {window.padding_before[axis], window.padding_after[axis]})
            check.that(value >= -kMostExtent && value <= kMostExtent, "a padding is ", value,
                       "; expected at most 2^20 either way");
    }
    for (const Sizes& sizes : {window.size, window.is_transposed ? window.stride : Sizes{}})
        check.that(
            sizes[0] * sizes[1] * sizes[2] <= kMostTaps,
            "the window or its transposed stride is too large; expected at most 2^17 positions");
}

std::vector<Phase> phases_of(const Window& window) {
    const std::vector<AxisPhase> heights = phases_along(window, 1);
    const std::vector<AxisPhase> widths = phases_along(window, 2);
    std::vector<Phase> phases;
    for (const AxisPhase& depth : phases_along(window, 0)) {
        for (const AxisPhase& height : heights) {
            for (const AxisPhase& width : widths) phases.push_back({depth, height, width});
        }
    }
    return phases;
}

Sizes output_sizes(const Window& window, const Sizes& input) {
    constexpr Check check("window");
    check_window(check, window);
    Sizes output{};
    for (std::size_t axis = 0; axis < 3; ++axis) {
        check.that(input[axis] >= 1 && input[axis] <= INT32_MAX, "an image has the size ",
                   input[axis], "; expected 1 to 2^31 - 1");
        const Index span = (window.size[axis] - 1) * window.dilation[axis] + 1;
        const Index padding = window.padding_before[axis] + window.padding_after[axis];
        const Index room = window.is_transposed
                               ? (input[axis] - 1) * window.stride[axis] + span - padding - 1
                               : input[axis] + padding - span;
        check.that(room >= 0, "an image has the size ", input[axis],
                   ", which leaves no output; expected a larger one for a window that spans ",
                   span);
        output[axis] = room / (window.is_transposed ? 1 : window.stride[axis]) + 1;
    }
    for (const Sizes& sizes : {input, output})
        check.that(static_cast<double>(sizes[0]) * static_cast<double>(sizes[1]) *
                           static_cast<double>(sizes[2]) <=
                       kMaxElements,
                   "an image is too large; expected at most 2^48 pixels");
    return output;
}

Images::Images(const Check& check, const ConstMatrix& x, const Sizes& sizes, const Window& window,
               const ConstMatrix& y)
    : in(sizes), out(output_sizes(window, sizes)), count(x.rows / (in[0] * in[1] * in[2])) {
    check.input("x", x);
    const Index pixels = out[0] * out[1] * out[2];
    check.that(x.rows == count * in[0] * in[1] * in[2], "x has ", x.rows,
               " pixels; expected whole images of ", in[0] * in[1] * in[2]);
    check.that(y.rows % pixels == 0 && y.rows / pixels == count, "y has ", y.rows,
               " pixels; expected ", count, " images of ", pixels);
}

}  // namespace pestle
