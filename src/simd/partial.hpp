// load_first and store_first for instruction sets without byte masks. Include it after load_bytes
// and store_bytes are declared.
#pragma once

#include <cstddef>
#include <cstring>

#include "runtime/arithmetic.hpp"

namespace pestle::PESTLE_ISA {

/// Copies fewer than 2 * kPiece bytes without a call, which would spill every vector register.
template <std::size_t kPiece>
PESTLE_INLINE void copy_short(std::byte* target, const std::byte* source, Index bytes) {
    const Index taken = bytes & Index{kPiece};
    if (taken != 0) std::memcpy(target, source, kPiece);
    if constexpr (kPiece > 1) copy_short<kPiece / 2>(target + taken, source + taken, bytes);
}

PESTLE_INLINE I32 load_first(const void* source, Index bytes) {
    if (bytes == sizeof(I32)) return load_bytes<sizeof(I32)>(source);
    std::byte buffer[sizeof(I32)] = {};
    copy_short<sizeof(I32) / 2>(buffer, static_cast<const std::byte*>(source), bytes);
    return load_bytes<sizeof(I32)>(buffer);
}

PESTLE_INLINE void store_first(void* target, I32 value, Index bytes) {
    if (bytes == sizeof(I32)) return store_bytes<sizeof(I32)>(target, value);
    std::byte buffer[sizeof(I32)];
    store_bytes<sizeof(I32)>(buffer, value);
    copy_short<sizeof(I32) / 2>(static_cast<std::byte*>(target), buffer, bytes);
}

}  // namespace pestle::PESTLE_ISA
