#include "cuda/driver.hpp"

#include <stdexcept>

#include "runtime/libraries.hpp"

namespace pestle::cuda {
namespace {

#ifdef _WIN32
constexpr const char* kFiles[] = {"nvcuda.dll"};
#else
constexpr const char* kFiles[] = {"libcuda.so.1"};
#endif

constexpr int kOldestDriver = 12000;
constexpr int kOldestCard = 75;
constexpr int kOutOfMemory = 2;

Driver* load_driver() {
    const Library library = find_library(kFiles, {});
    if (library.handle == nullptr)
        throw std::runtime_error("there is no NVIDIA driver: " + library.detail);
    Driver own{.path = library.detail};
#define PESTLE_BIND(name) library.bind(own.name, #name)
    if (PESTLE_BIND(cuDriverGetVersion)) own.cuDriverGetVersion(&own.version);
    const bool is_whole = PESTLE_BIND(cuInit) && PESTLE_BIND(cuGetErrorString) &&
                          PESTLE_BIND(cuDeviceGetCount) && PESTLE_BIND(cuDeviceGet) &&
                          PESTLE_BIND(cuDeviceGetName) && PESTLE_BIND(cuDeviceGetAttribute) &&
                          PESTLE_BIND(cuDevicePrimaryCtxRetain) &&
                          PESTLE_BIND(cuCtxPushCurrent_v2) && PESTLE_BIND(cuCtxPopCurrent_v2) &&
                          PESTLE_BIND(cuModuleLoadData) && PESTLE_BIND(cuModuleGetFunction) &&
                          PESTLE_BIND(cuLaunchKernel) && PESTLE_BIND(cuMemAlloc_v2) &&
                          PESTLE_BIND(cuMemAllocAsync) && PESTLE_BIND(cuMemFreeAsync) &&
                          PESTLE_BIND(cuMemHostAlloc) && PESTLE_BIND(cuMemsetD8Async) &&
                          PESTLE_BIND(cuStreamSynchronize) && PESTLE_BIND(cuStreamIsCapturing);
#undef PESTLE_BIND
    if (!is_whole || own.version < kOldestDriver)
        throw std::runtime_error("the NVIDIA driver is for CUDA " + version_text(own.version) +
                                 "; expected 12.0 or later, which is release 525");
    own.expect(own.cuInit(0), "starting the driver");
    return new Driver(own);
}

}  // namespace

void Driver::expect(int result, const char* action) const {
    if (result == 0) return;
    if (result == kOutOfMemory) throw std::bad_alloc();
    const char* text = nullptr;
    cuGetErrorString(result, &text);
    throw std::runtime_error(std::string("CUDA failed in ") + action + ": " +
                             (text != nullptr ? text : "error " + std::to_string(result)));
}

const Driver& driver() {
    static const Driver* const loaded = load_driver();
    return *loaded;
}

Card find_card(int ordinal) {
    constexpr int kMajorAttribute = 75;
    const Driver& api = driver();
    int count = 0;
    api.expect(api.cuDeviceGetCount(&count), "counting devices");
    if (ordinal < 0 || ordinal >= count)
        throw std::invalid_argument("the device is " + std::to_string(ordinal) +
                                    "; expected at least 0 and below " + std::to_string(count));
    Card card{};
    api.expect(api.cuDeviceGet(&card.handle, ordinal), "finding a device");
    char name[256] = {};
    int parts[2] = {};
    api.expect(api.cuDeviceGetName(name, sizeof name - 1, card.handle), "describing a device");
    for (const int n : {0, 1})
        api.expect(api.cuDeviceGetAttribute(parts + n, kMajorAttribute + n, card.handle),
                   "describing a device");
    card.capability = 10 * parts[0] + parts[1];
    card.name = name + (", compute capability " + version_text(1000 * parts[0] + 10 * parts[1]));
    if (card.capability < kOldestCard)
        throw std::runtime_error("the GPU is " + card.name + "; expected 7.5 or later");
    return card;
}

}  // namespace pestle::cuda
