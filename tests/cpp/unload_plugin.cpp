// A host's DLL that has Pestle linked in and uses its pool.
#include <vector>

#include "pestle/pestle.hpp"

#ifdef _WIN32
#define PLUGIN_EXPORT __declspec(dllexport)
#else
#define PLUGIN_EXPORT __attribute__((visibility("default")))
#endif

extern "C" PLUGIN_EXPORT int sum_of_ones() {
    constexpr std::int64_t kSide = 256;
    const std::vector<float> ones(kSide * kSide, 1);
    std::vector<float> y(ones.size());
    pestle::set_num_threads(4);
    const pestle::Linear layer({ones.data(), kSide, kSide}, nullptr, pestle::Format::float32);
    layer({ones.data(), kSide, kSide}, {y.data(), kSide, kSide});
    return static_cast<int>(y.back());
}
