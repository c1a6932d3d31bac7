// A program of its own, because it replaces operator new to count and to refuse allocations.
#include <gtest/gtest.h>

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <new>
#include <vector>

#include "pestle/pestle.h"
#include "pestle/pestle.hpp"
#include "support/workloads.hpp"

namespace {

std::atomic<int> allocations = 0;
/// Allocations fail from this number on.
std::atomic<int> limit = INT32_MAX;

/// Never reuses memory, which these tests can afford.
void* take(std::size_t size, std::size_t alignment) {
    static std::byte arena[std::size_t{192} << 20];
    static std::atomic<std::size_t> used = 0;
    std::size_t room = size + alignment;
    const std::size_t start = used.fetch_add(room);
    if (allocations >= limit || start + room > sizeof arena) throw std::bad_alloc();
    ++allocations;
    void* first = arena + start;
    return std::align(alignment, size, first, room);
}

}  // namespace

// clang-format off
void* operator new(std::size_t size) { return take(size, alignof(std::max_align_t)); }
void* operator new(std::size_t size, std::align_val_t alignment) { return take(size, static_cast<std::size_t>(alignment)); }
void operator delete(void* /*memory*/) noexcept {}
void operator delete(void* /*memory*/, std::size_t /*size*/) noexcept {}
void operator delete(void* /*memory*/, std::align_val_t /*alignment*/) noexcept {}
void operator delete(void* /*memory*/, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept {}
// clang-format on

namespace pestle {
namespace {

constexpr std::int64_t kSide = 300;
const std::vector<float> ones(kSide* kSide, 1);

std::ptrdiff_t count_threads() {
#ifdef __linux__
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
#else
    return 0;
#endif
}

TEST(Allocation, WarmSerialCallsAllocateNothingAndStartNoThread) {
    const std::ptrdiff_t threads = count_threads();
    std::vector<float> y(ones.size());
    for (const Format format : {Format::float32, Format::float16, Format::bfloat16, Format::int8}) {
        const Linear layer(PackedWeights({ones.data(), kSide, kSide}, format, &serial_executor()),
                           ones.data(), Activation::gelu);
        const auto run = [&] {
            for (const std::int64_t rows : {1, 30, 300})
                layer({ones.data(), rows, kSide}, {y.data(), rows, kSide}, &serial_executor());
        };
        run();
        const int before = allocations;
        run();
        EXPECT_EQ(allocations, before);
        EXPECT_NEAR(y.back(), kSide + 1, 0.01);
    }
    EXPECT_EQ(count_threads(), threads);
}

TEST(Allocation, WarmLookupsAllocateNothing) {
    const EmbeddingTable table({ones.data(), kSide, kSide}, RowFormat::int4, &serial_executor());
    const std::vector<std::int32_t> ids(3000, 7);
    const std::vector<std::int32_t> offsets{0, 1000, 3000};
    std::vector<float> out(2 * kSide);
    const auto run = [&] {
        table.bag(ids, offsets, {out.data(), 2, kSide}, {.executor = &serial_executor()});
    };
    run();
    const int before = allocations;
    run();
    EXPECT_EQ(allocations, before);
    EXPECT_EQ(out.back(), 2000);
}

TEST(Allocation, RunningOutOfMemoryIsAStatus) {
    pestle_linear* layer = nullptr;
    limit = 0;
    const pestle_status status =
        pestle_linear_create(pestle_dense(ones.data(), PESTLE_FLOAT32, kSide, kSide), nullptr,
                             PESTLE_FORMAT_INT8, PESTLE_RELU, nullptr, &layer);
    limit = INT32_MAX;
    EXPECT_EQ(status, PESTLE_OUT_OF_MEMORY);
    EXPECT_EQ(layer, nullptr);
}

TEST(Allocation, AnyOneMayFail) {
    set_num_threads(3);
    for (const test::Workload& workload : test::make_workloads()) {
        std::vector<float> result;
        int failures = 0;
        for (; result.empty(); limit = INT32_MAX) {
            ASSERT_LT(failures, 1000) << workload.name;
            limit = allocations + failures;
            try {
                result = workload.run(test::kMostRows, nullptr);
            } catch (const std::bad_alloc&) {
                ++failures;
            }
        }
        EXPECT_GT(failures, 0);
        EXPECT_TRUE(result == workload.run(test::kMostRows, &serial_executor())) << workload.name;
    }
}

}  // namespace
}  // namespace pestle
