// The transform along one axis of an array, on threads.
#pragma once

#include "fft/axis.hpp"
#include "fft/strided.hpp"

namespace pestle::fft {

/// The axes that a sweep does not transform, with as many merged as their strides allow.
class Batch {
public:
    struct Dimension {
        Index size;
        Index in_stride;
        Index out_stride;
    };

    Batch(const Strided& in, const Strided& out, int axis, Index lanes);

    /// Moves `in` and `out` on to one position of the outer axes.
    void advance(Index position, Lines& in, Lines& out) const;

    Dimension inner{1, 0, 0};  ///< Its lines share the lanes.
    Index outer_size = 1;

private:
    Dimension outer_[kMostAxes];
    Index count_ = 0;
};

/// Covers the part where both arrays exist along the other axes. It keeps no address.
class Sweep {
public:
    Sweep(const Strided& in, const Strided& out, int axis, const Spec& spec, Kind kind,
          double scale);

    void run(const std::byte* in, std::byte* out, Executor* executor) const;

private:
    void run_tasks(Index begin, Index end, const std::byte* in, std::byte* out, std::byte* memory,
                   const Team& team) const;

    Batch batch_;
    Lines source_;
    Lines target_;
    Axis axis_;
    double scale_;
    Index blocks_;
    Index tasks_;
    double line_ns_;
    Index work_bytes_;  ///< For a worker that shares no line.
};

}  // namespace pestle::fft
