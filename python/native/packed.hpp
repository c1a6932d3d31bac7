// To Python, packed weights are a one-dimensional array of bytes.
#pragma once

#include <nanobind/ndarray.h>

#include "array.hpp"

namespace pestle::python {

using Bytes = nb::ndarray<nb::numpy, std::uint8_t, nb::ndim<1>>;

inline Bytes as_bytes(const PackedWeights& weights) {
    const nb::capsule owner(new PackedWeights(weights),
                            [](void* kept) noexcept { delete static_cast<PackedWeights*>(kept); });
    return {const_cast<void*>(weights.data()), {weights.size()}, owner};
}

/// Packed weights and the array that keeps them alive.
struct Packed {
    explicit Packed(Array given) : bytes(std::move(given)), weights(view(bytes)) {}
    explicit Packed(nb::handle object) : Packed(Array(object, "the packed weights")) {}

    static PackedWeights view(Array& bytes) {
        const Index size = bytes.axes() == 1 ? bytes.shape()[0] : 0;
        return PackedWeights::view(bytes.elements<std::uint8_t>(size),
                                   static_cast<std::size_t>(size));
    }

    Array bytes;
    PackedWeights weights;
};

}  // namespace pestle::python
