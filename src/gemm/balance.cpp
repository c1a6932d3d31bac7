#include "gemm/balance.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <limits>

#include "gemm/groups.hpp"
#include "gemm/packing.hpp"
#include "quantize/copy.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace pestle {
namespace {

/// Statistics over fewer outputs would mostly describe chance.
constexpr Index kFewestOutputs = 32;
/// The common vector is taken out if it holds this part of the weights' energy...
constexpr double kLeastCommonEnergy = 0.05;
/// ...and of every output whose peak it does not raise by more than this.
constexpr float kMostPeakGrowth = 1.5F;
/// Inputs are scaled if the weights of one are this much smaller than those of another.
constexpr float kLeastSpread = 2;
/// An input's size is its root mean square, but at least this part of its peak, so that stretching
/// it cannot raise an output's peak without limit.
constexpr double kLeastPartOfPeak = 1.0 / 8;
constexpr float kLeastInputScale = 0x1p-12F;

Team team_for(const ConstMatrix& weight, Executor* executor) {
    constexpr double kNsPerWeight = 0.15;
    return {executor, kNsPerWeight * static_cast<double>(weight.rows * weight.cols)};
}

/// One worker's view of a group of weight rows as float32.
class RowReader {
public:
    static Index bytes(const ConstMatrix& weight) {
        const bool in_place = has_dense_rows(weight, DType::float32);
        return round_up(4 * weight.cols * (in_place ? 1 : 1 + kGroupColumns), kCacheLine);
    }

    RowReader(const KernelTable& table, const ConstMatrix& weight, Index first, float* memory)
        : kernels_(table.gemm),
          rows_(weight.block(first, 0, lesser(kGroupColumns, weight.rows - first), weight.cols)),
          balanced_(memory) {
        if (has_dense_rows(rows_, DType::float32)) return;
        const Matrix copy(memory + weight.cols, rows_.rows, rows_.cols);
        copy_block(table.quantize, rows_, copy);
        rows_ = copy;
    }

    [[nodiscard]] Index size() const { return rows_.rows; }
    [[nodiscard]] const float* balanced() const { return balanced_; }

    /// Leaves a row in `balanced()`, and returns its peak.
    float balance(Index row, const float* common, const float* factors) {
        return kernels_.balance_row(rows_.at(row, 0), common, factors, rows_.cols, balanced_);
    }

private:
    const GemmKernels& kernels_;
    ConstMatrix rows_;
    float* balanced_;
};

struct ColumnStatistics {
    double mean = 0;
    double mean_square = 0;
    double peak = 0;
};

/// Tallies the columns of the rows that `prepare(reader, row, output)` leaves in the reader. It
/// returns a factor for each, or 0 to leave the row out.
template <class Prepare>
std::vector<ColumnStatistics> survey(const KernelTable& table, const ConstMatrix& weight,
                                     Executor* executor, const Prepare& prepare) {
    // The shape alone fixes the chunks, so that the thread count cannot change a sum.
    const Index chunk_rows = round_up(greater(ceil_div(weight.rows, 32), 128), kGroupColumns);
    const Index chunks = ceil_div(weight.rows, chunk_rows);
    const Index pitch = round_up(weight.cols, kCacheLine);
    std::vector<float> tallies(static_cast<std::size_t>(3 * pitch * chunks));
    const auto tally_of = [&](Index chunk) {
        float* first = tallies.data() + 3 * pitch * chunk;
        return ColumnTally{first, first + pitch, first + 2 * pitch};
    };

    const Team team = team_for(weight, executor);
    const Index reader_bytes = RowReader::bytes(weight);
    const WorkerScratch memory(team.size(), reader_bytes);
    team.for_each(chunks, [&](Index chunk, int worker) {
        const Index end = lesser(weight.rows, (chunk + 1) * chunk_rows);
        for (Index first = chunk * chunk_rows; first < end; first += kGroupColumns) {
            RowReader reader(table, weight, first, memory.of<float>(worker));
            for (Index row = 0; row < reader.size(); ++row) {
                const float factor = prepare(reader, row, static_cast<std::size_t>(first + row));
                if (factor == 0) continue;
                table.gemm.tally_row(reader.balanced(), factor, weight.cols, tally_of(chunk));
            }
        }
    });

    std::vector<ColumnStatistics> columns(static_cast<std::size_t>(weight.cols));
    const double part = 1 / static_cast<double>(weight.rows);
    for (Index chunk = 0; chunk < chunks; ++chunk) {
        const ColumnTally tally = tally_of(chunk);
        for (std::size_t k = 0; k < columns.size(); ++k) {
            columns[k].mean += part * tally.sums[k];
            columns[k].mean_square += part * tally.squares[k];
            columns[k].peak = std::max<double>(columns[k].peak, tally.peaks[k]);
        }
    }
    return columns;
}

std::vector<float> choose_common(const std::vector<ColumnStatistics>& columns) {
    std::vector<float> common;
    double common_energy = 0;
    double energy = 0;
    for (const ColumnStatistics& column : columns) {
        common.push_back(static_cast<float>(column.mean));
        common_energy += column.mean * column.mean;
        energy += column.mean_square;
    }
    if (energy > 0 && common_energy > kLeastCommonEnergy * energy) return common;
    return {};
}

std::vector<float> choose_input_scales(const std::vector<ColumnStatistics>& columns) {
    std::vector<float> scales;
    scales.reserve(columns.size());
    for (const ColumnStatistics& column : columns) {
        scales.push_back(static_cast<float>(
            std::max(std::sqrt(column.mean_square), kLeastPartOfPeak * column.peak)));
    }
    const auto [least, greatest] = std::ranges::minmax(scales);
    if (least * kLeastSpread >= greatest) return {};
    for (float& scale : scales) scale = std::max(scale / greatest, kLeastInputScale);
    return scales;
}

}  // namespace

