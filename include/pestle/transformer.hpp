// Transformer blocks. Between their products, values are float32.
#pragma once

#include <cstdint>
#include <optional>

#include "pestle/array.hpp"
#include "pestle/export.h"
#include "pestle/linear.hpp"

namespace pestle {

/// x * weights^T + bias. The bias is empty or a row of any float type.
struct Projection {
    PackedWeights weights;
    ConstMatrix bias{};
};

/// down(activation(up(x))), or with a gate down(activation(gate(x)) * up(x)).
struct FeedForward {
    Projection up;
    Projection down;
    Activation activation = Activation::gelu;
    std::optional<Projection> gate{};
};

/// Multi-head self-attention.
struct Attention {
    /// Without `key` and `value`, this gives all three, side by side. Separate ones also run as one
    /// product if they have the same format and balance, as the parts of one matrix do.
    Projection query;
    Projection output;
    std::int64_t heads = 1;
    std::optional<Projection> key{};
    std::optional<Projection> value{};
    /// Multiplies the scores. By default it is 1 / sqrt(the size of a head).
    std::optional<float> scale{};
};

enum class NormKind : std::uint8_t { layer, rms };

/// The weight and the bias are each empty or a row of any float type.
struct Norm {
    ConstMatrix weight{};
    ConstMatrix bias{};
    float epsilon = 1e-5F;
    NormKind kind = NormKind::layer;
};

/// Each of the two parts is x = norm(x + part(x)), or if `norm_first` x = x + part(norm(x)).
struct Block {
    Attention attention;
    Norm attention_norm;
    FeedForward feed_forward;
    Norm feed_forward_norm;
    bool norm_first = false;
};

struct TransformerOptions {
    /// Cut the rows into sequences, rising from 0 to their number. If empty, there is one sequence.
    ConstIndices offsets{};
    /// If not empty, a row of uint8 with a 0 for each row of x that is padding. No work is spent on
    /// those, and their output is zero.
    ConstMatrix mask{};
    /// Whether a token attends only to itself and those before it.
    bool causal = false;
    Executor* executor = nullptr;
};

/// Runs `count` blocks, one after another, on the tokens that are the rows of the float matrix `x`.
/// `y` has the same shape, and may be `x`.
PESTLE_EXPORT void transformer(const Block* blocks, std::int64_t count, const ConstMatrix& x,
                               const Matrix& y, const TransformerOptions& options = {});

/// `x` and `y` are float matrices that do not overlap.
PESTLE_EXPORT void feed_forward(const FeedForward& part, const ConstMatrix& x, const Matrix& y,
                                Executor* executor = nullptr);

}  // namespace pestle
