#include "fft/axis.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "fft/backends.hpp"

namespace pestle::fft {
namespace {

/// Shorter lines cannot fill the lanes by themselves.
constexpr Index kShortestLine = 32;
/// Past this, a group of lines overflows the first-level cache, and one line as a matrix does not.
constexpr Index kLargestGroupBytes = Index{33} << 10;

template <class T>
void copy_line_as(const Lines& from, const Lines& to) {
    const Index common = lesser(from.length, to.length);
    for (Index k = 0; k < to.length; ++k) {
        const std::byte* source = k < common ? from.first + k * from.stride : nullptr;
        std::byte* target = to.first + k * to.stride;
        set_element(target, 0, k < common ? element<T>(source) : T{0});
        if (to.is_complex)
            set_element(target, 1, k < common && from.is_complex ? element<T>(source, 1) : T{0});
    }
}

template <class T>
void mirror_line(std::byte* line, Index length) {
    set_element(line, 1, T{0});
    for (Index k = 1; 2 * k < length; ++k) {
        set_element(line, 2 * (length - k), element<T>(line, 2 * k));
        set_element(line, 2 * (length - k) + 1, -element<T>(line, 2 * k + 1));
    }
}

}  // namespace

Axis::Axis(const Spec& spec, Kind kind, Index lines, bool is_strided, bool prefers_lanes)
    : spec_(spec),
      kind_(kind),
      core_(kind != Kind::complex && spec.length % 2 == 0 ? spec.length / 2 : spec.length),
      group_bytes_(2 * spec.vector_bytes() * ((core_ + 1) | 1)) {
    if (core_ != spec.length) real_ = plan_for<RealPlan>(spec);
    const Spec core = spec.with_length(core_);
    const Index lanes = spec.kernels->lanes;
    const Vendor* vendor = chosen_vendor();
    const bool fills_lanes = 3 * lines >= 2 * round_up(lines, lanes);
    const bool suits_lanes =
        fills_lanes && (is_strided || prefers_lanes || group_bytes_ <= kLargestGroupBytes);
    const bool is_short = core_ < kShortestLine;
    // MKL takes middling primes through a convolution, which more than doubles the error.
    const auto is_middling = [&] {
        return !is_smooth(core_, 31) && is_smooth(core_, kLargestRadix);
    };
    if (vendor != nullptr && !(is_short && real_) && !is_middling()) {
        line_ = vendor->plan(core);
    } else if (is_short || (suits_lanes && is_smooth(core_, kLargestRadix))) {
        lanes_ = plan_for<LanePlan>(core);
        if (lines > lanes)
            groups_ =
                lesser(groups_at_once(group_bytes_ * (kind == Kind::complex ? 1 : 2), is_strided),
                       ceil_div(lines, lanes));
    } else {
        line_ = builtin_line_plan(core);
    }
}

double Axis::ns_per_line() const {
    const auto bits = static_cast<Index>(std::bit_width(static_cast<std::uint64_t>(core_)));
    const bool is_convolved = !uses_lanes() && !is_smooth(core_, kLargestRadix);
    return static_cast<double>(core_ * (bits + 3) * (is_convolved ? 5 : 1)) * 0.6 /
           spec_.kernels->lanes;
}

Index Axis::work_bytes(int workers) const {
    if (uses_lanes())
        return round_up(groups_ * group_bytes_ * (kind_ == Kind::complex ? 1 : 2), kCacheLine);
    return line_->work_bytes(workers) + 2 * line_bytes();
}

void Axis::run(const Lines& in, const Lines& out, double scale, std::byte* memory,
               const Team& team) const {
    if (!uses_lanes()) return run_line(in, out, scale, memory, team);
    const Results results = run_in_lanes(in, nullptr, memory);
    spec_.kernels->store(results.groups, results.order, scale * results.scale, out);
}

Axis::Results Axis::run_in_lanes(const Lines& in, const void* window, std::byte* memory) const {
    const Kernels& kernels = *spec_.kernels;
    const Passes passes = lanes_->passes();
    const Index length = spec_.length;
    const Groups main{
        memory,
        (in.count + kernels.lanes - 1) >> std::countr_zero(static_cast<unsigned>(kernels.lanes)),
        group_bytes_};
    const Groups other{memory + groups_ * group_bytes_, main.count, group_bytes_};
    const auto each = [&](const auto& body) {
        for (Index offset = 0; offset < main.count * group_bytes_; offset += group_bytes_)
            body(main.first + offset, other.first + offset);
    };

    if (kind_ == Kind::from_spectrum) {
        kernels.load(in, 2 * (length / 2 + 1), real_ ? other : main);
        each([&](std::byte* own, const std::byte* spectrum) {
            real_ ? kernels.untangle(real_->untangling(false), spectrum, nullptr, own)
                  : kernels.mirror(own, length);
        });
    } else {
        kernels.load(in, in.is_complex ? 2 * length : length, main);
        if (window != nullptr)
            each([&](std::byte* own, std::byte* /*other*/) { kernels.weigh(own, window, length); });
        if (!in.is_complex && !real_)
            each(
                [&](std::byte* own, std::byte* /*other*/) { kernels.add_zero_parts(own, length); });
    }
    kernels.transform(passes, main);

    if (kind_ == Kind::to_spectrum && real_) {
        each([&](const std::byte* own, std::byte* spectrum) {
            kernels.untangle(real_->untangling(true), own, passes.order, spectrum);
        });
        return {other, nullptr, 0.5};
    }
    if (kind_ == Kind::from_spectrum && !real_) {
        each([&](const std::byte* own, std::byte* reals) {
            kernels.take_real_parts(own, passes.order, length, reals);
        });
        return {other, nullptr, 1};
    }
    return {main, passes.order, 1};
}

void Axis::run_line(const Lines& in, const Lines& out, double scale, std::byte* memory,
                    const Team& team) const {
    std::byte* const first = memory;
    std::byte* const second = memory + line_bytes();
    std::byte* const work = memory + 2 * line_bytes();
    const bool is_single = spec_.size == 4;
    const auto copy = is_single ? copy_line_as<float> : copy_line_as<double>;
    const auto dense = [&](Index length, bool is_complex) {
        return Lines{first, 1, 0, length, spec_.size * (is_complex ? 2 : 1), is_complex};
    };
    const auto fits = [](const Lines& given, const Lines& wanted) {
        return given.length == wanted.length && given.stride == wanted.stride &&
               given.is_complex == wanted.is_complex;
    };
    const Lines whole = dense(spec_.length, !real_);
    const Lines half = dense(spec_.length / 2 + 1, true);
    const Lines& source = real_ && kind_ == Kind::from_spectrum ? half : whole;
    const Lines& target = real_ && kind_ == Kind::to_spectrum ? half : whole;
    const bool mirrors = !real_ && kind_ == Kind::from_spectrum;
    const std::byte* from = fits(in, source) && !mirrors ? in.first : first;
    std::byte* to = fits(out, target) ? out.first : first;

    if (from == first) copy(in, source);
    if (mirrors) (is_single ? mirror_line<float> : mirror_line<double>)(first, spec_.length);
    if (!real_) {
        line_->run(from, to, scale, work, team);
    } else if (kind_ == Kind::to_spectrum) {
        line_->run(from, second, 1, work, team);
        std::copy_n(second, half.stride, second + core_ * half.stride);
        spec_.kernels->untangle_line(real_->untangling(true), second, scale / 2, to);
    } else {
        spec_.kernels->untangle_line(real_->untangling(false), from, scale, second);
        line_->run(second, to, 1, work, team);
    }
    if (to == first) copy(target, out);
}

}  // namespace pestle::fft
