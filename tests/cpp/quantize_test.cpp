#include <algorithm>
#include <cmath>
#include <vector>

#include "support/harness.hpp"

namespace pestle::test {
namespace {

/// A random shape with random blocks, and parameters for each block.
struct Blocks {
    Blocks(Random& random, DType codes)
        : rows(random.between(1, 40)),
          cols(random.one_in(8) ? random.between(4000, 5000) : random.between(1, 300)) {
        if (cols > 300) rows = rows % 3 + 1;
        granularity = {random.pick<Index>({0, 1, 1, 3}), random.pick<Index>({0, 0, 1, 7, 32, 100})};
        for (Index i = 0; i < block_count(granularity, rows, cols); ++i) {
            scales.push_back(static_cast<float>(0.02 + 0.015 * random.uniform()));
            zero_points.push_back(is_code(codes) ? random.code(codes) : 0);
        }
    }

    [[nodiscard]] std::size_t at(Index row, Index col) const {
        const Index height = granularity.block_rows != 0 ? granularity.block_rows : rows;
        const Index width = granularity.block_cols != 0 ? granularity.block_cols : cols;
        return static_cast<std::size_t>(row / height * ((cols + width - 1) / width) + col / width);
    }
    [[nodiscard]] Quantization quantization() const {
        return {scales.data(), zero_points.data(), granularity};
    }

    /// Checks that `operation` fills a matrix in any order with `expected`.
    template <class Operation>
    void check(Random& random, DType dtype, const TestMatrix::Values& expected,
               const Operation& operation) const {
        const std::vector<double> values = TestMatrix(dtype, rows, cols, expected).values();
        on_every_isa([&] {
            const TestMatrix out(dtype, rows, cols, any_order(random));
            operation(out, any_executor(random));
            EXPECT_EQ(out.values(), values);
            EXPECT_TRUE(out.gaps_untouched());
        });
    }

