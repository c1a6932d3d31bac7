// Many threads on the same layers and tables. The thread sanitizer runs this too.
#include <thread>

#include "support/harness.hpp"
#include "support/workloads.hpp"

namespace pestle::test {
namespace {

/// The default pool, made to share even the smallest job.
class EagerExecutor final : public Executor {
public:
    [[nodiscard]] int concurrency() const override { return 3; }
    [[nodiscard]] double overhead_ns() const override { return 0; }
    void run(int workers, Work work, void* context) override {
        default_executor().run(workers, work, context);
    }
};

TEST(Stress, EightThreadsShareLayersAndTables) {
    constexpr Index kThreads = 8;
    const int original = num_threads();
    set_num_threads(6);
    for (const Workload& workload : make_workloads()) {
        std::vector<std::thread> threads;
        threads.reserve(kThreads);
        for (Index number = 0; number < kThreads; ++number) {
            threads.emplace_back([&, number] {
                EagerExecutor eager;
                for (const Index rows : {kMostRows - 11 * number, number + 1})
                    EXPECT_TRUE(workload.run(rows, &eager) ==
                                workload.run(rows, &serial_executor()))
                        << workload.name;
            });
        }
        for (std::thread& thread : threads) thread.join();
    }
    set_num_threads(original);
}

}  // namespace
}  // namespace pestle::test
