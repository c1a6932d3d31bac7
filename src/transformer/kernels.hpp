// The attention kernel.
#pragma once

#include "runtime/arithmetic.hpp"

namespace pestle {

/// The most queries that share a pass over the keys, and the keys whose scores exist at one time.
inline constexpr Index kMostQueries = 64;
inline constexpr Index kKeysAtOnce = 64;

/// Some queries of one head in one sequence. Pointers are to the sequence's first token.
struct HeadTask {
    const float* queries;
    const float* keys;
    const float* values;
    Index stride;
    float* out;
    Index out_stride;

    Index length;
    Index begin;
    Index end;
    Index depth;
    float scale;
    bool causal;
    float* memory;  ///< `attention_floats(depth)` of them.
};

PESTLE_INLINE constexpr Index attention_floats(Index depth) {
    return (2 * round_up(depth, 16) + kKeysAtOnce) * kMostQueries;
}

struct TransformerKernels {
    void (*attend)(const HeadTask& task);
};

}  // namespace pestle
