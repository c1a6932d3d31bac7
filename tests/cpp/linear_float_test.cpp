// Layers with float input.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "support/harness.hpp"

namespace pestle::test {
namespace {

constexpr Format kFormats[] = {Format::float32, Format::float16, Format::bfloat16,
                               Format::int8,    Format::int7,    Format::int4};

TestMatrix output_of(const ConstMatrix& x, const PackedWeights& weights,
                     const LinearOptions& options = {}) {
    TestMatrix y(DType::float32, x.rows, weights.outputs());
    linear(x, weights, y, options);
    return y;
}

/// Weights whose products with bell-shaped inputs are near 1. Some need a balance.
TestMatrix any_weight(Random& random, Index outputs, Index inputs) {
    const double common = random.one_in(3) ? 1 : 0;
    const double shrink = random.one_in(3) ? 0.1 : 1;
    const auto value = [&](Index, Index k) {
        return (random.bell() + common) * (k % 5 == 0 ? shrink : 1) / std::sqrt(inputs);
    };
    return {random.float_type(), outputs, inputs, value, any_order(random)};
}

double relative_error(const std::vector<double>& actual, const std::vector<double>& expected) {
    double error = 0;
    double size = 0;
    for (std::size_t i = 0; i < actual.size(); ++i) {
        error += (actual[i] - expected[i]) * (actual[i] - expected[i]);
        size += expected[i] * expected[i];
    }
    return std::sqrt(error / size);
}

/// The most that rounding a row's values to 8 bits can change its product with `weight`.
double rounding_bound(const double* row, const double* weight, const CodeParams& params,
                      Index output, Index inputs) {
    double low = 0;
    double high = 0;
    double gain = 0;
    for (Index k = 0; k < inputs; ++k) {
        const double scale = params.input_scales != nullptr ? params.input_scales[k] : 1;
        const double common =
            params.common != nullptr ? params.shares[output] * params.common[k] : 0;
        low = std::min(low, row[k] * scale);
        high = std::max(high, row[k] * scale);
        gain += std::pow((weight[k] - common) / scale, 2);
    }
    // Errors of half a step are independent, and 5.5 standard deviations cover every test.
    return (high - low) / 255 * std::sqrt(gain / 12) * 5.5;
}

void check_random_layer(Random& random, Format format) {
    const Shape shape = any_shape(random, format >= Format::int8 ? 4096 : 1024);
    const auto x = TestMatrix::random(random, random.float_type(), shape.m, shape.k);
    if (random.one_in(3) && shape.m * shape.k > 0)
        x.set(shape.m / 2, random.between(0, shape.k - 1), -40);
    const TestMatrix given = any_weight(random, shape.n, shape.k);
    const PackedWeights weights =
        format == Format::int4
            ? PackedWeights(given, Grouping{32 << random.between(0, 3), random.one_in(2)})
            : PackedWeights(given, format);
    const TestMatrix stored(DType::float32, shape.n, shape.k);
    weights.dequantize(stored);
    std::vector<double> rows = x.values();
    if (format == Format::bfloat16) {
        for (double& value : rows) value = round_to(DType::bfloat16, static_cast<float>(value));
    }
    const std::vector<double> columns = stored.values();
    const auto sums = multiply_rows(rows, shape.m, columns, shape.n, shape.k);

    const DType dtype = random.one_in(5) ? random.code_type() : random.float_type();
    const bool in_place = is_float(dtype) && random.one_in(4);
    const bool has_residual = in_place || random.one_in(3);
    const bool has_bias = !random.one_in(4);
    const auto residual =
        TestMatrix::random(random, in_place ? dtype : random.float_type(), shape.m, shape.n);
    const auto bias = TestMatrix::random(random, random.float_type(), 1, shape.n);
    LinearOptions options{.activation = static_cast<Activation>(random.between(0, 4)),
                          .output = {0.05F, is_code(dtype) ? random.code(dtype) : 0}};
    if (has_bias) options.bias = bias;

    std::vector<double> expected;
    std::vector<double> tolerances;
    for (Index at = 0; at < shape.m * shape.n; ++at) {
        const Index i = at / shape.n;
        const Index n = at % shape.n;
        const double real =
            activate(options.activation, sums.data()[at] + (has_bias ? bias(0, n) : 0) +
                                             (has_residual ? residual(i, n) : 0));
        double error = 3e-5;
        if (format >= Format::int8) {
            error += (format == Format::int7 ? 2 : 1) *
                     rounding_bound(rows.data() + i * shape.k, columns.data() + n * shape.k,
                                    weights.params(), n, shape.k);
        }
        const double code = real / options.output.scale + options.output.zero_point;
        expected.push_back(is_code(dtype) ? clamp_to(dtype, code) : real);
        tolerances.push_back(is_code(dtype) ? 0.5 + error / options.output.scale
                                            : error + precision_of(dtype) * std::abs(real));
    }

    on_every_isa([&] {
        const TestMatrix y(
            dtype, shape.m, shape.n,
            [&](Index i, Index n) { return in_place ? residual(i, n) : 0; }, any_order(random));
        if (has_residual) options.residual = in_place ? y : residual;
        options.executor = any_executor(random);
        linear(x, weights, y, options);
        const std::vector<double> actual = y.values();
        for (std::size_t at = 0; at < actual.size(); ++at) {
            ASSERT_NEAR(actual[at], expected[at], tolerances[at]) << "element " << at;
        }
        EXPECT_TRUE(y.gaps_untouched());
    });
}

TEST(LinearFloat, MatchesTheReference) {
    for (const Format format : kFormats) {
        SCOPED_TRACE(name_of(format));
        for_seeds(70, [&](Random& random) { check_random_layer(random, format); });
    }
}

TEST(LinearFloat, RunsEveryTile) {
    Random random(1);
    const auto small_integer = [&](Index, Index) {
        return static_cast<double>(random.between(-4, 4));
    };
    const TestMatrix x(DType::float32, 10, 9, small_integer);
    const TestMatrix codes(DType::int8, 128, 9, small_integer);
    const TestMatrix floats(DType::float32, 128, 9, [&](Index n, Index k) { return codes(n, k); });
    const TestMatrix x_codes(DType::int8, 10, 9, [&](Index i, Index k) { return x(i, k); });
    on_every_isa([&] {
        for (Index size = 0; size < Index{10} * 32; ++size) {
            const Index m = size % 10 + 1;
            const Index n = (size / 10 + 1) * 4;
            const auto expected = multiply_rows(x.values(), m, codes.values(), n, 9);
            for (const Format format : {Format::float32, Format::float16, Format::bfloat16}) {
                const PackedWeights weights(floats.view().block(0, 0, n, 9), format);
                ASSERT_EQ(output_of(x.view().block(0, 0, m, 9), weights).values(), expected);
            }
            const auto weights = PackedWeights::from_codes(codes.view().block(0, 0, n, 9), {});
            for (const DType dtype : {DType::float32, DType::int32, DType::int8}) {
                const TestMatrix y(dtype, m, n);
                linear(x_codes.view().block(0, 0, m, 9), weights, y);
                ASSERT_EQ(y.values(), expected);
            }
        }
    });
}

TEST(LinearFloat, ActivationsAreAccurate) {
    const TestMatrix x(DType::float32, 4001, 1, [](Index i, Index) {
        const double t = static_cast<double>(i - 2000) / 200;
        return std::abs(t) < 9.9 ? t : t * std::pow(10, (std::abs(t) - 9.9) * 350);
    });
    const float one = 1;
    for (const Activation activation :
         {Activation::gelu, Activation::gelu_tanh, Activation::silu}) {
        on_every_isa([&] {
            const TestMatrix y =
                output_of(x, {{&one, 1, 1}, Format::float32}, {.activation = activation});
            for (Index i = 0; i < x.rows(); ++i) {
                const double expected = activate(activation, x(i, 0));
                ASSERT_NEAR(y(i, 0), expected, 3e-7 * (1 + std::abs(expected)))
                    << name_of(activation) << x(i, 0);
            }
        });
    }
}

TEST(LinearFloat, Bfloat16SumsStayFloat32) {
    const float one = 1;
    const ConstMatrix ones(&one, DType::float32, 1024, 1024, 0, 0);
    on_every_isa([&] {
        const TestMatrix y = output_of(ones.block(0, 0, 7, 1024), {ones, Format::bfloat16});
        EXPECT_EQ(y.values(), std::vector<double>(std::size_t{7} * 1024, 1024));
    });
}

TEST(LinearFloat, NonFiniteValuesReachOnlyTheirOwnOutputs) {
    for_seeds(40, [](Random& random) {
        const auto x = TestMatrix::random(random, DType::float32, 9, 201);
        const TestMatrix weight = any_weight(random, 40, 201);
        x.set(4, random.between(0, 200), random.pick<double>({NAN, HUGE_VAL, -HUGE_VAL}));
        weight.set(17, random.between(0, 200), random.pick<double>({NAN, HUGE_VAL, -HUGE_VAL}));
        const auto format = static_cast<Format>(random.between(0, 3));
        const LinearOptions options{.activation = static_cast<Activation>(random.between(0, 4))};
        on_every_isa([&] {
            const PackedWeights weights(weight, format);
            const TestMatrix y = output_of(x, weights, options);
            for (Index at = 0; at < Index{9} * 40; ++at) {
                ASSERT_EQ(std::isfinite(y(at / 40, at % 40)), at / 40 != 4 && at % 40 != 17) << at;
            }
            EXPECT_TRUE(refuses("NaN", [&] {
                x.set(0, 0, NAN);
                linear(x, weights, TestMatrix(DType::uint8, 9, 40), options);
            }));
            x.set(0, 0, 1);
        });
    });
}

TEST(LinearFloat, ARowDependsOnNeitherItsNeighboursNorTheThreads) {
    Random random(2);
    const auto x = TestMatrix::random(random, DType::float32, 50, 4200);
    x.set(3, 77, 500);
    const TestMatrix weight = any_weight(random, 70, 4200);
    for (const Format format : kFormats) {
        const PackedWeights weights(weight, format);
        on_every_isa([&] {
            OneByOneExecutor many(7);
            const TestMatrix alone = output_of(x, weights, {.executor = &serial_executor()});
            EXPECT_EQ(output_of(x, weights, {.executor = &many}).values(), alone.values());
            EXPECT_EQ(many.runs, 1);
            const TestMatrix row = output_of(x.view().block(4, 0, 1, 4200), weights);
            for (Index n = 0; n < 70; ++n) ASSERT_NEAR(row(0, n), alone(4, n), 1e-6);
        });
    }
}

TEST(LinearFloat, Int8KeepsItsPrecisionWithOutliersAndAtAnyScale) {
    for (const double size : {1e-30, 1.0, 1e30}) {
        Random random(3);
        const auto is_outlier = [](Index k) { return k % 200 == 7; };
        const TestMatrix x(DType::float32, 8, 768, [&](Index, Index k) {
            return size * (random.bell() + (is_outlier(k) ? 300 : 0));
        });
        // Pairs of outliers cancel, so only the small values make up the result.
        const TestMatrix codes(DType::int8, 64, 768, [&](Index, Index k) {
            return is_outlier(k) ? (k < 400 ? 50 : -50) : random.code(DType::int8);
        });
        const auto expected = multiply_rows(x.values(), 8, codes.values(), 64, 768);
        on_every_isa([&] {
            const TestMatrix y = output_of(x, PackedWeights::from_codes(codes, {}));
            EXPECT_LT(relative_error(y.values(), expected), 0.012);
        });
    }
}

TEST(LinearFloat, ALayerHoldsItsBiasAndActivation) {
    const float weight[] = {1, 2, -3, -4};
    const float bias[] = {0.5F, 1};
    const float x[] = {0, 0, 1, 1};
    const TestMatrix y(DType::float32, 2, 2);
    Linear({weight, 2, 2}, bias, Format::float16, Activation::relu)({x, 2, 2}, y);
    EXPECT_EQ(y.values(), (std::vector<double>{0.5, 1, 3.5, 0}));
}

TEST(LinearFloat, RefusesBadArguments) {
    const TestMatrix x(DType::float32, 4, 4);
    const TestMatrix y(DType::float32, 4, 4);
    const PackedWeights weights(x, Format::float32);
    const Matrix narrow = x.view().block(0, 0, 4, 3);
    EXPECT_TRUE(
        refuses("linear: x has 3 features; expected 4", [&] { linear(narrow, weights, y); }));
    EXPECT_TRUE(refuses("y is 4 x 3", [&] { linear(y, weights, narrow); }));
    EXPECT_TRUE(refuses("x overlaps", [&] { linear(x, weights, x); }));
    EXPECT_TRUE(refuses("the bias is 4 x 4", [&] { linear(x, weights, y, {.bias = x}); }));
    EXPECT_TRUE(refuses("the residual overlaps",
                        [&] { linear(x, weights, y, {.residual = y.view().transposed()}); }));
    EXPECT_TRUE(
        refuses("y has type int32", [&] { linear(x, weights, TestMatrix(DType::int32, 4, 4)); }));
    EXPECT_TRUE(refuses("one of none, relu", [] { parse_activation("tanh"); }));
}

}  // namespace
}  // namespace pestle::test
