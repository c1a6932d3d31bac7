#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <system_error>
#include <thread>

#include "runtime/cgroup.hpp"
#include "runtime/os.hpp"

namespace pestle::os {
namespace {

class PosixHelper final : public Helper {
public:
    PosixHelper(Function function, void* context)
        : thread_([this, function, context] {
              while (sleep()) function(context);
          }) {}

    void wake() override { raise(woken_); }

    bool retire() override {
        raise(retired_);
        thread_.join();
        delete this;
        return true;
    }

private:
    void raise(bool& flag) {
        {
            const std::lock_guard lock(mutex_);
            flag = true;
        }
        changed_.notify_one();
    }

    /// Returns false once retired.
    bool sleep() {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [this] { return woken_ || retired_; });
        woken_ = false;
        return !retired_;
    }

    std::mutex mutex_;
    std::condition_variable changed_;
    bool woken_ = false;
    bool retired_ = false;
    std::thread thread_;
};

}  // namespace

int available_cpus() {
    int cpus = static_cast<int>(std::thread::hardware_concurrency());
#ifdef __linux__
    std::array<cpu_set_t, 8> mask{};  // Room for the 8192 CPUs that Linux supports.
    if (sched_getaffinity(0, sizeof mask, mask.data()) == 0) {
        cpus = CPU_COUNT_S(sizeof mask, mask.data());
    }
    cpus = std::min(cpus, cgroup_cpu_limit("/proc/self/cgroup", "/sys/fs/cgroup"));
#endif
    return std::max(cpus, 1);
}

void advise_huge_pages([[maybe_unused]] void* begin, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
    madvise(begin, bytes, MADV_HUGEPAGE);
#endif
}

void* open_library(const char* path) {
    return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

void* loaded_library(const char* name) {
    return dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
}

std::string environment(const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
}

void* find_symbol(void* library, const char* name) {
    return dlsym(library, name);
}

void on_fork_in_child(void (*handler)()) {
    pthread_atfork(nullptr, nullptr, handler);
}

Helper* Helper::create(Function function, void* context, int /*number*/) {
    try {
        return new PosixHelper(function, context);
    } catch (const std::system_error&) {
        return nullptr;
    }
}

}  // namespace pestle::os
