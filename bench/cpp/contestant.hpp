// What the harness times: one library's way to do one job.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "pestle/pestle.hpp"

namespace pestle::bench {

using Index = std::int64_t;

/// Cache-line aligned, so that no contestant wins or loses by where its arrays happen to lie.
template <class T>
struct AlignedAllocator {
    using value_type = T;
    static constexpr std::align_val_t kAlignment{64};

    AlignedAllocator() = default;
    template <class Other>
    AlignedAllocator(const AlignedAllocator<Other>& /*other*/) {}
    T* allocate(std::size_t count) {
        return static_cast<T*>(::operator new(count * sizeof(T), kAlignment));
    }
    void deallocate(T* first, std::size_t /*count*/) { ::operator delete(first, kAlignment); }
    bool operator==(const AlignedAllocator&) const = default;
};
template <class T>
using Array = std::vector<T, AlignedAllocator<T>>;

/// y = x * weight^T + bias, on the same seeded data for every contestant.
struct LinearJob {
    /// `kind` is a weight format, with float input, or "static" for uint8 input and output.
    /// "extreme" is "static" with values whose sums go wrong if pairs of products saturate.
    LinearJob(const std::string& kind, Index rows, Index outputs, Index inputs);

    /// The error of `y` against exact arithmetic on the floats, relative to its size, on a sample.
    [[nodiscard]] double error(const ConstMatrix& y) const;

    bool is_static;
    Format format;
    Index m, n, k;
    int threads = 1;
    /// Calls take turns among this many copies of the weights. Many copies make them cold.
    std::size_t copies = 1;

    Array<float> x, weight, bias;
    /// For int8. Every zero point is 0, which lets peers skip their corrections.
    Array<std::int8_t> weight_codes;
    Array<float> weight_scales;
    /// For "static".
    Array<std::uint8_t> x_codes;
    float x_scale = 1.0F / 64;
    float y_scale = 1.0F / 32;
};

class Contestant {
public:
    virtual ~Contestant() = default;
    /// Does the job `count` times.
    virtual void run(Index count) = 0;
    /// Of the last result.
    [[nodiscard]] virtual double error() const { return 0; }
};

/// Returns null for a job that the library does not do.
using Factory = std::unique_ptr<Contestant> (*)(const LinearJob& job);

/// Enters a contestant while the library loads.
bool enter(const char* name, Factory factory) noexcept;

/// The copies of a contestant's weights.
template <class Weights>
class Rotation {
public:
    template <class Make>
    Rotation(std::size_t copies, const Make& make) {
        while (all_.size() < copies) all_.push_back(make());
    }

    Weights& next() {
        if (++turn_ >= all_.size()) turn_ = 0;
        return all_[turn_];
    }

private:
    std::vector<Weights> all_;
    std::size_t turn_ = 0;
};

}  // namespace pestle::bench
