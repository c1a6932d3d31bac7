#include <bit>
#include <cmath>
#include <vector>

#include "support/harness.hpp"

namespace pestle::test {
namespace {

constexpr DType kSmallFloats[] = {DType::float16, DType::bfloat16, DType::float8_e4m3fn,
                                  DType::float8_e5m2};

bool same_value(double a, double b) {
    return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

TEST(Convert, DecodesEveryCode) {
    for (const DType dtype : kSmallFloats) {
        const Index count = Index{1} << (8 * size_of(dtype));
        std::vector<std::uint16_t> codes(static_cast<std::size_t>(count));
        for (std::size_t i = 0; i < codes.size(); ++i) codes[i] = static_cast<std::uint16_t>(i);
        on_every_isa([&] {
            const TestMatrix out(DType::float32, 1, count);
            convert({codes.data(), dtype, 1, count, 0, 2 / size_of(dtype)}, out);
            for (const std::uint16_t code : codes) {
                ASSERT_TRUE(same_value(decode(dtype, code), out(0, code)))
                    << name_of(dtype) << code;
            }
        });
    }
}

TEST(Convert, RoundsToNearestEvenAroundEveryCode) {
    for (const DType dtype : kSmallFloats) {
        std::vector<float> values{HUGE_VALF,
                                  -HUGE_VALF,
                                  NAN,
                                  3e38F,
                                  -1e-45F,
                                  std::bit_cast<float>(0x7F800001),
                                  std::bit_cast<float>(~0U)};
        for (std::uint32_t code = 0; code + 1 < 1U << (8 * size_of(dtype)); ++code) {
            const auto tie =
                static_cast<float>((decode(dtype, code) + decode(dtype, code + 1)) / 2);
            values.insert(values.end(), {static_cast<float>(decode(dtype, code)), tie,
                                         std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie)});
        }
        const auto count = static_cast<Index>(values.size());
        const TestMatrix expected(dtype, 1, count,
                                  [&](Index, Index i) { return values.data()[i]; });
        on_every_isa([&] {
            const TestMatrix out(dtype, 1, count);
            convert({values.data(), 1, count}, out);
            for (Index i = 0; i < count; ++i) {
                ASSERT_TRUE(same_value(expected(0, i), out(0, i)))
                    << name_of(dtype) << " of " << values.data()[i];
            }
        });
    }
}

TEST(Convert, CopiesAndTransposesBetweenAnyLayouts) {
    for_seeds(150, [](Random& random) {
        const auto from = static_cast<DType>(random.between(0, 8));
        const DType to = is_float(from) ? static_cast<DType>(random.between(0, 5)) : from;
        const auto source =
            TestMatrix::random(random, from, random.between(0, 140), random.between(0, 140));
        const TestMatrix expected(to, source.cols(), source.rows(), [&](Index row, Index col) {
            return from == to ? source(col, row) : round_to(DType::float32, source(col, row));
        });
        const Order order = any_order(random);
        on_every_isa([&] {
            const TestMatrix target(to, source.cols(), source.rows(), order);
            transpose(source, target, any_executor(random));
            EXPECT_EQ(target.values(), expected.values());
            EXPECT_TRUE(target.gaps_untouched());
        });
    });
}

TEST(Convert, RefusesBadArguments) {
    const TestMatrix floats(DType::float32, 4, 4);
    const Matrix view = floats;
    EXPECT_TRUE(
        refuses("two float types", [&] { convert(floats, TestMatrix(DType::int8, 4, 4)); }));
    EXPECT_TRUE(
        refuses("expected 4 x 4", [&] { convert(floats, TestMatrix(DType::float16, 4, 5)); }));
    EXPECT_TRUE(refuses("overlaps", [&] { transpose(floats, floats); }));
    EXPECT_TRUE(refuses("is null", [&] { convert({nullptr, DType::float32, 4, 4}, floats); }));
    EXPECT_TRUE(refuses("2^48", [&] { convert({view.data, DType::float32, -1, 4}, floats); }));
    EXPECT_TRUE(refuses("do not overlap", [&] {
        convert(TestMatrix(DType::float32, 4, 4), {view.data, DType::float32, 4, 4, 2});
    }));
    EXPECT_NO_THROW(convert(view.block(0, 0, 4, 2), view.block(0, 2, 4, 2)));
}

}  // namespace
}  // namespace pestle::test
