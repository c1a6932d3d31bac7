// The threaded walk over a matrix that the element-wise operations share.
#pragma once

#include "pestle/array.hpp"
#include "pestle/quantize.hpp"
#include "quantize/copy.hpp"
#include "runtime/parallel.hpp"

namespace pestle {

/// A part of a matrix small enough for the first-level cache.
struct Patch {
    static constexpr Index kElements = 4096;

    Index row;
    Index col;
    Index rows;
    Index cols;

    template <class Void>
    [[nodiscard]] MatrixView<Void> of(const MatrixView<Void>& matrix) const {
        return matrix.block(row, col, rows, cols);
    }
};

/// A stage for one patch.
class PatchBuffer : public Stage {
public:
    PatchBuffer() : Stage(bytes_) {}
    PatchBuffer(const PatchBuffer&) = delete;
    PatchBuffer& operator=(const PatchBuffer&) = delete;

private:
    alignas(kCacheLine) std::byte bytes_[Patch::kElements * 4];
};

/// Cuts a source and a target of one shape into patches that no block boundary cuts unevenly: a
/// patch's columns either lie within one block, or start where a block does.
class Sweep {
public:
    /// Reshapes `source` and `target` where that gives longer runs and the blocks allow it.
    Sweep(ConstMatrix& source, Matrix& target, Granularity granularity);

    [[nodiscard]] Index group() const { return block_cols_; }

    /// The number of the block that holds the first element in row `row` of `patch`.
    [[nodiscard]] Index block_at(const Patch& patch, Index row) const {
        const Index down = block_rows_ == 1 ? patch.row + row : (patch.row + row) / block_rows_;
        return down * blocks_across_ + patch.col / block_cols_;
    }

    [[nodiscard]] bool is_one_block() const { return block_rows_ == rows_ && block_cols_ == cols_; }

    /// Whether each block lies within one patch.
    [[nodiscard]] bool keeps_blocks_whole() const {
        return block_rows_ == 1 && block_cols_ <= width_;
    }

    [[nodiscard]] Team team(Executor* executor) const {
        constexpr double kNsPerElement = 0.04;
        return {executor, kNsPerElement * static_cast<double>(rows_ * cols_)};
    }

    /// Calls `body(patch, worker)` for every patch.
    template <class Body>
    void run(const Team& team, const Body& body) const {
        const Index patches = ceil_div(rows_, height_) * patches_across_;
        const Index per_task = ceil_div(patches, Index{16} * team.size());
        team.for_each(ceil_div(patches, per_task), [&](Index task, int worker) {
            for (Index i = task * per_task; i < lesser(patches, (task + 1) * per_task); ++i) {
                if (const Patch part = patch(i); part.cols > 0) body(part, worker);
            }
        });
    }

private:
    [[nodiscard]] Patch patch(Index number) const;

    Index rows_;
    Index cols_;
    Index block_rows_;
    Index block_cols_;
    Index blocks_across_;
    Index height_;
    Index width_;
    Index patches_per_block_;  ///< Across; 1 unless a block is wider than a patch.
    Index patches_across_;
};

}  // namespace pestle