Balance choose_balance(const KernelTable& table, const ConstMatrix& weight, Executor* executor) {
    Balance balance;
    if (weight.rows < kFewestOutputs || weight.cols == 0) return balance;

    std::vector<float> peaks(static_cast<std::size_t>(weight.rows));
    const auto as_given = [&](RowReader& reader, Index row, std::size_t output) {
        peaks[output] = reader.balance(row, nullptr, nullptr);
        return std::isfinite(peaks[output]) ? 1.0F : 0.0F;
    };
    balance.common = choose_common(survey(table, weight, executor, as_given));
    // Near the top of the float range, subtracting or stretching could overflow.
    const auto is_huge = [](float peak) { return std::isfinite(peak) && peak > 0x1p100F; };
    if (std::ranges::any_of(peaks, is_huge)) return {};

    if (!balance.common.empty()) balance.shares.resize(peaks.size());
    const auto centred = [&](RowReader& reader, Index row, std::size_t output) {
        float peak = 0;
        bool shared = false;
        if (!balance.common.empty()) {
            peak = reader.balance(row, balance.common.data(), nullptr);
            shared = peak <= kMostPeakGrowth * peaks[output];
            balance.shares[output] = shared ? 1 : 0;
        }
        if (!shared) peak = reader.balance(row, nullptr, nullptr);
        return std::isnormal(peak) ? 1 / peak : 0;
    };
    balance.input_scales = choose_input_scales(survey(table, weight, executor, centred));
    return balance;
}

void quantize_weights(const KernelTable& table, const ConstMatrix& weight, Layout& packed,
                      Executor* executor) {
    const Index inputs = weight.cols;
    const bool is_grouped = has_groups(packed.format);
    // What an output's peak becomes. For groups it leaves their scales well within float16.
    const float top = is_grouped ? 1024.0F : packed.format == Format::int7 ? 63.0F : 127.0F;
    const auto* shares = packed.array<float>(packed.shares_offset);
    const auto* common = packed.array<float>(packed.common_offset);
    std::vector<float> stretch;
    if (const auto* input_scales = packed.array<float>(packed.input_scales_offset)) {
        for (Index k = 0; k < inputs; ++k) stretch.push_back(1 / input_scales[k]);
    }

    const Team team = team_for(weight, executor);
    Arrangement each;
    const Index reader_offset = each.add(RowReader::bytes(weight));
    const Index codes_offset = each.add(kGroupColumns * inputs * (is_grouped ? 4 : 1));
    const WorkerScratch memory(team.size(), each.size());
    team.for_each(ceil_div(weight.rows, kGroupColumns), [&](Index group, int worker) {
        const Index first = group * kGroupColumns;
        RowReader reader(table, weight, first, memory.of<float>(worker, reader_offset));
        const Matrix rows(memory.of(worker, codes_offset),
                          is_grouped ? DType::float32 : DType::int8, reader.size(), inputs);
        const auto row_bytes = static_cast<std::size_t>(inputs * size_of(rows.dtype));
        for (Index row = 0; row < reader.size(); ++row) {
            const bool shared = shares != nullptr && shares[first + row] != 0;
            const float peak = reader.balance(row, shared ? common : nullptr,
                                              stretch.empty() ? nullptr : stretch.data());
            float& scale = *packed.array<float>(packed.scales_offset, first + row);
            scale = peak > 0 ? std::max(peak / top, FLT_MIN) : 1;
            if (!std::isfinite(peak)) {
                scale = std::numeric_limits<float>::quiet_NaN();
                std::memset(rows.at(row, 0), 0, row_bytes);
            } else if (is_grouped) {
                std::memcpy(rows.at(row, 0), reader.balanced(), row_bytes);
            } else {
                table.quantize.quantize({reader.balanced(), rows.at(row, 0), inputs, inputs, &scale,
                                         nullptr, DType::int8});
            }
        }
        (is_grouped ? fit_groups : pack_outputs)(table, packed, first, rows);
    });
}

}  // namespace pestle
