#include "fft/problem.hpp"

#include <cmath>
#include <tuple>

namespace pestle::fft {
namespace {

constexpr Check kCheck("fft");

}  // namespace

Problem::Problem(const ConstTensor& x, const Tensor& y, const Options& options)
    : in(kCheck, "x", x), out(kCheck, "y", y), is_inverse(options.inverse) {
    out.check_output(kCheck, "y");
    kCheck.type("y", out.dtype, out.dtype == in.dtype, name_of(in.dtype));
    kCheck.that(in.axes == out.axes, "y has ", out.axes, " axes; expected ", in.axes);
    kCheck.that(options.norm <= Norm::forward, "the norm is unknown");
    kind = !out.is_complex            ? Kind::from_spectrum
           : options.real_length != 0 ? Kind::to_spectrum
                                      : Kind::complex;
    kCheck.that(in.is_complex || out.is_complex, "x and y are real; expected one to be complex");
    kCheck.that(options.real_length == 0 || !in.is_complex,
                "x is complex; expected a real one with a real_length");

    count = greater(options.axes.size, 1);
    kCheck.that(count <= in.axes && (options.axes.data != nullptr || options.axes.size == 0),
                "there are ", options.axes.size, " axes to transform; expected at most ", in.axes);
    std::uint64_t transformed = 0;
    double total = 1;
    for (Index n = 0; n < count; ++n) {
        const Index given = options.axes.size > 0 ? options.axes.data[n] : -1;
        const Index axis = given < 0 ? given + in.axes : given;
        kCheck.that(is_below(axis, in.axes) && (transformed >> axis & 1) == 0, "an axis is ", given,
                    "; expected distinct ones among the ", in.axes, " of x");
        transformed |= std::uint64_t{1} << axis;
        axes[n] = static_cast<int>(axis);
        const bool is_halved = kind == Kind::to_spectrum && n == count - 1;
        lengths[n] = is_halved ? options.real_length : out.shape[axis];
        kCheck.that(lengths[n] >= 1 && lengths[n] <= kMostLength, "a length is ", lengths[n],
                    "; expected 1 to 2^29");
        kCheck.that(!is_halved || out.shape[axis] == lengths[n] / 2 + 1, "y has ", out.shape[axis],
                    " frequencies; expected ", lengths[n] / 2 + 1);
        total *= static_cast<double>(lengths[n]);
    }
    is_alike_ = kind == Kind::complex && in.is_complex;
    for (int axis = 0; axis < in.axes; ++axis) {
        kCheck.that((transformed >> axis & 1) != 0 || in.shape[axis] == out.shape[axis],
                    "y has the size ", out.shape[axis], " along axis ", axis, "; expected ",
                    in.shape[axis]);
        is_alike_ = is_alike_ && in.shape[axis] == out.shape[axis] &&
                    (in.shape[axis] == 1 || in.strides[axis] == out.strides[axis]);
    }
    // An empty input is read as one zero along each empty axis.
    for (int axis = 0; axis < in.axes && in.is_empty; ++axis)
        std::tie(in.shape[axis], in.strides[axis]) = std::pair(greater(in.shape[axis], 1), 0);
    scale = options.norm == Norm::ortho                           ? 1 / std::sqrt(total)
            : options.inverse == (options.norm == Norm::backward) ? 1 / total
                                                                  : 1;
}

const std::byte* Problem::check_places(const void* x, const void* y) const {
    static constexpr std::byte kZeros[2 * sizeof(double)] = {};
    if (in.is_empty || out.is_empty) return kZeros;
    kCheck.that(x != nullptr && y != nullptr, "x or y is null; expected addresses");
    const auto distance = static_cast<Index>(reinterpret_cast<std::uintptr_t>(y) -
                                             reinterpret_cast<std::uintptr_t>(x));
    kCheck.that((distance == 0 && is_alike_) || distance >= in.end - out.begin ||
                    distance <= in.begin - out.end,
                "y overlaps x; expected the same array or separate ones");
    return static_cast<const std::byte*>(x);
}

}  // namespace pestle::fft
