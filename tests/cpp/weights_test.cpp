#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "support/harness.hpp"

namespace pestle::test {
namespace {

std::vector<std::byte> bytes_of(const PackedWeights& weights) {
    const auto* first = static_cast<const std::byte*>(weights.data());
    return {first, first + weights.size()};
}

/// The greatest error of an output's weights, as a part of their peak, over the inputs in `inputs`.
double worst_error(const TestMatrix& weight, const std::vector<Index>& inputs) {
    const TestMatrix stored(DType::float32, weight.rows(), weight.cols());
    PackedWeights(weight, Format::int8).dequantize(stored);
    double worst = 0;
    for (Index n = 0; n < weight.rows(); ++n) {
        double peak = 1e-300;
        double error = 0;
        for (Index k = 0; k < weight.cols(); ++k) peak = std::max(peak, std::abs(weight(n, k)));
        for (const Index k : inputs) error = std::max(error, std::abs(stored(n, k) - weight(n, k)));
        worst = std::max(worst, error / peak);
    }
    return worst;
}

TEST(Weights, StoredValuesRebuildTheSameBytesOnEveryIsa) {
    for_seeds(60, [](Random& random) {
        const auto format = static_cast<Format>(random.between(0, 3));
        const Shape shape = any_shape(random, format == Format::int8 ? 4096 : 1024);
        const double common = random.pick({0.0, 1.0});
        const TestMatrix weight(
            random.float_type(), shape.n, shape.k,
            [&](Index, Index k) { return common + random.bell() / static_cast<double>(k % 7 + 1); },
            any_order(random));
        const auto expected = bytes_of({weight, format, &serial_executor()});
        on_every_isa([&] {
            const PackedWeights weights(weight, format, any_executor(random));
            EXPECT_TRUE(bytes_of(weights) == expected);
            const TestMatrix values(dtype_of(format), shape.n, shape.k, any_order(random));
            weights.unpack(values);
            EXPECT_TRUE(values.gaps_untouched());
            EXPECT_TRUE(bytes_of(format == Format::int8
                                     ? PackedWeights::from_codes(values, weights.params())
                                     : PackedWeights(values, format)) == expected);
            for (Index k = 0; format != Format::int8 && shape.n > 0 && k < shape.k; ++k) {
                const auto given = static_cast<float>(weight(k % shape.n, k));
                ASSERT_EQ(values(k % shape.n, k), round_to(values.dtype(), given));
            }
        });
    });
}

// Exported PyTorch programs hold these bytes, so a new layout needs a new version and a migration.
TEST(Weights, TheBytesOfVersion1AreTheSameEverywhere) {
    Random random(1);
    const TestMatrix weight(DType::float32, 70, 4200, [&](Index, Index k) {
        return 1 + random.bell() / static_cast<double>(k % 7 + 1);
    });
    std::uint64_t hash = 0;
    for (const Format format : {Format::float32, Format::float16, Format::bfloat16, Format::int8}) {
        for (const std::byte byte : bytes_of({weight, format}))
            hash = hash * 257 + std::to_integer<std::uint64_t>(byte);
    }
    EXPECT_EQ(hash, 14141715639349222700U);
}

TEST(Weights, CodesKeepTheirMeaning) {
    const std::uint8_t codes[] = {0, 255, 10, 20};
    const float scales[] = {0.5F, 2};
    const std::int32_t zero_points[] = {255, 10};
    const float input_scales[] = {1, 4};
    const float shares[] = {0, 1};
    const float common[] = {100, 200};
    const TestMatrix weight(DType::float64, 2, 2);
    PackedWeights::from_codes({codes, 2, 2}, {scales, zero_points, input_scales, shares, common})
        .dequantize(weight);
    EXPECT_EQ(weight.values(), (std::vector<double>{-127.5, 0, 100, 280}));
}

TEST(Weights, PlainWeightsGetNoBalance) {
    Random random(1);
    const CodeParams params =
        PackedWeights(TestMatrix::random(random, DType::float32, 256, 256), Format::int8).params();
    EXPECT_EQ(params.input_scales, nullptr);
    EXPECT_EQ(params.common, nullptr);
}

TEST(Weights, TheBalanceRefinesSmallInputsAndCommonVectors) {
    Random random(1);
    const TestMatrix small_input(DType::float32, 64, 64, [&](Index, Index k) {
        return random.bell() * (k == 3 ? 0.01 : 1);
    });
    EXPECT_LT(worst_error(small_input, {3}), 0.02 / 254);
    const TestMatrix common(DType::float32, 64, 64,
                            [&](Index, Index) { return 100 + random.bell(); });
    EXPECT_LT(worst_error(common, {0, 1, 2, 3}), 0.05 / 254);
}

TEST(Weights, TheBalanceHarmsNoOutput) {
    for_seeds(30, [](Random& random) {
        const double size = random.pick({1e-30, 1.0, 1e37});
        const double common = random.pick({0.0, 5.0});
        const TestMatrix weight(DType::float32, 100, 20, [&](Index n, Index k) {
            const double row_size = n == 0 ? 0 : n == 1 ? 1e-5 : 1;
            const bool lonely = k == 2 && n != 5;
            return lonely || k == 1 ? 0 : size * row_size * (common + random.bell());
        });
        EXPECT_LT(worst_error(weight, {0, 1, 2, 3, 4}), 8.0 / 254);
    });
}

TEST(Weights, AViewChecksItsBytes) {
    Random random(1);
    const PackedWeights weights(TestMatrix::random(random, DType::float32, 40, 30), Format::int8);
    std::vector<std::byte> copy = bytes_of(weights);
    EXPECT_EQ(PackedWeights::view(copy.data(), copy.size()).inputs(), 30);
    EXPECT_TRUE(
        refuses("not packed weights", [&] { PackedWeights::view(copy.data(), copy.size() - 1); }));
    EXPECT_TRUE(refuses("multiple of 8", [&] { PackedWeights::view(copy.data() + 1, 200); }));
    for (const std::size_t at : {0U, 4U, 6U, 9U, 17U, 23U, 24U, 40U, 56U, 72U, 104U}) {
        copy[at] ^= std::byte{0x40};
        EXPECT_TRUE(refuses("not packed weights", [&] {
            PackedWeights::view(copy.data(), copy.size());
        })) << at;
        copy[at] ^= std::byte{0x40};
    }
}

TEST(Weights, RefusesBadArguments) {
    const float large = 70000;
    const TestMatrix codes(DType::int8, 2, 2);
    EXPECT_TRUE(refuses("use bfloat16", [&] { PackedWeights({&large, 1, 1}, Format::float16); }));
    EXPECT_TRUE(refuses("a float type", [&] { PackedWeights(codes, Format::int8); }));
    EXPECT_TRUE(
        refuses("both or neither", [&] { PackedWeights::from_codes(codes, {.common = &large}); }));
    EXPECT_TRUE(refuses("sides of at most", [&] {
        PackedWeights({&large, DType::float32, 1, Index{1} << 31, 0, 0}, Format::int8);
    }));
    EXPECT_TRUE(refuses("one of float32", [] { parse_format("int3"); }));
}

}  // namespace
}  // namespace pestle::test
