#include "runtime/parallel.hpp"

#include <algorithm>
#include <memory>

#include "runtime/memory.hpp"

namespace pestle {

Index Claims::claim() {
    for (; runs_finished_ < workers_; ++runs_finished_) {
        const int owner = worker_ + runs_finished_;
        Run& run = runs_[owner < workers_ ? owner : owner - workers_];
        if (run.next.load(std::memory_order_relaxed) >= run.end) continue;
        const Index task = run.next.fetch_add(1, std::memory_order_relaxed);
        if (task < run.end) return task;
    }
    return -1;
}

Team::Team(Executor* executor, double serial_ns)
    : executor_(executor != nullptr ? executor : &default_executor()) {
    // A worker must take on more than it costs to bring in, with a margin for the cache misses.
    constexpr double kLeastShareNs = 200;
    constexpr double kSharePerOverhead = 1.5;
    if (serial_ns < 2 * kLeastShareNs) return;
    const double worth = serial_ns / (kLeastShareNs + kSharePerOverhead * executor_->overhead_ns());
    if (worth < 2) return;
    const int available = std::clamp(executor_->concurrency(), 1, kMaxWorkers);
    size_ = worth < available ? static_cast<int>(worth) : available;
}

void Team::share(Index tasks, const void* body, Index body_bytes, Call call) const {
    struct alignas(kCacheLine) Job {
        const void* body;
        Index body_bytes;
        Call call;
        Claims::Run* runs;
        int workers;
    };
    const int workers = static_cast<int>(lesser(size_, tasks));
    const Scratch memory(workers * Index{sizeof(Claims::Run)});
    Job job{body, body_bytes, call, memory.as<Claims::Run>(), workers};
    for (int worker = 0; worker < workers; ++worker) {
        auto* run = new (job.runs + worker) Claims::Run;
        run->next.store(tasks * worker / workers, std::memory_order_relaxed);
        run->end = tasks * (worker + 1) / workers;
    }
    const auto work = [](void* context, int worker) {
        const Job& shared = *static_cast<const Job*>(context);
        prefetch(shared.runs + worker);
        for (Index at = 0; at < shared.body_bytes + kCacheLine; at += kCacheLine)
            prefetch(shared.body, at);
        Claims claims(shared.runs, shared.workers, worker);
        shared.call(shared.body, claims);
    };
    executor_->run(workers, work, &job);
}

}  // namespace pestle
