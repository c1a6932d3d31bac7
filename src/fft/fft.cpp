// The front of transforms: checks, and one sweep over the array for each axis.
#include "pestle/fft.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "fft/sweep.hpp"
#include "runtime/memory.hpp"

namespace pestle::fft {
namespace {

constexpr Check kCheck("fft");

/// The arrays that sweeps read and write. The middle one is for a real output with several axes.
enum Place : std::uint8_t { kInput, kOutput, kMiddle };

/// The arguments of a transform, checked but for their addresses.
class Problem {
public:
    Problem(const ConstTensor& x, const Tensor& y, const Options& options);

    /// Calls `body(sweep, from, to)` for each sweep in turn.
    template <class Body>
    void for_each_sweep(const Body& body) const {
        if (out_.is_empty) return;
        const Kernels& own = kernels().fft[in_.dtype == DType::float64 ? 1 : 0];
        const auto sweep = [&](const Strided& from, const Strided& to, Index n, bool is_final) {
            return Sweep(from, to, axes_[n], {&own, size_of(in_.dtype), lengths_[n], is_inverse_},
                         n == count_ - 1 ? kind_ : Kind::complex, is_final ? scale_ : 1);
        };
        if (count_ == 1) return body(sweep(in_, out_, 0, true), kInput, kOutput);

        // The complex sweeps work in place, each on the part that those before it have filled.
        const bool ends_real = kind_ == Kind::from_spectrum;
        const Strided target = ends_real ? middle() : out_;
        const Place place = ends_real ? kMiddle : kOutput;
        Strided source = in_;
        Place from = kInput;
        for (Index n = count_ - (ends_real ? 2 : 1); n >= 0; --n, from = place) {
            body(sweep(source, target, n, n == 0 && !ends_real), from, place);
            source.is_complex = true;
            source.shape[axes_[n]] = target.shape[axes_[n]];
            std::copy_n(target.strides, in_.axes, source.strides);
        }
        if (ends_real) body(sweep(target, out_, count_ - 1, true), kMiddle, kOutput);
    }

    [[nodiscard]] Index middle_bytes() const {
        return kind_ == Kind::from_spectrum && count_ > 1 ? middle().make_dense() : 0;
    }

    /// Checks the addresses, and returns the one to read.
    [[nodiscard]] const std::byte* check_places(const void* x, const void* y) const {
        static constexpr std::byte kZeros[2 * sizeof(double)] = {};
        if (in_.is_empty || out_.is_empty) return kZeros;
        kCheck.that(x != nullptr && y != nullptr, "x or y is null; expected addresses");
        const auto distance = static_cast<Index>(reinterpret_cast<std::uintptr_t>(y) -
                                                 reinterpret_cast<std::uintptr_t>(x));
        kCheck.that((distance == 0 && is_alike_) || distance >= in_.end - out_.begin ||
                        distance <= in_.begin - out_.end,
                    "y overlaps x; expected the same array or separate ones");
        return static_cast<const std::byte*>(x);
    }

private:
    [[nodiscard]] Strided middle() const {
        Strided array = out_;
        array.is_complex = true;
        array.shape[axes_[count_ - 1]] =
            lesser(in_.shape[axes_[count_ - 1]], lengths_[count_ - 1] / 2 + 1);
        array.make_dense();
        return array;
    }

