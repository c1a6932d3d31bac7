// The checks on the parts of a transformer.
#pragma once

#include "pestle/transformer.hpp"
#include "runtime/checks.hpp"

namespace pestle {

/// Returns the number of outputs.
Index check_feed_forward(const Check& check, const FeedForward& part, Index inputs);

void check_block(const Check& check, const Block& block, Index number, Index width);

/// The width of the queries, which is also that of the keys and of the values.
inline Index inner_width(const Attention& attention) {
    return attention.output.weights.inputs();
}

}  // namespace pestle
