// Depthwise and small-group convolution: packs the weights in planes, and lists each tile's pixels.
#include <algorithm>
#include <cstring>

#include "conv/methods.hpp"
#include "gemm/gemm.hpp"
#include "runtime/parallel.hpp"

namespace pestle {
namespace {

/// Larger groups fill the tiles of a GEMM.
constexpr Index kMostInputs = 32;
/// The input in the first byte of an output's word.
Index first_input(const PhaseWeights& weights, Index output, Index plane) {
    return lesser(output, weights.groups * weights.outputs - 1) / weights.outputs * weights.inputs +
           4 * plane;
}

LocalShape shape_for(const PhaseWeights& weights) {
    const AxisPhase& across = weights.phase[2];
    const bool is_stacked = weights.inputs == 1 && weights.outputs == 1;
    const Index taps = across.count();
    const bool has_rows = taps > 1 && taps % 2 != 0 && across.gap == 1 && across.in_step <= 2 &&
                          (is_stacked ? taps <= kMostStackedTaps && weights.taps() >= 3 * taps
                                      : taps <= kMostPickedTaps);
    return {is_stacked,
            has_bounded_pairs({weights.codes.data(),
                               weights.groups * weights.outputs * weights.taps(), weights.inputs}),
            has_rows ? taps : 1, has_rows ? across.in_step : 1};
}

class LocalMethod final : public Method {
public:
    explicit LocalMethod(const PhaseWeights& weights)
        : phase_(weights.phase),
          shape_(shape_for(weights)),
          outputs_(weights.groups * weights.outputs),
          planes_(ceil_div(weights.inputs, 4)),
          rows_(round_up(weights.taps() / shape_.taps, shape_.is_stacked ? 4 : 1)),
          plane_words_(shape_.is_stacked ? rows_ / 4 * shape_.taps : 1 + weights.taps()),
          block_bytes_(kLocalBytes * (2 + planes_ * plane_words_)),
          weights_(allocate(ceil_div(outputs_, kLocalBlock) * block_bytes_)) {
        std::fill_n(weights_.get(), ceil_div(outputs_, kLocalBlock) * block_bytes_, std::byte{0});
        for (Index first = 0; first < outputs_; first += kLocalBlock) {
            for (Index plane = 0; plane < planes_; ++plane)
                windows_.push_back(lesser(first_input(weights, first, plane),
                                          weights.groups * weights.inputs - kLocalBlock));
        }
        for (Index output = 0; output < outputs_; ++output) pack(weights, output);
    }

    void run(const ConvCall& call) const override {
        const Grid grid(call.images, phase_);
        if (grid.lines() == 0 || grid.width() == 0) return;
        const AxisPhase& across = phase_[2];
        LocalShape shape = shape_;
        shape.pixels = greater(ceil_div(grid.width(), ceil_div(grid.width(), kMostLocalPixels)),
                               kMostLocalPixels - 1);
        const LocalKernel kernel = kernels().conv.find_local_kernel(shape);
        const Index span = (shape.pixels - 1) * shape.stride + shape.taps;
        const Index step = across.in_step / shape.stride;
        const Index sums_stride = 4 * round_up(outputs_, kLocalBlock);

        const Team team(call.executor,
                        0.04 * static_cast<double>(grid.lines() * grid.width() * outputs_ *
                                                   (planes_ * plane_words_ + 3)));
        Arrangement parts;
        parts.add<const std::byte*>(rows_ * span);
        const Index spare = parts.add(shape.is_stacked ? rows_ * span * kCacheLine : 0);
        const Index sums = parts.add(kMostLocalPixels * sums_stride);
        const WorkerScratch memory(team.size(), parts.size());
        team.for_each(grid.lines(), [&](Index number, int worker) {
            const Grid::Line line = grid.line(number);
            auto* const pixels = memory.of<const std::byte*>(worker);
            const LocalTile tile{outputs_,
                                 planes_,
                                 rows_,
                                 pixels,
                                 shape.pixels * across.in_step * call.x.rows.cols,
                                 windows_.data(),
                                 weights_.get(),
                                 block_bytes_,
                                 call.x.params.zero_point,
                                 memory.of(worker, spare),
                                 memory.of(worker, sums),
                                 sums_stride};
            std::fill_n(pixels, rows_ * span, call.x.padding());
            for (Index q = 0; q < grid.width(); q += shape.pixels) {
                const std::byte** next = pixels;
                grid.for_each_input(line, [&](Index /*tap*/, Index row) {
                    for (Index tap = 0; tap < across.count(); tap += shape.taps)
                        next = call.list_pixels(row, across.input(q, tap), step, span, next);
                });
                kernel(tile);
                call.finisher.write(
                    {tile.sums, DType::int32, lesser(shape.pixels, grid.width() - q), outputs_,
                     sums_stride / 4},
                    grid.output_row(line, q), 0, across.out_step);
            }
        });
    }

private:
    void pack(const PhaseWeights& weights, Index output) {
        std::byte* const own =
            weights_.get() + output / kLocalBlock * block_bytes_ + 4 * (output % kLocalBlock);
        const auto put = [&](Index word, Index byte, Index value) {
            own[(2 + word) * kLocalBytes + byte] = static_cast<std::byte>(value);
        };
        std::int32_t sums[2] = {};
        for (Index input = 0; input < weights.inputs; ++input) {
            const Index plane = input / 4;
            const Index window = windows_.data()[output / kLocalBlock * planes_ + plane];
            if (!shape_.is_stacked)
                put(plane * plane_words_, input % 4,
                    first_input(weights, output, 0) + input - window);
            for (Index tap = 0; tap < weights.taps(); ++tap) {
                const std::int8_t code = weights.at(output, tap, input);
                const Index row = tap / shape_.taps;
                shape_.is_stacked ? put(row / 4 * shape_.taps + tap % shape_.taps, row % 4, code)
                                  : put(plane * plane_words_ + 1 + tap, input % 4, code);
                sums[0] += code;
                sums[1] += code < 0 ? code : 0;
            }
        }
        std::memcpy(own, &sums[0], 4);
        std::memcpy(own + kLocalBytes, &sums[1], 4);
    }

    Phase phase_;
    LocalShape shape_;
    Index outputs_;
    Index planes_;
    Index rows_;
    Index plane_words_;
    Index block_bytes_;
    std::shared_ptr<std::byte> weights_;
    std::vector<Index> windows_;
};

}  // namespace

std::unique_ptr<const Method> through_lanes(const PhaseWeights& weights) {
    if (weights.groups == 1 || weights.taps() == 0 || weights.inputs > kMostInputs ||
        weights.groups * weights.inputs < kLocalBlock)
        return nullptr;
    for (Index first = 0; first < weights.groups * weights.outputs; first += kLocalBlock) {
        const Index reach =
            first_input(weights, first + kLocalBlock - 1, 0) - first_input(weights, first, 0);
        if (reach + lesser(weights.inputs, 4) > kLocalBlock) return nullptr;
    }
    return std::make_unique<LocalMethod>(weights);
}

}  // namespace pestle
