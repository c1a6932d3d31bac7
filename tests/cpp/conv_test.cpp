#include <algorithm>
#include <cmath>
#include <numeric>

#include "pestle/pestle.h"
#include "support/harness.hpp"

namespace pestle::test {
namespace {

using Values = std::vector<double>;

Index volume(const Sizes& sizes) {
    return sizes[0] * sizes[1] * sizes[2];
}

struct Geometry {
    Geometry(const Window& own, const Sizes& sizes, Index count)
        : window(own), in(sizes), out(output_sizes(own, sizes)), images(count) {}

    Geometry(Random& random, bool may_transpose) {
        window.is_transposed = may_transpose && random.one_in(3);
        const auto first = static_cast<std::size_t>(random.pick({0, 1, 1, 2}));
        for (std::size_t axis = first; axis < 3; ++axis) {
            window.size[axis] = random.between(1, first == 0 ? 2 : 4);
            window.stride[axis] = random.pick<Index>({1, 1, 2, 3});
            window.dilation[axis] = random.pick<Index>({1, 1, 2});
            window.padding_before[axis] = random.between(-1, 2);
            window.padding_after[axis] = random.between(-1, 2);
            const Index span = (window.size[axis] - 1) * window.dilation[axis] + 1;
            const Index padding = window.padding_before[axis] + window.padding_after[axis];
            in[axis] =
                std::max<Index>(1, window.is_transposed ? padding + 2 - span : span - padding) +
                random.between(0, first == 2 ? 150 : 2 + 3 * Index(first));
        }
        if (random.one_in(8)) window = {};
        out = output_sizes(window, in);
        images = random.between(1, 2);
    }

    /// Calls `body(output pixel, tap, input pixel)` wherever the three meet.
    template <class Body>
    void for_each_meeting(const Body& body) const {
        const Sizes& from = window.is_transposed ? in : out;
        const Sizes& to = window.is_transposed ? out : in;
        for (Index n = 0; n < images * volume(from) * volume(window.size); ++n) {
            const Index tap = n % volume(window.size);
            const Index pixel = n / volume(window.size);
            Index other = pixel / volume(from) * volume(to);
            bool is_inside = true;
            for (Index axis = 2, p = pixel, t = tap, step = 1; axis >= 0; --axis) {
                const auto a = static_cast<std::size_t>(axis);
                const Index at = p % from[a] * window.stride[a] +
                                 t % window.size[a] * window.dilation[a] - window.padding_before[a];
                is_inside = is_inside && at >= 0 && at < to[a];
                other += at * std::exchange(step, step * to[a]);
                p /= from[a];
                t /= window.size[a];
            }
            if (is_inside) window.is_transposed ? body(other, tap, pixel) : body(pixel, tap, other);
        }
    }

