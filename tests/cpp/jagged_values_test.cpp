#include <algorithm>
#include <cmath>

#include "support/harness.hpp"
#include "support/test_indices.hpp"

namespace pestle::test {
namespace {

/// A jagged array and a padded one, of small whole numbers so that arithmetic on them is exact.
struct Arrays {
    Arrays(Random& generator, DType type)
        : random(generator),
          dtype(type),
          count(random.one_in(6) ? random.between(30, 90) : random.between(0, 5)),
          width(random.pick<Index>(
              {1, 1, random.between(0, 9), random.between(10, count > 5 ? 20 : 90)})),
          lengths(any_numbers(random, count, 0, random.pick<Index>({0, 3, count > 5 ? 9 : 70}))),
          starts(offsets_of(lengths)),
          offsets(random, starts),
          slot(random.between(0, 12)),
          values(matrix(starts.back(), width)),
          padded(matrix(count * slot, width)) {}

    [[nodiscard]] TestMatrix matrix(Index rows, Index cols) const {
        return {dtype, rows, cols,
                [&](Index, Index) {
                    return static_cast<double>(random.between(dtype == DType::uint8 ? 0 : -2, 2));
                },
                any_order(random)};
    }
    [[nodiscard]] Index segment_of(Index row) const {
        return std::ranges::upper_bound(starts, row) - starts.begin() - 1;
    }
    [[nodiscard]] Index start(Index segment) const { return starts.data()[segment]; }
    [[nodiscard]] double padded_at(Index row, Index col) const {
        const Index position = row - start(segment_of(row));
        return position < slot ? padded(segment_of(row) * slot + position, col) : 0;
    }
    [[nodiscard]] double jagged_at(Index place, Index col, double padding) const {
        return place % slot < lengths.data()[place / slot]
                   ? values(start(place / slot) + place % slot, col)
                   : padding;
    }
    /// The sum of `term(row)` over a segment.
    template <class Term>
    [[nodiscard]] double sum(Index segment, const Term& term) const {
        double total = 0;
        for (Index row = start(segment); row < start(segment + 1); ++row) total += term(row);
        return total;
    }

    /// Checks that `operation(out, executor)` gives `expected(row, col)` on every instruction set.
    void check(const char* name, Index rows, Index cols, const TestMatrix::Values& expected,
               const std::function<void(const Matrix&, Executor*)>& operation,
               double tolerance = 0) const {
        SCOPED_TRACE(name);
        const std::vector<double> wanted = TestMatrix(dtype, rows, cols, expected).values();
        on_every_isa([&] {
            const TestMatrix out(dtype, rows, cols, any_order(random));
            operation(out, any_executor(random));
            EXPECT_TRUE(std::ranges::equal(out.values(), wanted, [&](double a, double b) {
                return std::abs(a - b) <= tolerance * std::abs(b);
            }));
            EXPECT_TRUE(out.gaps_untouched());
        });
    }

