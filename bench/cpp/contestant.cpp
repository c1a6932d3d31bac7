// The job's data, and the C functions that the harness calls.
#include "contestant.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <random>

namespace pestle::bench {
namespace {

std::multimap<std::string, Factory>& factories() {
    static std::multimap<std::string, Factory> entered;
    return entered;
}

}  // namespace

Array<float> noise(Index count, float deviation, std::mt19937_64& engine) {
    Array<float> values(static_cast<std::size_t>(count));
    for (float& value : values) {
        const std::uint64_t bits = engine();
        const auto sum = (bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF);
        value = (static_cast<float>(sum) / 32768 - 3) * deviation;
    }
    return values;
}

LinearJob::LinearJob(const std::string& kind, Index rows, Index outputs, Index inputs)
    : is_static(kind == "static" || kind == "extreme"),
      format(is_static ? Format::int8 : parse_format(kind)),
      m(rows),
      n(outputs),
      k(inputs) {
    std::mt19937_64 engine(1);
    x = noise(m * k, 1, engine);
    weight = noise(n * k, 1 / std::sqrt(static_cast<float>(k)), engine);
    bias = noise(n, 0.1F, engine);
    if (kind == "extreme") {
        std::ranges::fill(x, 255 * x_scale);
        for (Index i = 0; i < n * k; ++i)
            weight.data()[i] = (i % k < 2 ? -3.0F : 1.5F) / std::sqrt(static_cast<float>(k));
    }
    if (format != Format::int8) return;

    weight_codes.resize(weight.size());
    weight_scales.assign(bias.size(), 3.0F / 127 / std::sqrt(static_cast<float>(k)));
    quantize({weight.data(), n, k}, {weight_scales.data()}, {weight_codes.data(), n, k});
    if (!is_static) return;
    x_codes.resize(x.size());
    quantize({x.data(), m, k}, {&x_scale}, {x_codes.data(), m, k});
    dequantize({x_codes.data(), m, k}, {&x_scale}, {x.data(), m, k});
}

double LinearJob::error(const ConstMatrix& y) const {
    double squared_error = 0;
    double squared_size = 0;
    for (Index sample = 0; sample < 500; ++sample) {
        const Index row = sample * 7919 % m;
        const Index column = sample * 104729 % n;
        double exact = bias.data()[column];
        for (Index i = 0; i < k; ++i)
            exact += double{x.data()[row * k + i]} * weight.data()[column * k + i];
        float actual = 0;
        if (is_static) {
            exact = std::clamp(exact, 0.0, 255.0 * y_scale);
            dequantize(y.block(row, column, 1, 1), {&y_scale}, {&actual, 1, 1});
        } else {
            convert(y.block(row, column, 1, 1), {&actual, 1, 1});
        }
        squared_error += (actual - exact) * (actual - exact);
        squared_size += exact * exact;
    }
    return std::sqrt(squared_error / squared_size);
}

void add_factory(const char* name, Factory factory) {
    factories().emplace(name, std::move(factory));
}

BENCH_EXPORT Job* new_job(const char* kind, int m, int n, int k, int threads, int copies) {
    set_num_threads(threads);
    auto* job = new LinearJob(kind, m, n, k);
    job->threads = threads;
    job->copies = static_cast<std::size_t>(copies);
    return job;
}

BENCH_EXPORT void delete_job(Job* job) {
    delete job;
}

BENCH_EXPORT Contestant* new_contestant(const char* name, const Job* job) {
    for (const auto& [known, factory] : factories()) {
        if (known != name) continue;
        if (auto contestant = factory(*job)) return contestant.release();
    }
    return nullptr;
}

BENCH_EXPORT void delete_contestant(Contestant* contestant) {
    delete contestant;
}

/// Returns the seconds taken.
BENCH_EXPORT double run_contestant(Contestant* contestant, int count) {
    const auto start = std::chrono::steady_clock::now();
    contestant->run(count);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

BENCH_EXPORT double contestant_error(const Contestant* contestant) {
    return contestant->error();
}

}  // namespace pestle::bench
