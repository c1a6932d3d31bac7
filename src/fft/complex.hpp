// Vectors of complex numbers in either precision, with their parts apart.
#pragma once

#include <type_traits>

#include "fft/kernels.hpp"
#include "simd/simd.hpp"

namespace pestle::PESTLE_ISA {

template <class T>
using Vector = decltype(splat(T{}));

template <class T>
inline constexpr int kLanesOf = kVectorBytes / int{sizeof(T)};

/// The size of an element of a group.
inline constexpr Index kElementBytes = Index{2} * kVectorBytes;

template <class T>
PESTLE_INLINE Vector<T> from_bits(I32 bits) {
    if constexpr (sizeof(T) == 4) {
        return as_float(bits);
    } else {
        return as_double(bits);
    }
}

template <class T>
PESTLE_INLINE Vector<T> load_vector(const void* source) {
    return from_bits<T>(load_i32(source));
}

template <class T>
struct Complex {
    /// An element of a group.
    PESTLE_INLINE static Complex load(const std::byte* source) {
        return {load_vector<T>(source), load_vector<T>(source + kVectorBytes)};
    }
    PESTLE_INLINE void store(std::byte* target) const {
        PESTLE_ISA::store(target, re);
        PESTLE_ISA::store(target + kVectorBytes, im);
    }

    /// One plain complex number in every lane.
    PESTLE_INLINE static Complex repeat(const void* table, Index index) {
        return {splat(element<T>(table, 2 * index)), splat(element<T>(table, 2 * index + 1))};
    }

    /// A plain complex number for each lane, or for the first `count`.
    template <class Count>
    PESTLE_INLINE static Complex load_plain(const std::byte* source, Count count) {
        I32 parts[2] = {splat(0), splat(0)};
        if constexpr (std::is_same_v<Count, Whole>) {
            parts[0] = load_i32(source);
            parts[1] = load_i32(source + kVectorBytes);
        } else {
            const Index bytes = count * 2 * Index{sizeof(T)};
            parts[0] = load_first(source, lesser(bytes, kVectorBytes));
            if (bytes > kVectorBytes)
                parts[1] = load_first(source + kVectorBytes, bytes - kVectorBytes);
        }
        unzip<sizeof(T)>(parts[0], parts[1]);
        return {from_bits<T>(parts[0]), from_bits<T>(parts[1])};
    }

    template <class Count>
    PESTLE_INLINE void store_plain(std::byte* target, Count count) const {
        I32 parts[] = {as_bits(re), as_bits(im)};
        zip<sizeof(T)>(parts[0], parts[1]);
        if constexpr (std::is_same_v<Count, Whole>) {
            PESTLE_ISA::store(target, parts[0]);
            PESTLE_ISA::store(target + kVectorBytes, parts[1]);
        } else {
            const Index bytes = count * 2 * Index{sizeof(T)};
            store_first(target, parts[0], lesser(bytes, kVectorBytes));
            if (bytes > kVectorBytes)
                store_first(target + kVectorBytes, parts[1], bytes - kVectorBytes);
        }
    }

    // clang-format off
    PESTLE_INLINE Complex operator+(const Complex& b) const { return {re + b.re, im + b.im}; }
    PESTLE_INLINE Complex operator-(const Complex& b) const { return {re - b.re, im - b.im}; }
    PESTLE_INLINE Complex operator*(Vector<T> b) const { return {re * b, im * b}; }
    PESTLE_INLINE Complex operator*(const Complex& b) const { return {subtract_product(re * b.re, im, b.im), multiply_add(im, b.re, re * b.im)}; }
    /// This plus or minus i * b.
    [[nodiscard]] PESTLE_INLINE Complex plus_i(const Complex& b) const { return {re - b.im, im + b.re}; }
    [[nodiscard]] PESTLE_INLINE Complex minus_i(const Complex& b) const { return {re + b.im, im - b.re}; }
    /// This plus or minus b * factor.
    [[nodiscard]] PESTLE_INLINE Complex plus(const Complex& b, Vector<T> factor) const { return {multiply_add(b.re, factor, re), multiply_add(b.im, factor, im)}; }
    [[nodiscard]] PESTLE_INLINE Complex minus(const Complex& b, Vector<T> factor) const { return {subtract_product(re, b.re, factor), subtract_product(im, b.im, factor)}; }
    // clang-format on

    Vector<T> re;
    Vector<T> im;
};

/// Turns elements k and half - k into those on the other side of an Untangling.
template <class T>
PESTLE_INLINE void untangle_pair(Complex<T>& low, Complex<T>& high, const Complex<T>& root,
                                 Vector<T> sign) {
    const Complex<T> even{low.re + high.re, low.im - high.im};
    const Complex<T> odd = Complex<T>{low.re - high.re, low.im + high.im} * root;
    low = even.plus(odd, sign);
    high = {subtract_product(even.re, odd.re, sign), odd.im * sign - even.im};
}

}  // namespace pestle::PESTLE_ISA
