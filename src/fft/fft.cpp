// The front of transforms: one sweep over the array for each axis.
#include "pestle/fft.hpp"

#include <algorithm>
#include <tuple>

#include "fft/problem.hpp"
#include "fft/sweep.hpp"
#include "runtime/memory.hpp"

namespace pestle::fft {
namespace {

/// The arrays that sweeps read and write. The middle one is for a real output with several axes.
enum Place : std::uint8_t { kInput, kOutput, kMiddle };

class Sweeps : public Problem {
public:
    using Problem::Problem;

    /// Calls `body(sweep, from, to)` for each sweep in turn.
    template <class Body>
    void for_each_sweep(const Body& body) const {
        if (out.is_empty) return;
        const Kernels& own = kernels().fft[in.dtype == DType::float64 ? 1 : 0];
        const auto sweep = [&](const Strided& from, const Strided& to, Index n, bool is_final) {
            return Sweep(from, to, axes[n], {&own, size_of(in.dtype), lengths[n], is_inverse},
                         n == count - 1 ? kind : Kind::complex, is_final ? scale : 1);
        };
        if (count == 1) return body(sweep(in, out, 0, true), kInput, kOutput);

        // The complex sweeps work in place, each on the part that those before it have filled.
        const bool ends_real = kind == Kind::from_spectrum;
        const Strided target = ends_real ? middle() : out;
        const Place place = ends_real ? kMiddle : kOutput;
        Strided source = in;
        Place from = kInput;
        for (Index n = count - (ends_real ? 2 : 1); n >= 0; --n, from = place) {
            body(sweep(source, target, n, n == 0 && !ends_real), from, place);
            source.is_complex = true;
            source.shape[axes[n]] = target.shape[axes[n]];
            std::copy_n(target.strides, in.axes, source.strides);
        }
        if (ends_real) body(sweep(target, out, count - 1, true), kMiddle, kOutput);
    }

    [[nodiscard]] Index middle_bytes() const {
        return kind == Kind::from_spectrum && count > 1 ? middle().make_dense() : 0;
    }

private:
    [[nodiscard]] Strided middle() const {
        Strided array = out;
        array.is_complex = true;
        array.shape[axes[count - 1]] =
            lesser(in.shape[axes[count - 1]], lengths[count - 1] / 2 + 1);
        array.make_dense();
        return array;
    }
};

/// Returns what runs a sweep on the arrays of one call.
auto runner(const Sweeps& problem, const void* x, void* y, const Scratch& middle,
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
    const Sweeps problem(x, y, options);
    const Scratch middle(problem.middle_bytes());
    problem.for_each_sweep(runner(problem, x.data, y.data, middle, options.executor));
}

struct Transform::Steps {
    Sweeps problem;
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
