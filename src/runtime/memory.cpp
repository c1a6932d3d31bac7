#include "runtime/memory.hpp"

#include <array>
#include <atomic>
#include <cstring>
#include <new>

#include "runtime/os.hpp"

namespace pestle {
namespace {

constexpr Index kHugePage = Index{2} << 20;

std::align_val_t alignment_for(Index bytes) {
    return static_cast<std::align_val_t>(bytes >= kHugePage ? kHugePage : kCacheLine);
}

std::byte* allocate_block(Index bytes) {
    void* block = ::operator new(static_cast<std::size_t>(bytes), alignment_for(bytes));
    if (bytes >= kHugePage) {
        os::advise_huge_pages(block, static_cast<std::size_t>(bytes / kHugePage * kHugePage));
    }
    return static_cast<std::byte*>(block);
}

void free_block(std::byte* block, Index bytes) noexcept {
    ::operator delete(block, alignment_for(bytes));
}

/// A scratch block starts with one cache line that holds its size.
Index size_of_block(const std::byte* block) {
    Index bytes = 0;
    std::memcpy(&bytes, block, sizeof bytes);
    return bytes;
}

/// Scratch blocks between calls. Slots take the place of a lock, which a fork could leave held, and
/// of thread-local storage, which would keep a library from unloading.
struct SpareBlocks {
    static constexpr Index kLargest = Index{128} << 20;

    SpareBlocks() = default;
    SpareBlocks(const SpareBlocks&) = delete;
    SpareBlocks& operator=(const SpareBlocks&) = delete;
    ~SpareBlocks() {
        while (std::byte* block = take()) free_block(block, size_of_block(block));
    }

    std::byte* take() {
        for (auto& slot : slots) {
            if (slot.load(std::memory_order_relaxed) == nullptr) continue;
            if (std::byte* block = slot.exchange(nullptr)) return block;
        }
        return nullptr;
    }

    bool keep(std::byte* block) {
        if (size_of_block(block) > kLargest) return false;
        for (auto& slot : slots) {
            std::byte* vacant = slot.load(std::memory_order_relaxed);
            if (vacant == nullptr && slot.compare_exchange_strong(vacant, block)) return true;
        }
        return false;
    }

    std::array<std::atomic<std::byte*>, 256> slots{};
};

constinit SpareBlocks spare;

}  // namespace

std::shared_ptr<std::byte> allocate(Index bytes) {
    return {allocate_block(bytes), [bytes](std::byte* block) { free_block(block, bytes); }};
}

std::byte* Scratch::borrow(Index bytes) {
    const Index needed = bytes + kCacheLine;
    std::byte* block = spare.take();
    if (block == nullptr || size_of_block(block) < needed) {
        if (block != nullptr) free_block(block, size_of_block(block));
        block = allocate_block(needed);
        std::memcpy(block, &needed, sizeof needed);
    }
    return block + kCacheLine;
}

void Scratch::give_back(std::byte* data) noexcept {
    std::byte* block = data - kCacheLine;
    if (!spare.keep(block)) free_block(block, size_of_block(block));
}

}  // namespace pestle
