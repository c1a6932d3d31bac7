// Memory that faults when it is overrun.
#pragma once

#include <cstddef>

namespace pestle::test {

/// `size` bytes between two inaccessible pages, touching the last of them or the first.
class GuardedMemory {
public:
    GuardedMemory(std::size_t size, bool at_end);
    GuardedMemory(const GuardedMemory&) = delete;
    GuardedMemory& operator=(const GuardedMemory&) = delete;
    ~GuardedMemory();

    [[nodiscard]] std::byte* data() const { return data_; }
    [[nodiscard]] std::size_t size() const { return size_; }

private:
    std::byte* mapping_;
    std::size_t mapped_;
    std::byte* data_;
    std::size_t size_;
};

}  // namespace pestle::test
