// Aligned memory: long-lived buffers, and scratch space for one call.
#pragma once

#include <cstddef>
#include <memory>

#include "runtime/arithmetic.hpp"

namespace pestle {

/// Uninitialized memory on a cache line boundary, and on huge pages where it fills them.
std::shared_ptr<std::byte> allocate(Index bytes);

/// Uninitialized, cache-line aligned space for the length of a call. Small requests live on the
/// stack and larger ones reuse the blocks of earlier calls, so a warm call allocates nothing.
class Scratch {
public:
    explicit Scratch(Index bytes) : data_(bytes <= kInlineBytes ? inline_ : borrow(bytes)) {}
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch() {
        if (data_ != inline_) give_back(data_);
    }

    template <class T = std::byte>
    [[nodiscard]] T* as(Index byte_offset = 0) const {
        return reinterpret_cast<T*>(data_ + byte_offset);
    }

private:
    static constexpr Index kInlineBytes = 8192;

    static std::byte* borrow(Index bytes);
    static void give_back(std::byte* data) noexcept;

    alignas(kCacheLine) std::byte inline_[kInlineBytes];
    std::byte* data_;
};

/// The distance between two workers' spaces of `bytes` each. Without the gap, a core that streams
/// through its own space prefetches its neighbour's, and takes those lines away from it.
constexpr Index worker_stride(int workers, Index bytes) {
    constexpr Index kGap = 4096;
    return round_up(bytes, kCacheLine) + (workers > 1 && bytes > 0 ? kGap : 0);
}

/// Scratch space for each of some workers.
class WorkerScratch {
public:
    WorkerScratch(int workers, Index bytes)
        : stride_(worker_stride(workers, bytes)), all_(workers * stride_) {}

    [[nodiscard]] Index stride() const { return stride_; }

    template <class T = std::byte>
    [[nodiscard]] T* of(int worker, Index byte_offset = 0) const {
        return all_.as<T>(worker * stride_ + byte_offset);
    }

private:
    Index stride_;
    Scratch all_;
};

/// Lays arrays out one after another, each on a cache line boundary.
class Arrangement {
public:
    /// Returns the byte offset of a new array.
    template <class T = std::byte>
    Index add(Index count) {
        const Index offset = size_;
        size_ += round_up(count * Index{sizeof(T)}, kCacheLine);
        return offset;
    }

    [[nodiscard]] Index size() const { return size_; }

private:
    Index size_ = 0;
};

}  // namespace pestle
