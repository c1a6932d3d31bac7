#include <algorithm>
#include <cmath>
#include <deque>

#include "support/harness.hpp"
#include "support/row_reference.hpp"
#include "support/test_indices.hpp"

namespace pestle::test {
namespace {

constexpr Index kRows = 11;

/// A table between guard pages, with or without a remapping and a padding id.
struct TestTable {
    TestTable(Random& random, const RowSpec& spec)
        : bytes(DType::uint8, kRows, row_bytes(spec),
                random.pick({Order::dense, Order::padded, Order::reversed})),
          remap(random.one_in(4) ? any_numbers(random, kRows, -1, kRows - 1) : Numbers()),
          stored_remap(random, remap),
          view{bytes, spec, stored_remap} {
        if (random.one_in(4)) view.padding_id = random.between(0, kRows - 1);
        encode_rows(TestMatrix::random(random, DType::float32, kRows, spec.width), spec, bytes);
        for (Index row = 0; row < kRows; ++row)
            rows.push_back(
                decode_row(spec, reinterpret_cast<std::uint8_t*>(bytes.view().at(row, 0))));
    }

    /// Null for an id that has no row.
    [[nodiscard]] const double* row_of(Index id) const {
        const Index row = id < 0 || id == view.padding_id ? -1
                          : remap.empty()                 ? id
                                                          : remap.data()[id];
        return row < 0 ? nullptr : rows.data()[row].data();
    }

    TestMatrix bytes;
    Numbers remap;
    TestIndices stored_remap;
    TableView view;
    std::vector<std::vector<double>> rows;
};

struct Call {
    Call(Random& random, bool has_one_width)
        : batch(random.one_in(8) ? random.between(100, 300) : random.between(0, 6)) {
        for (Index count = random.between(1, 3); count > 0; --count) {
            RowSpec spec = any_spec(random);
            if (has_one_width && !views.empty()) spec.width = views[0].spec.width;
            views.push_back(tables.emplace_back(random, spec).view);
            width += spec.width;
            const Index longest =
                batch > 6 ? random.between(1, 4) : random.pick<Index>({1, 5, 150});
            std::ranges::copy(any_numbers(random, batch, random.between(0, 1), longest),
                              std::back_inserter(lengths));
        }
        offsets = offsets_of(lengths);
        options = {.allow_pruned = random.one_in(3)};
        ids = any_numbers(random, offsets.back(), options.allow_pruned ? -1 : 0, kRows - 1);
    }

