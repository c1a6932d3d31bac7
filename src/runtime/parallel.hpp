// Spreads numbered tasks over an executor's workers.
#pragma once

#include <atomic>
#include <new>

#include "pestle/runtime.hpp"
#include "runtime/arithmetic.hpp"

namespace pestle {

inline constexpr int kMaxWorkers = 1024;

/// One worker's source of tasks.
///
/// A worker starts on its own run of consecutive tasks, so that repeated calls find their data in
/// the same core's cache, and then helps with the others' runs. Nobody waits for a worker to
/// arrive, which an executor that runs them one by one would turn into a deadlock.
class Claims {
public:
    /// Each run has two cache lines to itself, since CPUs fetch lines in pairs.
    struct Run {
        std::atomic<Index> next;
        Index end;
        std::byte padding[2 * kCacheLine - 2 * sizeof(Index)];
    };

    /// All the tasks, for a worker that is alone.
    explicit Claims(Index tasks) : end_(tasks) {}
    Claims(Run* runs, int workers, int worker) : runs_(runs), workers_(workers), worker_(worker) {}

    [[nodiscard]] int worker() const { return worker_; }

    /// A task that nobody has had, or -1.
    Index next() { return next_ < end_ ? next_++ : runs_ != nullptr ? claim() : -1; }

private:
    Index claim();

    Index next_ = 0;
    Index end_ = 0;
    Run* runs_ = nullptr;
    int workers_ = 1;
    int worker_ = 0;
    int runs_finished_ = 0;
};

/// The workers that one job is worth.
class Team {
public:
    /// The calling thread alone.
    Team() = default;
    /// `serial_ns` estimates the job's time on one core. A null `executor` is the default one.
    Team(Executor* executor, double serial_ns);

    [[nodiscard]] int size() const { return size_; }

    /// Calls `body(claims)` on at most size() workers, which share the tasks in [0, tasks). `body`
    /// takes tasks until none is left, and must not throw. What it captures by value reaches
    /// other cores in one trip, rather than one for each reference.
    template <class Body>
    void run(Index tasks, const Body& body) const {
        if (size_ == 1 || tasks <= 1) {
            Claims all(tasks);
            body(all);
            return;
        }
        share(tasks, &body, sizeof body, [](const void* erased, Claims& claims) {
            (*static_cast<const Body*>(erased))(claims);
        });
    }

    /// Calls `body(task, worker)` once for each task. No two calls with one `worker` run at once.
    template <class Body>
    void for_each(Index tasks, const Body& body) const {
        run(tasks, [&](Claims& claims) {
            for (Index task = claims.next(); task >= 0; task = claims.next()) {
                body(task, claims.worker());
            }
        });
    }

    /// Calls `body(task)` likewise, for a `body` that may run out of memory.
    template <class Body>
    void for_each_allocating(Index tasks, const Body& body) const {
        std::atomic<bool> is_exhausted = false;
        for_each(tasks, [&](Index task, int /*worker*/) {
            try {
                body(task);
            } catch (const std::bad_alloc&) {
                is_exhausted = true;
            }
        });
        if (is_exhausted) throw std::bad_alloc();
    }

private:
    using Call = void (*)(const void* body, Claims& claims);

    void share(Index tasks, const void* body, Index body_bytes, Call call) const;

    Executor* executor_ = nullptr;
    int size_ = 1;
};

}  // namespace pestle
