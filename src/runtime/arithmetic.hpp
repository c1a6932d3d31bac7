// Index arithmetic. Always inlined, so kernels may use it whatever flags they are compiled with.
#pragma once

#include <cstdint>
#include <cstring>

#include "runtime/compiler.hpp"

namespace pestle {

using Index = std::int64_t;

inline constexpr Index kCacheLine = 64;

PESTLE_INLINE constexpr Index ceil_div(Index value, Index divisor) {
    return (value + divisor - 1) / divisor;
}

PESTLE_INLINE constexpr Index round_up(Index value, Index multiple) {
    return ceil_div(value, multiple) * multiple;
}

PESTLE_INLINE constexpr Index lesser(Index a, Index b) {
    return a < b ? a : b;
}

PESTLE_INLINE constexpr Index greater(Index a, Index b) {
    return a < b ? b : a;
}

/// Whether `value` is from 0 to `count` - 1, in one comparison.
PESTLE_INLINE constexpr bool is_below(Index value, Index count) {
    return static_cast<std::uint64_t>(value) < static_cast<std::uint64_t>(count);
}

/// Scrambles all 64 bits (the finalizer of SplitMix64).
PESTLE_INLINE constexpr std::uint64_t mix_bits(std::uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
}

/// Element `index` of an array that need not be aligned.
template <class T>
PESTLE_INLINE T element(const void* array, Index index = 0) {
    T value;
    std::memcpy(&value, static_cast<const char*>(array) + index * Index{sizeof value},
                sizeof value);
    return value;
}

template <class T>
PESTLE_INLINE void set_element(void* array, Index index, T value) {
    std::memcpy(static_cast<char*>(array) + index * Index{sizeof value}, &value, sizeof value);
}

}  // namespace pestle
