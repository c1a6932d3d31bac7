// Processors that have only the portable kernels.
#include "pestle/runtime.hpp"
#include "runtime/cpu.hpp"

namespace pestle {

CpuFeatures detect_cpu_features() {
    return {};
}

std::string cpu_name() {
    return "unknown";
}

}  // namespace pestle
