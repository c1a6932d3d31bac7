#include "fft/sweep.hpp"

#include <algorithm>
#include <cstdlib>

#include "runtime/memory.hpp"

namespace pestle::fft {
namespace {

constexpr Index kTasksPerWorker = 4;
constexpr double kLongestClaimNs = 10000;
constexpr double kLeastSharedLineNs = 20000;

}  // namespace

Batch::Batch(const Strided& in, const Strided& out, int axis, Index lanes) {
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
    auto* const closest =
        std::min_element(outer_, outer_ + count_, [&](const Dimension& a, const Dimension& b) {
            return std::pair(-lesser(a.size, lanes), std::abs(a.out_stride)) <
                   std::pair(-lesser(b.size, lanes), std::abs(b.out_stride));
        });
    inner = *closest;
    std::copy(closest + 1, outer_ + count_--, closest);
    for (Index n = 0; n < count_; ++n) outer_size *= outer_[n].size;
}

void Batch::advance(Index position, Lines& in, Lines& out) const {
    for (Index n = count_ - 1; n >= 0; position /= outer_[n--].size) {
        in.first += position % outer_[n].size * outer_[n].in_stride;
        out.first += position % outer_[n].size * outer_[n].out_stride;
    }
}

Sweep::Sweep(const Strided& in, const Strided& out, int axis, const Spec& spec, Kind kind,
             double scale)
    : batch_(in, out, axis, spec.kernels->lanes),
      source_{
          nullptr,
          0,
          batch_.inner.in_stride,
          lesser(in.shape[axis], kind == Kind::from_spectrum ? spec.length / 2 + 1 : spec.length),
          in.strides[axis],
          in.is_complex},
      target_{nullptr,       0, batch_.inner.out_stride, out.shape[axis], out.strides[axis],
              out.is_complex},
      axis_(spec, kind, batch_.inner.size,
            source_.stride != in.element_bytes() || target_.stride != out.element_bytes()),
      scale_(scale),
      blocks_(ceil_div(batch_.inner.size, axis_.lines_at_once())),
      tasks_(blocks_ * batch_.outer_size),
      line_ns_(axis_.ns_per_line()),
      work_bytes_(axis_.work_bytes(1)) {}

void Sweep::run(const std::byte* in, std::byte* out, Executor* executor) const {
    const double serial_ns = line_ns_ * static_cast<double>(batch_.inner.size * batch_.outer_size);
    const Team team(executor, serial_ns);
    if (team.size() == 1) return run_tasks(0, tasks_, in, out, Scratch(work_bytes_).as(), team);

    // Workers share each line if there are too few lines to even out, and long enough ones.
    const Index wanted = kTasksPerWorker * team.size();
    if (!axis_.uses_lanes() && line_ns_ >= kLeastSharedLineNs && tasks_ < wanted &&
        tasks_ % team.size() != 0)
        return run_tasks(0, tasks_, in, out, Scratch(axis_.work_bytes(team.size())).as(), team);

    const Index claims =
        lesser(tasks_, greater(wanted, static_cast<Index>(serial_ns / kLongestClaimNs)));
    const Index length = ceil_div(tasks_, claims);
    const WorkerScratch memory(static_cast<int>(lesser(team.size(), claims)), work_bytes_);
    team.for_each(ceil_div(tasks_, length), [&](Index claim, int worker) {
        run_tasks(claim * length, lesser((claim + 1) * length, tasks_), in, out, memory.of(worker),
                  Team());
    });
}

void Sweep::run_tasks(Index begin, Index end, const std::byte* in, std::byte* out,
                      std::byte* memory, const Team& team) const {
    const Index at_once = axis_.lines_at_once();
    Lines from = source_;
    Lines to = target_;
    for (Index task = begin; task < end; ++task) {
        const Index position = task < blocks_ ? 0 : task / blocks_;
        const Index first = (task - position * blocks_) * at_once;
        from.first = const_cast<std::byte*>(in) + first * from.line_stride;
        to.first = out + first * to.line_stride;
        batch_.advance(position, from, to);
        from.count = to.count = lesser(at_once, batch_.inner.size - first);
        axis_.run(from, to, scale_, memory, team);
    }
}

}  // namespace pestle::fft
