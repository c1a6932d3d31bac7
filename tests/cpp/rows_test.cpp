#include <algorithm>
#include <cmath>

#include "support/harness.hpp"
#include "support/row_reference.hpp"

namespace pestle::test {
namespace {

Order any_byte_order(Random& random) {
    return random.pick({Order::dense, Order::padded, Order::unaligned, Order::reversed});
}

TEST(Rows, BytesAndValuesMatchTheFormats) {
    for_seeds(250, [](Random& random) {
        const RowSpec spec = any_spec(random);
        const Index rows = random.one_in(10) ? 9000 / spec.width : random.between(0, 20);
        const TestMatrix values = TestMatrix::random(random, random.float_type(), rows, spec.width);
        for (Index col = 0; rows > 1 && col < spec.width; ++col) values.set(1, col, 0.3);
        const Index columns = row_bytes(spec) + random.between(0, 3);
        const std::vector<double> given = values.values();
        std::vector<double> expected_bytes;
        std::vector<double> expected_values;
        for (auto row = given.begin(); row != given.end(); row += spec.width) {
            Bytes bytes = encode_row(spec, {row, row + spec.width});
            ASSERT_EQ(std::ssize(bytes), row_bytes(spec));
            std::ranges::copy(decode_row(spec, bytes.data()), std::back_inserter(expected_values));
            bytes.resize(static_cast<std::size_t>(columns));
            std::ranges::copy(bytes, std::back_inserter(expected_bytes));
        }
        on_every_isa([&] {
            const TestMatrix bytes(DType::uint8, rows, columns, any_byte_order(random));
            encode_rows(values, spec, bytes, any_executor(random));
            ASSERT_EQ(bytes.values(), expected_bytes)
                << name_of(spec.format) << " " << name_of(spec.layout) << " " << spec.width;
            EXPECT_TRUE(bytes.gaps_untouched());

            const TestMatrix decoded(random.pick({DType::float32, DType::float64}), rows,
                                     spec.width, any_order(random));
            decode_rows(bytes, spec, decoded, any_executor(random));
            const double tolerance = spec.format >= RowFormat::int8 ? 5e-7 : 0;
            EXPECT_TRUE(std::ranges::equal(
                decoded.values(), expected_values,
                [&](double a, double b) { return std::abs(a - b) <= tolerance; }));
            EXPECT_TRUE(decoded.gaps_untouched());
        });
    });
}

TEST(Rows, NamesTheFirstRowThatAFormatCannotHold) {
    const auto refuses_value = [](RowFormat format, double value) {
        const TestMatrix values(DType::float32, 3000, 9, [&](Index row, Index col) {
            return row % 1200 == 1100 && col == 8 ? value : 1;
        });
        return refuses("row 1100 has", [&] { EmbeddingTable(values, RowSpec{format, 9}); });
    };
    on_every_isa([&] {
        for (const RowFormat format : {RowFormat::int8, RowFormat::int4, RowFormat::float8}) {
            for (const double value : {std::nan(""), -std::nan(""), HUGE_VAL, -HUGE_VAL})
                EXPECT_TRUE(refuses_value(format, value));
        }
        EXPECT_TRUE(refuses_value(RowFormat::int2, -70000));
        EXPECT_TRUE(refuses_value(RowFormat::float16, 65520));
        EXPECT_TRUE(refuses_value(RowFormat::float8, 248));
        EXPECT_FALSE(refuses_value(RowFormat::float8, 247));
        EXPECT_FALSE(refuses_value(RowFormat::float16, HUGE_VAL));
    });
}

TEST(Rows, Float8TablesFollowTheRangeOfTheirValues) {
    for (const double size : {1e-9, 0.02, 3e7}) {
        const TestMatrix values(DType::float32, 1, 50, [&](Index, Index col) {
            return size * static_cast<double>(col - 20);
        });
        const TestMatrix decoded(DType::float32, 1, 50);
        const EmbeddingTable table(values, RowFormat::float8);
        decode_rows(table.view().bytes, table.view().spec, decoded);
        for (Index col = 0; col < 50; ++col)
            EXPECT_NEAR(decoded(0, col), values(0, col), std::abs(values(0, col)) / 16);
    }
}

TEST(Rows, Mx4RoundsToItsGrid) {
    for_seeds(60, [](Random& random) {
        const Index rows = random.between(1, 12);
        const Index width = random.one_in(2) ? 32 * random.between(1, 9) : random.between(1, 100);
        const double size = std::exp2(static_cast<double>(random.between(-120, 120)));
        const TestMatrix values(
            DType::float32, rows, width,
            [&](Index, Index) { return size * static_cast<double>(random.between(-60, 60)) / 8; },
            any_order(random));
        std::vector<double> expected;
        for (Index i = 0; i < rows * width; ++i) {
            const Index first = i % width / 32 * 32;
            double largest = 0x1p-126;
            for (Index col = first; col < std::min(first + 32, width); ++col)
                largest = std::max(largest, std::abs(values(i / width, col)));
            const double unit = std::exp2(std::max(std::floor(std::log2(largest)) - 2, -127.0));
            const double value = values(i / width, i % width) / unit;
            double nearest = 0;
            for (const double point : {0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0}) {
                if (std::abs(value) >= (nearest + point) / 2) nearest = point;
            }
            expected.push_back(std::copysign(nearest, value) * unit);
        }
        on_every_isa([&] {
            const TestMatrix bytes(DType::uint8, rows, mx4_bytes(width), any_byte_order(random));
            const TestMatrix decoded(DType::float32, rows, width, any_order(random));
            encode_mx4(values, bytes, Mx4Rounding::floor, any_executor(random));
            decode_mx4(bytes, decoded, any_executor(random));
            EXPECT_EQ(decoded.values(), expected);
            EXPECT_TRUE(bytes.gaps_untouched() && decoded.gaps_untouched());
        });
    });
}

}  // namespace
}  // namespace pestle::test
