#include <atomic>
#include <climits>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#include "runtime/cgroup.hpp"
#include "support/harness.hpp"

namespace pestle::test {
namespace {

/// Runs with a pool of four threads.
class Pool : public ::testing::Test {
protected:
    void SetUp() override { set_num_threads(4); }
    void TearDown() override { set_num_threads(original_); }

    template <class Body>
    static void run(int workers, Body body) {
        default_executor().run(
            workers, [](void* erased, int worker) { (*static_cast<Body*>(erased))(worker); },
            &body);
    }

    /// Whether two workers can be in progress at once.
    static bool workers_meet() {
        std::atomic<int> arrived = 0;
        std::atomic<bool> met = true;
        run(2, [&](int /*worker*/) {
            const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
            for (++arrived; arrived < 2 && met; std::this_thread::yield()) {
                if (std::chrono::steady_clock::now() > deadline) met = false;
            }
        });
        return met;
    }

private:
    int original_ = num_threads();
};

TEST_F(Pool, RunsEachWorkerOnceAlsoWhenNested) {
    for (int repeat = 0; repeat < 300; ++repeat) {
        std::vector<int> calls(8);
        run(4, [&](int outer) { run(2, [&](int inner) { ++calls.data()[2 * outer + inner]; }); });
        ASSERT_EQ(calls, std::vector<int>(8, 1));
    }
}

TEST_F(Pool, WakesItsHelpersAfterTheySleep) {
    EXPECT_TRUE(workers_meet());
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    EXPECT_TRUE(workers_meet());
}

#if !defined(_WIN32) && !defined(PESTLE_TEST_NO_FORK)
TEST_F(Pool, SurvivesFork) {
    ASSERT_TRUE(workers_meet());
    const pid_t child = fork();
    if (child == 0) _exit(workers_meet() ? 0 : 1);
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    EXPECT_TRUE(workers_meet());
}
#endif

TEST(Runtime, SmallJobsStayOnTheCallingThread) {
    Random random(1);
    OneByOneExecutor executor(8);
    const Linear layer(TestMatrix::random(random, DType::float32, 32, 32));
    layer(TestMatrix::random(random, DType::float32, 2, 32), TestMatrix(DType::float32, 2, 32),
          &executor);
    EXPECT_EQ(executor.runs, 0);
}

TEST(Runtime, SelectsInstructionSets) {
    EXPECT_EQ(supported_isas().front(), "portable");
    std::vector<std::string> selected;
    on_every_isa([&] { selected.emplace_back(isa()); });
    EXPECT_EQ(selected, supported_isas());
    if (const char* expected = std::getenv("PESTLE_TEST_BEST_ISA")) {
        EXPECT_EQ(selected.back(), expected);
    }
    EXPECT_TRUE(refuses("expected one of portable", [] { set_isa("sse"); }));
    EXPECT_TRUE(refuses("expected 1 to 1024", [] { set_num_threads(0); }));
}

TEST(Runtime, ReadsContainerQuotas) {
    const std::string root =
        ::testing::TempDir() + "pestle-cgroup-" + std::to_string(std::random_device()());
    const auto write = [&](const std::string& name, const char* text) {
        std::filesystem::create_directories(std::filesystem::path(root + name).parent_path());
        std::ofstream(root + name) << text;
    };
    const auto limit = [&](const char* membership) {
        write("/self", membership);
        return cgroup_cpu_limit(root + "/self", root);
    };
    write("/pod/cpu.max", "250000 100000\n");
    write("/pod/box/cpu.max", "max 100000\n");
    write("/cpu/old/cpu.cfs_quota_us", "50000\n");
    write("/cpu/old/cpu.cfs_period_us", "100000\n");
    EXPECT_EQ(limit("0::/pod/box\n"), 3);
    EXPECT_EQ(limit("5:cpuset:/pod\n4:cpu,cpuacct:/old\n"), 1);
    EXPECT_EQ(limit("0::/\n"), INT_MAX);
    std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace pestle::test
