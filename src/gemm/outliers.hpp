// Which values of an input row are left out of its codes, on CPUs and GPUs alike.
//
// A row's codes span its least and greatest value, unless a few values dwarf the rest. Then the
// codes span the rest, and what those few exceed it by is listed and multiplied in float. To tell,
// the row is dealt into kClasses classes by position, whatever the vector width, so every CPU
// decides alike.
#pragma once

#include "runtime/arithmetic.hpp"

namespace pestle {

inline constexpr int kClasses = 16;
inline constexpr int kMaxOutliers = 32;

/// Shorter rows have too few values in a class for its peak to mean anything.
inline constexpr Index kShortestSplitRow = 128;
/// A row is split if its peak is this many times the median of its classes' peaks...
inline constexpr float kSplitRatio = 4.0F;
/// ...and its codes then reach this many times that median.
inline constexpr float kBulkRatio = 1.5F;

/// The part of an input value that lies outside the range of its row's codes.
struct Outlier {
    std::int32_t k;
    float excess;
};

}  // namespace pestle
