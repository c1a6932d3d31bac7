// Passes along one dense line of complex numbers. Compiled once for each instruction set.
#include "fft/complex.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle::PESTLE_ISA {
namespace {

template <class T, int kDistance = kLanes / 2>
PESTLE_INLINE Vector<T> reversed(Vector<T> value) {
    value = from_bits<T>(swap_lanes<kDistance>(as_bits(value)));
    if constexpr (4 * kDistance > int{sizeof(T)}) return reversed<T, kDistance / 2>(value);
    return value;
}

template <class T>
void untangle_line(const fft::Untangling& job, const std::byte* source, double scale,
                   std::byte* target) {
    using C = Complex<T>;
    constexpr Index kSize = 2 * sizeof(T);
    const auto [half, roots, to_spectrum] = job;
    const Vector<T> sign = splat(T(to_spectrum ? -1 : 1));
    const Vector<T> factor = splat(static_cast<T>(scale));
    const auto turn = [](const C& value) PESTLE_INLINE_LAMBDA {
        return C{reversed<T>(value.re), reversed<T>(value.im)};
    };
    for (Index k = 0; 2 * k <= half; k += kLanesOf<T>) {
        const Index mirrored = half - k - (kLanesOf<T> - 1);
        C low = C::load_plain(source + k * kSize, Whole{});
        C high = turn(C::load_plain(source + mirrored * kSize, Whole{}));
        untangle_pair(low, high,
                      C::load_plain(static_cast<const std::byte*>(roots) + k * kSize, Whole{}),
                      sign);
        turn(high * factor).store_plain(target + mirrored * kSize, Whole{});
        (low * factor).store_plain(target + k * kSize, Whole{});
    }
    if (to_spectrum) return;
    // The two ends of a real line's spectrum are real, whatever they are said to be.
    const T first = element<T>(source);
    const T last = element<T>(source, 2 * half);
    set_element(target, 0, static_cast<T>(scale) * (first + last));
    set_element(target, 1, static_cast<T>(scale) * (first - last));
}

template <class T>
void multiply(const std::byte* a, const std::byte* b, Index length, double scale,
              std::byte* target) {
    using C = Complex<T>;
    const Vector<T> factor = splat(static_cast<T>(scale));
    for_each_vector<kLanesOf<T>>(0, length, [&](Index k, auto count) PESTLE_INLINE_LAMBDA {
        const Index offset = k * 2 * Index{sizeof(T)};
        (C::load_plain(a + offset, count) * C::load_plain(b + offset, count) * factor)
            .store_plain(target + offset, count);
    });
}

}  // namespace

void install_line_kernels(KernelTable& table) {
    table.fft[0].untangle_line = untangle_line<float>;
    table.fft[1].untangle_line = untangle_line<double>;
    table.fft[0].multiply = multiply<float>;
    table.fft[1].multiply = multiply<double>;
}

}  // namespace pestle::PESTLE_ISA
