// Writing a loop once for both types of index.
#pragma once

#include "pestle/array.hpp"
#include "runtime/arithmetic.hpp"

namespace pestle {

/// Indices of a known type, which need no alignment.
template <class T, class Void>
struct IndexArray {
    using Type = T;
    Void* data;

    PESTLE_INLINE Index operator[](Index position) const { return element<T>(data, position); }
    PESTLE_INLINE void set(Index position, Index value) const {
        set_element(data, position, static_cast<T>(value));
    }
    /// `position` may be out of range.
    PESTLE_INLINE void prefetch(Index position) const {
        pestle::prefetch(reinterpret_cast<std::uintptr_t>(data) +
                         static_cast<std::uintptr_t>(position) * sizeof(T));
    }
    /// Other indices of the same type.
    template <class Other>
    [[nodiscard]] PESTLE_INLINE IndexArray<T, Other> like(const IndexView<Other>& other) const {
        return {other.data};
    }
};

template <class Void, class Body>
PESTLE_INLINE auto with_index_type(const IndexView<Void>& view, const Body& body) {
    if (view.dtype == DType::int32) return body(IndexArray<std::int32_t, Void>{view.data});
    return body(IndexArray<std::int64_t, Void>{view.data});
}

template <class A, class B, class Body>
PESTLE_INLINE auto with_index_types(const IndexView<A>& a, const IndexView<B>& b,
                                    const Body& body) {
    return with_index_type(a, [&](auto first) {
        return with_index_type(b, [&](auto second) { return body(first, second); });
    });
}

inline Index largest_index(DType dtype) {
    return dtype == DType::int32 ? INT32_MAX : INT64_MAX;
}

}  // namespace pestle
