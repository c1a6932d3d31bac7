// The kernels of Fourier transforms, for one precision.
//
// Butterflies work on lanes: each lane of a vector has a line of its own, so no pass shuffles. A
// group holds as many lines as there are lanes, with one vector for each of a line's numbers; a
// complex element thus has a vector of real parts and then one of imaginary parts. Tables hold
// plain complex numbers.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/arithmetic.hpp"

namespace pestle::fft {

/// Larger prime factors go through a convolution.
inline constexpr Index kLargestRadix = 127;

/// Lines in the caller's memory. Strides are in bytes.
struct Lines {
    std::byte* first;
    Index count;
    Index line_stride;
    Index length;
    Index stride;
    bool is_complex;
};

/// Groups of lines in a worker's memory.
struct Groups {
    std::byte* first;
    Index count;
    Index stride;
};

/// One pass of decimation in frequency, over blocks of radix * span elements.
struct Pass {
    Index radix;
    Index span;
    const void* twiddles;  ///< radix - 1 for each position in a span but the first.
    const void* roots;     ///< All those of an odd radix.
};

/// A forward transform in place, which leaves element k of the result at `order[k]`. The inverse is
/// the same with another order.
struct Passes {
    Index length;
    const Pass* first;
    const Pass* end;
    const std::int32_t* order;  ///< Followed by zeros, up to a whole vector.
};

/// The step between the two stages of a long line, which is taken as a matrix. The tables have
/// whole vectors of elements for each group of columns.
struct Twist {
    const std::int32_t* order;
    Index first_column;
    const void* fine;    ///< The roots, as groups. With `coarse`, only those of the first group...
    const void* coarse;  ///< ...and here the plain numbers that turn them into each other group's.
};

/// Between the transform of 2 * half reals, and that of the same numbers as `half` complex ones.
struct Untangling {
    Index half;
    const void* roots;  ///< i times those of 2 * half, up to a vector past half / 2.
    bool to_spectrum;   ///< The result then lacks a factor of 1/2.
};

struct Kernels {
    int lanes;

    /// Fills `numbers` vectors of each group, with zeros after the lines' ends.
    void (*load)(const Lines& lines, Index numbers, const Groups& groups);
    /// `order` says where each pair of numbers is; null for in order.
    void (*store)(const Groups& groups, const std::int32_t* order, double scale,
                  const Lines& lines);
    void (*transform)(const Passes& passes, const Groups& groups);
    /// Multiplies the columns in `groups`, and writes them as the elements of the lines in `rows`.
    void (*twist)(const Groups& groups, const Twist& twist, const Groups& rows);

    // These work on one group.
    /// `order` is that of the half-length transform, on the way to a spectrum.
    void (*untangle)(const Untangling& job, const std::byte* source, const std::int32_t* order,
                     std::byte* target);
    /// Makes `length` reals complex, in place.
    void (*add_zero_parts)(std::byte* group, Index length);
    /// Completes a spectrum of odd `length` from its first half.
    void (*mirror)(std::byte* group, Index length);
    void (*take_real_parts)(const std::byte* source, const std::int32_t* order, Index length,
                            std::byte* target);
    /// Multiplies each vector by one number.
    void (*weigh)(std::byte* group, const void* weights, Index count);

    // These work on one dense complex line.
    /// `source` has half + 1 elements, as will `target`. `half` is at least twice the lanes.
    void (*untangle_line)(const Untangling& job, const std::byte* source, double scale,
                          std::byte* target);
    /// `target` may be `a`.
    void (*multiply)(const std::byte* a, const std::byte* b, Index length, double scale,
                     std::byte* target);
};

/// A run of frequencies, and where their weights start.
struct Band {
    Index first;
    Index count;
    Index weights;
};

/// From one group of float32 spectra to features.
struct FeatureJob {
    const std::byte* spectra;
    const std::int32_t* order;  ///< Null for in order.
    Index frequencies;
    float scale;
    bool is_power;
    const Band* bands;  ///< Null to keep the frequencies.
    Index band_count;
    const float* weights;
    float log_scale;
    float floor;
    std::byte* levels;  ///< Room for a vector for each frequency, if there are bands.
    std::byte* out;
};

using FeatureKernel = void (*)(const FeatureJob& job);

}  // namespace pestle::fft
