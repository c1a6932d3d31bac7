// The vector vocabulary that kernels are written in.
//
// A kernel file is compiled once for each instruction set, with PESTLE_ISA as the name of its
// namespace and PESTLE_ISA_HEADER as that set's header. portable.hpp documents what such a header
// provides; this file adds what can be written once on top.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "runtime/arithmetic.hpp"
#include "runtime/compiler.hpp"

#include PESTLE_ISA_HEADER

namespace pestle::PESTLE_ISA {

inline constexpr int kVectorBytes = 4 * kLanes;

template <class Body, int... kIndices>
PESTLE_INLINE void unroll_over(const Body& body,
                               std::integer_sequence<int, kIndices...> /*indices*/) {
    (body(kIndices), ...);
}

/// Calls `body(0)` to `body(kCount - 1)` with no loop, so that arrays of vectors stay in registers.
template <int kCount, class Body>
PESTLE_INLINE void unroll(const Body& body) {
    unroll_over(body, std::make_integer_sequence<int, kCount>{});
}

PESTLE_INLINE I32 load_i32(const void* source) {
    return load_bytes<kVectorBytes>(source);
}
PESTLE_INLINE F32 load_f32(const void* source) {
    return as_float(load_i32(source));
}
PESTLE_INLINE void store(void* target, I32 value) {
    store_bytes<kVectorBytes>(target, value);
}
PESTLE_INLINE void store(void* target, F32 value) {
    store(target, as_bits(value));
}

PESTLE_INLINE void store(void* target, F64 value) {
    store(target, as_bits(value));
}

/// Writes a[0], b[0], a[1], b[1], ...
PESTLE_INLINE void store_zipped(void* target, I32 a, I32 b) {
    zip<4>(a, b);
    store(target, a);
    store(static_cast<std::byte*>(target) + kVectorBytes, b);
}

PESTLE_INLINE I32 pinned(I32 value) {
    return as_bits(pinned(as_float(value)));
}

/// The float or int32 at `source`, which need not be aligned, in every lane.
template <class T>
PESTLE_INLINE auto broadcast(const void* source) {
    return splat(element<T>(source));
}

/// Stands for the count of a whole vector, so that a loop's body and its tail share their code.
struct Whole {};

/// Loads elements of `kSize` bytes into the low bytes of a vector: kLanes of them, or `count`
/// followed by zeros.
template <int kSize>
PESTLE_INLINE I32 load_elements(const void* source, Whole /*count*/) {
    return load_bytes<kSize * kLanes>(source);
}
template <int kSize>
PESTLE_INLINE I32 load_elements(const void* source, Index count) {
    return load_first(source, count * kSize);
}
template <int kSize>
PESTLE_INLINE void store_elements(void* target, I32 value, Whole /*count*/) {
    store_bytes<kSize * kLanes>(target, value);
}
template <int kSize>
PESTLE_INLINE void store_elements(void* target, I32 value, Index count) {
    store_first(target, value, count * kSize);
}

/// Element `index` onward of an array of floats, which need not be aligned.
template <class Count>
PESTLE_INLINE F32 load_floats(const void* array, Index index, Count count) {
    return as_float(load_elements<4>(static_cast<const std::byte*>(array) + 4 * index, count));
}
template <class Count>
PESTLE_INLINE void store_floats(void* array, Index index, F32 value, Count count) {
    store_elements<4>(static_cast<std::byte*>(array) + 4 * index, as_bits(value), count);
}

/// Calls `body(index, Whole{})` for each whole run of `kStride` elements from `begin` to `end`, and
/// `body(index, count)` for what is left.
template <int kStride = kLanes, class Body>
PESTLE_INLINE void for_each_vector(Index begin, Index end, const Body& body) {
    for (; begin + kStride <= end; begin += kStride) body(begin, Whole{});
    if (begin < end) body(begin, end - begin);
}

PESTLE_INLINE I32 lane_numbers() {
    static constexpr std::int32_t kNumbers[] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                8, 9, 10, 11, 12, 13, 14, 15};
    return load_i32(kNumbers);
}

/// Random bits in the top of each lane, which depend only on `key` and the lane's column.
PESTLE_INLINE I32 noise(I32 key, Index column) {
    I32 bits =
        (key + splat(static_cast<std::int32_t>(column)) + lane_numbers()) * splat(0x21F0AAAD);
    bits = (bits ^ shift_right<15>(bits)) * splat(0x735A2D97);
    return bits;
}

