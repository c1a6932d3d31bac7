// The arguments of a transform, checked but for their addresses.
#pragma once

#include "fft/axis.hpp"
#include "fft/strided.hpp"

namespace pestle::fft {

class Problem {
public:
    Problem(const ConstTensor& x, const Tensor& y, const Options& options);

    /// Checks the addresses, and returns the one to read.
    const std::byte* check_places(const void* x,
                                  const void* y) const;  // NOLINT(modernize-use-nodiscard)

    Strided in;
    Strided out;
    Kind kind;
    bool is_inverse;
    Index count;  ///< Of the axes to transform. The last is the real one, if there is one.
    int axes[kMostAxes];
    Index lengths[kMostAxes];
    double scale;

private:
    bool is_alike_;
};

}  // namespace pestle::fft
