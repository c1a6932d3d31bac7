#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <map>

#include "pestle/pestle.h"
#include "support/harness.hpp"
#include "support/test_indices.hpp"

namespace pestle::test {
namespace {

using Row = std::vector<double>;

double norm_of(const Row& row) {
    return std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
}

/// One row and its states, with the formulas of docs/training.md in float64.
struct ExactRow {
    void step(Row g, const TrainingOptions& o) {
        using enum Optimizer;
        const Optimizer kind = o.optimizer;
        const bool is_lamb = kind == lamb || kind == partial_rowwise_lamb;
        const bool has_moments = is_lamb || kind == adam || kind == partial_rowwise_adam;
        const bool is_decoupled = o.decay == Decay::usual ? has_moments : o.decay != Decay::l2;
        const bool is_rowwise =
            kind == rowwise_adagrad || kind == partial_rowwise_adam || kind == partial_rowwise_lamb;
        const double lars_length = norm_of(g) + (is_decoupled ? 0 : o.weight_decay * norm_of(w));
        for (std::size_t i = 0; i < w.size() && !is_decoupled; ++i) g[i] += o.weight_decay * w[i];
        const double mean_square = std::pow(norm_of(g), 2) / static_cast<double>(g.size());
        const auto steps = static_cast<double>(o.steps + 1);

        Row u = g;
        for (std::size_t i = 0; i < w.size(); ++i) {
            const double square = is_rowwise ? mean_square : g[i] * g[i];
            if (kind == adagrad || kind == rowwise_adagrad) {
                u[i] /= std::sqrt(v[i] += square) + o.epsilon;
            } else if (has_moments) {
                m[i] = o.beta1 * m[i] + (1 - o.beta1) * g[i];
                v[i] = o.beta2 * v[i] + (1 - o.beta2) * square;
                u[i] = m[i] / (1 - std::pow(o.beta1, steps)) /
                       (std::sqrt(v[i] / (1 - std::pow(o.beta2, steps))) + o.epsilon);
            } else if (kind == lars) {
                u[i] = m[i] = o.beta1 * m[i] + o.trust * norm_of(w) / lars_length * g[i];
            }
            if (is_decoupled) u[i] += o.weight_decay * w[i];
        }
        const double rate = o.learning_rate * (is_lamb ? norm_of(w) / norm_of(u) : 1);
        for (std::size_t i = 0; i < w.size(); ++i) w[i] -= rate * u[i];
        const double norm = norm_of(w);
        for (double& value : w)
            value *= o.max_norm != 0 && norm > o.max_norm ? o.max_norm / norm : 1;
    }

    Row w;
    Row m = Row(w.size());
    Row v = m;
};

struct Table {
    Table(Random& random, Optimizer optimizer, Index rows, Index width,
          DType dtype = DType::float32)
        : weights(
              dtype, rows, width, [&](Index, Index) { return random.bell(); },
              random.pick({Order::dense, Order::padded, Order::unaligned, Order::reversed})),
          states{zeros(rows, state_width(optimizer, 0, width)),
                 zeros(rows, state_width(optimizer, 1, width))} {}

    static TestMatrix zeros(Index rows, Index cols) {
        return {DType::float32, rows, cols, [](Index, Index) { return 0; }};
    }
    [[nodiscard]] TrainingTable view() const { return {weights, {states[0], states[1]}}; }

    TestMatrix weights;
    std::array<TestMatrix, 2> states;
};

/// Tables, and a stream of batches with repeated ids.
struct Trial {
    Trial(std::uint64_t seed, Index rows, DType dtype = DType::float32) : random(seed) {
        options = {.optimizer = static_cast<Optimizer>(seed % 8),
                   .learning_rate = 0.05,
                   .epsilon = 1e-3,
                   .trust = 0.1,
                   .weight_decay = random.pick({0.0, 0.1}),
                   .decay = random.pick({Decay::usual, Decay::l2, Decay::decoupled}),
                   .max_gradient = random.pick({0.0, 0.0, 0.7}),
                   .max_norm = random.pick({0.0, 0.0, 3.0})};
        batch.is_pooled = !random.one_in(4);
        Index width = random.between(2, random.pick({9, 150}));
        for (Index count = random.between(1, 3); count > 0; --count) {
            views.push_back(
                tables.emplace_back(random, options.optimizer, rows, width, dtype).view());
            if (batch.is_pooled) width = random.between(2, 70);
        }
        features = any_numbers(random, random.between(1, 4), 0, std::ssize(tables) - 1);
    }

