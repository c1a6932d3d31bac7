#include "rnn/schedule.hpp"

#include <algorithm>
#include <numeric>

namespace pestle {

void check_sequences(const Check& check, const Sequences& sequences, Index rows) {
    const auto& [count, batch_first, lengths, mask, batch_sizes] = sequences;
    check.that(is_below(count, INT32_MAX) && rows < INT32_MAX, "there are ", count,
               " sequences and ", rows, " rows; expected fewer than 2^31 of each");
    check.that(int{lengths.size != 0} + int{is_given(mask)} + int{batch_sizes.size != 0} <= 1,
               "there are two of lengths, mask and batch_sizes; expected at most one");
    check.that(batch_sizes.size != 0 || rows / greater(count, 1) * count == rows, "x has ", rows,
               " rows; expected the same number for each of ", count, " sequences");
    if (lengths.size != 0) check.indices("lengths", lengths, count);
    if (is_given(mask) && count > 0) {
        check.input("the mask", mask);
        check.type("the mask", mask.dtype, mask.dtype == DType::uint8, "uint8");
        check.shape("the mask", mask, 1, rows);
    }
}

Schedule::Schedule(const Check& check, const Sequences& sequences, Index rows)
    : slots_(sequences.count) {
    const auto& [count, batch_first, lengths, mask, batch_sizes] = sequences;
    if (batch_sizes.size != 0) {
        read_batch_sizes(check, batch_sizes, rows);
        return;
    }
    const Index times = rows / greater(count, 1);
    if (lengths.size != 0) {
        for (Index n = 0; n < count; ++n)
            check.that(is_below(lengths[n], times + 1), "lengths has the value ", lengths[n],
                       " at position ", n, "; expected 0 to ", times);
        arrange(times, batch_first, [&](Index time, Index sequence, Index /*row*/) {
            return time < sequences.lengths[sequence];
        });
    } else if (is_given(mask) && count > 0) {
        arrange(times, batch_first, [&](Index /*time*/, Index /*sequence*/, Index row) {
            return *sequences.mask.at(0, row) != std::byte{0};
        });
    } else if (batch_first && count > 1 && times > 1) {
        arrange(times, true,
                [](Index /*time*/, Index /*sequence*/, Index /*row*/) { return true; });
    } else {
        starts_.resize(static_cast<std::size_t>(times + 1));
        for (Index step = 0; step <= times; ++step) starts_.data()[step] = step * count;
    }
}

Index Schedule::length(Index slot) const {
    // Steps with more than `slot` active slots come first.
    Index low = 0;
    for (Index high = steps(); low < high;) {
        const Index middle = std::midpoint(low, high);
        active(middle) > slot ? low = middle + 1 : high = middle;
    }
    return low;
}

void Schedule::read_batch_sizes(const Check& check, ConstIndices sizes, Index rows) {
    check.indices("batch_sizes", sizes);
    starts_.assign(1, 0);
    for (Index step = 0, most = slots_; step < sizes.size; most = sizes[step++]) {
        check.that(sizes[step] >= 1 && sizes[step] <= most, "batch_sizes has the value ",
                   sizes[step], " at position ", step, "; expected 1 to ", most);
        starts_.push_back(starts_.back() + sizes[step]);
    }
    check.that(frames() == rows, "batch_sizes adds up to ", frames(), "; expected the ", rows,
               " rows of x");
}

template <class IsFrame>
void Schedule::arrange(Index times, bool batch_first, const IsFrame& is_frame) {
    const auto for_each_row = [&](Index sequence, auto body) {
        for (Index time = 0; time < times; ++time) {
            const Index row = batch_first ? sequence * times + time : time * slots_ + sequence;
            body(row, is_frame(time, sequence, row));
        }
    };
    std::vector<Index> lengths(static_cast<std::size_t>(slots_));
    starts_.assign(static_cast<std::size_t>(times + 1), 0);
    for (Index sequence = 0; sequence < slots_; ++sequence) {
        for_each_row(sequence, [&](Index row, bool counts) {
            if (!counts) return padding_.push_back(row);
            ++starts_.data()[++lengths.data()[sequence]];
        });
    }
    starts_.resize(static_cast<std::size_t>(std::ranges::max(lengths) + 1));
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());

    order_.resize(lengths.size());
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::sort(
        order_, {}, [&](Index sequence) { return std::pair(-lengths.data()[sequence], sequence); });
    rows_.resize(static_cast<std::size_t>(frames()));
    for (Index slot = 0; slot < slots_; ++slot) {
        for_each_row(sequence(slot), [&, step = Index{0}](Index row, bool counts) mutable {
            if (counts) rows_.data()[first_frame(step++) + slot] = row;
        });
    }
}

}  // namespace pestle
