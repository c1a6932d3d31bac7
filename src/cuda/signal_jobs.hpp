// The arguments of the kernels around cuFFT.
#pragma once

#include "cuda/jobs.hpp"

namespace pestle::cuda {

/// Copies between strided arrays, with a thread for each element. The variant is whether the
/// numbers are float64.
struct RearrangeJob {
    PESTLE_JOB(RearrangeJob, signal_kernels, 2);
    static constexpr int kMostAxes = 64;

    struct Axis {
        Index size;
        Index source_size;  ///< Past it, the source has zeros.
        Index source_stride;
        Index target_stride;
    };

    const std::byte* source;
    std::byte* target;
    bool is_source_complex;
    bool is_target_complex;
    double scale;
    double imaginary_scale;
    /// If not 0, the first axis is half the spectrum of so many real numbers, and so has real ends.
    Index real_length;
    Index elements;
    int axis_count;
    Axis axes[kMostAxes];  ///< From the innermost.
};

/// Between signals and their dense [signal][frame][length] frames. The variant is 2 * direction +
/// whether the numbers are float64.
struct FramingJob {
    enum Direction : std::uint8_t { kCut, kOverlap };
    PESTLE_JOB(FramingJob, signal_kernels, 4);

    std::byte* samples;
    Index stride;
    Index signals;
    Index sample_count;
    void* frames;
    Index frame_count;
    Index length;
    Index hop;
    Index margin;
    bool reflects;
    const void* window;  ///< Null for ones.
    Index window_length;
};

/// From spectra to levels, and from the levels of bands to features.
struct FeatureJob {
    enum Stage : std::uint8_t { kLevels, kFeatures };
    PESTLE_JOB(FeatureJob, signal_kernels, 2);

    const float* source;  ///< Dense, as [signal][frame][row].
    std::byte* target;
    Index shape[3];  ///< [signals, rows, frames].
    Index strides[3];
    bool is_power;
    float log_scale;
    float floor;
};

}  // namespace pestle::cuda
