// Layers with 8-bit input.
#include <algorithm>
#include <cmath>
#include <vector>

#include "support/harness.hpp"

namespace pestle::test {
namespace {

/// Random codes on both sides, and their exact sums.
struct Problem {
    explicit Problem(Random& random)
        : shape(any_shape(random, 4096)),
          x(TestMatrix::random(random, random.code_type(), shape.m, shape.k)),
          codes(TestMatrix::random(random, random.code_type(), shape.n, shape.k)),
          integer_bias(random.one_in(2)),
          bias(
              integer_bias ? DType::int32 : DType::float32, 1, shape.n,
              [&](Index, Index) { return random.bell() * (integer_bias ? 9000 : 1); },
              any_order(random)) {
        const bool symmetric = random.one_in(2);
        for (Index n = 0; n < shape.n; ++n) {
            scales.push_back(
                static_cast<float>((1.5 + random.uniform()) / 200 / std::sqrt(shape.k + 1)));
            zero_points.push_back(symmetric ? 0 : random.code(codes.dtype()));
        }
        options.bias = bias;
        options.input = {0.02F, random.code(x.dtype())};
        const TestMatrix left(DType::float64, shape.m, shape.k,
                              [&](Index i, Index k) { return x(i, k) - options.input.zero_point; });
        const TestMatrix right(DType::float64, shape.n, shape.k, [&](Index n, Index k) {
            return codes(n, k) - zero_points.data()[n];
        });
        sums = multiply_rows(left.values(), shape.m, right.values(), shape.n, shape.k);
    }

    [[nodiscard]] double sum(Index i, Index n) const {
        return sums.data()[i * shape.n + n] + (integer_bias ? bias(0, n) : 0);
    }
    [[nodiscard]] float unit(Index n) const { return options.input.scale * scales.data()[n]; }
    [[nodiscard]] float float_bias(Index n) const {
        return integer_bias ? 0 : static_cast<float>(bias(0, n));
    }

    void run(Random& random, const TestMatrix& y) {
        options.executor = any_executor(random);
        linear(x, PackedWeights::from_codes(codes, {scales.data(), zero_points.data()}), y,
               options);
        EXPECT_TRUE(y.gaps_untouched());
    }

    /// Checks that the output equals `expected` on every instruction set.
    void check(Random& random, DType dtype, const TestMatrix::Values& expected) {
        const std::vector<double> values = TestMatrix(dtype, shape.m, shape.n, expected).values();
        on_every_isa([&] {
            const TestMatrix y(dtype, shape.m, shape.n, any_order(random));
            run(random, y);
            EXPECT_EQ(y.values(), values);
        });
    }

