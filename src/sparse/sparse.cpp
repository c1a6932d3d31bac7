// The front of sparse layers. Rows of x are transposed into the lanes, and their sums back again.
#include "pestle/sparse.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>

#include "conv/epilogue.hpp"
#include "gemm/driver.hpp"

namespace pestle {
namespace {

constexpr Check kCheck("SparseLinear");
constexpr Index kOutputsAtOnce = 64;
constexpr Index kCachedDepth = 80;
constexpr Index kShortestRun = 16;

struct DenseSink final : SumSink {
    explicit DenseSink(const Finisher& own) : finisher(own) {}
    void finish(Index row, Index column, const ConstMatrix& sums) const override {
        finisher.write(sums, row, column);
    }

    const Finisher& finisher;
};

/// Compressed rows of four-byte units, in blocks along K. The inputs of a block stay in the
/// first-level cache, unless so few are used that a row would be too short.
struct Units {
    explicit Units(const ConstMatrix& weight)
        : depth(ceil_div(weight.cols * size_of(weight.dtype), 4)),
          is_bounded(weight.dtype == DType::int8 && has_bounded_pairs(weight)),
          sums(static_cast<std::size_t>(2 * weight.rows)) {
        const bool is_coded = weight.dtype == DType::int8;
        std::vector<std::uint32_t> all(static_cast<std::size_t>(weight.rows * depth));
        copy_block(
            kernels().quantize, weight,
            {all.data(), weight.dtype, weight.rows, weight.cols, depth * (is_coded ? 4 : 1)});
        const auto is_kept = [is_coded](std::uint32_t unit) {
            return (is_coded ? unit : unit << 1) != 0;
        };
        blocks =
            std::clamp<Index>(std::ranges::count_if(all, is_kept) / (weight.rows * kShortestRun), 1,
                              ceil_div(depth, kCachedDepth));
        for (Index block = 0; block < blocks; ++block) {
            for (Index output = 0; output < weight.rows; ++output) {
                starts.push_back(static_cast<std::uint32_t>(values.size()));
                for (Index position = depth * block / blocks;
                     position < depth * (block + 1) / blocks; ++position) {
                    const std::uint32_t unit = all.data()[output * depth + position];
                    if (!is_kept(unit)) continue;
                    positions.push_back(static_cast<std::uint32_t>(position));
                    values.push_back(unit);
                    for (Index k = 0; is_coded && k < 4; ++k) {
                        const auto code = element<std::int8_t>(&unit, k);
                        sums.data()[2 * output] += code;
                        sums.data()[2 * output + 1] += code < 0 ? code : 0;
                    }
                }
            }
        }
        starts.push_back(static_cast<std::uint32_t>(values.size()));
    }