    Strided in_;
    Strided out_;
    Kind kind_;
    bool is_inverse_;
    bool is_alike_;
    Index count_;
    int axes_[kMostAxes];
    Index lengths_[kMostAxes];
    double scale_;
};

Problem::Problem(const ConstTensor& x, const Tensor& y, const Options& options)
    : in_(kCheck, "x", x), out_(kCheck, "y", y), is_inverse_(options.inverse) {
    out_.check_output(kCheck, "y");
    kCheck.type("y", out_.dtype, out_.dtype == in_.dtype, name_of(in_.dtype));
    kCheck.that(in_.axes == out_.axes, "y has ", out_.axes, " axes; expected ", in_.axes);
    kCheck.that(options.norm <= Norm::forward, "the norm is unknown");
    kind_ = !out_.is_complex           ? Kind::from_spectrum
            : options.real_length != 0 ? Kind::to_spectrum
                                       : Kind::complex;
    kCheck.that(in_.is_complex || out_.is_complex, "x and y are real; expected one to be complex");
    kCheck.that(options.real_length == 0 || !in_.is_complex,
                "x is complex; expected a real one with a real_length");

    count_ = greater(options.axes.size, 1);
    kCheck.that(count_ <= in_.axes && (options.axes.data != nullptr || options.axes.size == 0),
                "there are ", options.axes.size, " axes to transform; expected at most ", in_.axes);
    std::uint64_t transformed = 0;
    double total = 1;
    for (Index n = 0; n < count_; ++n) {
        const Index given = options.axes.size > 0 ? options.axes.data[n] : -1;
        const Index axis = given < 0 ? given + in_.axes : given;
        kCheck.that(is_below(axis, in_.axes) && (transformed >> axis & 1) == 0, "an axis is ",
                    given, "; expected distinct ones among the ", in_.axes, " of x");
        transformed |= std::uint64_t{1} << axis;
        axes_[n] = static_cast<int>(axis);
        const bool is_halved = kind_ == Kind::to_spectrum && n == count_ - 1;
        lengths_[n] = is_halved ? options.real_length : out_.shape[axis];
        kCheck.that(lengths_[n] >= 1 && lengths_[n] <= kMostLength, "a length is ", lengths_[n],
                    "; expected 1 to 2^29");
        kCheck.that(!is_halved || out_.shape[axis] == lengths_[n] / 2 + 1, "y has ",
                    out_.shape[axis], " frequencies; expected ", lengths_[n] / 2 + 1);
        total *= static_cast<double>(lengths_[n]);
    }
    is_alike_ = kind_ == Kind::complex && in_.is_complex;
    for (int axis = 0; axis < in_.axes; ++axis) {
        kCheck.that((transformed >> axis & 1) != 0 || in_.shape[axis] == out_.shape[axis],
                    "y has the size ", out_.shape[axis], " along axis ", axis, "; expected ",
                    in_.shape[axis]);
        is_alike_ = is_alike_ && in_.shape[axis] == out_.shape[axis] &&
                    (in_.shape[axis] == 1 || in_.strides[axis] == out_.strides[axis]);
    }
    // An empty input is read as one zero along each empty axis.
    for (int axis = 0; axis < in_.axes && in_.is_empty; ++axis)
        std::tie(in_.shape[axis], in_.strides[axis]) = std::pair(greater(in_.shape[axis], 1), 0);
    scale_ = options.norm == Norm::ortho                           ? 1 / std::sqrt(total)
             : options.inverse == (options.norm == Norm::backward) ? 1 / total
                                                                   : 1;
}

/// Returns what runs a sweep on the arrays of one call.
auto runner(const Problem& problem, const void* x, void* y, const Scratch& middle,
            Executor* executor) {
    return [input = problem.check_places(x, y), y, &middle, executor](const Sweep& sweep,
                                                                      Place from, Place to) {
        const auto address = [&](Place place) {
            return place == kMiddle ? middle.as() : static_cast<std::byte*>(y);
        };
        sweep.run(from == kInput ? input : address(from), address(to), executor);
    };
}

}  // namespace

void transform(const ConstTensor& x, const Tensor& y, const Options& options) {
    const Problem problem(x, y, options);
    const Scratch middle(problem.middle_bytes());
    problem.for_each_sweep(runner(problem, x.data, y.data, middle, options.executor));
}

struct Transform::Steps {
    Problem problem;
    Executor* executor;
    std::vector<std::tuple<Sweep, Place, Place>> sweeps;
};

Transform::Transform(const ConstTensor& x, const Tensor& y, const Options& options) {
    const auto steps = std::make_shared<Steps>(Steps{{x, y, options}, options.executor});
    steps->problem.for_each_sweep([&](const Sweep& sweep, Place from, Place to) {
        steps->sweeps.emplace_back(sweep, from, to);
    });
    steps_ = steps;
}

void Transform::operator()(const void* x, void* y) const {
    const Scratch middle(steps_->problem.middle_bytes());
    const auto run = runner(steps_->problem, x, y, middle, steps_->executor);
    for (const auto& [sweep, from, to] : steps_->sweeps) run(sweep, from, to);
}

}  // namespace pestle::fft
