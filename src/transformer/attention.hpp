// Self-attention over many sequences and heads.
#pragma once

#include <span>
#include <vector>

#include "pestle/runtime.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle {

class SelfAttention {
public:
    /// `offsets` cut the tokens into sequences.
    SelfAttention(std::span<const Index> offsets, bool causal);

    /// Each dense float32 row of `projected` has a token's queries, keys and values side by side.
    void run(const KernelTable& table, const ConstMatrix& projected, Index heads, float scale,
             const Matrix& out, Executor* executor) const;

private:
    /// Some queries of one sequence.
    struct Piece {
        Index first_token;
        Index length;
        Index begin;
        Index end;
    };

    std::vector<Piece> pieces_;
    double scores_ = 0;  ///< For each head.
    bool causal_;
};

}  // namespace pestle
