#include "stand_in_threads.hpp"

#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>

namespace pestle::cuda {
float4 block_memory[(48 << 10) / sizeof(float4)];
}

namespace stand_in {
namespace {

constexpr unsigned kWarp = 32;

struct Fibre {
    ucontext_t context;
    bool is_done;
    alignas(16) char stack[1 << 16];
};

ucontext_t scheduler;
Fibre fibres[kWarp];
const std::function<void()>* running = nullptr;
/// One round writes while the threads that have yet to wake read the one before.
std::uint64_t words[2][kWarp];
unsigned round_number = 0;

/// Runs one thread after another of the same lane.
[[noreturn]] void serve() {
    for (Fibre& own = fibres[threadIdx.x % kWarp];; swapcontext(&own.context, &scheduler)) {
        (*running)();
        own.is_done = true;
    }
}

void run_warp(unsigned first_thread) {
    for (Fibre& fibre : fibres) {
        fibre.is_done = false;
        if (fibre.context.uc_stack.ss_sp != nullptr) continue;
        getcontext(&fibre.context);
        fibre.context.uc_stack = {.ss_sp = fibre.stack, .ss_size = sizeof fibre.stack};
        makecontext(&fibre.context, serve, 0);
    }
    for (unsigned done = 0; done < kWarp; ++round_number) {
        for (unsigned turn = 0; turn < kWarp; ++turn) {
            const unsigned lane = turn * 13 % kWarp;  // No kernel may count on their order.
            threadIdx.x = first_thread + lane;
            swapcontext(&scheduler, &fibres[lane].context);
            done += fibres[lane].is_done ? 1U : 0U;
        }
        if (done % kWarp != 0) {
            std::fputs("Some threads have ended while others wait for their warp.\n", stderr);
            std::abort();
        }
    }
}

}  // namespace

const std::uint64_t* exchange(std::uint64_t word) {
    const unsigned lane = threadIdx.x % kWarp;
    std::uint64_t* all = words[round_number % 2];
    all[lane] = word;
    swapcontext(&fibres[lane].context, &scheduler);
    return all;
}

void run_grid(Coordinates blocks, unsigned threads, unsigned shared_bytes,
              const std::function<void()>& kernel) {
    auto& shared = pestle::cuda::block_memory;
    ASAN_POISON_MEMORY_REGION(shared, sizeof shared);
    ASAN_UNPOISON_MEMORY_REGION(shared, shared_bytes);
    running = &kernel;
    gridDim = blocks;
    blockDim = {threads, 1};
    for (unsigned block = blocks.x * blocks.y; block-- > 0;) {
        blockIdx = {block % blocks.x, block / blocks.x};
        std::memset(shared, 0xFF, shared_bytes);
        for (unsigned warp = threads / kWarp; warp-- > 0;) run_warp(warp * kWarp);
    }
}

}  // namespace stand_in
