#include "rnn/division.hpp"

#include <algorithm>

#include "quantize/copy.hpp"

namespace pestle {
namespace {

/// More rows than this would push a step's operands out of the second-level cache.
constexpr Index kMostSlots = 128;
/// Meeting after a step costs a good share of this.
constexpr double kLeastPartNs = 800;
/// Weights this small are in every core's cache anyway.
constexpr Index kSmallWeightBytes = Index{256} << 10;

}  // namespace

Division::Division(const KernelTable& table, const Network& network, const Schedule& schedule,
                   const Layout& step, double other_ns, Index granule, Executor* executor)
    : schedule_(schedule),
      directions_(network.directions),
      slices_(greater(ceil_div(schedule.slots(), kMostSlots), 1)),
      step_ns_(estimate_ns(table, step,
                           ceil_div(schedule.frames(), greater(schedule.steps(), 1) * slices_))),
      team_(executor, step_ns_ * static_cast<double>(schedule.steps() * chains()) + other_ns) {
    const Index workers = team_.size() / directions_;
    const Index fewest_slots = table.gemm.products[static_cast<int>(step.format)].tile_rows;
    const auto slice = [&](Index wanted) {
        slices_ = greater(slices_, lesser(wanted, schedule.slots() / fewest_slots));
    };
    const bool is_even = schedule.frames() == schedule.steps() * schedule.slots();
    if (is_even && step.size <= kSmallWeightBytes) slice(workers);
    const Index most_parts =
        lesser(static_cast<Index>(step_ns_ / kLeastPartNs), ceil_div(network.gates.cells, granule));
    parts_ = static_cast<int>(greater(lesser(workers / slices_, most_parts), 1));
    slice(workers / parts_);
    if (slices_ > workers && workers > 1) slice(round_up(slices_, workers));
}

Chain Division::chain(Index number) const {
    const Index slice = number % slices_;
    const Index first = schedule_.slots() * slice / slices_;
    return {number, static_cast<int>(number / slices_), first,
            schedule_.slots() * (slice + 1) / slices_ - first, schedule_.length(first)};
}

void load_state(const KernelTable& table, const Schedule& schedule, const ConstMatrix& given,
                Index index, const Matrix& slots) {
    std::fill_n(static_cast<float*>(slots.data), slots.rows * slots.row_stride, 0.0F);
    for (Index slot = 0; slot < slots.rows && !given.empty(); ++slot) {
        copy_block(table.quantize,
                   given.block(index * slots.rows + schedule.sequence(slot), 0, 1, given.cols),
                   slots.block(slot, 0, 1, given.cols));
    }
}

void store_state(const KernelTable& table, const Schedule& schedule, const ConstMatrix& slots,
                 Index slot, const Matrix& given, Index index) {
    if (given.empty()) return;
    copy_block(table.quantize, slots.block(slot, 0, 1, given.cols),
               given.block(index * slots.rows + schedule.sequence(slot), 0, 1, given.cols));
}

}  // namespace pestle
