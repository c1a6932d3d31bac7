#include "fft/plans.hpp"

#include <bit>
#include <cmath>
#include <numbers>

#include "pestle/fft.hpp"
#include "runtime/checks.hpp"
#include "runtime/memory.hpp"

namespace pestle::fft {
namespace {

/// Odd radices come last, because the last pass needs no twiddles and they would need the most.
std::vector<Pass> choose_passes(Index length) {
    std::vector<Pass> passes;
    const auto take = [&](Index radix) { passes.push_back({radix, length /= radix}); };
    if (length % 4 == 2) take(2);
    const auto twos = [&] { return std::countr_zero(static_cast<std::uint64_t>(length)); };
    while (twos() % 3 != 0) take(4);
    while (twos() != 0) take(8);
    for (Index radix = 3; radix <= length; radix += 2) {
        while (length % radix == 0) take(radix);
    }
    return passes;
}

Index count_roots(const std::vector<Pass>& passes) {
    Index count = 0;
    for (const Pass& pass : passes) count += pass.radix + (pass.radix - 1) * (pass.span - 1);
    return count;
}

}  // namespace

std::complex<double> root_of(const Spec& spec, Index power) {
    // Exact steps in integers bring the angle within an eighth of a turn, where it rounds least.
    const Index length = spec.length;
    const Index quarters = (4 * (power % length) + length / 2) / length;
    const double angle = std::numbers::pi / 2 *
                         static_cast<double>(4 * (power % length) - quarters * length) /
                         static_cast<double>(length);
    std::complex<double> root(std::cos(angle), std::sin(angle));
    for (Index turn = 0; turn < quarters; ++turn) root = {-root.imag(), root.real()};
    return spec.is_inverse ? root : std::conj(root);
}

bool is_smooth(Index length, Index limit) {
    auto rest = static_cast<std::uint32_t>(length);
    rest >>= std::countr_zero(rest);
    for (std::uint32_t factor = 3; factor <= limit && rest > limit; factor += 2) {
        while (rest % factor == 0) rest /= factor;
    }
    return rest <= limit;
}

Index next_fast_length(Index least) {
    Check("next_fast_length")
        .that(is_below(least, kMaxElements), "the length is ", least, "; expected 0 to 2^48");
    Index best = INT64_MAX;
    for (Index fives = 1; fives / 5 <= least; fives *= 5) {
        for (Index odd = fives; odd / 3 <= least; odd *= 3)
            best = lesser(best, odd * static_cast<Index>(std::bit_ceil(
                                          static_cast<std::uint64_t>(ceil_div(least, odd)))));
    }
    return best;
}

Table::Table(const Spec& spec, Index numbers)
    : size_(spec.size), bytes_(numbers * size_), memory_(allocate(bytes_)) {}

void Table::set_number(Index index, double value) {
    size_ == 4 ? set_element(memory_.get(), index, static_cast<float>(value))
               : set_element(memory_.get(), index, value);
}

LanePlan::LanePlan(const Spec& spec)
    : length_(spec.length),
      passes_(choose_passes(spec.length)),
      table_(spec, 2 * count_roots(passes_)) {
    Index next = 0;
    const auto add = [&](Index length, Index power) {
        table_.set(next++, root_of({.length = length}, power));
    };
    for (Pass& pass : passes_) {
        pass.roots = table_.at(next);
        for (Index n = 0; n < pass.radix; ++n) add(pass.radix, n);
        pass.twiddles = table_.at(next);
        for (Index j = 1; j < pass.span; ++j) {
            for (Index n = 1; n < pass.radix; ++n) add(pass.radix * pass.span, j * n);
        }
    }
    order_.resize(static_cast<std::size_t>(round_up(spec.length, spec.kernels->lanes)));
    for (Index k = 0; k < spec.length; ++k) {
        Index digits = spec.is_inverse && k > 0 ? spec.length - k : k;
        for (const Pass& pass : passes_) {
            order_.data()[k] += static_cast<std::int32_t>(digits % pass.radix * pass.span);
            digits /= pass.radix;
        }
    }
}

RealPlan::RealPlan(const Spec& spec)
    : half_(spec.length / 2), roots_(spec, 2 * (half_ / 2 + spec.kernels->lanes)) {
    for (Index k = 0; k < half_ / 2 + spec.kernels->lanes; ++k) {
        const std::complex<double> root = root_of(spec, k);
        roots_.set(k, {-root.imag(), root.real()});
    }
}

}  // namespace pestle::fft
