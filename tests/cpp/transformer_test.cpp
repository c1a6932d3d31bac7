#include <algorithm>
#include <cmath>
#include <deque>

#include "support/harness.hpp"
#include "support/test_indices.hpp"

namespace pestle::test {
namespace {

using Row = std::vector<double>;
using Rows = std::vector<Row>;

/// Makes random parts, and keeps what they point to.
struct Maker {
    ConstMatrix row(Index size, double mean) {
        if (random.one_in(4)) return {};
        return kept.emplace_back(
            random.float_type(), 1, size, [&](Index, Index) { return mean + 0.2 * random.bell(); },
            any_order(random));
    }
    Projection projection(Index outputs, Index inputs) {
        const TestMatrix weight(DType::float32, outputs, inputs,
                                [&](Index, Index) { return random.bell() / std::sqrt(inputs); });
        return {PackedWeights(weight, format), row(outputs, 0)};
    }
    Norm norm(Index width) {
        return {row(width, 1), row(width, 0), 1e-3F, random.pick({NormKind::layer, NormKind::rms})};
    }
    FeedForward feed_forward(Index width) {
        const Index hidden = random.one_in(12) ? 530 : random.between(4, 70);
        FeedForward part{projection(hidden, width), projection(width, hidden),
                         static_cast<Activation>(random.between(0, 4))};
        if (random.one_in(2)) part.gate = projection(hidden, width);
        return part;
    }
    Block block(Index width) {
        const Index heads = random.between(1, 3);
        const Index inner = heads * random.pick<Index>({3, 16, 21});
        const bool is_merged = random.one_in(2);
        Attention attention{projection(is_merged ? 3 * inner : inner, width),
                            projection(width, inner), heads};
        if (!is_merged) attention.key = projection(inner, width);
        if (!is_merged) attention.value = projection(inner, width);
        if (random.one_in(3)) attention.scale = 0.7F;
        return {attention, norm(width), feed_forward(width), norm(width), random.one_in(2)};
    }

