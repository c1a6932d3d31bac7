// Several vectors that go through a formula together.
#pragma once

#include "simd/simd.hpp"

namespace pestle::PESTLE_ISA {

/// A long chain of dependent instructions fills a core's queue before the next chain is in sight.
/// With a Bundle for F32, neighbouring instructions belong to different chains.
struct Bundle {
    static constexpr int kVectors = kRegisters >= 16 ? 4 : 1;

    Bundle() = default;
    PESTLE_INLINE Bundle(F32 value) {
        unroll<kVectors>([&](int v) PESTLE_INLINE_LAMBDA { vectors[v] = value; });
    }

    /// Pinning each result keeps the compiler from putting the chains back in a row.
    template <class Function>
    PESTLE_INLINE static Bundle of(const Function& function) {
        Bundle result;
        unroll<kVectors>([&](int v)
                             PESTLE_INLINE_LAMBDA { result.vectors[v] = pinned(function(v)); });
        return result;
    }

    F32 vectors[kVectors];
};

#define PESTLE_EACH(expression) Bundle::of([&](int v) PESTLE_INLINE_LAMBDA { return expression; })
// clang-format off
PESTLE_INLINE Bundle operator+(const Bundle& a, const Bundle& b) { return PESTLE_EACH(a.vectors[v] + b.vectors[v]); }
PESTLE_INLINE Bundle operator-(const Bundle& a, const Bundle& b) { return PESTLE_EACH(a.vectors[v] - b.vectors[v]); }
PESTLE_INLINE Bundle operator*(const Bundle& a, const Bundle& b) { return PESTLE_EACH(a.vectors[v] * b.vectors[v]); }
PESTLE_INLINE Bundle operator/(const Bundle& a, const Bundle& b) { return PESTLE_EACH(a.vectors[v] / b.vectors[v]); }
PESTLE_INLINE Bundle min(const Bundle& a, const Bundle& b) { return PESTLE_EACH(min(a.vectors[v], b.vectors[v])); }
PESTLE_INLINE Bundle max(const Bundle& a, const Bundle& b) { return PESTLE_EACH(max(a.vectors[v], b.vectors[v])); }
PESTLE_INLINE Bundle multiply_add(const Bundle& a, const Bundle& b, const Bundle& c) { return PESTLE_EACH(multiply_add(a.vectors[v], b.vectors[v], c.vectors[v])); }
PESTLE_INLINE Bundle exponent_from_low_bits(const Bundle& a) { return PESTLE_EACH(exponent_from_low_bits(a.vectors[v])); }
// clang-format on
#undef PESTLE_EACH

}  // namespace pestle::PESTLE_ISA
