#include <algorithm>
#include <cmath>
#include <deque>

#include "pestle/pestle.h"
#include "support/harness.hpp"
#include "support/test_indices.hpp"

namespace pestle::test {
namespace {

using Values = std::vector<double>;

double sigmoid(double x) {
    return 1 / (1 + std::exp(-x));
}

/// A seeded network with its input. `arrays` has x, the first states, and five for each layer.
struct Problem {
    Problem(Random& random, Index most_cells, Index most_sequences)
        : network{random.pick({Cell::lstm, Cell::gru, Cell::returnn_lstm}),
                  random.pick({Direction::forward, Direction::backward, Direction::both})},
          directions(network.direction == Direction::both ? 2 : 1),
          count(directions * random.between(1, 3)),
          cells(random.between(most_cells / 3, most_cells)),
          outputs(!is_gru() && random.one_in(3) ? random.between(1, most_cells) : 0),
          times(random.between(0, 7)) {
        const Index width = (is_gru() ? 3 : 4) * cells;
        const bool projects = outputs != 0;
        const bool is_projected = count == directions && random.one_in(3);
        if (!projects) outputs = cells;
        const Index batch = random.between(1, most_sequences);
        const Index inputs = is_projected ? directions * width : random.between(1, 20);
        options.sequences = {batch, random.one_in(2)};
        options.executor = any_executor(random);

        const auto add = [&](bool exists, Index rows, Index cols, double size) {
            const auto draw = [&](Index, Index) { return size * random.bell(); };
            arrays.emplace_back(DType::float32, exists ? rows : 0, exists ? cols : 0, draw,
                                any_order(random));
        };
        const auto scale = [](Index terms) { return 1 / std::sqrt(static_cast<double>(terms)); };
        add(true, times * batch, inputs, 1);
        add(!random.one_in(3), count * batch, outputs, 0.5);
        add(!is_gru() && !random.one_in(3), count * batch, cells, 0.5);
        for (Index n = 0; n < count; ++n) {
            const Index own_inputs = n < directions ? inputs : directions * outputs;
            add(!is_projected, width, own_inputs, scale(own_inputs));
            add(true, width, outputs, scale(outputs));
            add(!random.one_in(4), 1, width, 0.3);
            add(!random.one_in(4), 1, width, 0.3);
            add(projects, outputs, cells, scale(cells));
            network.layers.push_back(parts_of<RecurrentLayer>(arrays, n));
        }

        lengths = any_numbers(random, batch, 0, times);
        mask.assign(static_cast<std::size_t>(times * batch), 1);
        const Index kind = random.between(0, 2);
        for (Index n = 0; n < times * batch && kind != 0; ++n)
            mask.data()[row(n / batch, n % batch)] =
                (kind == 1 ? n / batch < lengths.data()[n % batch] : random.one_in(2)) ? 1 : 0;
        if (kind == 1) options.sequences.lengths = lengths;
        if (kind == 2) options.sequences.mask = {mask.data(), 1, times * batch};
    }

    static Matrix if_any(const TestMatrix& array) {
        return array.cols() > 0 ? array.view() : Matrix();
    }

    template <class Parts>
    static Parts parts_of(const std::deque<TestMatrix>& all, Index n) {
        const auto own = all.begin() + 3 + 5 * n;
        return {if_any(own[0]), if_any(own[1]), if_any(own[2]), if_any(own[3]), if_any(own[4])};
    }

    [[nodiscard]] bool is_gru() const { return network.cell == Cell::gru; }
    [[nodiscard]] Index batch() const { return options.sequences.count; }
    [[nodiscard]] Index row(Index time, Index sequence) const {
        return options.sequences.batch_first ? sequence * times + time : time * batch() + sequence;
    }

    /// Matrices for y and the last states, or for their gradients.
    [[nodiscard]] std::vector<TestMatrix> results(Random& random) const {
        return {TestMatrix::random(random, DType::float32, times * batch(), directions * outputs),
                TestMatrix::random(random, DType::float32, count * batch(), outputs),
                TestMatrix::random(random, DType::float32, count * batch(), is_gru() ? 0 : cells)};
    }