    Shape shape;
    TestMatrix x;
    TestMatrix codes;
    bool integer_bias;
    TestMatrix bias;
    std::vector<float> scales;
    std::vector<std::int32_t> zero_points;
    LinearOptions options;
    std::vector<double> sums;
};

TEST(LinearInt8, RawSumsAreExact) {
    for_seeds(40, [](Random& random) {
        Problem problem(random);
        if (!problem.integer_bias) problem.options.bias = {};
        problem.check(random, DType::int32, [&](Index i, Index n) { return problem.sum(i, n); });
    });
}

TEST(LinearInt8, RequantizesAsFbgemmDoes) {
    for_seeds(120, [](Random& random) {
        Problem problem(random);
        const DType dtype = random.code_type();
        const QuantParams output{0.03F, random.code(dtype)};
        const bool relu = random.one_in(2);
        problem.options.output = output;
        problem.options.activation = relu ? Activation::relu : Activation::none;
        problem.check(random, dtype, [&](Index i, Index n) {
            const float biased =
                static_cast<float>(problem.sum(i, n)) + problem.float_bias(n) / problem.unit(n);
            const double steps = std::nearbyint(biased * (problem.unit(n) / output.scale));
            return clamp_to(dtype, output.zero_point + (relu ? std::max(steps, 0.0) : steps));
        });
    });
}

TEST(LinearInt8, AppliesEveryEpilogue) {
    for_seeds(100, [](Random& random) {
        Problem problem(random);
        const Index m = problem.shape.m;
        const Index n = problem.shape.n;
        const DType dtype = random.one_in(3) ? random.code_type() : random.float_type();
        const QuantParams output{0.05F, is_code(dtype) ? random.code(dtype) : 0};
        const bool in_place = is_float(dtype) && random.one_in(2);
        const auto residual =
            TestMatrix::random(random, in_place ? dtype : random.float_type(), m, n);
        problem.options.output = output;
        problem.options.activation = static_cast<Activation>(random.between(0, 4));
        on_every_isa([&] {
            const TestMatrix y(
                dtype, m, n, [&](Index i, Index j) { return in_place ? residual(i, j) : 0; },
                any_order(random));
            problem.options.residual = in_place ? y : residual;
            problem.run(random, y);
            for (Index at = 0; at < m * n; ++at) {
                const Index i = at / n;
                const Index j = at % n;
                const double sum = problem.sum(i, j) * problem.unit(j);
                const double real = activate(problem.options.activation,
                                             sum + problem.float_bias(j) + residual(i, j));
                if (is_code(dtype)) {
                    ASSERT_NEAR(y(i, j), clamp_to(dtype, real / output.scale + output.zero_point),
                                0.501);
                } else {
                    ASSERT_NEAR(y(i, j), real,
                                1e-6 * (4 + std::abs(sum)) + precision_of(dtype) * std::abs(real));
                }
            }
        });
    });
}

TEST(LinearInt8, PairsOfProductsDoNotSaturate) {
    const std::uint8_t x[] = {255, 255};
    const std::int8_t codes[] = {113, 113, 114, 113};
    on_every_isa([&] {
        const auto weights = PackedWeights::from_codes({codes, 2, 2}, {});
        const TestMatrix sums(DType::int32, 1, 2);
        const TestMatrix out(DType::uint8, 1, 2);
        linear({x, 1, 2}, weights, sums, {.input = {1, 144}});
        linear({x, 1, 2}, weights, out, {.input = {1, 144}});
        EXPECT_EQ(sums.values(), (std::vector<double>{25086, 25197}));
        EXPECT_EQ(out.values(), (std::vector<double>{255, 255}));
    });
}

TEST(LinearInt8, OnlyInt32OutputLimitsTheSum) {
    constexpr Index kLong = 100000;
    const std::uint8_t x = 255;
    const std::int8_t code = 127;
    const std::int32_t bias = INT32_MAX;
    const ConstMatrix row(&x, DType::uint8, 1, kLong, 0, 0);
    const auto weights = PackedWeights::from_codes({&code, DType::int8, 1, kLong, 0, 0}, {});
    on_every_isa([&] {
        const TestMatrix y(DType::float32, 1, 1);
        linear(row, weights, y, {.bias = {&bias, 1, 1}});
        EXPECT_NEAR(y(0, 0), 255.0 * 127 * kLong + bias, 1e4);
    });
    EXPECT_TRUE(
        refuses("could overflow", [&] { linear(row, weights, TestMatrix(DType::int32, 1, 1)); }));
}

TEST(LinearInt8, AColumnWithScaleZeroGivesItsBias) {
    const std::uint8_t x = 9;
    const std::int8_t codes[] = {5, 5};
    const float scales[] = {0, 1};
    const float bias[] = {7, 7};
    const TestMatrix y(DType::uint8, 1, 2);
    linear({&x, 1, 1}, PackedWeights::from_codes({codes, 2, 1}, {scales}), y,
           {.bias = {bias, 1, 2}});
    EXPECT_EQ(y.values(), (std::vector<double>{7, 52}));
}

TEST(LinearInt8, RefusesBadArguments) {
    const TestMatrix x(DType::uint8, 2, 3);
    const TestMatrix sums(DType::int32, 2, 4);
    const auto weights = PackedWeights::from_codes(TestMatrix(DType::int8, 4, 3), {});
    const PackedWeights floats(TestMatrix(DType::float32, 4, 3), Format::float32);
    EXPECT_TRUE(refuses("expected int8 weights", [&] { linear(x, floats, sums); }));
    EXPECT_TRUE(
        refuses("input zero point is 256", [&] { linear(x, weights, sums, {.input = {1, 256}}); }));
    EXPECT_TRUE(refuses("no activation",
                        [&] { linear(x, weights, sums, {.activation = Activation::relu}); }));
    EXPECT_TRUE(refuses("output scale is -1", [&] {
        linear(x, weights, TestMatrix(DType::int8, 2, 4), {.output = {-1, 0}});
    }));
}

}  // namespace
}  // namespace pestle::test
