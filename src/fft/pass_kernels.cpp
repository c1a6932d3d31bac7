// The butterflies. Compiled once for each instruction set.
#include <numbers>

#include "fft/complex.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle::PESTLE_ISA {
namespace {

using fft::Groups;
using fft::Pass;

/// A block of this size stays in the first-level cache for all its passes.
constexpr Index kCachedBytes = Index{24} << 10;

// A butterfly reads all its inputs with `in(n)` before it hands over any result with `out(n,
// value)`.

template <class T, class Out>
PESTLE_INLINE void finish_four(const Complex<T>& a, const Complex<T>& b, const Complex<T>& c,
                               const Complex<T>& d, const Out& out) {
    const Complex<T> even_sum = a + c;
    const Complex<T> even_difference = a - c;
    const Complex<T> odd_sum = b + d;
    const Complex<T> odd_difference = b - d;
    out(0, even_sum + odd_sum);
    out(2, even_sum - odd_sum);
    out(1, even_difference.minus_i(odd_difference));
    out(3, even_difference.plus_i(odd_difference));
}

template <class T, class In, class Out>
PESTLE_INLINE void butterfly_eight(const In& in, const Out& out) {
    using C = Complex<T>;
    const auto split = [&](int n, C& difference) PESTLE_INLINE_LAMBDA {
        const C low = in(n);
        const C high = in(n + 4);
        difference = low - high;
        return low + high;
    };
    C d[4];
    const C sums[] = {split(0, d[0]), split(1, d[1]), split(2, d[2]), split(3, d[3])};
    finish_four(sums[0], sums[1], sums[2], sums[3],
                [&](int n, const C& value) PESTLE_INLINE_LAMBDA { out(2 * n, value); });

    // The eighth roots lack their factor until the last step, where it costs nothing.
    const Vector<T> factor = splat(std::numbers::sqrt2_v<T> / 2);
    const C minus = d[1].minus_i(d[3]);
    const C plus = d[1].plus_i(d[3]);
    const C first = minus.minus_i(minus);
    const C third = plus.plus_i(plus);
    const C low = d[0].minus_i(d[2]);
    const C high = d[0].plus_i(d[2]);
    out(1, low.plus(first, factor));
    out(5, low.minus(first, factor));
    out(3, high.minus(third, factor));
    out(7, high.plus(third, factor));
}

/// For a constant `kRadix`, or for any odd `radix` if that is 0.
template <class T, int kRadix, class In, class Out>
PESTLE_INLINE void butterfly_odd(int radix, const void* roots, const In& in, const Out& out) {
    using C = Complex<T>;
    const auto for_pairs = [&](const auto& body) PESTLE_INLINE_LAMBDA {
        if constexpr (kRadix != 0) {
            unroll<kRadix / 2>(body);
        } else {
            for (int n = 0; n < radix / 2; ++n) body(n);
        }
    };
    C sums[(kRadix != 0 ? kRadix : fft::kLargestRadix) / 2];
    C differences[(kRadix != 0 ? kRadix : fft::kLargestRadix) / 2];
    const C first = in(0);
    C total = first;
    for_pairs([&](int j) PESTLE_INLINE_LAMBDA {
        const C low = in(j + 1);
        const C high = in(radix - 1 - j);
        sums[j] = low + high;
        differences[j] = low - high;
        total = total + sums[j];
    });
    out(0, total);
    for_pairs([&](int k) PESTLE_INLINE_LAMBDA {
        C cosines = first;
        C sines = differences[0] * C::repeat(roots, k + 1).im;
        int power = 0;
        for_pairs([&](int j) PESTLE_INLINE_LAMBDA {
            power += power + k + 1 < radix ? k + 1 : k + 1 - radix;
            const C root = C::repeat(roots, power);
            cosines = cosines.plus(sums[j], root.re);
            if (j > 0) sines = sines.plus(differences[j], root.im);
        });
        out(k + 1, cosines.plus_i(sines));
        out(radix - 1 - k, cosines.minus_i(sines));
    });
}

template <class T, int kRadix, bool kTwiddles>
PESTLE_INLINE void butterfly(const Pass& pass, std::byte* first, const T* twiddles) {
    using C = Complex<T>;
    const Index stride = pass.span * kElementBytes;
    const auto in = [&](int n) PESTLE_INLINE_LAMBDA { return C::load(first + n * stride); };
    const auto out = [&](int n, const C& value) PESTLE_INLINE_LAMBDA {
        (kTwiddles && n > 0 ? value * C::repeat(twiddles, n - 1) : value).store(first + n * stride);
    };
    if constexpr (kRadix == 2) {
        const C low = in(0);
        const C high = in(1);
        out(0, low + high);
        out(1, low - high);
    } else if constexpr (kRadix == 4) {
        finish_four(in(0), in(1), in(2), in(3), out);
    } else if constexpr (kRadix == 8) {
        butterfly_eight<T>(in, out);
    } else {
        butterfly_odd<T, kRadix>(kRadix != 0 ? kRadix : static_cast<int>(pass.radix), pass.roots,
                                 in, out);
    }
}

template <class T, int kRadix>
PESTLE_NOINLINE void run_pass(const Pass& given, Index length, const Groups& groups) {
    const Pass pass = given;  // A copy that the stores below cannot alias.
    const Index radix = kRadix != 0 ? kRadix : pass.radix;
    for (Index group = 0; group < groups.count; ++group) {
        std::byte* block = groups.first + group * groups.stride;
        for (const std::byte* end = block + length * kElementBytes; block != end;
             block += radix * pass.span * kElementBytes) {
            butterfly<T, kRadix, false>(pass, block, nullptr);
            const auto* twiddles = static_cast<const T*>(pass.twiddles);
            for (Index j = 1; j < pass.span; ++j, twiddles += 2 * (radix - 1))
                butterfly<T, kRadix, true>(pass, block + j * kElementBytes, twiddles);
        }
    }
}

template <class T>
void run_passes(const Pass* pass, const Pass* end, Index length, const Groups& groups) {
    if (groups.count > 1 && groups.count * length * kElementBytes > kCachedBytes) {
        for (Index group = 0; group < groups.count; ++group)
            run_passes<T>(pass, end, length, {groups.first + group * groups.stride, 1, 0});
        return;
    }
    for (; pass != end; ++pass) {
        switch (pass->radix) {
            case 2: run_pass<T, 2>(*pass, length, groups); break;
            case 3: run_pass<T, 3>(*pass, length, groups); break;
            case 4: run_pass<T, 4>(*pass, length, groups); break;
            case 5: run_pass<T, 5>(*pass, length, groups); break;
            case 7: run_pass<T, 7>(*pass, length, groups); break;
            case 8: run_pass<T, 8>(*pass, length, groups); break;
            default: run_pass<T, 0>(*pass, length, groups); break;
        }
        if (length * kElementBytes > kCachedBytes)
            return run_passes<T>(pass + 1, end, pass->span,
                                 {groups.first, pass->radix, pass->span * kElementBytes});
    }
}

template <class T>
void transform(const fft::Passes& passes, const Groups& groups) {
    run_passes<T>(passes.first, passes.end, passes.length, groups);
}

}  // namespace

void install_pass_kernels(KernelTable& table) {
    table.fft[0].transform = transform<float>;
    table.fft[1].transform = transform<double>;
}

}  // namespace pestle::PESTLE_ISA
