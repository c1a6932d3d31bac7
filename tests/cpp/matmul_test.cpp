#include <vector>

#include "support/harness.hpp"

namespace pestle::test {
namespace {

std::vector<double> product(const ConstMatrix& a, const ConstMatrix& b,
                            const MatmulOptions& options) {
    const TestMatrix c(DType::int32, a.rows, b.cols);
    matmul_int8(a, b, c, options);
    return c.values();
}

std::vector<std::int32_t> any_zero_points(Random& random, DType codes, Index count, bool shared) {
    std::vector<std::int32_t> values(static_cast<std::size_t>(count + 1),
                                     random.one_in(2) ? 0 : random.code(codes));
    for (std::int32_t& value : values) value = shared ? value : random.code(codes);
    return values;
}

TEST(Matmul, IsExact) {
    for_seeds(150, [](Random& random) {
        const Shape shape = any_shape(random, 4096);
        const auto a = TestMatrix::random(random, random.code_type(), shape.m, shape.k);
        const auto b = TestMatrix::random(random, random.code_type(), shape.k, shape.n);
        const bool per_row = random.one_in(4);
        const bool per_column = random.one_in(4);
        const auto of_a = any_zero_points(random, a.dtype(), shape.m, !per_row);
        const auto of_b = any_zero_points(random, b.dtype(), shape.n, !per_column);
        const TestMatrix left(DType::float64, shape.m, shape.k,
                              [&](Index i, Index k) { return a(i, k) - of_a.data()[i]; });
        const TestMatrix right(DType::float64, shape.n, shape.k,
                               [&](Index j, Index k) { return b(k, j) - of_b.data()[j]; });
        const auto expected =
            multiply_rows(left.values(), shape.m, right.values(), shape.n, shape.k);
        on_every_isa([&] {
            const TestMatrix c(DType::int32, shape.m, shape.n, any_order(random));
            matmul_int8(a, b, c,
                        {of_a[0],
                         of_b[0],
                         per_row ? of_a.data() : nullptr,
                         per_column ? of_b.data() : nullptr,
                         {},
                         any_executor(random)});
            EXPECT_EQ(c.values(), expected);
            EXPECT_TRUE(c.gaps_untouched());
        });
    });
}

TEST(Matmul, ABatchEqualsItsProducts) {
    for_seeds(30, [](Random& random) {
        const Index count = random.between(1, 13);
        const Index m = random.between(1, 20);
        const Index n = random.between(1, 300);
        const auto k = random.pick<Index>({33, 2100});
        const Index b_step = random.one_in(2) ? 0 : n;
        const auto a = TestMatrix::random(random, DType::uint8, count * m, k);
        const auto b = TestMatrix::random(random, DType::int8, k, n + (count - 1) * b_step);
        const TestMatrix c(DType::int32, count * m, n);
        const auto a_of = [&](Index i) { return a.view().block(i * m, 0, m, k); };
        const auto b_of = [&](Index i) { return b.view().block(0, i * b_step, k, n); };
        matmul_int8(a_of(0), b_of(0), c.view().block(0, 0, m, n),
                    {.a_zero_point = 3,
                     .batch = {count, m * a.view().row_stride, b_step * b.view().col_stride, m * n},
                     .executor = any_executor(random)});
        std::vector<double> expected;
        for (Index i = 0; i < count; ++i) {
            const auto part = product(a_of(i), b_of(i), {.a_zero_point = 3});
            expected.insert(expected.end(), part.begin(), part.end());
        }
        EXPECT_EQ(c.values(), expected);
    });
}

TEST(Matmul, AppliesBothZeroPoints) {
    const std::uint8_t a[] = {238, 115, 94, 245, 111, 102, 158, 225, 48};
    const std::int8_t b[] = {25, 36, 125, 42, -123, 76, -81, -86, 35};
    on_every_isa([&] {
        EXPECT_EQ(
            product({a, 3, 3}, {b, 3, 3}, {42, -26}),
            (std::vector<double>{12100, 1951, 40214, 11745, 2293, 41351, 18030, -10919, 36548}));
    });
}

TEST(Matmul, TakesAZeroPointForEachRow) {
    const std::uint8_t a[] = {10, 10, 20, 20};
    const std::int8_t b[] = {1, 2, 3, 4};
    const std::int32_t zero_points[] = {10, 20};
    EXPECT_EQ(product({a, 2, 2}, {b, 2, 2}, {.a_zero_points = zero_points}),
              std::vector<double>(4, 0));
}

TEST(Matmul, ReachesTheEdgeOfInt32AndRefusesMore) {
    const std::uint8_t a = 255;
    const std::int8_t b = -128;
    const auto repeated = [&](Index k) {
        return product({&a, DType::uint8, 1, k, 0, 0}, {&b, DType::int8, k, 1, 0, 0}, {});
    };
    constexpr Index kLongest = 65793;
    on_every_isa([&] { EXPECT_EQ(repeated(kLongest)[0], -255.0 * 128 * kLongest); });
    EXPECT_TRUE(refuses("at most 65793", [&] { repeated(kLongest + 1); }));
}

TEST(Matmul, RefusesBadArguments) {
    const TestMatrix codes(DType::int8, 2, 3);
    const ConstMatrix b = codes.view().transposed();
    EXPECT_TRUE(refuses("3 columns and b has 2 rows", [&] { product(codes, codes, {}); }));
    EXPECT_TRUE(refuses("-128 to 127", [&] { product(codes, b, {128}); }));
    EXPECT_TRUE(
        refuses("uint8 or int8", [&] { product(TestMatrix(DType::float32, 2, 3), b, {}); }));
    EXPECT_TRUE(refuses("c_stride", [&] { product(codes, b, {.batch = {2}}); }));
}

}  // namespace
}  // namespace pestle::test
