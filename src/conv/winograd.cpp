// 3 x 3 windows with a stride of 1, by Winograd's method (see winograd_kernels.cpp). Taps in depth
// count as more inputs, and a dilated window is an ordinary one on each of some interleaved
// lattices.
#include <algorithm>

#include "conv/methods.hpp"
#include "gemm/gemm.hpp"
#include "runtime/parallel.hpp"

namespace pestle {
namespace {

constexpr Index kMostDilation = 32;
/// The most that an output's positive weights, or its negative ones, may add up to.
constexpr Index kMostWeight = ((Index{1} << 25) - 1) / 255;
/// The tiles that share one transform of the weights: enough to repay it, and few enough for the
/// cache.
constexpr Index kFewestTiles = 18;
constexpr Index kMostTiles = 36;
constexpr Index kInputBytes = Index{256} << 10;
constexpr Index kWidestStrip = 32;

/// The outputs along one axis, in runs of kWinogradOut on one lattice.
struct AxisTiles {
    AxisTiles(const AxisPhase& axis, Index outputs)
        : gap(axis.gap),
          size(outputs),
          per_lattice(ceil_div(ceil_div(outputs, gap), kWinogradOut)) {}

    [[nodiscard]] Index count() const { return lesser(gap, size) * per_lattice; }
    [[nodiscard]] Index first_output(Index tile) const {
        return tile / per_lattice + tile % per_lattice * kWinogradOut * gap;
    }

    Index gap;
    Index size;
    Index per_lattice;
};

class WinogradMethod final : public Method {
public:
    WinogradMethod(const PhaseWeights& weights, std::unique_ptr<const Method> direct)
        : phase_(weights.phase),
          outputs_(weights.outputs),
          layer_steps_(ceil_div(weights.inputs, 2)),
          steps_(layer_steps_ * phase_[0].count()),
          codes_(static_cast<std::size_t>(round_up(outputs_, kWidestStrip) / kGroupColumns *
                                          steps_ * kWinogradStepBytes)),
          sums_(static_cast<std::size_t>(round_up(outputs_, kWidestStrip))),
          direct_(std::move(direct)) {
        for (Index output = 0; output < outputs_; ++output) {
            std::int8_t* own = codes_.data() +
                               output / kGroupColumns * steps_ * kWinogradStepBytes +
                               output % kGroupColumns * 2;
            for (Index tap = 0; tap < weights.taps(); ++tap) {
                for (Index input = 0; input < weights.inputs; ++input) {
                    const std::int8_t code = weights.at(output, tap, input);
                    own[(tap / 9 * layer_steps_ + input / 2) * kWinogradStepBytes +
                        tap % 9 * 2 * kGroupColumns + input % 2] = code;
                    sums_.data()[output] += code;
                }
            }
        }
    }

    void run(const ConvCall& call) const override {
        const KernelTable& table = kernels();
        const Sizes& out = call.images.out;
        const Tiles tiles{call, {phase_[1], out[1]}, {phase_[2], out[2]}};
        const Index width = Index{2} * table.gemm.bounded.lanes;
        const Index strips = ceil_div(outputs_, width);

        // In cycles, as measured on AVX2.
        const auto products = static_cast<double>(steps_ * strips);
        const auto count = static_cast<double>(tiles.count());
        const double own = 50 * products * (count + 2) +
                           count * (200 * static_cast<double>(strips) +
                                    200 * static_cast<double>(ceil_div(steps_, width / 2)));
        const double direct =
            9.5 * products * static_cast<double>(call.images.count * out[0] * out[1] * out[2]);
        if (!table.gemm.prefers_bounded_pairs || own > direct) return direct_->run(call);

        const Team team(call.executor, own / 3);
        const Index tile_stride = round_up(4 * steps_ + 2 * width, kCacheLine) | kCacheLine;
        const Index most =
            std::clamp(kInputBytes / (kWinogradPositions * tile_stride), kFewestTiles, kMostTiles);
        Index blocks = ceil_div(tiles.count(), most);
        const bool shares_tiles = tiles.count() >= team.size() * kFewestTiles;
        if (shares_tiles) blocks = round_up(blocks, team.size());
        const Index ranges = shares_tiles || team.size() == 1 ? 1 : strips;
        const Index block_tiles = ceil_div(tiles.count(), blocks);
        const Index position_stride = (block_tiles | 1) * tile_stride;
        Arrangement parts;
        parts.add(kWinogradPositions * position_stride);
        const Index spare = parts.add<std::int32_t>(
            width * (kWinogradIn * kWinogradSteps + kWinogradPositions * (block_tiles + 1)));
        const Index sums =
            parts.add<std::int32_t>(width * kWinogradOut * kWinogradOut * block_tiles);
        const WorkerScratch memory(team.size(), parts.size());

        team.run(blocks * ranges, [&](Claims& claims) {
            std::byte* const inputs = memory.of(claims.worker());
            for (Index task = claims.next(), held = -1; task >= 0; task = claims.next()) {
                const Index block = task / ranges;
                const Index first = tiles.count() * block / blocks;
                const Index last = tiles.count() * (block + 1) / blocks;
                for (Index n = first; n < last && held != block; ++n)
                    transform(tiles, n, inputs + (n - first) * tile_stride, position_stride);
                held = block;
                for (Index column = task % ranges * width; column < outputs_;
                     column += ranges * width) {
                    table.conv.multiply_transformed(
                        {last - first, steps_, inputs, position_stride, tile_stride,
                         reinterpret_cast<const std::byte*>(codes_.data()) +
                             column / kGroupColumns * steps_ * kWinogradStepBytes,
                         sums_.data() + column, call.x.params.zero_point, inputs + spare,
                         inputs + sums});
                    write(
                        tiles, first, last, column,
                        {inputs + sums, DType::int32, kWinogradOut * kWinogradOut * (last - first),
                         lesser(width, outputs_ - column), width});
                }
            }
        });
    }

private:
    struct Tiles {
        /// The first output of a tile. Its `plane` counts images and depths.
        struct Corner {
            Index plane;
            Index height;
            Index width;
        };

