// The vendor libraries that can stand in for the built-in engine.
#pragma once

#include <string>
#include <vector>

#include "fft/line.hpp"
#include "pestle/fft.hpp"

namespace pestle::fft {

struct Vendor {
    const char* name;
    /// Loads the library unless that has been done, from one of `folders` or its usual places. No
    /// two calls run at once.
    BackendStatus (*open)(const std::vector<std::string>& folders);
    std::shared_ptr<const LinePlan> (*plan)(const Spec& spec);
};

extern const Vendor kMkl;

/// Null for the built-in engine.
const Vendor* chosen_vendor() noexcept;

}  // namespace pestle::fft
