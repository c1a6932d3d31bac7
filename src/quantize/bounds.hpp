// Finding the least and the greatest of some floats.
#pragma once

#include "simd/simd.hpp"

namespace pestle::PESTLE_ISA {

/// A float's bits with the magnitude inverted if it is negative. Such keys order as integers, with
/// -0 below 0 and NaN outermost, so no result depends on the order of the comparisons. The function
/// is its own inverse.
PESTLE_INLINE I32 order_key(I32 bits) {
    return bits ^ shift_right<1>(shift_right_signed<31>(bits));
}
PESTLE_INLINE I32 order_key(F32 value) {
    return order_key(as_bits(value));
}

/// The least and the greatest order key that each lane has met.
struct Bounds {
    I32 low;
    I32 high;

    PESTLE_INLINE void widen(const void* values, Index begin, Index end) {
        // Looking at some values twice is cheaper than a partial load.
        if (end - begin >= kLanes) {
            for (; begin + kLanes < end; begin += kLanes)
                take(load_floats(values, begin, Whole{}), Whole{});
            take(load_floats(values, end - kLanes, Whole{}), Whole{});
        } else {
            take(load_floats(values, begin, end - begin), end - begin);
        }
    }

    template <class Count>
    PESTLE_INLINE void take(F32 values, Count count) {
        const I32 key = order_key(values);
        low = min(low, fill_rest(key, count, low));
        high = max(high, fill_rest(key, count, high));
    }
};

}  // namespace pestle::PESTLE_ISA