    [[nodiscard]] const Table& table_of(Index feature) const {
        return tables[static_cast<std::size_t>(features.data()[feature])];
    }

    /// Returns the output's gradient.
    TestMatrix draw(Index bags) {
        samples = bags;
        offsets = offsets_of(any_numbers(random, std::ssize(features) * samples, 0, 5));
        ids = any_numbers(random, offsets.back(), 0, tables[0].weights.rows() - 1);
        for (Index& id : ids) id = random.one_in(4) ? 1 : id;
        sample_weights = TestMatrix::random(random, DType::float32, 1, std::ssize(ids));
        batch = {ids, offsets, random.pick({Pooling::sum, Pooling::mean}), batch.is_pooled};
        if (batch.is_pooled && random.one_in(2)) batch.weights = sample_weights;
        Index width = 0;
        for (Index feature = 0; feature < (batch.is_pooled ? std::ssize(features) : 1); ++feature)
            width += table_of(feature).weights.cols();
        return TestMatrix::random(random, random.float_type(),
                                  batch.is_pooled ? samples : std::ssize(ids), width);
    }

    [[nodiscard]] std::vector<Row> contents() const {
        std::vector<Row> all;
        for (const Table& table : tables) {
            for (const TestMatrix& matrix : {table.weights, table.states[0], table.states[1]})
                all.push_back(matrix.values());
        }
        return all;
    }