        [[nodiscard]] Index count() const {
            return call.images.count * call.images.out[0] * down.count() * across.count();
        }
        [[nodiscard]] Corner corner(Index tile) const {
            const Index line = tile / across.count();
            return {line / down.count(), down.first_output(line % down.count()),
                    across.first_output(tile % across.count())};
        }

        const ConvCall& call;
        AxisTiles down;
        AxisTiles across;
    };

    void transform(const Tiles& tiles, Index tile, std::byte* target, Index position_stride) const {
        const Images& images = tiles.call.images;
        const Tiles::Corner corner = tiles.corner(tile);
        for (Index tap = 0; tap < phase_[0].count(); ++tap) {
            const std::byte* pixels[kWinogradPositions];
            const Index depth = phase_[0].input(corner.plane % images.out[0], tap);
            for (Index i = 0; i < kWinogradIn; ++i) {
                const Index row = images.input_row(corner.plane / images.out[0], depth,
                                                   phase_[1].input(corner.height, i));
                tiles.call.list_pixels(row, phase_[2].input(corner.width), phase_[2].gap,
                                       kWinogradIn, pixels + i * kWinogradIn);
            }
            kernels().conv.transform_tile(pixels, tiles.call.x.rows.cols,
                                          target + 4 * tap * layer_steps_, position_stride);
        }
    }

    /// Finishes some tiles' sums, a run of neighbours at a time.
    static void write(const Tiles& tiles, Index first, Index last, Index column,
                      const ConstMatrix& sums) {
        const auto& [call, down, across] = tiles;
        for (Index tile = first, end = 0; tile < last; tile = end) {
            end = lesser(last, round_up(tile + 1, across.per_lattice));
            const Tiles::Corner corner = tiles.corner(tile);
            const Index count = lesser(kWinogradOut * (end - tile),
                                       ceil_div(across.size - corner.width, across.gap));
            for (Index i = 0, height = corner.height;
                 i < kWinogradOut && height < down.size && count > 0; ++i, height += down.gap) {
                call.finisher.write(
                    sums.block(kWinogradOut * (i * (last - first) + tile - first), 0, count,
                               sums.cols),
                    (corner.plane * down.size + height) * across.size + corner.width, column,
                    across.gap);
            }
        }
    }

    Phase phase_;
    Index outputs_;
    Index layer_steps_;  ///< For one tap in depth.
    Index steps_;
    std::vector<std::int8_t> codes_;
    std::vector<std::int32_t> sums_;
    std::unique_ptr<const Method> direct_;
};

bool has_small_sums(const PhaseWeights& weights) {
    const Index terms = weights.taps() * weights.inputs;
    for (auto row = weights.codes.begin(); row != weights.codes.end(); row += terms) {
        Index positive = 0;
        Index negative = 0;
        for (auto code = row; code != row + terms; ++code) {
            positive += greater(*code, 0);
            negative -= lesser(*code, 0);
        }
        if (greater(positive, negative) > kMostWeight) return false;
    }
    return true;
}

}  // namespace

std::unique_ptr<const Method> with_winograd(const PhaseWeights& weights,
                                            std::unique_ptr<const Method> direct) {
    const auto suits = [](const AxisPhase& axis) {
        return axis.count() == 3 && axis.in_step == 1 && axis.out_step == 1 &&
               axis.gap <= kMostDilation;
    };
    const Phase& phase = weights.phase;
    if (!kernels().gemm.prefers_bounded_pairs || weights.groups > 1 || phase[0].out_step > 1 ||
        !suits(phase[1]) || !suits(phase[2]) || !has_small_sums(weights))
        return direct;
    return std::make_unique<WinogradMethod>(weights, std::move(direct));
}

}  // namespace pestle