    Random& random;
    Format format;
    std::deque<TestMatrix> kept{};
};

double value_at(const ConstMatrix& row, std::size_t i, double otherwise) {
    return row.empty() ? otherwise : read(row.dtype, row.at(0, static_cast<Index>(i)));
}

Rows run(const Projection& projection, const Rows& x) {
    const TestMatrix weight(DType::float64, projection.weights.outputs(),
                            projection.weights.inputs());
    projection.weights.dequantize(weight);
    const Row weights = weight.values();
    Rows y;
    for (const Row& row : x) {
        Row& out = y.emplace_back(multiply_rows(row, 1, weights, weight.rows(), weight.cols()));
        for (std::size_t n = 0; n < out.size(); ++n) out[n] += value_at(projection.bias, n, 0);
    }
    return y;
}

Rows run(const Norm& norm, Rows x) {
    for (Row& row : x) {
        const auto size = static_cast<double>(row.size());
        const double mean =
            norm.kind == NormKind::layer ? std::accumulate(row.begin(), row.end(), 0.0) / size : 0;
        double variance = 0;
        for (const double value : row) variance += (value - mean) * (value - mean) / size;
        for (std::size_t i = 0; i < row.size(); ++i) {
            row[i] =
                (row[i] - mean) / std::sqrt(variance + norm.epsilon) * value_at(norm.weight, i, 1) +
                value_at(norm.bias, i, 0);
        }
    }
    return x;
}

template <class Operation>
Rows combine(Rows a, const Rows& b, const Operation& operation) {
    for (std::size_t i = 0; i < a.size(); ++i)
        std::ranges::transform(a[i], b[i], a[i].begin(), operation);
    return a;
}

Rows run(const FeedForward& part, const Rows& x) {
    const Rows up = run(part.up, x);
    return run(part.down,
               combine(part.gate ? run(*part.gate, x) : up, up, [&](double first, double second) {
                   return activate(part.activation, first) * (part.gate ? second : 1);
               }));
}

Rows attend(const Attention& attention, const Rows& x, bool causal) {
    Rows all = run(attention.query, x);
    for (const auto& projection : {attention.key, attention.value}) {
        const Rows more = projection ? run(*projection, x) : Rows(x.size());
        for (std::size_t i = 0; i < x.size(); ++i)
            all[i].insert(all[i].end(), more[i].begin(), more[i].end());
    }
    const auto inner = static_cast<std::size_t>(attention.output.weights.inputs());
    const std::size_t depth = inner / static_cast<std::size_t>(attention.heads);
    const double scale = attention.scale ? *attention.scale : 1 / std::sqrt(depth);
    Rows y(x.size(), Row(inner));
    for (std::size_t i = 0; i < x.size(); ++i) {
        for (std::size_t head = 0; head < inner; head += depth) {
            double total = 0;
            for (std::size_t j = 0; j < (causal ? i + 1 : x.size()); ++j) {
                const double share =
                    std::exp(scale * std::inner_product(&all[i][head], &all[i][head + depth],
                                                        &all[j][inner + head], 0.0));
                total += share;
                for (std::size_t d = head; d < head + depth; ++d)
                    y[i][d] += share * all[j][2 * inner + d];
            }
            for (std::size_t d = head; d < head + depth; ++d) y[i][d] /= total;
        }
    }
    return run(attention.output, y);
}

Rows run(const Block& block, Rows x, bool causal) {
    const auto add_part = [&](const Norm& norm, const auto& part) {
        x = combine(x, part(block.norm_first ? run(norm, x) : x), std::plus());
        if (!block.norm_first) x = run(norm, x);
    };
    add_part(block.attention_norm,
             [&](const Rows& rows) { return attend(block.attention, rows, causal); });
    add_part(block.feed_forward_norm,
             [&](const Rows& rows) { return run(block.feed_forward, rows); });
    return x;
}

Row row_of(const TestMatrix& matrix, Index row) {
    Row values;
    for (Index col = 0; col < matrix.cols(); ++col) values.push_back(matrix(row, col));
    return values;
}

void expect_close(const Row& actual, const Row& expected, Format format) {
    double error = 0;
    double size = 0;
    for (std::size_t i = 0; i < actual.size(); ++i) {
        error += std::pow(actual[i] - expected[i], 2);
        size += std::pow(expected[i], 2);
    }
    EXPECT_LE(std::sqrt(error), (format == Format::float32 ? 1e-5 : 0.06) * std::sqrt(size));
}

TEST(Transformer, MatchesAPlainOne) {
    for_seeds(50, [](Random& random) {
        Maker maker{random,
                    random.pick({Format::float32, Format::float32, Format::int8, Format::int4})};
        const Numbers offsets = offsets_of(
            any_numbers(random, random.between(1, 3), 0, random.pick<Index>({6, 40, 140})));
        const Index width = offsets.back() < 10 && random.one_in(3) ? 520 : random.between(8, 40);
        std::vector<Block> blocks;
        for (Index count = random.between(1, 3); count > 0; --count)
            blocks.push_back(maker.block(width));
        const TestMatrix x = TestMatrix::random(random, random.float_type(), offsets.back(), width);
        const bool has_mask = random.one_in(2);
        const TestMatrix mask(DType::uint8, 1, x.rows(),
                              [&](Index, Index) { return has_mask && random.one_in(4) ? 0 : 1; });
        TransformerOptions options{offsets, has_mask ? mask : ConstMatrix(), random.one_in(2)};

        Row expected;
        for (std::size_t sequence = 1; sequence < offsets.size(); ++sequence) {
            Rows tokens;
            for (Index row = offsets[sequence - 1]; row < offsets[sequence]; ++row) {
                if (mask(0, row) != 0) tokens.push_back(row_of(x, row));
            }
            for (const Block& block : blocks) tokens = run(block, tokens, options.causal);
            auto next = tokens.begin();
            for (Index row = offsets[sequence - 1]; row < offsets[sequence]; ++row) {
                std::ranges::copy(
                    mask(0, row) != 0 ? *next++ : Row(static_cast<std::size_t>(width)),
                    std::back_inserter(expected));
            }
        }
        on_every_isa([&] {
            const TestMatrix y(DType::float32, x.rows(), width, any_order(random));
            options.executor = any_executor(random);
            transformer(blocks.data(), std::ssize(blocks), x, y, options);
            expect_close(y.values(), expected, maker.format);
            EXPECT_TRUE(y.gaps_untouched());

            const TestMatrix in_place(DType::float32, x.rows(), width,
                                      [&](Index row, Index col) { return x(row, col); });
            options.executor = &serial_executor();
            transformer(blocks.data(), std::ssize(blocks), in_place, in_place, options);
            EXPECT_EQ(in_place.values(), y.values());
        });
    });
}

TEST(Transformer, FeedForwardMatchesAPlainOne) {
    for_seeds(20, [](Random& random) {
        Maker maker{random, random.pick({Format::float32, Format::bfloat16, Format::int7})};
        const TestMatrix x = TestMatrix::random(
            random, random.float_type(), random.pick<Index>({1, 9, 200}), random.between(8, 30));
        const FeedForward part = maker.feed_forward(x.cols());
        Rows rows;
        for (Index row = 0; row < x.rows(); ++row) rows.push_back(row_of(x, row));
        Row expected;
        for (const Row& row : run(part, rows)) std::ranges::copy(row, std::back_inserter(expected));
        on_every_isa([&] {
            const TestMatrix y(DType::float32, x.rows(), x.cols(), any_order(random));
            feed_forward(part, x, y, any_executor(random));
            expect_close(y.values(), expected, maker.format);
        });
    });
}

TEST(Transformer, NanStaysInItsSequenceAndOutOfPadding) {
    Random random(1);
    Maker maker{random, Format::int8};
    const Block block = maker.block(16);
    const TestMatrix x = TestMatrix::random(random, DType::float32, 4, 16);
    x.set(0, 3, std::nan(""));
    x.set(3, 3, std::nan(""));
    const Numbers offsets{0, 2, 4};
    const std::uint8_t mask[] = {1, 1, 1, 0};
    on_every_isa([&] {
        const TestMatrix y(DType::float32, 4, 16);
        transformer(&block, 1, x, y, {offsets, {mask, 1, 4}});
        EXPECT_TRUE(std::isnan(y(1, 0)) && std::isfinite(y(2, 0)) && y(3, 0) == 0);
    });
}

TEST(Transformer, NamesTheBlockThatDoesNotFit) {
    Random random(1);
    Maker maker{random, Format::float32};
    std::vector<Block> blocks{maker.block(8), maker.block(8)};
    const TestMatrix x = TestMatrix::random(random, DType::float32, 4, 8);
    blocks[1].attention.heads = 5;
    EXPECT_TRUE(
        refuses("block 1: there are 5 heads", [&] { transformer(blocks.data(), 2, x, x); }));
    blocks[0].feed_forward = maker.feed_forward(9);
    EXPECT_TRUE(
        refuses("block 0: the up weights are", [&] { transformer(blocks.data(), 2, x, x); }));
}

}  // namespace
}  // namespace pestle::test
