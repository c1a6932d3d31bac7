// A CUDA driver whose one device is the host. An image is the source that stand_in_nvrtc.cpp was
// given, which names a kernel that was compiled into this file.
//
// STAND_IN_VERSION and STAND_IN_CAPABILITY change what it claims to be. Stream number 1 is
// capturing.
#include "stand_in_threads.hpp"

// The kernels need the built-ins first.
#include <cstdlib>
#include <string>

#include "cuda/all_jobs.hpp"
#include "cuda/encode_kernels.hpp"
#include "cuda/input_kernels.hpp"
#include "cuda/linear_kernels.hpp"
#include "cuda/lookup_kernels.hpp"
#include "cuda/move_kernels.hpp"
#include "cuda/prune_kernels.hpp"
#include "cuda/recurrent_kernels.hpp"
#include "cuda/scan_kernels.hpp"
#include "cuda/signal_kernels.hpp"
#include "cuda/update_kernels.hpp"
#include "scaled_square.hpp"

namespace {

using Kernel = void (*)(const void* job);

constexpr int kInvalidValue = 1;
constexpr int kInvalidContext = 201;
thread_local int contexts = 0;

template <class Job, int... kVariants>
void match(const std::string& source, Kernel& found,
           std::integer_sequence<int, kVariants...> /*variants*/) {
    const auto has = [&](const std::string& text) {
        return source.find(text) != std::string::npos;
    };
    const Kernel kernels[] = {[](const void* job) {
        pestle::cuda::perform<kVariants>(*static_cast<const Job*>(job));
    }...};
    for (const int variant : {kVariants...}) {
        if (has(Job::kName) && has(Job::kHeader) && has('<' + std::to_string(variant) + '>'))
            found = kernels[variant];
    }
}

template <auto kKernel>
void run_operator(const void* job) {
    try {
        kKernel(*static_cast<const pestle::cuda::OperatorJob*>(job));
    } catch (const stand_in::EndOfThread&) {
        return;
    }
}

int setting(const char* name, int usual) {
    const char* text = std::getenv(name);
    return text != nullptr ? std::stoi(text) : usual;
}

template <class T>
int give(T* target, T value) {
    *target = value;
    return 0;
}

int allocate(void** address, std::size_t bytes) {
    if (contexts == 0) return kInvalidContext;
    return give(address, std::memset(std::malloc(bytes), 0xA5, bytes));
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// clang-format off
int cuInit(unsigned /*flags*/) { return 0; }
int cuDriverGetVersion(int* version) { return give(version, setting("STAND_IN_VERSION", 13000)); }
int cuGetErrorString(int /*error*/, const char** text) { return give<const char*>(text, "misuse of the stand-in"); }
int cuDeviceGetCount(int* count) { return give(count, 1); }
int cuDeviceGet(int* device, int ordinal) { return give(device, ordinal); }
int cuDeviceGetName(char* name, int size, int /*device*/) { std::string("Stand-in").copy(name, static_cast<std::size_t>(size)); return 0; }
int cuDevicePrimaryCtxRetain(void** context, int /*device*/) { return give<void*>(context, &contexts); }
int cuCtxPushCurrent_v2(void* /*context*/) { return give(&contexts, contexts + 1); }
int cuCtxPopCurrent_v2(void** /*context*/) { return give(&contexts, contexts - 1); }
int cuMemAlloc_v2(void** address, std::size_t bytes) { return allocate(address, bytes); }
int cuMemAllocAsync(void** address, std::size_t bytes, void* /*stream*/) { return allocate(address, bytes); }
int cuMemFreeAsync(void* address, void* /*stream*/) { std::free(address); return 0; }
int cuMemHostAlloc(void** address, std::size_t bytes, unsigned /*flags*/) { return allocate(address, bytes); }
int cuMemsetD8Async(void* address, unsigned char value, std::size_t bytes, void* /*stream*/) { std::memset(address, value, bytes); return 0; }
int cuStreamSynchronize(void* stream) { return reinterpret_cast<std::uintptr_t>(stream) == 1 ? kInvalidValue : 0; }
int cuStreamIsCapturing(void* stream, int* status) { return give(status, reinterpret_cast<std::uintptr_t>(stream) == 1 ? 1 : 0); }
// clang-format on

int cuDeviceGetAttribute(int* value, int attribute, int /*device*/) {
    const int capability = setting("STAND_IN_CAPABILITY", 90);
    return give(value, attribute == 75 ? capability / 10 : capability % 10);
}

int cuModuleLoadData(void** module, const void* image) {
    Kernel found = nullptr;
    pestle::cuda::for_each_job([&]<class Job>(const Job* /*type*/) {
        match<Job>(static_cast<const char*>(image), found,
                   std::make_integer_sequence<int, Job::kVariants>{});
    });
    return give(module, reinterpret_cast<void*>(found));
}

int cuModuleGetFunction(void** function, void* module, const char* name) {
    if (name == std::string("pestle_op_forward"))
        module = reinterpret_cast<void*>(run_operator<pestle_op_forward>);
    if (name == std::string("pestle_op_backward"))
        module = reinterpret_cast<void*>(run_operator<pestle_op_backward>);
    return module != nullptr ? give(function, module) : kInvalidValue;
}

int cuLaunchKernel(void* function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,
                   unsigned threads_x, unsigned threads_y, unsigned threads_z,
                   unsigned shared_bytes, void* /*stream*/, void** arguments, void** /*extra*/) {
    if (contexts == 0) return kInvalidContext;
    if (blocks_x == 0 || blocks_y - 1 >= 65535 || blocks_z * threads_y * threads_z != 1 ||
        threads_x % 32 != 0 || threads_x - 1 >= pestle::cuda::kBlockThreads ||
        shared_bytes > 48 << 10)
        return kInvalidValue;
    // Fewer blocks are quicker here, and make kernels go round.
    stand_in::run_grid({std::min(blocks_x, 3U), blocks_y}, threads_x, shared_bytes,
                       [&] { reinterpret_cast<Kernel>(function)(arguments[0]); });
    return 0;
}
}
#pragma GCC visibility pop
