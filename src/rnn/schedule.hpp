// The frames of a batch, without its padding.
//
// Sequences take slots from the longest to the shortest, so the ones that have a frame at a step
// are always the first. Frames are numbered by step, and then by slot. A mask only changes which
// row of the caller's arrays each frame is.
#pragma once

#include <vector>

#include "pestle/recurrent.hpp"
#include "runtime/checks.hpp"

namespace pestle {

/// Checks all but the values in the arrays.
void check_sequences(const Check& check, const Sequences& sequences, Index rows);

class Schedule {
public:
    /// For sequences that have passed that check.
    Schedule(const Check& check, const Sequences& sequences, Index rows);

    [[nodiscard]] Index slots() const { return slots_; }
    [[nodiscard]] Index steps() const { return std::ssize(starts_) - 1; }
    [[nodiscard]] Index frames() const { return starts_.back(); }
    [[nodiscard]] Index first_frame(Index step) const { return starts_.data()[step]; }
    [[nodiscard]] Index active(Index step) const {
        return first_frame(step + 1) - first_frame(step);
    }

    [[nodiscard]] Index length(Index slot) const;
    [[nodiscard]] Index sequence(Index slot) const {
        return order_.empty() ? slot : order_.data()[slot];
    }

    /// The caller's row of each frame. Null if they are the same.
    [[nodiscard]] const Index* rows() const { return rows_.empty() ? nullptr : rows_.data(); }
    /// The caller's rows that are no frame.
    [[nodiscard]] const std::vector<Index>& padding() const { return padding_; }

private:
    void read_batch_sizes(const Check& check, ConstIndices sizes, Index rows);
    template <class IsFrame>
    void arrange(Index times, bool batch_first, const IsFrame& is_frame);

    Index slots_;
    std::vector<Index> starts_;
    std::vector<Index> order_;
    std::vector<Index> rows_;
    std::vector<Index> padding_;
};

/// Dense float32 rows, as the frames of a Schedule.
template <class Void>
struct Frames {
    MatrixView<Void> values;
    const Index* rows = nullptr;

    [[nodiscard]] auto* at(Index frame, Index column = 0) const {
        return values.at(rows != nullptr ? rows[frame] : frame, column);
    }
};

}  // namespace pestle
