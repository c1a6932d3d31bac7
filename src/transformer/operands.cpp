#include "transformer/operands.hpp"

#include <cmath>

namespace pestle {
namespace {

void check_row(const Check& check, const char* name, const ConstMatrix& row, Index size) {
    if (row.rows == 0 && row.cols == 0) return;
    check.input(name, row);
    check.floats(name, row.dtype);
    check.shape(name, row, 1, size);
}

void check_projection(const Check& check, const char* name, const Projection& projection,
                      Index outputs, Index inputs) {
    const PackedWeights& weights = projection.weights;
    check.that(
        weights.outputs() == outputs && weights.inputs() == inputs && outputs > 0 && inputs > 0,
        "the ", name, " weights are ", weights.outputs(), " x ", weights.inputs(), "; expected ",
        outputs, " x ", inputs, ", and no side of 0");
    check_row(check, "a bias", projection.bias, outputs);
}

void check_norm(const Check& check, const Norm& norm, Index width) {
    check.that(norm.kind <= NormKind::rms, "the kind of a norm is unknown");
    check.that(norm.epsilon >= 0, "a norm's epsilon is ", norm.epsilon, "; expected at least 0");
    check_row(check, "a norm's weight", norm.weight, width);
    check_row(check, "a norm's bias", norm.bias, width);
}

void check_attention(const Check& check, const Attention& attention, Index width) {
    const Index inner = inner_width(attention);
    check.that(attention.heads >= 1 && inner % attention.heads == 0, "there are ", attention.heads,
               " heads; expected a divisor of ", inner);
    check.that(attention.key.has_value() == attention.value.has_value(),
               "only one of key and value is given; expected both or neither");
    check.that(std::isfinite(attention.scale.value_or(1)),
               "the scale is not finite; expected a number");
    check_projection(check, "output", attention.output, width, inner);
    check_projection(check, "query", attention.query, attention.key ? inner : 3 * inner, width);
    if (attention.key) check_projection(check, "key", *attention.key, inner, width);
    if (attention.value) check_projection(check, "value", *attention.value, inner, width);
}

}  // namespace

Index check_feed_forward(const Check& check, const FeedForward& part, Index inputs) {
    const Index hidden = part.up.weights.outputs();
    const Index outputs = part.down.weights.outputs();
    check.that(part.activation <= Activation::silu, "the activation is unknown");
    check_projection(check, "up", part.up, hidden, inputs);
    if (part.gate) check_projection(check, "gate", *part.gate, hidden, inputs);
    check_projection(check, "down", part.down, outputs, hidden);
    return outputs;
}

void check_block(const Check& check, const Block& block, Index number, Index width) {
    try {
        constexpr Check bare("");
        check_attention(bare, block.attention, width);
        const Index outputs = check_feed_forward(bare, block.feed_forward, width);
        bare.that(outputs == width, "the feed-forward part has ", outputs, " outputs; expected ",
                  width);
        check_norm(bare, block.attention_norm, width);
        check_norm(bare, block.feed_forward_norm, width);
    } catch (const std::invalid_argument& error) {
        check.refuse("block ", number, error.what());
    }
}

}  // namespace pestle
