// In-training pruning, with the results of training/pruning.cpp.
#pragma once

#include "cuda/device.hpp"

namespace pestle::cuda {

PESTLE_INLINE void clear_row(const FloatRows& rows, Index row, Index width) {
    for (Index column = 0; column < width; column += kLanes)
        store_columns(rows.first + row * rows.stride, rows.type, column, width, splat(0.0F));
}

template <int kStage>
PESTLE_INLINE void prune(const PruneJob& job, Index id) {
    const TrainedTable& table = job.table;
    const Index ids = table.addresses.size;
    float& utility = table.utilities[id];  // NOLINT(misc-const-correctness): some stages write it.
    // Sums that rise at an id mark it, and its number is the sum before it.
    const auto is_paired = [&](const Index* own, const Index* other) PESTLE_INLINE_LAMBDA {
        return own[id + 1] > own[id] && own[id] < other[ids];
    };
    if constexpr (kStage == PruneJob::kStart) {
        set(table.addresses, id, id < table.rows ? id : 0);
        utility = 0;
    } else if constexpr (kStage == PruneJob::kSample) {
        if (job.is_warm && *job.is_cancelled == 0) utility = rules::decay_utility(utility);
        if (id % job.sample_stride == job.first_sample)
            job.samples[id / job.sample_stride] = utility > 0 ? as_bits(splat(utility)).lane[0] : 0;
    } else if constexpr (kStage == PruneJob::kMark) {
        const bool is_used =
            utility > first_lane(as_float(splat(static_cast<std::int32_t>(*job.threshold))));
        const bool has_row = get(table.addresses, id) != 0;
        job.comers[id] = is_used && !has_row && *job.is_cancelled == 0 ? 1 : 0;
        job.leavers[id] = !is_used && has_row ? 1 : 0;
    } else if constexpr (kStage == PruneJob::kListRows) {
        if (!is_paired(job.leavers, job.comers)) return;
        job.free_rows[job.leavers[id]] = get(table.addresses, id);
        set(table.addresses, id, 0);
    } else if (is_paired(job.comers, job.leavers)) {
        const Index row = job.free_rows[job.comers[id]];
        set(table.addresses, id, row);
        if (!job.is_warm || !is_below(row, table.rows)) return;
        clear_row(table.weights, row, table.width);
        unroll<2>([&](int n) PESTLE_INLINE_LAMBDA {
            clear_row(table.states[n], row, job.state_widths[n]);
        });
    }
}

template <int kStage>
PESTLE_INLINE void perform(const PruneJob& job) {
    share(0, job.table.addresses.size,
          [&](Index id) PESTLE_INLINE_LAMBDA { prune<kStage>(job, id); });
}

}  // namespace pestle::cuda