    [[nodiscard]] std::vector<Values> run(Random& random) const {
        const std::vector<TestMatrix> found = results(random);
        recurrent(network, arrays[0], found[0], {if_any(arrays[1]), if_any(arrays[2])},
                  {found[1], if_any(found[2])}, options);
        return {found[0].values(), found[1].values(), found[2].values()};
    }

    [[nodiscard]] std::vector<Values> run_back(const std::vector<TestMatrix>& given) const {
        std::deque<TestMatrix> all;
        for (const TestMatrix& array : arrays)
            all.emplace_back(DType::float32, array.rows(), array.cols());
        RecurrentGradients gradients{all[0], {if_any(all[1]), if_any(all[2])}};
        for (Index n = 0; n < count; ++n)
            gradients.layers.push_back(parts_of<LayerParts<Matrix, Matrix>>(all, n));
        recurrent_backward(network, arrays[0], given[0], {given[1], if_any(given[2])}, gradients,
                           options);
        return values_of(all);
    }

    static std::vector<Values> values_of(const std::deque<TestMatrix>& all) {
        std::vector<Values> values(all.size());
        std::ranges::transform(all, values.begin(), &TestMatrix::values);
        return values;
    }

    /// One frame in float64. `own` are the layer's five arrays.
    void advance(const Values* own, Values input, Values& h, Values& c) const {
        const Index width = (is_gru() ? 3 : 4) * cells;
        if (!own[0].empty()) input = multiply_rows(input, 1, own[0], width, std::ssize(input));
        Values hidden = multiply_rows(h, 1, own[1], width, outputs);
        for (std::size_t i = 0; i < own[2].size(); ++i) input[i] += own[2][i];
        for (std::size_t i = 0; i < own[3].size(); ++i) hidden[i] += own[3][i];
        Values out;
        for (Index i = 0; i < cells; ++i) {
            const auto sum = [&](Index gate) {
                return input.data()[gate * cells + i] + hidden.data()[gate * cells + i];
            };
            if (is_gru()) {
                const double candidate =
                    std::tanh(sum(2) + (sigmoid(sum(0)) - 1) * hidden.data()[2 * cells + i]);
                out.push_back((1 - sigmoid(sum(1))) * candidate + sigmoid(sum(1)) * h.data()[i]);
            } else {
                const Index shift = network.cell == Cell::returnn_lstm ? 1 : 0;
                double& state = c.data()[i];
                state = sigmoid(sum(1 + shift)) * state +
                        sigmoid(sum(shift)) * std::tanh(sum(2 - 2 * shift));
                out.push_back(sigmoid(sum(3)) * std::tanh(state));
            }
        }
        h = own[4].empty() ? out : multiply_rows(out, 1, own[4], outputs, cells);
    }

    [[nodiscard]] std::vector<Values> reference(const std::vector<Values>& all) const {
        const auto slice = [](const Values& values, Index index, Index size) {
            return values.empty()
                       ? Values(static_cast<std::size_t>(size))
                       : Values(values.begin() + index * size, values.begin() + (index + 1) * size);
        };
        std::vector<Values> found{all[0], {}, {}};
        Values x;
        for (Index n = 0; n < count; ++n) {
            const Index side = n % directions;
            if (side == 0)
                x = std::exchange(found[0], Values(static_cast<std::size_t>(times * batch() *
                                                                            directions * outputs)));
            const Values* own = all.data() + 3 + 5 * n;
            for (Index sequence = 0; sequence < batch(); ++sequence) {
                Values h = slice(all[1], n * batch() + sequence, outputs);
                Values c = slice(all[2], n * batch() + sequence, is_gru() ? 0 : cells);
                for (Index turn = 0; turn < times; ++turn) {
                    const bool is_reversed = side == 1 || network.direction == Direction::backward;
                    const Index at = row(is_reversed ? times - 1 - turn : turn, sequence);
                    if (mask.data()[at] == 0) continue;
                    const Index inputs = std::ssize(x) / (times * batch());
                    advance(own,
                            own[0].empty() ? slice(x, at * directions + side, inputs / directions)
                                           : slice(x, at, inputs),
                            h, c);
                    std::ranges::copy(h, found[0].begin() + (at * directions + side) * outputs);
                }
                found[1].insert(found[1].end(), h.begin(), h.end());
                found[2].insert(found[2].end(), c.begin(), c.end());
            }
        }
        return found;
    }

