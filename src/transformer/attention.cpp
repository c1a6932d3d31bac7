#include "transformer/attention.hpp"

#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace pestle {

SelfAttention::SelfAttention(std::span<const Index> offsets, bool causal) : causal_(causal) {
    constexpr Index kQueries = 6 * kMostQueries;
    for (std::size_t i = 1; i < offsets.size(); ++i) {
        const Index length = offsets[i] - offsets[i - 1];
        for (Index begin = 0; begin < length; begin += kQueries)
            pieces_.push_back({offsets[i - 1], length, begin, lesser(begin + kQueries, length)});
        scores_ += static_cast<double>(length) * static_cast<double>(length + 16);
    }
}

void SelfAttention::run(const KernelTable& table, const ConstMatrix& projected, Index heads,
                        float scale, const Matrix& out, Executor* executor) const {
    constexpr double kNsPerProduct = 0.02;
    const Index depth = out.cols / heads;
    const Team team(executor, kNsPerProduct * 2 * scores_ * static_cast<double>(out.cols));
    const WorkerScratch memory(team.size(), 4 * attention_floats(depth));
    team.for_each(std::ssize(pieces_) * heads, [&](Index task, int worker) {
        const Piece& piece = pieces_[static_cast<std::size_t>(task / heads)];
        const Index column = task % heads * depth;
        const auto* queries =
            reinterpret_cast<const float*>(projected.at(piece.first_token, column));
        table.transformer.attend({queries, queries + out.cols, queries + 2 * out.cols,
                                  projected.row_stride,
                                  reinterpret_cast<float*>(out.at(piece.first_token, column)),
                                  out.row_stride, piece.length, piece.begin, piece.end, depth,
                                  scale, causal_, memory.of<float>(worker)});
    });
}

}  // namespace pestle