    Index depth;
    Index blocks;
    bool is_bounded;
    std::vector<std::uint32_t> starts;
    std::vector<std::uint32_t> positions;
    std::vector<std::uint32_t> values;
    std::vector<std::int32_t> sums;
};

/// `x` has dense rows of floats or codes.
void multiply_sparse(const Units& units, const ConstMatrix& x, std::int32_t zero_point,
                     const Finisher& finisher, Executor* executor) {
    const KernelTable& table = kernels();
    const bool is_coded = is_code(x.dtype);
    const bool is_staged = is_coded && x.cols % 4 != 0;
    const Index outputs = std::ssize(units.sums) / 2;
    const Index stride = 4 * static_cast<Index>(std::bit_ceil(static_cast<std::size_t>(
                                 std::clamp<Index>(x.rows, kGroupColumns, kSparseRows))));
    const Index blocks = ceil_div(x.rows, kSparseRows);
    const Index ranges = ceil_div(outputs, kOutputsAtOnce);
    const Team team(executor,
                    0.03 * static_cast<double>(x.rows * (std::ssize(units.values) + 8 * outputs)));
    Arrangement parts;
    parts.add<float>(units.depth * kSparseRows);
    const Index staged = parts.add<float>(is_staged ? units.depth * kSparseRows : 0);
    const Index sums = parts.add<float>(kOutputsAtOnce * kSparseRows);
    const Index rows_of_sums = parts.add<float>(kOutputsAtOnce * kSparseRows);
    const WorkerScratch memory(team.size(), parts.size());
    const auto transpose = table.quantize.transpose[2];

    team.run(blocks * ranges, [&](Claims& claims) {
        std::byte* own = memory.of(claims.worker());
        // Lanes and columns that are not in use must not hold slow subnormals.
        if (x.rows % kSparseRows != 0)
            std::memset(own, 0, static_cast<std::size_t>(units.depth * stride));
        std::memset(own + rows_of_sums, 0, 4 * kOutputsAtOnce * kSparseRows);
        for (Index task = claims.next(), held = -1; task >= 0; task = claims.next()) {
            const Index row = task / ranges * kSparseRows;
            const Index rows = lesser(kSparseRows, x.rows - row);
            if (std::exchange(held, row) != row) {
                if (is_staged)
                    table.conv.copy_runs(
                        {x.at(row, 0), x.cols, own + staged, 4 * units.depth, rows, x.cols});
                transpose(is_staged ? own + staged : x.at(row, 0), 4 * units.depth, own, stride,
                          rows, units.depth);
            }
            const Index first = task % ranges * kOutputsAtOnce;
            const Index count = lesser(kOutputsAtOnce, outputs - first);
            for (Index block = 0; block < units.blocks; ++block) {
                (is_coded ? table.conv.multiply_sparse_codes[units.is_bounded ? 1 : 0]
                          : table.conv.multiply_sparse_floats)(
                    {rows, count, units.starts.data() + block * outputs + first,
                     units.positions.data(), units.values.data(),
                     block == 0 ? units.sums.data() + 2 * first : nullptr, zero_point, own,
                     own + sums, stride});
            }
            transpose(own + sums, stride, own + rows_of_sums, 4 * kOutputsAtOnce, count, rows);
            finisher.write({own + rows_of_sums, DType::int32, rows, count, kOutputsAtOnce}, row,
                           first);
        }
    });
}

}  // namespace

struct SparseLinear::State {
    Units units;
    PackedWeights dense;
    std::vector<float> scales;  ///< Empty for float32.
};

SparseLinear::SparseLinear(const ConstMatrix& weight, Format format, const float* scales) {
    kCheck.input("weight", weight);
    kCheck.that(!weight.empty() && weight.rows * weight.cols <= UINT32_MAX, "weight is ",
                weight.rows, " x ", weight.cols, "; expected 1 to 2^32 - 1 elements");
    if (format == Format::int8) {
        const WeightCodes codes(kCheck, weight, scales, true);
        state_ = std::make_shared<State>(
            State{Units(codes.view()), PackedWeights::from_codes(codes.view(), {}), codes.scales});
        return;
    }
    kCheck.that(format == Format::float32 && scales == nullptr, "the format is ", name_of(format),
                "; expected int8, or float32 without scales");
    kCheck.floats("weight", weight.dtype);
    const DenseInput floats(weight, DType::float32, nullptr);
    state_ = std::make_shared<State>(State{Units(floats), {floats, format}});
}

Index SparseLinear::outputs() const noexcept {
    return state_->dense.outputs();
}

bool SparseLinear::is_sparse_for(Index rows) const {
    // In steps of one vector. Few rows leave the dense kernel waiting for its weights, and the
    // sparse one for its sums; each transposed vector takes about three steps.
    const Units& units = state_->units;
    const Index lanes = kernels().gemm.products[0].lanes;
    const Index vectors = ceil_div(rows, lanes);
    const Index dense = greater(rows, 3) * ceil_div(outputs(), lanes) * units.depth;
    const Index sparse =
        greater(vectors * (state_->scales.empty() ? 7 : 6), state_->scales.empty() ? 32 : 8) *
            std::ssize(units.values) / 4 +
        vectors * 3 * (units.depth + outputs()) + 30 * outputs();
    return sparse < dense;
}

void SparseLinear::operator()(const ConstMatrix& x, const Matrix& y,
                              const Epilogue& epilogue) const {
    const Layout& dense = Layout::of(state_->dense);
    kCheck.input("x", x);
    kCheck.that(x.cols == dense.inputs, "x has ", x.cols, " features; expected ", dense.inputs);
    kCheck.shape("y", y, x.rows, dense.outputs);
    const bool is_coded = !state_->scales.empty();
    if (!is_coded) kCheck.floats("x", x.dtype);
    std::optional<InputCodes> codes;
    std::optional<DenseInput> floats;
    const ConstMatrix rows = is_coded ? codes.emplace(kCheck, x, epilogue).rows
                                      : floats.emplace(x, DType::float32, epilogue.executor);
    const Finisher finisher(kCheck, x, y, epilogue, is_coded ? state_->scales.data() : nullptr);
    if (y.empty()) return;

    const QuantParams params = codes ? codes->params : QuantParams{};
    if (is_sparse_for(x.rows)) {
        multiply_sparse(state_->units, rows, params.zero_point, finisher, epilogue.executor);
    } else {
        const DenseSink sink(finisher);
        multiply(Gemm{.table = kernels(),
                      .x = rows,
                      .weights = dense,
                      .y = {nullptr, DType::uint8, y.rows, y.cols},
                      .options = {.input = params},
                      .largest_sum = is_coded ? 0 : INT64_MAX,
                      .sink = &sink,
                      .is_bounded = state_->units.is_bounded},
                 epilogue.executor);
    }
    finisher.end();
}

}  // namespace pestle
