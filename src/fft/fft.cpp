// The front of transforms: checks, and one sweep over the array for each axis.
#include "pestle/fft.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "fft/axis.hpp"
#include "fft/strided.hpp"
#include "runtime/memory.hpp"

namespace pestle::fft {
namespace {

constexpr Check kCheck("fft");

/// The axes that a sweep does not transform, with as many merged as their strides allow.
class Batch {
public:
    struct Dimension {
        Index size;
        Index in_stride;
        Index out_stride;
    };

    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): only the first `count_` are ever
    // read.
    Batch(const Strided& in, const Strided& out, int axis, Index lanes) {
        for (int n = 0; n < in.axes; ++n) {
            const Dimension next{lesser(in.shape[n], out.shape[n]), in.strides[n], out.strides[n]};
            if (n == axis || next.size == 1) continue;
            Dimension& last = outer_[greater(count_ - 1, 0)];
            if (count_ > 0 && last.in_stride == next.size * next.in_stride &&
                last.out_stride == next.size * next.out_stride) {
                last = {last.size * next.size, next.in_stride, next.out_stride};
            } else {
                outer_[count_++] = next;
            }
        }
        if (count_ == 0) return;
        // Neighbouring lines share the lanes: those that are closest, if there are enough of them.
        const auto closest =
            std::min_element(outer_, outer_ + count_, [&](const Dimension& a, const Dimension& b) {
                return std::pair(-lesser(a.size, lanes), std::abs(a.out_stride)) <
                       std::pair(-lesser(b.size, lanes), std::abs(b.out_stride));
            });
        inner = *closest;
        std::copy(closest + 1, outer_ + count_--, closest);
        for (Index n = 0; n < count_; ++n) outer_size *= outer_[n].size;
    }

    /// Moves `in` and `out` on to one position of the outer axes.
    void advance(Index position, Lines& in, Lines& out) const {
        for (Index n = count_ - 1; n >= 0; position /= outer_[n--].size) {
            in.first += position % outer_[n].size * outer_[n].in_stride;
            out.first += position % outer_[n].size * outer_[n].out_stride;
        }
    }

    Dimension inner{1, 0, 0};
    Index outer_size = 1;

private:
    Dimension outer_[kMostAxes];
    Index count_ = 0;
};

/// Transforms along one axis, where both arrays exist along the others.
void sweep(const Strided& in, const Strided& out, int number, const Spec& spec, Kind kind,
           double scale, Executor* executor) {
    const Batch batch(in, out, number, spec.kernels->lanes);
    const Index wanted = kind == Kind::from_spectrum ? spec.length / 2 + 1 : spec.length;
    const Lines source{in.data,
                       0,
                       batch.inner.in_stride,
                       lesser(in.shape[number], wanted),
                       in.strides[number],
                       in.is_complex};
    const Lines target{
        out.data,      0, batch.inner.out_stride, out.shape[number], out.strides[number],
        out.is_complex};
    const Axis axis(spec, kind, batch.inner.size,
                    source.stride != in.element_bytes() || target.stride != out.element_bytes());
    const Index at_once = axis.lines_at_once();
    const Index blocks = batch.inner.size <= at_once ? 1 : ceil_div(batch.inner.size, at_once);
    const Index tasks = blocks * batch.outer_size;
    const double line_ns = axis.ns_per_line();
    const double serial_ns = line_ns * static_cast<double>(batch.inner.size * batch.outer_size);

    // Workers share each line if there are too few lines to even out, and long enough ones.
    constexpr double kLeastSharedLineNs = 30000;
    constexpr double kLeastTaskNs = 5000;
    const Team team(executor, serial_ns);
    const Team alone(executor, 0);
    const bool shares_lines = !axis.uses_lanes() && line_ns >= kLeastSharedLineNs &&
                              tasks < Index{4} * team.size() && tasks % team.size() != 0;
    const Team& outer = shares_lines ? alone : team;
    const Team& inner = shares_lines ? team : alone;
    const Index worker_bytes = axis.work_bytes(inner.size());
    const Scratch memory(lesser(outer.size(), tasks) * worker_bytes);
    const Index run = outer.size() == 1
                          ? tasks
                          : 1 + static_cast<Index>(lesser(static_cast<Index>(kLeastTaskNs),
                                                          static_cast<Index>(serial_ns) /
                                                              (Index{4} * outer.size())) *
                                                   tasks / (1 + static_cast<Index>(serial_ns)));
    outer.for_each(outer.size() == 1 ? 1 : ceil_div(tasks, run), [&](Index claimed, int worker) {
        for (Index task = claimed * run; task < lesser((claimed + 1) * run, tasks); ++task) {
            const Index position = batch.outer_size == 1 ? 0 : task / blocks;
            const Index first = (task - position * blocks) * at_once;
            Lines from = source;
            Lines to = target;
            batch.advance(position, from, to);
            from.first += first * from.line_stride;
            to.first += first * to.line_stride;
            from.count = to.count = lesser(at_once, batch.inner.size - first);
            axis.run(from, to, scale, memory.as(worker * worker_bytes), inner);
        }
    });
}

}  // namespace

