// Finding the optional libraries of vendors.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/os.hpp"

namespace pestle {

/// Where conda and pip keep shared libraries under a prefix.
#ifdef _WIN32
inline constexpr const char* kPrefixLibraries = "/Library/bin";
#else
inline constexpr const char* kPrefixLibraries = "/lib";
#endif

/// Adds `inner` under the folder that an environment variable names, if it is set.
void add_folder(std::vector<std::string>& folders, const char* variable, const char* inner);

struct Library {
    void* handle = nullptr;
    std::string detail;  ///< Its path, or else what was looked for where.

    /// Returns whether the library has the function.
    template <class Function>
    bool bind(Function& function, const char* name) const {
        function = reinterpret_cast<Function>(os::find_symbol(handle, name));
        return function != nullptr;
    }
};

/// Opens one of `files`: a copy that the process has already, or the first in `folders`, or the
/// system's.
Library find_library(std::span<const char* const> files, const std::vector<std::string>& folders);

}  // namespace pestle
