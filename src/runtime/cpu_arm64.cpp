#include <array>
#include <string>

#if defined(_WIN32)
#include <windows.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

#include "pestle/runtime.hpp"
#include "runtime/cpu.hpp"

namespace pestle {

// The numbers are those of the systems' headers, whose older releases lack them.
CpuFeatures detect_cpu_features() {
    CpuFeatures cpu{.neon = true};
#if defined(_WIN32)
    constexpr DWORD kDotProduct = 43;
    constexpr DWORD kI8mm = 66;
    cpu.neondot = IsProcessorFeaturePresent(kDotProduct) != FALSE;
    cpu.i8mm = IsProcessorFeaturePresent(kI8mm) != FALSE;
#elif defined(__APPLE__)
    const auto has = [](const char* feature) {
        int value = 0;
        std::size_t size = sizeof value;
        return sysctlbyname(feature, &value, &size, nullptr, 0) == 0 && value != 0;
    };
    cpu.neondot = has("hw.optional.arm.FEAT_DotProd");
    cpu.i8mm = has("hw.optional.arm.FEAT_I8MM");
#elif defined(__linux__)
    constexpr unsigned long kDotProduct = 1UL << 20;
    constexpr unsigned long kI8mm = 1UL << 13;
    cpu.neondot = (getauxval(AT_HWCAP) & kDotProduct) != 0;
    cpu.i8mm = (getauxval(AT_HWCAP2) & kI8mm) != 0;
#endif
    cpu.i8mm = cpu.i8mm && cpu.neondot;
    return cpu;
}

std::string cpu_name() {
    std::array<char, 128> name{"Arm64"};
#ifdef __APPLE__
    std::size_t size = name.size() - 1;
    sysctlbyname("machdep.cpu.brand_string", name.data(), &size, nullptr, 0);
#endif
    return name.data();
}

}  // namespace pestle
