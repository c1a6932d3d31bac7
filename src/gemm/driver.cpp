#include "gemm/driver.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <numeric>

#include "runtime/memory.hpp"

namespace pestle {
namespace {

/// The part of the second-level cache that a block of input rows may take.
constexpr Index kInputBytes = Index{384} << 10;
/// More rows than this gain nothing from meeting a strip together.
constexpr Index kMostRows = 192;
/// With fewer rows each, workers do better to share out the weights than the input.
constexpr Index kFewestOwnRows = 48;
/// Enough to even out workers that start late or run slowly.
constexpr Index kTasksPerWorker = 8;
/// Claiming a task from another core costs a few per cent of this.
constexpr double kLeastTaskNs = 4000;
constexpr Index kMostCarriedColumns = 512;

Index count_row_blocks(const Gemm& gemm, int workers) {
    const Index rows = gemm.y.rows;
    if (rows <= gemm.product().tallest_tile) return 1;
    const Index most = lesser(kMostRows, kInputBytes / greater(InputPlan::row_bytes(gemm), 1));
    const Index blocks = ceil_div(rows, most);
    const bool shares_rows = rows >= workers * kFewestOwnRows || rows >= gemm.y.cols;
    return shares_rows ? lesser(round_up(blocks, workers), rows) : blocks;
}

}  // namespace

double estimate_ns(const KernelTable& table, const Layout& weights, Index rows) {
    constexpr double kProductsPerNs = 7;
    constexpr double kBytesPerNs = 150;
    constexpr double kNsPerElement = 0.05;
    const Product& product = table.gemm.products[static_cast<int>(weights.format)];
    const auto units = static_cast<double>(weights.padded_outputs * weights.steps *
                                           (has_groups(weights.format) ? 2 : 1));
    const double per_row = units / (kProductsPerNs * product.lanes) +
                           kNsPerElement * static_cast<double>(weights.inputs + weights.outputs);
    return static_cast<double>(rows) * per_row + static_cast<double>(weights.size) / kBytesPerNs;
}

GemmPlan::GemmPlan(const Gemm& gemm, int workers, double serial_ns, Index parts)
    : parts_(parts),
      row_blocks_(count_row_blocks(gemm, workers)),
      block_rows_(ceil_div(gemm.y.rows, row_blocks_)),
      strip_columns_(StripRunner::strip_columns(gemm.product(), block_rows_)),
      strips_(ceil_div(gemm.y.cols, strip_columns_)),

