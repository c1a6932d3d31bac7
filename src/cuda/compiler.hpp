// Turning the kernels' source into code for one card: NVRTC, and the cache on disk.
#pragma once

#include <string>
#include <vector>

namespace pestle::cuda {

struct KernelName {
    const char* job;
    const char* header;
    int variant;
    int blocks;  ///< How many have to fit a multiprocessor, which limits their registers.
};

/// Loads NVRTC at the first success, and returns its version and path. Otherwise throws with the
/// cause.
std::string describe_compiler();

/// Returns the binary of a source that may include the kernels' headers. Adds the log to `report`.
std::string compile(const std::string& source, const char* name, int capability,
                    const std::vector<std::string>& flags, std::string& report);

/// Returns the binary, whose kernel is called "run". Adds to `report` if it has to compile.
std::string kernel_image(const KernelName& name, int capability, std::string& report);

}  // namespace pestle::cuda
