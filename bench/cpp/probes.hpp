// Loops that do nothing but multiply or read, to measure what the machine can do.
#pragma once

#include <cstddef>
#include <cstdint>

#include "pestle/weights.hpp"

namespace pestle::bench {

struct Probes {
    /// Does at least `count` of a format's multiply-adds, on registers, with its fastest
    /// instructions.
    std::int32_t (*multiply)(Format format, std::int64_t count, const void* operands);
    /// Reads `bytes` bytes, a multiple of 64.
    std::int32_t (*read)(const std::byte* first, std::int64_t bytes);
};

}  // namespace pestle::bench
