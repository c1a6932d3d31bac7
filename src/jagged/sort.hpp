// A stable sort of 64-bit keys that each carry a position.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <utility>

#include "runtime/arithmetic.hpp"

namespace pestle {

struct Keyed {
    std::uint64_t key;
    Index position;
};

/// Sorts `items`, whose keys are at most `largest` and whose positions rise. `spare` has as much
/// room, and the result is in one of the two.
inline Keyed* sort_by_key(Keyed* items, Keyed* spare, Index count, std::uint64_t largest) {
    constexpr Index kFew = 48;
    constexpr int kMostDigitBits = 11;
    if (count <= kFew) {
        std::sort(items, items + count, [](const Keyed& a, const Keyed& b) {
            return std::pair(a.key, a.position) < std::pair(b.key, b.position);
        });
        return items;
    }
    const auto bits = static_cast<Index>(std::bit_width(largest));
    const Index widest = lesser(
        kMostDigitBits, static_cast<Index>(std::bit_width(static_cast<std::uint64_t>(count))));
    const Index digit_bits = ceil_div(bits, greater(ceil_div(bits, widest), 1));
    const std::uint64_t mask = (std::uint64_t{1} << digit_bits) - 1;
    for (Index shift = 0; shift < bits; shift += digit_bits, std::swap(items, spare)) {
        Index next[1 << kMostDigitBits];
        std::fill_n(next, mask + 1, 0);
        for (Index i = 0; i < count; ++i) ++next[items[i].key >> shift & mask];
        std::exclusive_scan(next, next + mask + 1, next, Index{0});
        for (Index i = 0; i < count; ++i) spare[next[items[i].key >> shift & mask]++] = items[i];
    }
    return items;
}

}  // namespace pestle
