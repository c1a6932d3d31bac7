// Offsets that have been checked, and the sharing of their segments among threads.
#pragma once

#include <string>

#include "jagged/kernels.hpp"
#include "runtime/checks.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace pestle {

/// Marks indices as lengths rather than offsets.
struct Lengths {
    ConstIndices values;
};

/// A 64-bit copy of some offsets, which nothing can change between their check and their use.
class Segments {
public:
    /// Checks that `offsets` rise from 0 to `total`. `owner(position)` names what a bad one is part
    /// of.
    template <class Owner>
    Segments(const Check& check, ConstIndices offsets, Index total, const Owner& owner)
        : Segments(check, offsets) {
        if (const Index flaw = first_flaw(total); flaw >= 0)
            refuse(check, owner(flaw), flaw, total);
    }
    Segments(const Check& check, ConstIndices offsets, Index total)
        : Segments(check, offsets, total, [](Index /*position*/) { return "offsets"; }) {}
    Segments(const Check& check, Lengths lengths, Index total);

    [[nodiscard]] const Index* offsets() const { return offsets_; }
    [[nodiscard]] Index count() const { return count_; }
    [[nodiscard]] Index total() const { return offsets_[count_]; }
    [[nodiscard]] Index start(Index segment) const { return offsets_[segment]; }
    [[nodiscard]] Index length(Index segment) const {
        return offsets_[segment + 1] - offsets_[segment];
    }
    [[nodiscard]] Index longest() const;
    /// For offsets, the bitwise OR of the lengths, which is at least the longest and costs nothing.
    [[nodiscard]] Index length_bits() const { return length_bits_; }

    /// Cuts the `count` segments from `first` on into `parts` of like cost, and returns the segment
    /// that starts part number `part`. A row costs 1, and a segment `overhead`, at least 1, more.
    [[nodiscard]] Index cut(Index first, Index count, Index overhead, Index part,
                            Index parts) const;

    /// What it takes one core to do a row, and a segment apart from its rows.
    struct Cost {
        double row_ns;
        double segment_ns;
    };

    [[nodiscard]] Team team(Executor* executor, Cost cost) const {
        return {executor, cost.row_ns * static_cast<double>(total()) +
                              cost.segment_ns * static_cast<double>(count_)};
    }

    /// Calls `body(run, worker)` for runs that together hold each segment once.
    template <class Body>
    void share(const Team& team, Cost cost, const Body& body) const {
        constexpr Index kTasksPerWorker = 4;
        if (team.size() == 1) return body(SegmentRun{offsets_, 0, count_}, 0);
        const Index tasks = kTasksPerWorker * team.size();
        const Index overhead = 1 + static_cast<Index>(cost.segment_ns / (cost.row_ns + 0.01));
        team.for_each(tasks, [&](Index task, int worker) {
            body(SegmentRun{offsets_, cut(0, count_, overhead, task, tasks),
                            cut(0, count_, overhead, task + 1, tasks)},
                 worker);
        });
    }

    /// Calls `body(run)` likewise.
    template <class Body>
    void for_each_run(Executor* executor, Cost cost, const Body& body) const {
        share(team(executor, cost), cost,
              [&](const SegmentRun& run, int /*worker*/) { body(run); });
    }

private:
    Segments(const Check& check, ConstIndices offsets);

    /// The position of the first offset that is wrong, or -1.
    [[nodiscard]] Index first_flaw(Index total) const;
    [[noreturn]] void refuse(const Check& check, const std::string& owner, Index flaw,
                             Index total) const;

    Index count_;
    Index length_bits_ = INT64_MAX;
    Scratch memory_;
    Index* offsets_ = memory_.as<Index>();
};

/// Writes the inclusive sums of `lengths`, in their type, or throws.
void sum_lengths(const Check& check, ConstIndices lengths, void* sums);

}  // namespace pestle