    Random random;
    TrainingOptions options;
    std::deque<Table> tables;
    std::vector<TrainingTable> views;
    Numbers features;
    Index samples = 0;
    Numbers offsets;
    Numbers ids;
    TestMatrix sample_weights{DType::float32, 0, 0};
    TrainingBatch batch;
};

using Place = std::pair<const Table*, Index>;

/// Returns each row's summed gradient, and writes that of each id's weight.
std::map<Place, Row> sum_gradients(const Trial& trial, const TestMatrix& gradient, Row& products) {
    std::map<Place, Row> sums;
    const double limit = trial.options.max_gradient != 0 ? trial.options.max_gradient : INFINITY;
    const bool is_pooled = trial.batch.is_pooled;
    for (Index feature = 0, column = 0; feature < std::ssize(trial.features); ++feature) {
        const Table& table = trial.table_of(feature);
        const Index width = table.weights.cols();
        for (Index sample = 0; sample < trial.samples; ++sample) {
            const Index* bag = trial.offsets.data() + feature * trial.samples + sample;
            const bool averages = is_pooled && trial.batch.pooling == Pooling::mean;
            for (Index i = bag[0]; i < bag[1]; ++i) {
                const Index id = trial.ids.data()[i];
                Row& sum = sums.try_emplace({&table, id}, width).first->second;
                products.push_back(0);
                for (Index j = 0; j < width; ++j) {
                    const double g =
                        std::clamp(gradient(is_pooled ? sample : i, column + j), -limit, limit) /
                        static_cast<double>(averages ? bag[1] - bag[0] : 1);
                    sum.data()[j] +=
                        g * (trial.batch.weights.empty() ? 1 : trial.sample_weights(0, i));
                    products.back() += g * table.weights(id, j);
                }
            }
        }
        if (is_pooled) column += width;
    }
    return sums;
}

TEST(Training, EachOptimizerFollowsADenseFloat64Reference) {
    on_every_isa([] {
        std::uint64_t seed = 0;
        for_seeds(64, [&](Random& /*random*/) {
            Trial trial(seed++, 12);
            std::map<Place, ExactRow> exact;
            for (const Table& table : trial.tables) {
                const Row values = table.weights.values();
                const Index width = table.weights.cols();
                for (Index row = 0; row < 12; ++row)
                    exact[{&table, row}] = {
                        {&values.data()[row * width], values.data() + (row + 1) * width}};
            }
            for (int step = 0; step < 20; ++step) {
                const TestMatrix gradient = trial.draw(trial.random.between(0, 4));
                Row products;
                for (const auto& [place, sum] : sum_gradients(trial, gradient, products))
                    exact[place].step(sum, trial.options);
                const TestMatrix found(DType::float32, 1, std::ssize(products));
                backward({trial.views, trial.features}, trial.batch, gradient, trial.options,
                         trial.batch.weights.empty() ? Matrix() : found,
                         any_executor(trial.random));
                for (Index i = 0; i < trial.batch.weights.cols; ++i)
                    ASSERT_NEAR(found(0, i), products.data()[i], 1e-4);
            }
            for (const auto& [place, row] : exact) {
                for (Index j = 0; j < std::ssize(row.w); ++j)
                    ASSERT_NEAR(place.first->weights(place.second, j), row.w.data()[j], 2e-4);
            }
            for (const Table& table : trial.tables) EXPECT_TRUE(table.weights.gaps_untouched());
        });
    });
}

TEST(Training, LargeStepsGatherExactGradients) {
    for (const Index rows : {50, 30000}) {
        Random random(0);
        const Table table(random, Optimizer::none, rows, 3);
        const Numbers ids = any_numbers(random, 40000, 0, rows - 1);
        const TestMatrix gradient(DType::float32, 40000, 3,
                                  [&](Index, Index) { return random.between(-9, 9); });
        Row expected(static_cast<std::size_t>(rows * 3));
        for (Index n = 0; n < 120000; ++n)
            expected.data()[ids.data()[n / 3] * 3 + n % 3] += gradient(n / 3, n % 3);
        TrainingOptions options{Optimizer::none};
        backward(table.view(), {.ids = ids, .is_pooled = false}, gradient, options);
        EXPECT_EQ(table.states[0].values(), expected);
    }
}

TEST(Training, DoesNotDependOnTheThreads) {
    std::uint64_t seed = 0;
    for_seeds(8, [&](Random& random) {
        const DType dtype = random.pick({DType::float32, DType::float16, DType::bfloat16});
        const auto train = [&](Executor* executor) {
            Trial trial(seed, 300, dtype);
            for (int step = 0; step < 2; ++step) {
                const TestMatrix gradient = trial.draw(600);
                backward({trial.views, trial.features}, trial.batch, gradient, trial.options, {},
                         executor);
            }
            return trial.contents();
        };
        OneByOneExecutor seven(7);
        const std::vector<Row> alone = train(&serial_executor());
        EXPECT_TRUE(train(&seven) == alone && train(nullptr) == alone);
        EXPECT_GT(seven.runs, 0);
        ++seed;
    });
}

TEST(Training, VariableBatchesGoByRankFeatureAndSample) {
    std::vector<float> first{1, 2, 3, 4};
    std::vector<float> second{10, 20, 30};
    const std::vector<TrainingTable> tables{{{first.data(), 2, 2}}, {{second.data(), 3, 1}}};
    const Numbers ids{0, 1, 2, 0, 1};
    const Numbers offsets{0, 1, 2, 3, 5};
    const int sizes[] = {1, 1, 2, 0};
    const TrainingBatch batch{.ids = ids, .offsets = offsets, .batch_sizes = {sizes, 2, 2}};
    std::vector<float> out(6);
    forward(tables, batch, {out.data(), 1, 6});
    EXPECT_EQ(out, (std::vector<float>{1, 2, 30, 30, 3, 4}));
    TrainingOptions options{Optimizer::sgd, 1};
    backward(tables, batch, {out.data(), 1, 6}, options);
    EXPECT_EQ(first, std::vector<float>(4));
    EXPECT_EQ(second, (std::vector<float>{-20, -10, 0}));
}

TEST(Training, StochasticRoundingHasNoBias) {
    struct Case {
        DType dtype;
        double start;
        double gap;
    };
    on_every_isa([] {
        for (const Case& one : {Case{DType::bfloat16, 1, 0x1p-7}, Case{DType::float16, -2, 0x1p-10},
                                Case{DType::float16, 0x1p-20, 0x1p-24}}) {
            const auto raised = [&](std::uint64_t seed, bool at_random) {
                const TestMatrix weights(one.dtype, 100, 101,
                                         [&](Index, Index) { return one.start; });
                const float minus_one = -1;
                Numbers ids(100);
                std::iota(ids.begin(), ids.end(), 0);
                TrainingOptions options{.optimizer = Optimizer::sgd,
                                        .learning_rate = one.gap / 4,
                                        .stochastic_rounding = at_random,
                                        .seed = seed};
                backward(TrainingTable{weights}, {.ids = ids, .is_pooled = false},
                         {&minus_one, DType::float32, 100, 101, 0, 0}, options);
                return weights.values();
            };
            const Row values = raised(1, true);
            const auto count = std::ranges::count(values, one.start + one.gap);
            EXPECT_NEAR(static_cast<double>(count), 10100 / 4.0, 180);
            EXPECT_EQ(std::ranges::count(values, one.start), 10100 - count);
            EXPECT_TRUE(values == raised(1, true) && values != raised(2, true));
            EXPECT_EQ(std::ranges::count(raised(1, false), one.start), 10100);
        }
    });
}

TEST(Training, PruningGivesRowsToTheIdsInUse) {
    Random random(0);
    const Table table(random, Optimizer::rowwise_adagrad, 5, 4);
    Numbers addresses(40);
    std::vector<float> utilities(40, 9);
    TrainingTable view = table.view();
    view.addresses = addresses;
    view.utilities = utilities.data();
    start_pruning(view);
    EXPECT_EQ(Numbers(addresses.begin(), addresses.begin() + 7), (Numbers{0, 1, 2, 3, 4, 0, 0}));

    const Numbers ids{2, 30, 31, 39, 30};
    const auto gradient = TestMatrix::random(random, DType::float32, 5, 4);
    TrainingOptions options{.prune_interval = 2};
    const auto train = [&] { backward(view, {.ids = ids, .is_pooled = false}, gradient, options); };
    train();
    train();
    Numbers expected(40);
    std::tie(expected[2], expected[30], expected[31], expected[39]) = std::tuple(2, 1, 3, 4);
    EXPECT_EQ(addresses, expected);
    EXPECT_EQ(utilities[30], 4);

    // After the first interval, a row is cleared when it changes hands.
    std::fill_n(utilities.begin() + 10, 4, 100);
    train();
    EXPECT_EQ(addresses[31], 0);
    ASSERT_NE(addresses[10], 0);
    EXPECT_EQ(table.weights(addresses[10], 3), 0);
    EXPECT_EQ(table.states[0](addresses[10], 0), 0);
}

TEST(Training, ARefusedStepChangesNothing) {
    Trial trial(3, 300);
    const TestMatrix gradient = trial.draw(2000);
    const std::vector<Row> before = trial.contents();
    const auto step = [&] {
        backward({trial.views, trial.features}, trial.batch, gradient, trial.options);
    };
    for (const Index id : {300, -1}) {
        trial.ids.back() = id;
        EXPECT_TRUE(refuses(std::to_string(id), step));
    }
    trial.ids.back() = 0;
    trial.options.beta1 = 1;
    EXPECT_TRUE(refuses("beta1 is 1", step));
    trial.options.beta1 = 0.5;
    trial.views.back().states[1] = {};
    EXPECT_TRUE(refuses("the second state is 0 x 0", step));
    EXPECT_TRUE(trial.contents() == before);
    EXPECT_EQ(trial.options.steps, 0);
}

TEST(Training, WorksFromC) {
    float weights[] = {1, 2, 3, 4};
    float squares[2] = {};
    std::int32_t ids[] = {1, 1};
    std::int32_t offsets[] = {0, 2};
    float out[2];
    const pestle_training_table table{pestle_dense(weights, PESTLE_FLOAT32, 2, 2),
                                      {pestle_dense(squares, PESTLE_FLOAT32, 2, 1)}};
    const pestle_training_batch batch{{ids, PESTLE_INT32, 2}, {offsets, PESTLE_INT32, 2}};
    const pestle_matrix row = pestle_dense(out, PESTLE_FLOAT32, 1, 2);
    pestle_training_options options = pestle_default_training_options();
    ASSERT_EQ(pestle_forward(&table, 1, {}, &batch, row, nullptr), PESTLE_OK);
    ASSERT_EQ(pestle_backward(&table, 1, {}, &batch, row, &options, nullptr, nullptr), PESTLE_OK);
    EXPECT_EQ(squares[1], (12 * 12 + 16 * 16) / 2);
    EXPECT_FLOAT_EQ(weights[2], 3 - 0.01F * 12 / std::sqrt(200.0F));
    EXPECT_EQ(options.steps, 1);
    ids[1] = 2;
    EXPECT_EQ(pestle_backward(&table, 1, {}, &batch, row, &options, nullptr, nullptr),
              PESTLE_INVALID_ARGUMENT);
}

}  // namespace
}  // namespace pestle::test