void transform(const ConstTensor& x, const Tensor& y, const Options& options) {
    Strided in(kCheck, "x", x);
    Strided out(kCheck, "y", y);
    out.check_output(kCheck, "y");
    kCheck.type("y", out.dtype, out.dtype == in.dtype, name_of(in.dtype));
    kCheck.that(in.axes == out.axes, "y has ", out.axes, " axes; expected ", in.axes);
    kCheck.that(options.norm <= Norm::forward, "the norm is unknown");
    const Kind kind = !out.is_complex            ? Kind::from_spectrum
                      : options.real_length != 0 ? Kind::to_spectrum
                                                 : Kind::complex;
    kCheck.that(in.is_complex || out.is_complex, "x and y are real; expected one to be complex");
    kCheck.that(options.real_length == 0 || !in.is_complex,
                "x is complex; expected a real one with a real_length");

    const Index count = greater(options.axes.size, 1);
    kCheck.that(count <= in.axes && (options.axes.data != nullptr || options.axes.size == 0),
                "there are ", options.axes.size, " axes to transform; expected at most ", in.axes);
    int axes[kMostAxes];
    Index lengths[kMostAxes];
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
    bool is_same = in.data == out.data && kind == Kind::complex && in.is_complex;
    for (int axis = 0; axis < in.axes; ++axis) {
        kCheck.that((transformed >> axis & 1) != 0 || in.shape[axis] == out.shape[axis],
                    "y has the size ", out.shape[axis], " along axis ", axis, "; expected ",
                    in.shape[axis]);
        is_same = is_same && in.shape[axis] == out.shape[axis] &&
                  (in.shape[axis] == 1 || in.strides[axis] == out.strides[axis]);
    }
    kCheck.that(is_same || !in.meets(out),
                "y overlaps x; expected the same array or separate ones");
    if (out.is_empty) return;
    const double zeros[2] = {};
    if (in.is_empty) {
        in.data = reinterpret_cast<std::byte*>(const_cast<double*>(zeros));
        for (int axis = 0; axis < in.axes; ++axis)
            std::tie(in.shape[axis], in.strides[axis]) = std::pair(greater(in.shape[axis], 1), 0);
    }

    const double scale = options.norm == Norm::ortho ? 1 / std::sqrt(total)
                         : options.inverse == (options.norm == Norm::backward) ? 1 / total
                                                                               : 1;
    const Kernels& own = kernels().fft[in.dtype == DType::float64 ? 1 : 0];
    const auto run = [&](const Strided& from, const Strided& to, Index n, bool is_final) {
        sweep(from, to, axes[n], {&own, size_of(in.dtype), lengths[n], options.inverse},
              n == count - 1 ? kind : Kind::complex, is_final ? scale : 1, options.executor);
    };
    if (count == 1) return run(in, out, 0, true);

    // The complex sweeps work in place, each on the part that those before it have filled.
    const int last = axes[count - 1];
    const bool ends_real = kind == Kind::from_spectrum;
    Strided middle = out;
    if (ends_real) {
        middle.is_complex = true;
        middle.shape[last] = lesser(in.shape[last], lengths[count - 1] / 2 + 1);
    }
    const Scratch memory(ends_real ? middle.make_dense() : 0);
    if (ends_real) middle.data = memory.as();
    for (Index n = count - (ends_real ? 2 : 1); n >= 0; --n) {
        run(in, middle, n, n == 0 && !ends_real);
        in.data = middle.data;
        in.is_complex = true;
        in.shape[axes[n]] = middle.shape[axes[n]];
        std::copy_n(middle.strides, in.axes, in.strides);
    }
    if (ends_real) run(middle, out, count - 1, true);
}

}  // namespace pestle::fft