    Index batch;
    Index width = 0;
    std::deque<TestTable> tables;
    std::vector<TableView> views;
    Numbers lengths, offsets, ids;
    LookupOptions options;
};

double pooled(const Call& call, const TestMatrix& weights, Index bag, Index column) {
    const Index feature = bag / call.batch;
    const TestTable& table = call.tables[static_cast<std::size_t>(feature)];
    double sum = 0;
    double peak = -HUGE_VAL;
    double count = 0;
    const Index first = call.offsets.data()[bag];
    for (Index i = first; i < call.offsets.data()[bag + 1]; ++i) {
        count += call.ids.data()[i] != table.view.padding_id ? 1 : 0;
        const double* row = table.row_of(call.ids.data()[i]);
        if (row == nullptr) continue;
        const double weight = call.options.weights.empty() ? 1
                              : call.options.positional
                                  ? weights(feature % weights.rows(), i - first)
                                  : weights(0, i);
        sum += weight * row[column];
        peak = std::max(peak, row[column]);
    }
    if (call.options.pooling == Pooling::max) return std::isinf(peak) ? 0 : peak;
    return call.options.pooling == Pooling::mean ? sum / std::max(count, 1.0) : sum;
}

TEST(Embedding, BagsMatchAPlainLoop) {
    for_seeds(300, [](Random& random) {
        Call call(random, false);
        LookupOptions& options = call.options;
        options.pooling = random.pick({Pooling::sum, Pooling::sum, Pooling::mean, Pooling::max});
        options.positional = random.one_in(3);
        const Index weight_rows =
            options.positional && random.one_in(2) ? std::ssize(call.views) : 1;
        const TestMatrix weights =
            TestMatrix::random(random, random.float_type(), weight_rows,
                               options.positional ? 150 : std::ssize(call.ids));
        if (options.pooling != Pooling::max && random.one_in(2)) options.weights = weights;
        std::vector<double> expected;
        for (Index sample = 0; sample < call.batch; ++sample) {
            for (Index feature = 0; feature < std::ssize(call.views); ++feature) {
                for (Index column = 0; column < call.views.data()[feature].spec.width; ++column) {
                    expected.push_back(
                        pooled(call, weights, feature * call.batch + sample, column));
                }
            }
        }
        const TestIndices ids(random, call.ids);
        const TestIndices offsets(random, call.offsets);
        on_every_isa([&] {
            const TestMatrix out(random.float_type(), call.batch, call.width, any_order(random));
            options.executor = any_executor(random);
            lookup_bags(call.views, ids, offsets, out, options);
            const std::vector<double> actual = out.values();
            for (std::size_t i = 0; i < actual.size(); ++i) {
                ASSERT_NEAR(actual[i], expected[i],
                            4e-4 + precision_of(out.dtype()) * std::abs(expected[i]))
                    << i;
            }
            EXPECT_TRUE(out.gaps_untouched());

            options.executor = &serial_executor();
            lookup_bags(call.views, ids, offsets, out, options);
            EXPECT_EQ(out.values(), actual);
        });
    });
}

TEST(Embedding, UnpooledLookupsGiveARowForEachId) {
    for_seeds(100, [](Random& random) {
        Call call(random, true);
        const Index width = call.views[0].spec.width;
        std::vector<double> expected;
        for (Index bag = 0; bag < std::ssize(call.lengths); ++bag) {
            for (Index i = call.offsets.data()[bag]; i < call.offsets.data()[bag + 1]; ++i) {
                const double* row = call.tables[static_cast<std::size_t>(bag / call.batch)].row_of(
                    call.ids.data()[i]);
                for (Index column = 0; column < width; ++column)
                    expected.push_back(row != nullptr ? row[column] : 0);
            }
        }
        on_every_isa([&] {
            const TestMatrix out(DType::float32, std::ssize(call.ids), width, any_order(random));
            call.options.executor = any_executor(random);
            lookup_rows(call.views, TestIndices(random, call.ids),
                        TestIndices(random, call.offsets), out, call.options);
            EXPECT_TRUE(std::ranges::equal(
                out.values(), expected, [](double a, double b) { return std::abs(a - b) < 5e-7; }));
        });
    });
}

TEST(Embedding, LongBagsKeepTheirPrecision) {
    Random random(1);
    const Numbers ids = any_numbers(random, 20'000, 0, kRows - 1);
    const Numbers offsets{0, 20'000};
    for (const Index width : {16, 200}) {
        const TestMatrix values(DType::float32, kRows, width, [](Index row, Index col) {
            return static_cast<double>((row + col) % kRows - 5);
        });
        const EmbeddingTable table(values);
        const TestMatrix held(DType::float32, kRows, width);
        decode_rows(table.view().bytes, table.view().spec, held);
        double exact = 0;
        for (const Index id : ids) exact += held(id, 3);
        on_every_isa([&] {
            const TestMatrix out(DType::float32, 1, width);
            table.bag(ids, offsets, out);
            EXPECT_NEAR(out(0, 3), exact, 0.02);
        });
    }
}

TEST(Embedding, ASingleTableIsSharedAmongThreads) {
    const EmbeddingTable table(
        TestMatrix(DType::float32, kRows, 8, [](Index, Index) { return 1; }));
    const Numbers ids(5000, 1);
    const Numbers offsets = offsets_of(Numbers(100, 50));
    const TestMatrix out(DType::float32, 100, 8);
    OneByOneExecutor executor(2);
    table.bag(ids, offsets, out, {.executor = &executor});
    EXPECT_EQ(executor.runs, 1);
    EXPECT_EQ(out.values(), std::vector<double>(800, 50));
}

TEST(Embedding, ErrorsNameTheTablePositionAndValue) {
    const EmbeddingTable table(TestMatrix(
        DType::float32, 3, 2, [](Index row, Index) { return static_cast<double>(4 * row + 1); }));
    std::vector<TableView> features(2, table.view());
    features[1].name = "users";
    const TestMatrix out(DType::float32, 1, 4);
    const auto fails = [&](const char* text, const Numbers& ids, const Numbers& offsets) {
        return refuses(text, [&] { lookup_bags(features, ids, offsets, out); });
    };
    on_every_isa([&] {
        EXPECT_TRUE(fails("table 0 has the id 3 at position 1; expected at least 0 and below 3",
                          {0, 3, 2}, {0, 2, 3}));
        for (const Index id : {Index{-1}, Index{-2}, INT64_MIN, Index{1} << 32}) {
            EXPECT_TRUE(fails(
                ("table \"users\" has the id " + std::to_string(id) + " at position 2").c_str(),
                {0, 1, id}, {0, 1, 3}));
        }
    });
    EXPECT_TRUE(
        fails("table \"users\" has the offset 2 at position 2; expected 3", {0, 1, 2}, {0, 1, 2}));
    EXPECT_TRUE(
        fails("table 0 has the offset 4 at position 1; expected 0 to 3", {0, 1, 2}, {0, 4, 3}));
    EXPECT_TRUE(fails("has the offset -1 at position 1", {0, 1, 2}, {0, -1, 3}));
    EXPECT_TRUE(fails("has the offset 1 at position 0; expected 0", {0, 1, 2}, {1, 1, 3}));
    EXPECT_TRUE(fails("offsets has 2 values", {0, 1, 2}, {0, 3}));
    const Numbers remap{0, 7, -2};
    features[0].remap = remap;
    EXPECT_TRUE(fails("id 1 at position 0, which is remapped to 7", {1}, {0, 1, 1}));
    EXPECT_TRUE(fails("id 2 at position 0, which is remapped to -2", {2}, {0, 1, 1}));
    features[1].spec.width = 9;
    EXPECT_TRUE(
        fails("table \"users\": bytes has rows of 10 bytes; expected at least 17", {0}, {0, 1, 1}));
}

TEST(Embedding, UpdatesAreAllOrNothing) {
    const EmbeddingTable table(TestMatrix(DType::float32, 3, 5, [](Index, Index) { return 0; }),
                               RowFormat::int4);
    const TestMatrix values(DType::float32, 3, 5,
                            [](Index row, Index) { return static_cast<double>(row + 1); });
    const auto first_column = [&] {
        const TestMatrix out(DType::float32, 3, 5);
        decode_rows(table.view().bytes, table.view().spec, out);
        return std::vector{out(0, 0), out(1, 0), out(2, 0)};
    };
    const Numbers bad{0, 1, 3};
    const Numbers good{2, 0, 2};
    EXPECT_TRUE(refuses("id 3 at position 2", [&] { table.update(bad, values); }));
    table.update(good, values);
    values.set(2, 4, std::nan(""));
    values.set(1, 0, 9);
    EXPECT_TRUE(refuses("row 2", [&] { table.update(good, values); }));
    EXPECT_EQ(first_column(), (std::vector<double>{2, 0, 3}));
}

TEST(Embedding, MemoryIsCloseToTheRowsOwnSize) {
    for (Index width = 1; width <= 600; ++width) {
        for (const RowFormat format :
             {RowFormat::float16, RowFormat::int8, RowFormat::int4, RowFormat::int2}) {
            const EmbeddingTable table(ConstMatrix(nullptr, DType::float32, 0, width), format);
            ASSERT_LE(table.view().bytes.row_stride * 8, row_bytes({format, width}) * 9);
        }
    }
}

}  // namespace
}  // namespace pestle::test
