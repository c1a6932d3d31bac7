#include "workloads.hpp"

#include <cmath>

namespace pestle::test {
namespace {

using Index = std::int64_t;
using Floats = std::vector<float>;

constexpr Index kWidth = 96;
constexpr Index kBag = 12;

/// Every input and weight is a part of these.
ConstMatrix values(Index rows, Index cols) {
    static const Floats all = [] {
        Floats own(1 << 17);
        for (std::size_t n = 0; n < own.size(); ++n)
            own[n] = n % 5 == 0 ? std::sin(static_cast<float>(n)) : 0;
        return own;
    }();
    return {all.data(), rows, cols};
}

std::vector<Index> count_up(Index count, Index step, Index limit) {
    std::vector<Index> numbers(static_cast<std::size_t>(count));
    for (Index n = 0; n < count; ++n) numbers.data()[n] = n * step % limit;
    return numbers;
}

/// `body(x, y, executor)` fills a `y` of so many columns.
template <class Body>
Workload workload(const char* name, Index columns, const Body& body) {
    return {name, [columns, body](Index rows, Executor* executor) {
                Floats y(static_cast<std::size_t>(rows * columns));
                body(values(rows, kWidth), Matrix(y.data(), rows, columns), executor);
                return y;
            }};
}

Workload convolution(const char* name, Index size, Index groups) {
    const Window window{.size = {1, size, size},
                        .padding_before = {0, size / 2, size / 2},
                        .padding_after = {0, size / 2, size / 2}};
    const Convolution layer(values(kWidth, size * size * kWidth / groups), window, groups);
    return workload(
        name, 4 * kWidth, [layer](const ConstMatrix& x, const Matrix& y, Executor* executor) {
            layer(values(4 * x.rows, kWidth), {1, x.rows, 4}, {y.data, y.dtype, 4 * y.rows, kWidth},
                  {.input = {0.01F, 128}, .executor = executor});
        });
}

void train_network(const ConstMatrix& x, const Matrix& y, Executor* executor) {
    const Recurrent network{
        Cell::lstm, Direction::forward, {{values(4 * kWidth, kWidth), values(4 * kWidth, kWidth)}}};
    Floats tape(static_cast<std::size_t>(tape_size(network, x.rows)));
    const RecurrentOptions options{.tape = tape.data(), .executor = executor};
    recurrent(network, x, y, {}, {}, options);
    recurrent_backward(network, x, x, {}, {.x = y}, options);
}

/// The table is `y`.
void train_table(const ConstMatrix& x, const Matrix& y, Executor* executor) {
    Floats state(static_cast<std::size_t>(x.rows));
    const std::vector<Index> ids = count_up(x.rows * kBag, 7, x.rows);
    const std::vector<Index> offsets = count_up(x.rows + 1, kBag, INT32_MAX);
    TrainingOptions options;
    backward(TrainingTable{y, {{state.data(), x.rows, 1}}}, {ids, offsets}, x, options, {},
             executor);
}

}  // namespace

std::vector<Workload> make_workloads() {
    std::vector<Workload> all;
    const ConstMatrix square = values(kWidth, kWidth);
    for (const Format format : {Format::int8, Format::int4, Format::bfloat16}) {
        all.push_back(workload(name_of(format), kWidth, Linear(square, nullptr, format)));
        all.push_back(workload("packing", kWidth,
                               [format](const ConstMatrix& x, const Matrix& y, Executor* executor) {
                                   PackedWeights(x, format, executor).dequantize(y);
                               }));
    }
    all.push_back(convolution("dense convolution", 3, 1));
    all.push_back(convolution("pointwise convolution", 1, 1));
    all.push_back(convolution("depthwise convolution", 3, kWidth));
    all.push_back(workload(
        "sparse", kWidth,
        [layer = SparseLinear(square)](const ConstMatrix& x, const Matrix& y, Executor* executor) {
            layer(x, y, {.executor = executor});
        }));

    const Projection projection{PackedWeights(square, Format::int8)};
    const Block block{
        {projection, projection, 3, projection, projection}, {}, {projection, projection}, {}};
    all.push_back(workload("transformer", kWidth,
                           [block](const ConstMatrix& x, const Matrix& y, Executor* executor) {
                               transformer(&block, 1, x, y, {.executor = executor});
                           }));
    all.push_back(workload("bags", kWidth,
                           [table = EmbeddingTable(square, RowFormat::int4)](
                               const ConstMatrix& x, const Matrix& y, Executor* executor) {
                               const std::vector<Index> ids = count_up(x.rows * kBag, 7, kWidth);
                               const std::vector<Index> offsets =
                                   count_up(x.rows + 1, kBag, INT32_MAX);
                               table.bag(ids, offsets, y, {.executor = executor});
                           }));
    all.push_back(workload("training a table", kWidth, train_table));
    all.push_back(workload("training an LSTM", kWidth, train_network));
    // Each number of rows is another length, and so another plan.
    all.push_back(workload("transform", 2 * kWidth,
                           [](const ConstMatrix& x, const Matrix& y, Executor* executor) {
                               fft::transform({x.data, x.dtype, false, {x.rows, x.cols}},
                                              {y.data, y.dtype, true, {x.rows, x.cols}},
                                              {.axes = {0, 1}, .executor = executor});
                           }));
    all.push_back(workload("spectrogram", Index{17} * 13,
                           [](const ConstMatrix& x, const Matrix& y, Executor* executor) {
                               audio::spectrogram(x, {32, 8}, {},
                                                  {y.data, y.dtype, false, {x.rows, 17, 13}},
                                                  executor);
                           }));
    return all;
}

}  // namespace pestle::test
