// A user's operator: y = factor * x^2. The stand-in driver has it built in.
#include <pestle/op_cuda.hpp>

// NOLINTBEGIN(misc-definitions-in-headers): one file includes this.
PESTLE_OP(forward) {
    const auto x = call.input<float>(0);
    const auto factor = static_cast<float>(call.input<double>(1, 0)[0]);
    const auto y = call.output<float>(0);
    call.require(factor > 0, "the factor is not positive");
    call.for_each(x.size, [&](std::int64_t i) { y[i] += factor * x[i] * x[i]; });
}

PESTLE_OP(backward) {
    const auto x = call.input<float>(0);
    const auto factor = static_cast<float>(call.input<double>(1)[0]);
    const auto of_y = call.input<float>(3);
    const auto of_x = call.output<float>(0);
    call.for_each(x.size, [&](std::int64_t i) { of_x[i] = 2 * factor * x[i] * of_y[i]; });
}
// NOLINTEND(misc-definitions-in-headers)
