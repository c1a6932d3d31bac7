// What the harness times: one library's way to do one job.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <random>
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

/// The seeded data that every contestant works on.
struct Job {
    virtual ~Job() = default;
};

/// Bell-shaped values.
Array<float> noise(Index count, float deviation, std::mt19937_64& engine);

/// y = x * weight^T + bias.
struct LinearJob : Job {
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
using Factory = std::function<std::unique_ptr<Contestant>(const Job& job)>;

void add_factory(const char* name, Factory factory);

/// Enters a contestant for one kind of job, while the library loads.
template <class Kind = LinearJob, class Make>
bool enter(const char* name, Make make) noexcept {
    add_factory(name, [make](const Job& job) -> std::unique_ptr<Contestant> {
        const auto* known = dynamic_cast<const Kind*>(&job);
        return known != nullptr ? make(*known) : nullptr;
    });
    return true;
}

#ifdef _WIN32
#define BENCH_EXPORT extern "C" __declspec(dllexport)
#else
#define BENCH_EXPORT extern "C" [[gnu::visibility("default")]]
#endif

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