/// `value` in the lanes that `count` covers, and `other` in the rest.
PESTLE_INLINE I32 fill_rest(I32 value, Whole /*count*/, I32 /*other*/) {
    return value;
}
PESTLE_INLINE I32 fill_rest(I32 value, Index count, I32 other) {
    return select(splat(static_cast<std::int32_t>(count)) > lane_numbers(), value, other);
}

/// Combines all lanes with the commutative `combine`, and leaves the result in every lane.
template <int kDistance = kLanes / 2, class Combine>
PESTLE_INLINE I32 fold(I32 value, const Combine& combine) {
    value = combine(value, swap_lanes<kDistance>(value));
    if constexpr (kDistance > 1) return fold<kDistance / 2>(value, combine);
    return value;
}
PESTLE_INLINE I32 sum_of_lanes(I32 value) {
    return fold(value, [](I32 a, I32 b) PESTLE_INLINE_LAMBDA { return a + b; });
}
PESTLE_INLINE F32 sum_of_lanes(F32 value) {
    return as_float(fold(as_bits(value), [](I32 a, I32 b) PESTLE_INLINE_LAMBDA {
        return as_bits(as_float(a) + as_float(b));
    }));
}
PESTLE_INLINE I32 max_of_lanes(I32 value) {
    return fold(value, [](I32 a, I32 b) PESTLE_INLINE_LAMBDA { return max(a, b); });
}
PESTLE_INLINE I32 min_of_lanes(I32 value) {
    return fold(value, [](I32 a, I32 b) PESTLE_INLINE_LAMBDA { return min(a, b); });
}

PESTLE_INLINE std::int32_t first_lane(I32 value) {
    std::int32_t lanes[kLanes];
    store(lanes, value);
    return lanes[0];
}
PESTLE_INLINE float first_lane(F32 value) {
    float lanes[kLanes];
    store(lanes, value);
    return lanes[0];
}

inline constexpr std::int32_t kSignBit = INT32_MIN;
inline constexpr std::int32_t kInfinityBits = 0x7F800000;
/// Turns each int8 into the uint8 that is 128 greater, and back.
inline constexpr std::int32_t kByteSigns = ~0x7F7F7F7F;

/// The bits of |value|. They order as integers like the values do, with NaN above infinity.
PESTLE_INLINE I32 magnitude_bits(F32 value) {
    return as_bits(value) & splat(INT32_MAX);
}
PESTLE_INLINE Mask is_nan(F32 value) {
    return magnitude_bits(value) > splat(kInfinityBits);
}

/// The power of two whose biased exponent is in the low bits of `value`.
PESTLE_INLINE F32 exponent_from_low_bits(F32 value) {
    return as_float(shift_left<23>(as_bits(value)));
}

/// The sum of the four unsigned bytes of each lane.
PESTLE_INLINE I32 sum_of_bytes(I32 value) {
    const I32 pairs = (value & splat(0x00FF00FF)) + (shift_right<8>(value) & splat(0x00FF00FF));
    return (pairs & splat(0xFFFF)) + shift_right<16>(pairs);
}

/// Joins `kCount` vectors of widened elements, each of 4 / kCount bytes, lane by lane.
template <int kCount>
PESTLE_INLINE I32 interleave(const I32 (&parts)[kCount]) {
    if constexpr (kCount == 1) {
        return parts[0];
    } else if constexpr (kCount == 2) {
        return parts[0] | shift_left<16>(parts[1]);
    } else {
        return parts[0] | shift_left<8>(parts[1]) | shift_left<16>(parts[2]) |
               shift_left<24>(parts[3]);
    }
}

/// Gives each of the low kLanes unsigned elements of `kSize` bytes a lane.
template <int kSize>
PESTLE_INLINE I32 widen(I32 elements) {
    if constexpr (kSize == 1) return widen_u8(elements);
    if constexpr (kSize == 2) return widen_u16(elements);
    return elements;
}

/// The inverse of `widen`.
template <int kSize>
PESTLE_INLINE I32 narrow(I32 lanes) {
    if constexpr (kSize == 1) return pack_u8(lanes, lanes, lanes, lanes, splat(0));
    if constexpr (kSize == 2) return narrow_u16(lanes);
    return lanes;
}

/// The `offset` argument of pack_u8 that adds `amount`.
PESTLE_INLINE I32 pack_offset(std::int32_t amount) {
    return splat(amount * 0x10001);
}

}  // namespace pestle::PESTLE_ISA
