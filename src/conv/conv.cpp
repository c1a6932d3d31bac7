// The front of convolution and pooling.
#include "pestle/conv.hpp"

#include <algorithm>

#include "conv/methods.hpp"
#include "runtime/parallel.hpp"

namespace pestle {
namespace {

constexpr Check kCheck("Convolution");

}  // namespace

struct Convolution::State {
    Window window;
    Index inputs;
    std::vector<float> scales;
    std::vector<std::unique_ptr<const Method>> phases;
};

Convolution::Convolution(const ConstMatrix& weight, const Window& window, Index groups,
                         const float* scales) {
    check_window(kCheck, window);
    const Sizes& size = window.size;
    const Index inputs = weight.cols / (size[0] * size[1] * size[2]);
    const WeightCodes all(kCheck, weight, scales, inputs > 1);
    kCheck.that(inputs * size[0] * size[1] * size[2] == weight.cols, "weight has ", weight.cols,
                " columns; expected as many for each of ", size[0] * size[1] * size[2],
                " positions");
    kCheck.that(groups >= 1 && weight.rows % groups == 0, "there are ", groups,
                " groups; expected a divisor of the ", weight.rows, " outputs");

    State state{window, groups * inputs, all.scales};
    for (const Phase& phase : phases_of(window)) {
        std::vector<Index> columns;
        for (const Index depth : phase[0].taps) {
            for (const Index height : phase[1].taps) {
                for (const Index width : phase[2].taps)
                    columns.push_back(((depth * size[1] + height) * size[2] + width) * inputs);
            }
        }
        PhaseWeights own{phase, groups, inputs, weight.rows / groups};
        for (auto row = all.codes.begin(); row != all.codes.end(); row += weight.cols) {
            for (const Index column : columns)
                own.codes.insert(own.codes.end(), row + column, row + column + inputs);
        }
        auto method = through_lanes(own);
        state.phases.push_back(method != nullptr ? std::move(method)
                                                 : with_winograd(own, through_gemm(own)));
    }
    state_ = std::make_shared<State>(std::move(state));
}

const Window& Convolution::window() const noexcept {
    return state_->window;
}

Index Convolution::outputs() const noexcept {
    return std::ssize(state_->scales);
}

void Convolution::operator()(const ConstMatrix& x, const Sizes& sizes, const Matrix& y,
                             const Epilogue& epilogue) const {
    const Images images(kCheck, x, sizes, window(), y);
    kCheck.that(x.cols == state_->inputs, "x has ", x.cols, " channels; expected ", state_->inputs);
    kCheck.shape("y", y, y.rows, outputs());
    const InputCodes codes(kCheck, x, epilogue);
    const Finisher finisher(kCheck, x, y, epilogue, state_->scales.data());
    for (const auto& phase : state_->phases)
        phase->run({images, codes, finisher, epilogue.executor});
    finisher.end();
}

void max_pool(const ConstMatrix& x, const Sizes& sizes, const Window& window, const Matrix& y,
              Executor* executor) {
    constexpr Check check("max_pool");
    const Images images(check, x, sizes, window, y);
    check.that(!window.is_transposed, "the window is transposed; expected an ordinary one");
    check.codes("x", x.dtype);
    check.output("y", y);
    check.type("y", y.dtype, y.dtype == x.dtype, name_of(x.dtype));
    check.shape("y", y, y.rows, x.cols);
    check.disjoint("x", x, y);
    if (y.empty()) return;

    const DenseInput in(x, x.dtype, executor);
    const DenseOutput out(y, y.dtype, executor);
    const Phase phase = phases_of(window).front();
    const Grid grid(images, phase);
    const Index taps = window.size[0] * window.size[1] * window.size[2];
    const Index worker_bytes = round_up(taps * Index{sizeof(std::byte*)}, 2 * kCacheLine);
    const Team team(executor,
                    static_cast<double>(y.rows * taps) * (1 + 0.01 * static_cast<double>(y.cols)));
    const WorkerScratch memory(team.size(), worker_bytes);
    const auto take_greatest = kernels().conv.take_greatest;
    team.for_each(grid.lines(), [&](Index number, int worker) {
        const Grid::Line line = grid.line(number);
        auto* pixels = memory.of<const std::byte*>(worker);
        for (Index q = 0; q < grid.width(); ++q) {
            Index count = 0;
            grid.for_each_input(line, [&](Index /*tap*/, Index row) {
                for (Index tap = 0; row >= 0 && tap < window.size[2]; ++tap) {
                    if (const Index at = phase[2].input(q, tap); is_below(at, sizes[2]))
                        pixels[count++] =
                            static_cast<const std::byte*>(in.data) + (row + at) * x.cols;
                }
            });
            take_greatest(pixels, count, x.cols, x.dtype == DType::int8 ? ~0x7F7F7F7F : 0,
                          out.row(number * grid.width() + q));
        }
    });
    out.finish();
}

}  // namespace pestle