    Window window;
    Sizes in{1, 1, 1};
    Sizes out;
    Index images;
};

/// Runs `layer(y, epilogue)` for bare sums, and then with an epilogue drawn at random.
template <class Layer>
void expect_results(Random& random, const Values& sums, Index rows, Index outputs,
                    const QuantParams& input, const Layer& layer) {
    const TestMatrix bare(DType::int32, rows, outputs, any_order(random));
    layer(bare, {.input = input, .executor = any_executor(random)});
    ASSERT_TRUE(bare.values() == sums);

    const TestMatrix y(random.one_in(3) ? DType::float32 : random.code_type(), rows, outputs,
                       any_order(random));
    const auto factors = TestMatrix::random(random, DType::float32, 1, outputs);
    const auto bias = TestMatrix::random(random, random.float_type(), 1, outputs);
    const auto residual = TestMatrix::random(
        random, random.one_in(3) ? DType::float32 : random.code_type(), rows, outputs);
    Epilogue epilogue{input,
                      {0.05F, 100},
                      factors,
                      bias,
                      {},
                      {0.01F, 30},
                      random.pick({Activation::none, Activation::relu, Activation::silu}),
                      random.pick({INFINITY, 1.0F}),
                      any_executor(random)};
    if (random.one_in(2)) epilogue.residual = residual;
    layer(y, epilogue);
    for (Index n = 0; n < rows * outputs; ++n) {
        const Index row = n / outputs;
        const Index col = n % outputs;
        double value = sums.data()[n] * input.scale * factors(0, col) + bias(0, col);
        if (!epilogue.residual.empty())
            value +=
                is_code(residual.dtype()) ? 0.01 * (residual(row, col) - 30) : residual(row, col);
        if (epilogue.activation != Activation::none)
            value = epilogue.activation == Activation::relu ? std::max(value, 0.0)
                                                            : value / (1 + std::exp(-value));
        value = std::min<double>(value, epilogue.ceiling);
        const double least = y.dtype() == DType::int8 ? -128 : 0;
        if (is_code(y.dtype())) value = std::clamp(value / 0.05 + 100, least, least + 255);
        ASSERT_NEAR(y(row, col), value, is_code(y.dtype()) ? 0.501 : 1e-5 * (1 + std::abs(value)));
    }
    EXPECT_TRUE(y.gaps_untouched());
}

void expect_convolution(Random& random, const Geometry& shape, Index groups,
                        const TestMatrix& weight, const TestMatrix& x) {
    const Index outputs = weight.rows();
    const Index each = outputs / groups;
    const Index depth = weight.cols();
    const Index inputs = x.cols() / groups;
    const QuantParams input{1e-4F, random.code(x.dtype())};
    const Index rows = shape.images * volume(shape.out);
    const Values codes = x.values();
    const Values weights = weight.values();
    Values sums(static_cast<std::size_t>(rows * outputs));
    shape.for_each_meeting([&](Index out, Index tap, Index in) {
        for (Index n = 0; n < outputs; ++n) {
            const double* own = codes.data() + (in * groups + n / each) * inputs;
            for (Index k = 0; k < inputs; ++k)
                sums.data()[out * outputs + n] +=
                    (own[k] - input.zero_point) * weights.data()[n * depth + tap * inputs + k];
        }
    });
    const std::vector<float> ones(static_cast<std::size_t>(outputs), 1);
    on_every_isa([&] {
        const Convolution layer(weight, shape.window, groups, ones.data());
        expect_results(
            random, sums, rows, outputs, input,
            [&](const Matrix& y, const Epilogue& epilogue) { layer(x, shape.in, y, epilogue); });
    });
}

/// Any codes, or those that float weights get.
TestMatrix random_weight(Random& random, Index outputs, Index depth) {
    TestMatrix codes = TestMatrix::random(random, DType::int8, outputs, depth);
    std::vector<float> scales(static_cast<std::size_t>(outputs));
    if (random.one_in(2))
        quantize_outputs(TestMatrix::random(random, DType::float32, outputs, depth), codes,
                         scales.data());
    return codes;
}

void expect_random_convolution(Random& random, const Geometry& shape, Index groups, Index inputs,
                               Index outputs) {
    const TestMatrix weight =
        random_weight(random, groups * outputs, volume(shape.window.size) * inputs);
    expect_convolution(random, shape, groups, weight,
                       TestMatrix::random(random, random.code_type(),
                                          shape.images * volume(shape.in), groups * inputs));
}

TEST(Convolution, EqualsThePlainSums) {
    for_seeds(150, [](Random& random) {
        const Geometry shape(random, true);
        const auto groups = random.pick<Index>({1, 1, 2, 5, 35});
        const Index inputs = groups > 5          ? random.pick<Index>({1, 1, 2, 3, 4})
                             : random.one_in(40) ? 400
                                                 : random.pick<Index>({1, 3, 8, 16, 21});
        const Index each = groups > 5 ? random.pick<Index>({1, inputs, 2})
                                      : random.pick<Index>({1, 8, 16, groups == 1 ? 70 : 19});
        expect_random_convolution(random, shape, groups, inputs, each);
    });
}

TEST(Convolution, EqualsThemOnRowsOfTaps) {
    for_seeds(60, [](Random& random) {
        const auto taps = random.pick<Index>({3, 3, 5, 7});
        const Window window{{1, 2, taps},
                            {1, 1, random.between(1, 2)},
                            {1, 1, 1},
                            {0, 1, taps / 2},
                            {0, 0, taps / 2}};
        const auto inputs = random.pick<Index>({1, 1, 4, 8});
        expect_random_convolution(random, {window, {1, 2, random.between(1, 34)}, 1},
                                  random.between(16, 21), inputs, inputs);
    });
}

TEST(Convolution, EqualsThemOnThreeByThreeWindows) {
    for_seeds(20, [](Random& random) {
        const auto depth = random.pick<Index>({1, 1, 2});
        const Sizes dilation{1, random.pick<Index>({1, 1, 2}), random.pick<Index>({1, 1, 3})};
        const Window window{{depth, 3, 3}, {1, 1, 1},
                            dilation,      {depth - 1, 1, random.between(0, 2)},
                            {0, 1, 1},     random.one_in(4)};
        const Geometry shape(window, {depth, random.between(7, 14), random.between(10, 22)},
                             random.between(1, 2));
        expect_random_convolution(random, shape, 1, random.one_in(5) ? 131 : random.between(24, 40),
                                  random.between(17, 40));
    });
}

TEST(Convolution, EqualsThemOnTheLargestSums) {
    Random random(0);
    // Winograd's method holds the sums of the first, and not those of the second.
    for (const Index inputs : {114, 116}) {
        const TestMatrix weight(DType::int8, 32, 9 * inputs,
                                [](Index row, Index /*col*/) { return row % 2 == 0 ? 127 : -128; });
        const TestMatrix x(DType::uint8, 100, inputs,
                           [](Index /*row*/, Index /*col*/) { return 255; });
        expect_convolution(random, {{{1, 3, 3}}, {1, 10, 10}, 1}, 1, weight, x);
    }
}

TEST(Convolution, PoolsTheGreatestCodes) {
    for_seeds(40, [](Random& random) {
        const Geometry shape(random, false);
        const auto x = TestMatrix::random(random, random.code_type(),
                                          shape.images * volume(shape.in), random.between(1, 70));
        const TestMatrix y(x.dtype(), shape.images * volume(shape.out), x.cols(),
                           any_order(random));
        Values expected(static_cast<std::size_t>(y.rows() * y.cols()),
                        x.dtype() == DType::int8 ? -128 : 0);
        shape.for_each_meeting([&](Index out, Index /*tap*/, Index in) {
            for (Index n = 0; n < x.cols(); ++n)
                expected.data()[out * x.cols() + n] =
                    std::max(expected.data()[out * x.cols() + n], x(in, n));
        });
        on_every_isa([&] {
            max_pool(x, shape.in, shape.window, y, any_executor(random));
            EXPECT_TRUE(y.values() == expected);
        });
    });
}

TEST(Convolution, DoesNotSaturateFromC) {
    std::uint8_t x[] = {211, 171, 0, 0, 0, 0, 0, 0, 0};
    std::int8_t weight[] = {71, 107, 1, 1, 1, 1, 1, 1, 1};
    const float scale = 1;
    const std::int64_t sizes[] = {1, 3, 3};
    std::int32_t sum = 0;
    pestle_convolution* layer = nullptr;
    ASSERT_EQ(pestle_convolution_create(pestle_dense(weight, PESTLE_INT8, 1, 9), &scale,
                                        {{0, 3, 3}}, 1, &layer),
              PESTLE_OK);
    const pestle_epilogue epilogue{{1, 0}};
    const auto run = [&](Index pixels) {
        return pestle_convolution_run(layer, pestle_dense(x, PESTLE_UINT8, pixels, 1), sizes,
                                      pestle_dense(&sum, PESTLE_INT32, 1, 1), &epilogue, nullptr);
    };
    on_every_isa([&] {
        EXPECT_EQ(run(9), PESTLE_OK);
        EXPECT_EQ(std::exchange(sum, 0), 33278);
    });
    EXPECT_EQ(run(8), PESTLE_INVALID_ARGUMENT);
    pestle_convolution_destroy(layer);
}

TEST(SparseLinear, EqualsThePlainSumsOnBothKernels) {
    for_seeds(40, [&](Random& random) {
        const Index rows = random.between(1, 140);
        const Index outputs = random.between(1, 140);
        const Index inputs = random.between(100, 700);
        const auto rarity = random.pick<Index>({2, 100, 100});
        const int divisor = random.pick({1, 2});
        const TestMatrix weight(DType::int8, outputs, inputs, [&](Index, Index) {
            return random.one_in(rarity) ? random.code(DType::int8) / divisor : 0;
        });
        const auto x = TestMatrix::random(random, random.code_type(), rows, inputs);
        const QuantParams input{1e-4F, random.code(x.dtype())};
        const TestMatrix reals(DType::float32, rows, inputs, [&](Index row, Index col) {
            return x(row, col) - input.zero_point;
        });
        const Values sums = multiply_rows(reals.values(), rows, weight.values(), outputs, inputs);
        const std::vector<float> ones(static_cast<std::size_t>(outputs), 1);
        const SparseLinear codes(weight, Format::int8, ones.data());
        const SparseLinear floats(
            TestMatrix(DType::float16, outputs, inputs,
                       [&](Index row, Index col) { return weight(row, col); }));
        on_every_isa([&] {
            EXPECT_TRUE(rows < 32 || outputs < 64 || rarity == 2 || codes.is_sparse_for(rows));
            expect_results(
                random, sums, rows, outputs, input,
                [&](const Matrix& y, const Epilogue& epilogue) { codes(x, y, epilogue); });
            const TestMatrix y(DType::float32, rows, outputs, any_order(random));
            floats(reals, y, {.executor = any_executor(random)});
            EXPECT_TRUE(y.values() == sums);
        });
    });
}

TEST(MatmulInt64, Wraps) {
    for_seeds(10, [](Random& random) {
        const Shape shape{random.between(0, 70), random.between(1, 70), random.between(0, 140)};
        const auto draw = [&](Index count) {
            std::vector<std::uint64_t> values(static_cast<std::size_t>(count));
            for (auto& value : values)
                value = static_cast<std::uint64_t>(random.between(0, INT64_MAX - 1)) * 3;
            return values;
        };
        const auto a = draw(shape.m * shape.k);
        const auto b = draw(shape.n * shape.k);
        auto c = draw(shape.m * shape.n);
        on_every_isa([&] {
            matmul_int64({a.data(), DType::int64, shape.m, shape.k},
                         ConstMatrix(b.data(), DType::int64, shape.n, shape.k).transposed(),
                         {c.data(), DType::int64, shape.m, shape.n}, any_executor(random));
            for (Index n = 0; n < shape.m * shape.n; ++n) {
                const auto row = a.begin() + n / shape.n * shape.k;
                ASSERT_EQ(std::exchange(c.data()[n], 0),
                          std::inner_product(row, row + shape.k, b.begin() + n % shape.n * shape.k,
                                             std::uint64_t{0}));
            }
        });
    });
}

}  // namespace
}  // namespace pestle::test
