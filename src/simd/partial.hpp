// Reading and writing a few bytes, for instruction sets without byte masks. Nothing here is a call,
// which would spill every vector register.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "runtime/arithmetic.hpp"

namespace pestle::PESTLE_ISA {

/// Copies fewer than 2 * kPiece bytes.
template <std::size_t kPiece>
PESTLE_INLINE void copy_short(void* target, const void* source, Index bytes) {
    const Index taken = bytes & Index{kPiece};
    if (taken != 0) std::memcpy(target, source, kPiece);
    if constexpr (kPiece > 1) {
        copy_short<kPiece / 2>(static_cast<std::byte*>(target) + taken,
                               static_cast<const std::byte*>(source) + taken, bytes);
    }
}

/// Fewer than 2 * kPiece bytes, followed by zeros. They meet in a register, because loading what
/// several smaller stores have just written stalls.
template <std::size_t kPiece = 4>
PESTLE_INLINE std::uint64_t load_short(const std::byte* source, Index bytes) {
    const Index taken = bytes & Index{kPiece};
    std::uint64_t word = 0;
    if (taken != 0) std::memcpy(&word, source, kPiece);
    if constexpr (kPiece > 1) word |= load_short<kPiece / 2>(source + taken, bytes) << (8 * taken);
    return word;
}

struct Words {
    std::uint64_t low;
    std::uint64_t high;
};

/// The same for the `bytes % 16` bytes at `source`.
PESTLE_INLINE Words load_words(const std::byte* source, Index bytes) {
    Words words{0, load_short(source + (bytes & 8), bytes)};
    if ((bytes & 8) == 0) return {words.high, 0};
    std::memcpy(&words.low, source, 8);
    return words;
}

}  // namespace pestle::PESTLE_ISA
