// Recurrent networks on the GPU, against the CPU's.
#include <deque>

#include "cuda_harness.hpp"

namespace pestle::test {
namespace {

/// Runs both passes of the network that a seed describes, and returns all results.
std::deque<TestMatrix> run_both_passes(Random random, bool is_on_gpu) {
    std::deque<TestMatrix> inputs;
    std::deque<TestMatrix> results;
    const auto input = [&](Index rows, Index cols, bool is_given = true) -> ConstMatrix {
        if (!is_given) return {};
        const TestMatrix& own = inputs.emplace_back(
            any_gpu_floats(random), rows, cols, [&](Index, Index) { return 0.4 * random.bell(); },
            random.pick({Order::dense, Order::padded}));
        return own;
    };
    const auto result = [&](Index rows, Index cols) -> Matrix {
        return cols != 0 ? results
                               .emplace_back(DType::float32, rows, cols,
                                             random.pick({Order::dense, Order::padded}))
                               .view()
                         : Matrix();
    };

    Recurrent network{static_cast<Cell>(random.between(0, 2)),
                      static_cast<Direction>(random.between(0, 2))};
    const bool is_gru = network.cell == Cell::gru;
    const Index directions = network.direction == Direction::both ? 2 : 1;
    const Index layers = random.between(1, 3);
    const Index cells = random.between(1, 18);
    const Index gates = (is_gru ? 3 : 4) * cells;
    const bool projects = !is_gru && random.one_in(3);
    const Index outputs = projects ? random.between(1, 9) : cells;
    const bool has_input_weights = layers > 1 || random.one_in(2);
    const Index features = has_input_weights ? random.between(1, 9) : directions * gates;
    RecurrentGradients gradients;
    for (Index n = 0; n < layers * directions; ++n) {
        const RecurrentLayer& layer = network.layers.emplace_back(RecurrentLayer{
            input(gates, n < directions ? features : directions * outputs, has_input_weights),
            input(gates, outputs), input(1, gates, random.one_in(2)),
            input(1, gates, random.one_in(2)), input(outputs, cells, projects)});
        gradients.layers.push_back({result(gates, layer.input.live.cols), result(gates, outputs),
                                    result(1, gates), result(1, layer.hidden_bias.cols),
                                    result(outputs, layer.projection.live.cols)});
    }

    const Index batch = random.between(1, 4);
    const Index times = random.between(1, 4);
    const Index kind = random.between(0, 3);
    RecurrentOptions options{{batch, random.one_in(2)}};
    Index rows = batch * times;
    std::vector<Index> numbers;
    std::vector<std::uint8_t> mask;
    for (Index n = 0; kind == 1 && n < batch; ++n) numbers.push_back(random.between(0, times));
    for (Index n = 0; kind == 2 && n < rows; ++n) mask.push_back(random.one_in(3) ? 0 : 1);
    for (Index n = 0; kind == 3 && n < times; ++n) {
        numbers.push_back(n == 0 ? batch : random.between(1, numbers.back()));
        rows -= batch - numbers.back();
    }
    if (kind == 1) options.sequences.lengths = numbers;
    if (kind == 2) options.sequences.mask = {mask.data(), 1, rows};
    if (kind == 3) options.sequences.batch_sizes = numbers;
    // The devices drop the same values only where they number the frames alike.
    if (kind == 3 || (kind == 0 && !options.sequences.batch_first)) options.dropout = 0.3;
    std::vector<float> tape(static_cast<std::size_t>(tape_size(network, rows)), NAN);
    options.tape = tape.data();

    const ConstMatrix x = input(rows, features);
    for (Index row = 0; row < std::ssize(mask); ++row) {
        if (mask.data()[row] == 0) inputs.back().set(row, 0, NAN);
    }
    const Index states = layers * directions * batch;
    const auto any_state = [&] {
        return RecurrentState<ConstMatrix>{input(states, outputs, random.one_in(2)),
                                           input(states, cells, !is_gru)};
    };
    const auto new_state = [&] {
        return RecurrentState<Matrix>{result(states, outputs), result(states, is_gru ? 0 : cells)};
    };
    const RecurrentState<ConstMatrix> first = any_state();
    const RecurrentState<ConstMatrix> last_gradient = any_state();
    const RecurrentState<Matrix> last = new_state();
    const Matrix y = result(rows, directions * outputs);
    const ConstMatrix y_gradient = input(rows, y.cols);
    gradients.x = result(rows, features);
    gradients.first = new_state();
    if (is_on_gpu) {
        cuda::recurrent(network, x, y, first, last, options, kStream);
        cuda::recurrent_backward(network, x, y_gradient, last_gradient, gradients, options,
                                 kStream);
    } else {
        recurrent(network, x, y, first, last, options);
        recurrent_backward(network, x, y_gradient, last_gradient, gradients, options);
    }
    options.tape = nullptr;
    const Matrix again = result(rows, y.cols);
    is_on_gpu ? cuda::recurrent(network, x, again, first, {}, options, kStream)
              : recurrent(network, x, again, first, {}, options);
    return results;
}

TEST(CudaRecurrent, HasTheSameResultsAndGradients) {
    for_seeds(100, [](Random& random) {
        const auto seed = static_cast<std::uint64_t>(random.between(0, INT32_MAX));
        const std::deque<TestMatrix> found = run_both_passes(Random(seed), true);
        const std::deque<TestMatrix> expected = run_both_passes(Random(seed), false);
        for (std::size_t n = 0; n < found.size(); ++n) {
            SCOPED_TRACE(n);
            expect_close(found[n], expected[n]);
        }
    });
}

TEST(CudaRecurrent, ReportsABadLength) {
    const TestMatrix x(DType::float32, 2, 4, [](Index, Index) { return 1; });
    const TestMatrix hidden(DType::float32, 4, 1, [](Index, Index) { return 1; });
    const std::vector<Index> lengths{3};
    cuda::recurrent({.layers = {{.hidden = hidden.view()}}}, x, TestMatrix(DType::float32, 2, 1),
                    {}, {}, {{.lengths = lengths}}, kStream);
    EXPECT_TRUE(refuses("lengths has the value 3 at position 0; expected 0 to 2",
                        [] { cuda::check(kStream); }));
}

}  // namespace
}  // namespace pestle::test
