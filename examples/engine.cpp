// A translation engine's feed-forward block on Pestle, with weights as such engines store them
// (K x N, in float or as int8 codes with a scale and zero point for each column) and on the
// engine's own threads.
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <future>
#include <pestle/pestle.hpp>
#include <vector>

namespace {

constexpr std::int64_t kTokens = 24;
constexpr std::int64_t kWidth = 512;
constexpr std::int64_t kHidden = 2048;

/// Stands for the engine's pool. Workers never wait for one another, so any order will do.
class EngineThreads final : public pestle::Executor {
public:
    [[nodiscard]] int concurrency() const override { return 2; }
    [[nodiscard]] double overhead_ns() const override { return 15000; }

    void run(int workers, Work work, void* context) override {
        std::vector<std::future<void>> others;
        for (int worker = 1; worker < workers; ++worker) {
            others.push_back(
                std::async(std::launch::async | std::launch::deferred, work, context, worker));
        }
        work(context, 0);
        for (std::future<void>& other : others) other.get();
    }
};

template <class T>
std::vector<T> made_up(std::int64_t count, double size) {
    std::vector<T> values;
    values.reserve(static_cast<std::size_t>(count));
    for (std::int64_t i = 0; i < count; ++i)
        values.push_back(static_cast<T>(size * std::sin(i * i % 1009)));
    return values;
}

}  // namespace

int main() {
    EngineThreads threads;

    const auto weight = made_up<float>(kWidth * kHidden, 0.05);
    const auto bias = made_up<float>(kHidden, 0.1);
    const pestle::Linear expand(
        pestle::PackedWeights(pestle::ConstMatrix(weight.data(), kWidth, kHidden).transposed(),
                              pestle::Format::int8, &threads),
        bias.data(), pestle::Activation::relu);

    // These are packed as they are, with no second rounding.
    const auto codes = made_up<std::int8_t>(kHidden * kWidth, 63);
    const auto zero_points = made_up<std::int32_t>(kWidth, 5);
    const std::vector<float> scales(kWidth, 0.001F);
    const pestle::Linear contract(pestle::PackedWeights::from_codes(
        pestle::ConstMatrix(codes.data(), kHidden, kWidth).transposed(),
        {scales.data(), zero_points.data()}, &threads));

    // state += contract(expand(state))
    std::vector<float> hidden(kTokens * kHidden);
    const auto block = [&](pestle::Executor& executor) {
        auto values = made_up<float>(kTokens * kWidth, 1);
        const pestle::Matrix state(values.data(), kTokens, kWidth);
        expand(state, {hidden.data(), kTokens, kHidden}, &executor);
        pestle::LinearOptions options = contract.options();
        options.residual = state;
        options.executor = &executor;
        pestle::linear({hidden.data(), kTokens, kHidden}, contract.weights(), state, options);
        return values;
    };

    // The serial executor starts no thread and, once warm, allocates nothing.
    const bool same = block(threads) == block(pestle::serial_executor());
    std::printf("%s: the results on two threads and on one are %s\n", pestle::isa(),
                same ? "the same" : "different");
    return same ? 0 : 1;
}