    void keep_tape() {
        tape.resize(static_cast<std::size_t>(tape_size(network, times * batch())));
        options.tape = tape.data();
    }

    Recurrent network;
    Index directions;
    Index count;
    Index cells;
    Index outputs;
    Index times;
    RecurrentOptions options;
    std::deque<TestMatrix> arrays;
    Numbers lengths;
    std::vector<std::uint8_t> mask;
    std::vector<float> tape;
};

void expect_near(const std::vector<Values>& found, const std::vector<Values>& expected,
                 double tolerance) {
    for (std::size_t n = 0; n < found.size(); ++n) {
        ASSERT_EQ(found[n].size(), expected[n].size());
        for (std::size_t i = 0; i < found[n].size(); ++i)
            ASSERT_NEAR(found[n][i], expected[n][i], tolerance) << "element " << i << " of " << n;
    }
}

TEST(Recurrent, MatchesFloat64InEveryFormat) {
    for_seeds(60, [](Random& random) {
        Problem problem(random, random.pick<Index>({5, 20, 80}), random.pick<Index>({2, 9}));
        const auto expected = problem.reference(Problem::values_of(problem.arrays));
        on_every_isa([&] { expect_near(problem.run(random), expected, 1e-5); });

        const Format format =
            random.pick({Format::float32, Format::float16, Format::bfloat16, Format::int8});
        for (RecurrentLayer& layer : problem.network.layers) {
            for (RecurrentWeights* weights : {&layer.input, &layer.hidden}) {
                if (!weights->live.empty())
                    *weights = pack_gates(weights->live, problem.network.cell, format);
            }
            if (!layer.projection.live.empty())
                layer.projection = PackedWeights(layer.projection.live, format);
        }
        const double tolerances[] = {1e-5, 5e-3, 5e-2, 1e-1};
        on_every_isa([&] {
            expect_near(problem.run(random), expected, tolerances[static_cast<int>(format)]);
        });
    });
}

TEST(Recurrent, GradientsAreTheSlopesOfTheReference) {
    for_seeds(40, [](Random& random) {
        Problem problem(random, random.pick<Index>({5, 20}), 5);
        problem.keep_tape();
        const std::vector<TestMatrix> given = problem.results(random);
        const std::vector<Values> start = Problem::values_of(problem.arrays);
        std::vector<Values> ways = start;
        Values slopes;
        for (std::size_t n = 0; n < start.size(); ++n) {
            for (double& value : ways[n]) value = random.bell();
            const auto loss = [&](double distance) {
                std::vector<Values> moved = start;
                for (std::size_t i = 0; i < moved[n].size(); ++i)
                    moved[n][i] += distance * ways[n][i];
                double sum = 0;
                for (std::size_t k = 0; const Values& result : problem.reference(moved))
                    sum = std::inner_product(result.begin(), result.end(),
                                             given[k++].values().begin(), sum);
                return sum;
            };
            slopes.push_back(start[n].empty() ? 0 : (loss(1e-6) - loss(-1e-6)) / 2e-6);
        }
        on_every_isa([&] {
            static_cast<void>(problem.run(random));
            for (std::size_t n = 0; const Values& gradient : problem.run_back(given)) {
                EXPECT_NEAR(
                    std::inner_product(gradient.begin(), gradient.end(), ways[n].begin(), 0.0),
                    slopes[n], 1e-3)
                    << "array " << n;
                ++n;
            }
        });
    });
}

TEST(Recurrent, DoesNotDependOnTheThreads) {
    const int original = num_threads();
    set_num_threads(4);
    for_seeds(16, [](Random& random) {
        const bool is_wide = random.one_in(2);
        Problem problem(random, is_wide ? 200 : 30, is_wide ? 12 : 300);
        problem.options.dropout = 0.3;
        problem.options.format = random.pick({Format::float32, Format::bfloat16});
        problem.keep_tape();
        const std::vector<TestMatrix> given = problem.results(random);
        const auto train = [&](Executor* executor) {
            problem.options.executor = executor;
            const std::vector<Values> results = problem.run(random);
            return std::pair(results, problem.run_back(given));
        };
        OneByOneExecutor six(6);
        const auto alone = train(&serial_executor());
        EXPECT_TRUE(train(&six) == alone);
        EXPECT_TRUE(train(nullptr) == alone);
    });
    set_num_threads(original);
}

TEST(Recurrent, SteppingFromCEqualsOneCall) {
    Random random(0);
    const auto make = [&](Index rows, Index cols) {
        return TestMatrix(DType::float32, rows, cols, [&](Index, Index) { return random.bell(); });
    };
    const auto in_c = [](const Matrix& m) {
        return pestle_dense(m.data, PESTLE_FLOAT32, m.rows, m.cols);
    };
    const TestMatrix weights = make(16, 4);
    const TestMatrix x = make(10, 4);
    const TestMatrix whole = make(10, 4);
    const TestMatrix stepped = make(10, 4);
    pestle_linear* packed = nullptr;
    ASSERT_EQ(pestle_pack_gates(in_c(weights), PESTLE_LSTM, PESTLE_FORMAT_INT8, nullptr, &packed),
              PESTLE_OK);
    const pestle_recurrent_layer layer{.input = in_c(weights), .packed_hidden = packed};
    const pestle_recurrent_network network{&layer, 1, PESTLE_LSTM, PESTLE_FORWARD};
    const pestle_recurrent_options options{.sequences = 2};
    EXPECT_EQ(pestle_recurrent(network, in_c(x), in_c(whole), nullptr, nullptr, &options, nullptr),
              PESTLE_OK);
    float zeros[16] = {};
    const pestle_recurrent_state state{in_c({zeros, 2, 4}), in_c({zeros + 8, 2, 4})};
    for (Index row = 0; row < 10; row += 2) {
        EXPECT_EQ(pestle_recurrent(network, in_c(x.view().block(row, 0, 2, 4)),
                                   in_c(stepped.view().block(row, 0, 2, 4)), &state, &state,
                                   &options, nullptr),
                  PESTLE_OK);
    }
    EXPECT_EQ(stepped.values(), whole.values());
    EXPECT_EQ(pestle_recurrent_backward(network, in_c(x), in_c(whole), nullptr, {}, nullptr,
                                        nullptr, &options, nullptr),
              PESTLE_INVALID_ARGUMENT);
    pestle_linear_destroy(packed);
}

TEST(Recurrent, NamesWhatIsWrong) {
    const TestMatrix weights(DType::float32, 12, 3);
    const TestMatrix x(DType::float32, 4, 3);
    const TestMatrix y(DType::float32, 4, 3);
    const Recurrent lstm{Cell::lstm, Direction::forward, {{weights.view(), weights.view()}}};
    const auto run = [&](const Sequences& sequences) {
        recurrent(lstm, x, y, {}, {}, {sequences});
    };
    const Numbers rising{1, 3};
    EXPECT_TRUE(refuses("lengths has the value 3 at position 1",
                        [&] { run({.count = 2, .lengths = rising}); }));
    EXPECT_TRUE(
        refuses("batch_sizes has the value 3", [&] { run({.count = 3, .batch_sizes = rising}); }));
    EXPECT_TRUE(refuses("each of 3 sequences", [&] { run({3}); }));
    EXPECT_TRUE(refuses("the hidden state is 4 x 3", [&] { recurrent(lstm, x, y, {x}); }));
    EXPECT_TRUE(
        refuses("12 x 3; expected 9 x 3", [&] { recurrent({Cell::gru, {}, lstm.layers}, x, y); }));
    EXPECT_TRUE(
        refuses("an even number", [&] { recurrent({{}, Direction::both, lstm.layers}, x, y); }));
    EXPECT_TRUE(refuses("there is no tape", [&] { recurrent_backward(lstm, x, y, {}, {}, {}); }));
}

}  // namespace
}  // namespace pestle::test