    Random& random;
    DType dtype;
    Index count, width;
    Numbers lengths, starts;
    TestIndices offsets;
    Index slot;
    TestMatrix values, padded;
};

TEST(Jagged, MovesMatchPlainLoops) {
    for_seeds(100, [](Random& random) {
        const Arrays a(random,
                       random.pick({DType::float32, DType::float16, DType::uint8, DType::int64}));
        const Index rows = a.values.rows();
        const TestMatrix padding(a.dtype, 1, 1, [](Index, Index) { return 7; });
        a.check(
            "to_padded", a.padded.rows(), a.width,
            [&](Index place, Index col) { return a.jagged_at(place, col, 7); },
            [&](const Matrix& out, Executor* threads) {
                jagged::to_padded(a.values, a.offsets, out, padding, threads);
            });
        a.check(
            "from_padded", rows, a.width,
            [&](Index row, Index col) { return a.padded_at(row, col); },
            [&](const Matrix& out, Executor* threads) {
                jagged::from_padded(a.padded, a.offsets, out, threads);
            });
        const TestMatrix each = a.matrix(a.count, a.width);
        a.check(
            "repeat", rows, a.width,
            [&](Index row, Index col) { return each(a.segment_of(row), col); },
            [&](const Matrix& out, Executor* threads) {
                jagged::repeat(each, a.offsets, out, threads);
            });

        const TestMatrix source = a.matrix(80, a.width);
        const Numbers firsts = any_numbers(random, a.count, 0, 10);
        const auto origin = [&](Index row) {
            return firsts.data()[a.segment_of(row)] + row - a.start(a.segment_of(row));
        };
        a.check(
            "gather", rows, a.width, [&](Index row, Index col) { return source(origin(row), col); },
            [&](const Matrix& out, Executor* threads) {
                jagged::gather(source, firsts, a.offsets, out, threads);
            });
        if (a.dtype == DType::uint8) return;
        const TestMatrix sums(DType::float64, 80, a.width, [](Index, Index) { return 0; });
        for (Index i = 0; i < rows * a.width; ++i) {
            sums.set(origin(i / a.width), i % a.width,
                     sums(origin(i / a.width), i % a.width) + a.values(i / a.width, i % a.width));
        }
        a.check(
            "scatter_sum", 80, a.width, [&](Index row, Index col) { return sums(row, col); },
            [&](const Matrix& out, Executor* threads) {
                jagged::scatter_sum(a.values, firsts, a.offsets, out, threads);
            });
    });
}

TEST(Jagged, ArithmeticMatchesPlainLoops) {
    for_seeds(100, [](Random& random) {
        const Arrays a(random, random.one_in(4) ? any_index_type(random) : random.float_type());
        const Index rows = a.values.rows();
        a.check(
            "segment_sum", a.count, a.width,
            [&](Index segment, Index col) {
                return a.sum(segment, [&](Index row) { return a.values(row, col); });
            },
            [&](const Matrix& out, Executor* threads) {
                jagged::segment_sum(a.values, a.offsets, out, threads);
            });
        a.check(
            "add", rows, a.width,
            [&](Index row, Index col) { return a.values(row, col) + a.padded_at(row, col); },
            [&](const Matrix& out, Executor* threads) {
                jagged::add(a.values, a.offsets, a.padded, out, threads);
            });
        a.check(
            "multiply", rows, a.width,
            [&](Index row, Index col) { return a.values(row, col) * a.padded_at(row, col); },
            [&](const Matrix& out, Executor* threads) {
                jagged::multiply(a.values, a.offsets, a.padded, out, threads);
            });
        a.check(
            "add_to_padded", a.padded.rows(), a.width,
            [&](Index place, Index col) {
                return a.padded(place, col) + a.jagged_at(place, col, 0);
            },
            [&](const Matrix& out, Executor* threads) {
                jagged::add_to_padded(a.values, a.offsets, a.padded, out, threads);
            });
        if (!is_float(a.dtype)) return;
        const TestMatrix divisors(DType::float64, a.count, a.width, [&](Index segment, Index col) {
            return a.sum(segment, [&](Index row) { return std::exp(a.values(row, col)); });
        });
        a.check(
            "softmax", rows, a.width,
            [&](Index row, Index col) {
                return std::exp(a.values(row, col)) / divisors(a.segment_of(row), col);
            },
            [&](const Matrix& out, Executor* threads) {
                jagged::softmax(a.values, a.offsets, out, threads);
            },
            a.dtype == DType::float64 ? 1e-14 : 2e-6 + precision_of(a.dtype));
    });
}

TEST(Jagged, ProductsMatchPlainLoops) {
    for_seeds(40, [](Random& random) {
        const Arrays a(random, random.float_type());
        const Index rows = a.values.rows();
        const Index columns = random.between(1, 20);
        const TestMatrix stack = a.matrix(a.count * a.width, columns);
        const auto product = [&](Index row, Index col) {
            double total = 0;
            for (Index k = 0; k < a.width; ++k)
                total += a.values(row, k) * stack(a.segment_of(row) * a.width + k, col);
            return total;
        };
        a.check("matmul", rows, columns, product, [&](const Matrix& out, Executor* threads) {
            jagged::matmul(a.values, a.offsets, stack.view().block(0, 0, a.width, columns),
                           a.width * stack.view().row_stride, out, threads);
        });
        const TestMatrix y = a.matrix(rows, columns);
        a.check(
            "outer", a.count * a.width, columns,
            [&](Index place, Index col) {
                return a.sum(place / a.width, [&](Index row) {
                    return a.values(row, place % a.width) * y(row, col);
                });
            },
            [&](const Matrix& out, Executor* threads) {
                jagged::outer(a.values, y, a.offsets, out, threads);
            });
        const Index heads = a.width % 2 == 0 ? 2 : 1;
        const TestMatrix weights = a.matrix(a.count * heads, a.slot);
        const auto weighted = [&](Index place, Index col) {
            return a.sum(place / heads, [&](Index row) {
                const Index position = row - a.start(place / heads);
                return position < a.slot ? weights(place, position) *
                                               a.values(row, place % heads * a.width / heads + col)
                                         : 0;
            });
        };
        a.check("weighted_sum", a.count * heads, a.width / heads, weighted,
                [&](const Matrix& out, Executor* threads) {
                    jagged::weighted_sum(a.values, a.offsets, weights, out, threads);
                });
    });
}

TEST(Jagged, RegroupsColumns) {
    for_seeds(30, [](Random& random) {
        const Arrays a(random, random.pick({DType::float32, DType::uint8}));
        const auto rows = random.pick<Index>({0, 3, 300});
        const TestMatrix inputs[] = {a.matrix(rows, 150), a.matrix(rows, 60)};
        const ConstMatrix views[] = {inputs[0], inputs[1]};
        const jagged::Columns blocks[] = {{1, 57, 3}, {-1, 0, 2}, {0, 10, 140}, {1, 0, 0}};
        a.check(
            "regroup", rows, 145,
            [&](Index row, Index col) {
                return col < 3 ? inputs[1](row, 57 + col) : col < 5 ? 0 : inputs[0](row, col + 5);
            },
            [&](const Matrix& out, Executor* threads) {
                jagged::regroup(views, 2, blocks, 4, &out, 1, threads);
            });
    });
}

TEST(Jagged, RefusesWhatWouldLeaveAnArray) {
    const TestMatrix values(DType::float32, 4, 2);
    const TestMatrix out(DType::float32, 4, 2);
    const Numbers good{0, 1, 4};
    for (const Numbers& offsets : {Numbers{0, 5, 4}, Numbers{0, INT64_MIN, 4}, Numbers{0, 1, 3},
                                   Numbers{1, 1, 4}, Numbers{0}, Numbers{}}) {
        EXPECT_TRUE(
            refuses("to_padded: offsets", [&] { jagged::to_padded(values, offsets, out); }));
    }
    for (const Numbers& starts :
         {Numbers{0, 2}, Numbers{-1, 0}, Numbers{INT64_MAX, 0}, Numbers{0, INT64_MIN}}) {
        EXPECT_TRUE(
            refuses("starts has the value", [&] { jagged::gather(values, starts, good, out); }));
    }
    EXPECT_TRUE(refuses("overlaps the output", [&] { jagged::softmax(values, good, values); }));
    EXPECT_TRUE(refuses("expected float16",
                        [&] { jagged::softmax(values, good, TestMatrix(DType::float16, 4, 2)); }));
    const ConstMatrix input = values;
    const jagged::Columns block{0, 1, 2};
    EXPECT_TRUE(refuses("block 0", [&] { jagged::regroup(&input, 1, &block, 1, &out.view(), 1); }));
}

}  // namespace
}  // namespace pestle::test
