// The default executor.
//
// Each helper has a mailbox. The caller posts a job to as many as it wants and starts on its own
// share. Afterwards it takes back every post that nobody has picked up, so it waits only for work
// in progress and never for a thread to be scheduled.
#include <algorithm>
#include <atomic>
#include <charconv>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <thread>
#include <vector>

#include "pestle/runtime.hpp"
#include "runtime/checks.hpp"
#include "runtime/os.hpp"
#include "runtime/parallel.hpp"

namespace pestle {
namespace {

/// Spins until `done()`, or for about as long as a few wake-ups from sleep would cost.
template <class Predicate>
bool spin_until(Predicate done) {
    using Clock = std::chrono::steady_clock;
    constexpr std::chrono::microseconds kSpinTime{100};
    constexpr int kSpinsPerClockRead = 64;
    for (Clock::time_point deadline{};;) {
        for (int spin = 0; spin < kSpinsPerClockRead; ++spin) {
            if (done()) return true;
            spin_pause();
        }
        const Clock::time_point now = Clock::now();
        if (deadline == Clock::time_point{}) deadline = now + kSpinTime;
        if (now > deadline) return false;
    }
}

class alignas(2 * kCacheLine) Mailbox {
public:
    explicit Mailbox(int worker)
        : worker_(worker), helper_(os::Helper::create(&Mailbox::serve, this, worker)) {}

    /// Returns whether the mailbox may now be destroyed.
    bool retire() { return helper_ == nullptr || helper_->retire(); }

    void post(Executor::Work work, void* context) {
        work_ = work;
        context_ = context;
        if (state_.exchange(State::posted) == State::asleep && helper_ != nullptr) helper_->wake();
    }

    /// Returns when the posted work has run, here if the helper has not started it.
    void collect() {
        if (state_.load() == State::posted && advance(State::posted, State::idle)) {
            work_(context_, worker_);
            return;
        }
        const auto finished = [this] { return state_.load() != State::running; };
        if (spin_until(finished)) return;
        while (!finished()) std::this_thread::yield();
    }

private:
    enum class State : std::uint8_t { asleep, idle, posted, running };

    bool advance(State from, State to) { return state_.compare_exchange_strong(from, to); }

    /// The helper's side: runs posts until none has come for a while.
    static void serve(void* mailbox) {
        Mailbox& self = *static_cast<Mailbox*>(mailbox);
        for (;;) {
            if (!spin_until([&self] { return self.state_.load() == State::posted; })) {
                if (self.advance(State::idle, State::asleep)) return;
            } else if (self.advance(State::posted, State::running)) {
                self.work_(self.context_, self.worker_);
                self.state_.store(State::idle, std::memory_order_release);
            }
        }
    }

    std::atomic<State> state_ = State::asleep;
    Executor::Work work_ = nullptr;
    void* context_ = nullptr;
    int worker_;
    os::Helper* helper_;
};

using Mailboxes = std::vector<std::unique_ptr<Mailbox>>;

// Plain globals with no destructors, because other threads may still call in while the process
// ends. Whoever sets `pool_busy` owns `mailboxes`.
std::atomic<int> thread_count = 0;
std::atomic<bool> pool_busy = false;
Mailboxes* mailboxes = nullptr;

/// Ties the pool to the process and to the library's time in memory.
struct PoolLifetime {
    PoolLifetime() noexcept {
        // The helpers do not exist in a child, so their mailboxes can only be abandoned.
        os::on_fork_in_child([] {
            mailboxes = nullptr;
            pool_busy = false;
        });
    }
    PoolLifetime(const PoolLifetime&) = delete;
    PoolLifetime& operator=(const PoolLifetime&) = delete;
    ~PoolLifetime() {
        if (pool_busy.exchange(true) || mailboxes == nullptr) return;
        if (std::ranges::all_of(*mailboxes, &Mailbox::retire)) delete mailboxes;
    }
} const pool_lifetime;

class SerialExecutor final : public Executor {
public:
    [[nodiscard]] int concurrency() const override { return 1; }

    void run(int workers, Work work, void* context) override {
        for (int worker = 0; worker < workers; ++worker) work(context, worker);
    }
};

class PoolExecutor final : public Executor {
public:
    [[nodiscard]] int concurrency() const override { return num_threads(); }
    [[nodiscard]] double overhead_ns() const override { return 400; }

    void run(int workers, Work work, void* context) override {
        // Concurrent and nested callers already have a thread each, and keep to it.
        if (workers <= 1 || pool_busy.exchange(true, std::memory_order_acquire)) {
            serial_executor().run(workers, work, context);
            return;
        }
        const std::unique_ptr<std::atomic<bool>, Release> ownership(&pool_busy);
        const auto helpers = static_cast<std::size_t>(workers - 1);
        if (mailboxes == nullptr) mailboxes = new Mailboxes;
        mailboxes->reserve(helpers);
        while (mailboxes->size() < helpers) {
            mailboxes->push_back(
                std::make_unique<Mailbox>(static_cast<int>(mailboxes->size()) + 1));
        }
        for (std::size_t i = 0; i < helpers; ++i) (*mailboxes)[i]->post(work, context);
        work(context, 0);
        for (std::size_t i = 0; i < helpers; ++i) (*mailboxes)[i]->collect();
    }

private:
    struct Release {
        void operator()(std::atomic<bool>* busy) const {
            busy->store(false, std::memory_order_release);
        }
    };
};

/// A stateless executor that outlives every static destructor.
template <class T>
union Immortal {
    constexpr Immortal() : executor() {}
    ~Immortal() {}  // NOLINT(modernize-use-equals-default): the default would be deleted.
    T executor;
};

constinit Immortal<SerialExecutor> serial;
constinit Immortal<PoolExecutor> pool;

int initial_thread_count() {
    const char* text = std::getenv("PESTLE_NUM_THREADS");
    if (text == nullptr || *text == '\0') return std::min(os::available_cpus(), kMaxWorkers);
    const char* end = text + std::strlen(text);
    int count = 0;
    Check("PESTLE_NUM_THREADS")
        .that(std::from_chars(text, end, count).ptr == end && count >= 1 && count <= kMaxWorkers,
              "the value is \"", text, "\"; expected 1 to ", kMaxWorkers);
    return count;
}

}  // namespace

int num_threads() {
    if (int unset = 0; thread_count.load() == unset) {
        thread_count.compare_exchange_strong(unset, initial_thread_count());
    }
    return thread_count.load();
}

void set_num_threads(int count) {
    Check("set_num_threads")
        .that(count >= 1 && count <= kMaxWorkers, "count is ", count, "; expected 1 to ",
              kMaxWorkers);
    thread_count = count;
}

Executor& default_executor() noexcept {
    return pool.executor;
}

Executor& serial_executor() noexcept {
    return serial.executor;
}

}  // namespace pestle