    Index rows;
    Index cols;
    Granularity granularity;
    std::vector<float> scales;
    std::vector<std::int32_t> zero_points;
};

std::vector<double> quantized(std::vector<float> values, QuantParams params, DType codes) {
    const TestMatrix out(codes, 1, static_cast<Index>(values.size()));
    quantize({values.data(), 1, out.cols()}, per_tensor(params), out);
    return out.values();
}

TEST(Quantize, MatchesTheFormula) {
    for_seeds(80, [](Random& random) {
        const DType codes = random.code_type();
        const Blocks blocks(random, codes);
        const auto x = TestMatrix::random(random, random.float_type(), blocks.rows, blocks.cols);
        const auto expected = [&](Index row, Index col) {
            const std::size_t block = blocks.at(row, col);
            const float steps = static_cast<float>(x(row, col)) * (1 / blocks.scales[block]);
            return clamp_to(codes, blocks.zero_points[block] + std::nearbyint(double{steps}));
        };
        blocks.check(random, codes, expected, [&](const Matrix& out, Executor* executor) {
            quantize(x, blocks.quantization(), out, executor);
        });
    });
}

TEST(Quantize, DequantizesAndRequantizesByTheFormulas) {
    for_seeds(60, [](Random& random) {
        const DType from = random.pick({DType::uint8, DType::int8, DType::int32});
        const Blocks blocks(random, from);
        const auto codes = TestMatrix::random(random, from, blocks.rows, blocks.cols);
        const auto real = [&](Index row, Index col, float unit) {
            const std::size_t block = blocks.at(row, col);
            return static_cast<float>(codes(row, col) - blocks.zero_points[block]) *
                   (blocks.scales[block] / unit);
        };
        blocks.check(
            random, random.float_type(), [&](Index row, Index col) { return real(row, col, 1); },
            [&](const Matrix& out, Executor* executor) {
                dequantize(codes, blocks.quantization(), out, executor);
            });

        const DType to = random.code_type();
        const QuantParams params{0.03F, random.code(to)};
        const auto expected = [&](Index row, Index col) {
            return clamp_to(
                to, params.zero_point + std::nearbyint(double{real(row, col, params.scale)}));
        };
        blocks.check(random, to, expected, [&](const Matrix& out, Executor* executor) {
            requantize(codes, blocks.quantization(), params, out, executor);
        });
    });
}

TEST(Quantize, FindsTheRangeOfEachBlock) {
    for_seeds(60, [](Random& random) {
        const Blocks blocks(random, DType::int8);
        const auto x = TestMatrix::random(random, random.float_type(), blocks.rows, blocks.cols);
        std::vector<float> lows(blocks.scales.size(), HUGE_VALF);
        std::vector<float> highs(lows.size(), -HUGE_VALF);
        for (Index i = 0; i < x.rows() * x.cols(); ++i) {
            const std::size_t block = blocks.at(i / x.cols(), i % x.cols());
            lows[block] = std::min(lows[block], static_cast<float>(x(i / x.cols(), i % x.cols())));
            highs[block] =
                std::max(highs[block], static_cast<float>(x(i / x.cols(), i % x.cols())));
        }
        on_every_isa([&] {
            std::vector<float> found_lows(lows.size());
            std::vector<float> found_highs(lows.size());
            min_max(x, blocks.granularity, found_lows.data(), found_highs.data(),
                    any_executor(random));
            EXPECT_EQ(found_lows, lows);
            EXPECT_EQ(found_highs, highs);
        });
    });
}

TEST(Quantize, RangeOfABlockWithNanIsNan) {
    const float values[] = {1, NAN, 2, -3, 4, 5};
    on_every_isa([&] {
        float lows[2];
        float highs[2];
        min_max({values, 2, 3}, Granularity::per_row(), lows, highs);
        EXPECT_TRUE(std::isnan(lows[0]) && std::isnan(highs[0]));
        EXPECT_EQ(lows[1], -3);
        EXPECT_EQ(highs[1], 5);
    });
}

TEST(Quantize, SaturatesAtBothEndsAndRefusesNan) {
    on_every_isa([] {
        EXPECT_EQ(quantized({HUGE_VALF, -HUGE_VALF, 3e9F, -3e9F}, {1, 133}, DType::uint8),
                  (std::vector<double>{255, 0, 255, 0}));
        EXPECT_EQ(quantized({-129, -128, 128}, {1, 0}, DType::int8),
                  (std::vector<double>{-128, -128, 127}));
        EXPECT_TRUE(refuses("NaN", [] { quantized({1, NAN}, {1, 0}, DType::int8); }));
    });
}

TEST(Quantize, RoundsAlikeInBodyAndTail) {
    on_every_isa([] {
        EXPECT_EQ(quantized(std::vector<float>(65, 514), {1028.02F, 255}, DType::uint8),
                  std::vector<double>(65, 255));
        EXPECT_EQ(quantized(std::vector<float>(65, 2.5F), {1, 1}, DType::uint8),
                  std::vector<double>(65, 3));
    });
}

TEST(Quantize, ChoosesParameters) {
    const auto expect = [](QuantParams params, float scale, std::int32_t zero_point) {
        EXPECT_FLOAT_EQ(params.scale, scale);
        EXPECT_EQ(params.zero_point, zero_point);
    };
    expect(choose_params(-1, 3, DType::uint8), 4.0F / 255, 64);
    expect(choose_params(2, 5.1F, DType::int8), 0.02F, -128);
    expect(choose_params(0, 0, DType::uint8), 0.1F, 0);
    expect(choose_params(0, 1e-6F, DType::uint8), 6.1e-5F, 0);
    expect(choose_params(-1, 2.54F, DType::int8, {.symmetric = true}), 0.02F, 0);
    expect(choose_params(0, 100, DType::uint8, {.power_of_two = true}), 0.5F, 0);
    EXPECT_TRUE(refuses("finite bounds", [] { choose_params(1, NAN, DType::uint8); }));
}

TEST(Quantize, RefusesBadParameters) {
    EXPECT_TRUE(refuses("a scale is 0", [] { quantized({1}, {0, 0}, DType::uint8); }));
    EXPECT_TRUE(refuses("0 to 255", [] { quantized({1}, {1, -1}, DType::uint8); }));
    EXPECT_TRUE(refuses("uint8 or int8", [] { quantized({1}, {1, 0}, DType::int32); }));
}

}  // namespace
}  // namespace pestle::test