      input_(gemm, block_rows_),
      keeps_all_blocks_(gemm.weights.blocks == 1 ||
                        gemm.weights.blocks * input_.block_bytes() <= kInputBytes),
      carry_columns_(gemm.weights.blocks > 1 ? strip_columns_ : 0) {
    if (workers > 1) {
        const Index worthwhile = std::clamp<Index>(
            static_cast<Index>(serial_ns / kLeastTaskNs) / workers, 1, kTasksPerWorker);
        const Index wanted = workers * (keeps_all_blocks_ ? worthwhile : 1);
        column_ranges_ = ceil_div(wanted, row_blocks_ * parts);
        // A few tasks have to divide evenly among the workers.
        if (row_blocks_ * parts < Index{4} * workers && parts > 1)
            column_ranges_ =
                round_up(column_ranges_, workers / std::gcd(row_blocks_ * parts, workers));
        column_ranges_ = lesser(strips_, column_ranges_);
    }
    if (gemm.weights.blocks > 1 && !StripRunner::carries_in_output(gemm)) {
        column_ranges_ = greater(column_ranges_, ceil_div(gemm.y.cols, kMostCarriedColumns));
        carry_columns_ = ceil_div(strips_, column_ranges_) * strip_columns_;
    }
    Arrangement memory;
    memory.add(input_.block_bytes() * (keeps_all_blocks_ ? gemm.weights.blocks : 1));
    staging_offset_ = memory.add(input_.staging_bytes());
    runner_offset_ = memory.add(StripRunner::bytes(block_rows_, strip_columns_, carry_columns_));
    worker_bytes_ = memory.size();
}

bool GemmPlan::work(const Gemm* parts, Claims& claims, std::byte* memory) const {
    const Gemm& gemm = parts[0];
    StripRunner runner(gemm, memory + runner_offset_, block_rows_, strip_columns_, carry_columns_);
    for (Index slot = 0; slot < staging_offset_; slot += input_.block_bytes())
        input_.start(gemm, memory + slot);
    const Index full_blocks = gemm.y.rows - row_blocks_ * (block_rows_ - 1);
    Index prepared_row = -1;

    for (Index task = claims.next(); task >= 0; task = claims.next()) {
        Index row_block = task;
        Index begin = 0;
        Index end = gemm.y.cols;
        if (column_ranges_ > 1) {
            const Index range = task % column_ranges_;
            row_block = task / column_ranges_;
            begin = strips_ * range / column_ranges_ * strip_columns_;
            end = lesser(end, strips_ * (range + 1) / column_ranges_ * strip_columns_);
        }
        Index part = 0;
        if (parts_ > 1) {
            part = row_block % parts_;
            row_block /= parts_;
            runner.turn_to(parts[part]);
        }
        const bool keeps = gemm.norm != nullptr && !gemm.norm->kept.empty() && part + begin == 0;
        const Index row = row_block * (block_rows_ - 1) + lesser(row_block, full_blocks);
        const Index rows = row_block < full_blocks ? block_rows_ : block_rows_ - 1;
        for (Index number = 0; number < gemm.weights.blocks; ++number) {
            const Layout::Block block = gemm.weights.block(number);
            std::byte* slot = memory + (keeps_all_blocks_ ? number * input_.block_bytes() : 0);
            const InputRows& input =
                row == prepared_row && !keeps
                    ? *reinterpret_cast<const InputRows*>(slot)
                    : input_.prepare(gemm, row, rows, block, keeps, slot, memory + staging_offset_);
            runner.run(input, row, rows, block, begin, end);
        }
        if (keeps_all_blocks_) prepared_row = row;
    }
    return !runner.met_nan();
}

namespace {

/// `parts` is copied to the workers, and so is whatever it holds by value.
template <class Parts>
bool multiply_parts(const Parts& parts, Executor* executor) {
    const Gemm& gemm = parts[0];
    const double serial_ns =
        estimate_ns(gemm.table, gemm.weights, gemm.y.rows) * static_cast<double>(parts.size());
    const Team team(executor, serial_ns);
    const GemmPlan plan(gemm, team.size(), serial_ns, std::ssize(parts));
    const WorkerScratch memory(team.size(), plan.worker_bytes());
    if (team.size() == 1) {
        Claims all(plan.tasks());
        return plan.work(parts.data(), all, memory.of(0));
    }
    std::atomic<bool> met_nan = false;
    team.run(plan.tasks(), [parts, plan, first = memory.of(0), stride = memory.stride(),
                            &met_nan](Claims& claims) {
        if (!plan.work(parts.data(), claims, first + claims.worker() * stride)) met_nan = true;
    });
    return !met_nan;
}

bool prepare_alike(const Layout& a, const Layout& b) {
    const auto have_same = [&](Index offset) {
        return offset == 0 || std::memcmp(a.array(offset), b.array(offset),
                                          static_cast<std::size_t>(4 * a.inputs)) == 0;
    };
    return a == b && have_same(a.input_scales_offset) && have_same(a.common_offset);
}

}  // namespace

bool multiply(const Gemm& gemm, Executor* executor) {
    return multiply_parts(std::array{gemm}, executor);
}

void multiply(std::span<const Gemm> parts, Executor* executor) {
    const auto is_alike = [&](const Gemm& part) {
        return prepare_alike(parts[0].weights, part.weights);
    };
    if (std::ranges::all_of(parts.subspan(1), is_alike)) {
        multiply_parts(parts, executor);
    } else {
        for (const Gemm& part : parts) multiply(part, executor);
    }
}

}  // namespace pestle
