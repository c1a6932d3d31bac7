// The few functions of the CUDA driver that Pestle calls, declared here so that a build needs no
// toolkit.
#pragma once

#include <cstddef>
#include <string>

#include "pestle/cuda.hpp"

namespace pestle::cuda {

/// Each returns 0 or an error's number. Device addresses are as wide as the host's.
struct Driver {
    int (*cuInit)(unsigned flags);
    int (*cuDriverGetVersion)(int* version);
    int (*cuGetErrorString)(int error, const char** text);
    int (*cuDeviceGetCount)(int* count);
    int (*cuDeviceGet)(int* device, int ordinal);
    int (*cuDeviceGetName)(char* name, int size, int device);
    int (*cuDeviceGetAttribute)(int* value, int attribute, int device);
    int (*cuDevicePrimaryCtxRetain)(void** context, int device);
    int (*cuCtxPushCurrent_v2)(void* context);
    int (*cuCtxPopCurrent_v2)(void** context);
    int (*cuModuleLoadData)(void** module, const void* image);
    int (*cuModuleGetFunction)(void** function, void* module, const char* name);
    int (*cuLaunchKernel)(void* function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,
                          unsigned threads_x, unsigned threads_y, unsigned threads_z,
                          unsigned shared_bytes, void* stream, void** arguments, void** extra);
    int (*cuMemAlloc_v2)(void** address, std::size_t bytes);
    int (*cuMemAllocAsync)(void** address, std::size_t bytes, void* stream);
    int (*cuMemFreeAsync)(void* address, void* stream);
    int (*cuMemHostAlloc)(void** address, std::size_t bytes, unsigned flags);
    int (*cuMemsetD8Async)(void* address, unsigned char value, std::size_t bytes, void* stream);
    int (*cuStreamSynchronize)(void* stream);
    int (*cuStreamIsCapturing)(void* stream, int* status);

    int version;  ///< Such as 12040 for 12.4.
    std::string path;

    /// Throws unless `result` is 0.
    void expect(int result, const char* action) const;
};

/// Loads and starts the driver at the first success, and otherwise throws with the cause.
const Driver& driver();

struct Card {
    int handle;
    int capability;
    std::string name;
};

/// Throws if there is no such card, or it is too old.
Card find_card(int ordinal);

inline std::string version_text(int version) {
    return std::to_string(version / 1000) + '.' + std::to_string(version % 1000 / 10);
}

}  // namespace pestle::cuda
