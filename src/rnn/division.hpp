// How the recurrences of one layer are shared among workers.
//
// A chain is one direction of a slice of the slots, and needs nothing from another. Workers that
// are left over split each chain's cells into parts, keep those weights in their caches, and meet
// after every step. No sum depends on either split.
#pragma once

#include <vector>

#include "rnn/product.hpp"
#include "rnn/schedule.hpp"
#include "runtime/lockstep.hpp"
#include "runtime/memory.hpp"

namespace pestle {

struct Chain {
    Index number;
    int direction;
    Index first_slot;
    Index slots;
    Index steps;
};

/// Some columns.
struct Span {
    Index first;
    Index count;
};

class Division {
public:
    /// `step` are the weights that each step multiplies, and parts have whole `granule`s of cells.
    Division(const KernelTable& table, const Network& network, const Schedule& schedule,
             const Layout& step, double other_ns, Index granule, Executor* executor);

    [[nodiscard]] Index chains() const { return directions_ * slices_; }
    [[nodiscard]] Chain chain(Index number) const;
    [[nodiscard]] Index most_slots() const { return ceil_div(schedule_.slots(), slices_); }

    /// How many of a chain's slots have a frame at a step.
    [[nodiscard]] Index active(const Chain& chain, Index step) const {
        return lesser(schedule_.active(step) - chain.first_slot, chain.slots);
    }

    /// A part's share of `count` columns, in whole `granule`s but for the last.
    [[nodiscard]] Span share(Index count, Index granule, int part) const {
        if (parts_ == 1) return {0, count};
        const Index granules = ceil_div(count, granule);
        const Index first = granules * part / parts_ * granule;
        return {first, lesser(granules * (part + 1) / parts_ * granule, count) - first};
    }

    /// Calls `body(chain, lockstep, memory)` for each part of each chain.
    template <class Body>
    void run(Index worker_bytes, const Body& body) const {
        const WorkerScratch memory(team_.size(), worker_bytes);
        std::vector<Lockstep::Part> parts(
            static_cast<std::size_t>(parts_ > 1 ? chains() * parts_ : 0));
        team_.for_each(chains() * parts_, [&](Index task, int worker) {
            const Index number = task / parts_;
            body(chain(number),
                 Lockstep(parts_ > 1 ? parts.data() + number * parts_ : nullptr, parts_,
                          static_cast<int>(task % parts_)),
                 memory.of(worker));
        });
    }

private:
    const Schedule& schedule_;
    int directions_;
    Index slices_;
    double step_ns_;
    Team team_;
    int parts_ = 1;
};

/// The stride of rows of `columns` floats: an odd number of cache lines, which spreads them over
/// the sets of a cache.
constexpr Index spread_stride(Index columns) {
    return round_up(columns, kCacheLine / 4) | kCacheLine / 4;
}

/// Lays out what a layer keeps for one call: once without memory, to find its size, and then in it.
class Placement {
public:
    explicit Placement(std::byte* memory) : memory_(memory) {}

    Matrix add(Index rows, Index columns) {
        const Index offset = parts_.add<float>(rows * spread_stride(columns));
        return {memory_ != nullptr ? memory_ + offset : nullptr, DType::float32, rows, columns,
                spread_stride(columns)};
    }
    void add(StepWeights& weights, const KernelTable& table, Executor* executor) {
        const Index offset = parts_.add(weights.bytes());
        if (memory_ != nullptr) weights.prepare(table, memory_ + offset, executor);
    }

    [[nodiscard]] Index size() const { return parts_.size(); }

private:
    std::byte* memory_;
    Arrangement parts_;
};

/// Copies the state of one layer and direction from the caller's rows into slots, with zeros for
/// what is absent and for the rest of each slot's stride.
void load_state(const KernelTable& table, const Schedule& schedule, const ConstMatrix& given,
                Index index, const Matrix& slots);

/// The reverse, for one slot.
void store_state(const KernelTable& table, const Schedule& schedule, const ConstMatrix& slots,
                 Index slot, const Matrix& given, Index index);

}  // namespace pestle
