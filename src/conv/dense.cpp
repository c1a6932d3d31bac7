#include <algorithm>
#include <utility>

#include "conv/methods.hpp"
#include "gemm/driver.hpp"

namespace pestle {
namespace {

/// The rows and results of the product for some groups.
class Windows final : public RowSource, public SumSink {
public:
    Windows(const ConvCall& call, const Phase& phase, Index first_input, Index inputs,
            Index first_output)
        : call_(call),
          grid_(call.images, phase),
          across_(phase[2]),
          first_input_(first_input),
          inputs_(inputs),
          first_output_(first_output),
          is_whole_(grid_.lines() * grid_.width() == call.images.count * call.images.out[0] *
                                                         call.images.out[1] * call.images.out[2]) {}

    [[nodiscard]] Index count() const { return grid_.lines() * grid_.width(); }

    void gather(Index first, const Matrix& target) const override {
        const Index taps = across_.count();
        const Index channels = call_.x.rows.cols;
        // Windows that meet no padding are one run if they take whole pixels that touch.
        const bool joins = inputs_ == channels && across_.gap == 1;
        grid_.for_each_run(
            first, target.rows, [&](const Grid::Line& line, Index begin, Index count, Index done) {
                const Index end = begin + count;
                const auto first_at = [&](Index tap, Index input) {
                    return std::clamp(
                        ceil_div(greater(input - across_.input(0, tap), 0), across_.in_step), begin,
                        end);
                };
                const Index inner = first_at(0, 0);
                const Index outer = greater(first_at(taps - 1, call_.images.in[2]), inner);
                grid_.for_each_input(line, [&](Index outer_tap, Index row) {
                    const auto copy = [&](Index from, Index to, Index tap, Index length,
                                          bool is_inside) {
                        if (from == to) return;
                        copy_runs_({is_inside
                                        ? call_.x.row(row + across_.input(from, tap)) + first_input_
                                        : call_.x.padding(),
                                    is_inside ? across_.in_step * channels : 0,
                                    static_cast<std::byte*>(target.data) +
                                        (done + from - begin) * target.row_stride +
                                        (outer_tap * taps + tap) * inputs_,
                                    target.row_stride, to - from, length * inputs_});
                    };
                    if (row >= 0 && joins && taps > 0) copy(inner, outer, 0, taps, true);
                    for (Index tap = 0; tap < taps; ++tap) {
                        if (row < 0 || !joins) copy(inner, outer, tap, 1, row >= 0);
                        for (const auto& [from, to] :
                             {std::pair(begin, inner), std::pair(outer, end)}) {
                            for (Index q = from; q < to; ++q)
                                copy(q, q + 1, tap, 1,
                                     row >= 0 &&
                                         is_below(across_.input(q, tap), call_.images.in[2]));
                        }
                    }
                });
            });
    }

    void finish(Index row, Index column, const ConstMatrix& sums) const override {
        if (is_whole_) return call_.finisher.write(sums, row, first_output_ + column);
        grid_.for_each_run(row, sums.rows,
                           [&](const Grid::Line& line, Index q, Index count, Index done) {
                               call_.finisher.write(sums.block(done, 0, count, sums.cols),
                                                    grid_.output_row(line, q),
                                                    first_output_ + column, across_.out_step);
                           });
    }

private:
    const ConvCall& call_;
    Grid grid_;
    const AxisPhase& across_;
    Index first_input_;
    Index inputs_;
    Index first_output_;
    bool is_whole_;
    void (*copy_runs_)(const Runs& runs) = kernels().conv.copy_runs;
};

class DenseMethod final : public Method {
public:
    explicit DenseMethod(const PhaseWeights& weights) : phase_(weights.phase) {
        // Groups that would leave most lanes empty are joined, with zeros between them.
        const Index joined = greater(kGroupColumns / weights.outputs, 1);
        for (Index first = 0; first < weights.groups; first += joined) {
            const Index groups = lesser(joined, weights.groups - first);
            const Index inputs = groups * weights.inputs;
            const Index outputs = groups * weights.outputs;
            const Index depth = weights.taps() * inputs;
            std::vector<std::int8_t> codes(static_cast<std::size_t>(outputs * depth));
            for (Index n = 0; n < outputs * weights.taps(); ++n) {
                std::copy_n(weights.codes.begin() +
                                (first * weights.outputs * weights.taps() + n) * weights.inputs,
                            weights.inputs,
                            codes.begin() + n * inputs +
                                n / weights.taps() / weights.outputs * weights.inputs);
            }
            const ConstMatrix rows(codes.data(), outputs, depth);
            parts_.push_back({PackedWeights::from_codes(rows, {}), has_bounded_pairs(rows),
                              first * weights.inputs, inputs, first * weights.outputs});
        }
    }

    void run(const ConvCall& call) const override {
        const KernelTable& table = kernels();
        const ConstMatrix& x = call.x.rows;
        const bool is_pointwise = call.images.in == call.images.out &&
                                  std::ranges::all_of(phase_, [](const AxisPhase& axis) {
                                      return axis.count() == 1 && axis.offset == 0 &&
                                             axis.in_step == 1 && axis.out_step == 1;
                                  });
        for (const Part& part : parts_) {
            const Windows windows(call, phase_, part.first_input, part.inputs, part.first_output);
            const Layout& layout = Layout::of(part.weights);
            if (windows.count() == 0) return;
            const ConstMatrix rows =
                is_pointwise ? x.block(0, part.first_input, x.rows, part.inputs)
                             : ConstMatrix(x.data, x.dtype, windows.count(), layout.inputs, 0, 0);
            multiply(Gemm{.table = table,
                          .x = rows,
                          .weights = layout,
                          .y = {nullptr, DType::uint8, rows.rows, layout.outputs},
                          .options = {.input = call.x.params},
                          .largest_sum = 0,
                          .source = is_pointwise ? nullptr : &windows,
                          .sink = &windows,
                          .is_bounded = part.is_bounded},
                     call.executor);
        }
    }

private:
    struct Part {
        PackedWeights weights;
        bool is_bounded;
        Index first_input;
        Index inputs;
        Index first_output;
    };

    Phase phase_;
    std::vector<Part> parts_;
};

}  // namespace

std::unique_ptr<const Method> through_gemm(const PhaseWeights& weights) {
    return std::make_unique<DenseMethod>(weights);
}

}  // namespace pestle
