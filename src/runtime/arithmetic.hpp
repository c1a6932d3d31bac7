// Index arithmetic. Always inlined, so kernels may use it whatever flags they are compiled with.
#pragma once

#include <cstdint>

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

}  // namespace pestle
