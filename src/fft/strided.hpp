// A checked tensor, with strides in bytes.
#pragma once

#include "pestle/fft.hpp"
#include "runtime/checks.hpp"

namespace pestle::fft {

inline constexpr int kMostAxes = 64;

struct Strided {
    Strided(const Check& check, const char* name, const ConstTensor& given);

    /// Makes the strides those of a dense array, and returns its size in bytes.
    Index make_dense();
    /// No two elements share an address.
    void check_output(const Check& check, const char* name) const;
    [[nodiscard]] Index element_bytes() const { return size_of(dtype) * (is_complex ? 2 : 1); }

    std::byte* data;
    DType dtype;
    bool is_complex;
    bool is_empty = false;
    /// The stretch of memory that it spans, in bytes from `data`.
    Index begin = 0;
    Index end = 0;
    int axes;
    Index shape[kMostAxes];
    Index strides[kMostAxes];
};

}  // namespace pestle::fft
