// Phases that follow one another, each in parts that may run at once.
#pragma once

#include <atomic>
#include <thread>

#include "runtime/arithmetic.hpp"

namespace pestle {

/// Each worker keeps to its own part from phase to phase, so that the part's data stays in its
/// cache. It waits only for parts that somebody is running, and runs any that nobody has claimed,
/// so workers may come late or never.
class Lockstep {
public:
    /// Counts of phases. Others watch `done`, and leave the line of `claimed` to its owner.
    struct Part {
        alignas(2 * kCacheLine) std::atomic<Index> claimed = 0;
        alignas(2 * kCacheLine) std::atomic<Index> done = 0;
    };

    Lockstep(Part* parts, int count, int own) : parts_(parts), count_(count), own_(own) {}

    /// Together with the other workers, calls `body(phase, part)` once for each phase and part.
    template <class Body>
    void run(Index phases, const Body& body) const {
        if (count_ == 1) {
            for (Index phase = 0; phase < phases; ++phase) body(phase, 0);
            return;
        }
        bool is_covering = false;
        for (Index phase = 0; phase < phases; ++phase) {
            const auto attempt = [&](int number) {
                Part& part = parts_[number];
                Index expected = phase;
                if (part.claimed.load(std::memory_order_relaxed) != phase ||
                    !part.claimed.compare_exchange_strong(expected, phase + 1))
                    return false;
                body(phase, number);
                part.done.store(phase + 1, std::memory_order_release);
                return true;
            };
            const auto cover = [&] {
                is_covering = false;
                for (int n = 1; n < count_; ++n) is_covering |= attempt((own_ + n) % count_);
            };
            attempt(own_);
            if (is_covering) cover();
            for (Index number = 0, spins = 0; number < count_; ++number) {
                while (parts_[number].done.load(std::memory_order_acquire) <= phase) {
                    if (++spins == kPatience) cover();
                    spins > kLongWait ? std::this_thread::yield() : spin_pause();
                }
            }
        }
    }

private:
    /// In turns of a spin loop. A worker that is present claims its part well within the first.
    static constexpr Index kPatience = 128;
    static constexpr Index kLongWait = 8192;

    Part* parts_;
    int count_;
    int own_;
};

}  // namespace pestle
