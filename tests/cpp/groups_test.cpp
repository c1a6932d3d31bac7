// Weights with a scale for each group of inputs.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "support/harness.hpp"

namespace pestle::test {
namespace {

TestMatrix any_codes(Random& random, Index rows, Index cols, int bits) {
    const Index top = (1 << bits) - 1;
    const bool is_extreme = random.one_in(4);
    return {DType::uint8, rows, cols,
            [&](Index, Index) {
                return static_cast<double>(is_extreme ? top : random.between(0, top));
            },
            any_order(random)};
}

TEST(Groups, ImportedCodesAreKeptAndMultipliedExactly) {
    for_seeds(80, [](Random& random) {
        const Index rows = random.between(1, 13) + (random.one_in(2) ? 15 : 0);
        const Index outputs = random.between(1, 80);
        const Index inputs = random.between(2, 300) + (random.one_in(12) ? 4096 : 0);
        const int bits = random.pick({4, 4, 8});
        const Index size = Index{32} << random.between(0, 3);
        const Index count = (inputs + size - 1) / size;
        const TestMatrix codes = any_codes(random, outputs, inputs, bits);
        const TestMatrix zero_points = any_codes(random, outputs, count, bits);
        const TestMatrix scales = TestMatrix::random(
            random, random.pick({DType::float16, DType::float32}), outputs, count);
        const bool has_zero_points = random.one_in(2);
        const GroupParams groups{bits, size, scales, has_zero_points ? zero_points : ConstMatrix()};
        const TestMatrix real(DType::float64, outputs, inputs, [&](Index n, Index k) {
            return scales(n, k / size) *
                   (codes(n, k) - (has_zero_points ? zero_points(n, k / size) : 1 << (bits - 1)));
        });
        // Whole numbers that span the format's codes become codes without rounding.
        const Index top = bits == 4 ? 239 : 255;
        const Index low = -random.between(0, top);
        const auto most = random.pick<Index>({0, top});
        const TestMatrix x(DType::float32, rows, inputs, [&](Index, Index k) {
            return static_cast<double>(low + (k % 16 == 0 ? 0
                                              : k % 16 == 1 || random.one_in(2)
                                                  ? top
                                                  : random.between(0, most)));
        });
        const std::vector<double> expected =
            multiply_rows(x.values(), rows, real.values(), outputs, inputs);

        on_every_isa([&] {
            const PackedWeights made =
                PackedWeights::from_groups(codes, groups, {}, any_executor(random));
            const PackedWeights weights = PackedWeights::view(made.data(), made.size());
            EXPECT_EQ(weights.group_scale_type(), scales.dtype());
            const TestMatrix held(DType::uint8, outputs, inputs, any_order(random));
            const TestMatrix held_scales(DType::float32, outputs, count, any_order(random));
            const TestMatrix held_zero_points(DType::uint8, outputs, count, any_order(random));
            weights.unpack(held);
            weights.unpack_groups(held_scales, held_zero_points);
            EXPECT_EQ(held.values(), codes.values());
            EXPECT_EQ(held_scales.values(), scales.values());
            EXPECT_TRUE(!has_zero_points || held_zero_points.values() == zero_points.values());

            const TestMatrix y(DType::float32, rows, outputs, any_order(random));
            linear(x, weights, y, {.executor = any_executor(random)});
            const double tolerance = 1e-4 * static_cast<double>(inputs << bits);
            for (Index i = 0; i < rows * outputs; ++i)
                ASSERT_NEAR(y(i / outputs, i % outputs), expected.data()[i], tolerance);
        });
    });
}

// Many rows may take the pair-sum loop, and one row never does.
TEST(NarrowFormats, GiveARowTheSameBitsInAnyBatch) {
    for_seeds(40, [](Random& random) {
        const Index rows = random.between(16, 45);
        const Index outputs = random.between(1, 80);
        const Index inputs = random.between(1, 400) + (random.one_in(10) ? 4096 : 0);
        const bool is_extreme = random.one_in(2);
        const auto any = [&](Index, Index) {
            return is_extreme ? random.pick({-1.0, 1.0}) : random.bell();
        };
        const TestMatrix weight(DType::float32, outputs, inputs, any);
        const TestMatrix x(DType::float32, rows, inputs, any);
        const PackedWeights weights =
            random.one_in(2) ? PackedWeights(weight, Format::int7)
                             : PackedWeights(weight, Grouping{Index{32} << random.between(0, 3),
                                                              random.one_in(2)});
        on_every_isa([&] {
            const TestMatrix together(DType::float32, rows, outputs);
            const TestMatrix apart(DType::float32, rows, outputs);
            linear(x, weights, together, {.executor = any_executor(random)});
            for (Index row = 0; row < rows; ++row)
                linear(ConstMatrix(x).block(row, 0, 1, inputs), weights,
                       Matrix(apart).block(row, 0, 1, outputs));
            EXPECT_EQ(together.values(), apart.values());
        });
    });
}

TEST(Groups, ChosenScalesBeatThePeakRuleAndAreTheSameOnEveryIsa) {
    Random random(3);
    const TestMatrix weight(DType::float32, 24, 250,
                            [&](Index, Index) { return 1e-7 * std::pow(random.bell(), 3); });
    const auto squared_error = [&](const TestMatrix::Values& value) {
        double sum = 0;
        for (Index i = 0; i < Index{24} * 250; ++i)
            sum += std::pow(value(i / 250, i % 250) - weight(i / 250, i % 250), 2);
        return sum;
    };
    const double by_peak = squared_error([&](Index n, Index k) {
        double peak = 0;
        for (Index i = k / 32 * 32; i < std::min<Index>(k / 32 * 32 + 32, 250); ++i)
            peak = std::abs(weight(n, i)) > std::abs(peak) ? weight(n, i) : peak;
        return std::min(std::round(weight(n, k) / (peak / -8)), 7.0) * (peak / -8);
    });
    double previous = by_peak;
    for (const bool has_zero_points : {false, true}) {
        const PackedWeights best(weight, Grouping{32, has_zero_points});
        const TestMatrix held(DType::float32, 24, 250);
        best.dequantize(held);
        const double error = squared_error([&](Index n, Index k) { return held(n, k); });
        EXPECT_LT(error, 0.95 * std::exchange(previous, error));
        on_every_isa([&] {
            EXPECT_EQ(std::memcmp(PackedWeights(weight, Grouping{32, has_zero_points}).data(),
                                  best.data(), best.size()),
                      0);
        });
    }
}

TEST(Groups, NamesWhatIsWrong) {
    const TestMatrix codes(DType::uint8, 2, 40, [](Index n, Index) { return n == 1 ? 16 : 0; });
    const TestMatrix scales(DType::float32, 2, 2, [](Index, Index) { return 1; });
    EXPECT_TRUE(refuses("out of range in row 1; expected 0 to 15",
                        [&] { PackedWeights::from_groups(codes, {4, 32, scales}); }));
    EXPECT_TRUE(
        refuses("expected 2 x 1", [&] { PackedWeights::from_groups(codes, {8, 64, scales}); }));
    EXPECT_TRUE(refuses("group size is 48", [&] { PackedWeights(scales, Grouping{48}); }));
    EXPECT_TRUE(refuses("for existing codes", [&] { PackedWeights(scales, Format::int8_groups); }));
    const TestMatrix wide(DType::int8, 1, 2, [](Index, Index) { return -64; });
    EXPECT_TRUE(refuses("expected -63 to 63",
                        [&] { PackedWeights::from_codes(wide, {}, nullptr, Format::int7); }));
}

}  // namespace
}  // namespace pestle::test
