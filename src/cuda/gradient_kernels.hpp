// The stages of a training step around the optimizer. The first checks every id and offset, and a
// fault there makes all later kernels of the step return at once.
#pragma once

#include "cuda/bags.hpp"

namespace pestle::cuda {

PESTLE_INLINE bool is_cancelled(const Step& step) {
    return *step.bags.faults.has_any != 0;
}

PESTLE_INLINE F32 load_gradient(const Step& step, const Term& term, Index column, Index width) {
    const F32 values = load_columns(term.gradient, step.bags.floats_type, column, width);
    return step.max_gradient != 0
               ? max(splat(-step.max_gradient), min(splat(step.max_gradient), values))
               : values;
}

PESTLE_INLINE F32 load_term(const Step& step, Index sorted, Index column, Index width) {
    const Term term = step.terms[step.positions[sorted]];
    const Bags& bags = step.bags;
    const float weight =
        bags.weights.first != nullptr
            ? load_float(bags.weights.first, bags.weights.type, step.positions[sorted])
            : 1;
    return load_gradient(step, term, column, width) * splat(term.factor * weight);
}

/// Whether a run starts at `sorted`, and has one key.
PESTLE_INLINE bool starts_full_run(const Step& step, Index sorted) {
    return sorted % Step::kRun == 0 && sorted + Step::kRun <= step.bags.ids.size &&
           step.keys[sorted] == step.keys[sorted + Step::kRun - 1];
}

PESTLE_INLINE void list_terms(const Step& step) {
    const Bags& bags = step.bags;
    const Index count = bags.offsets.size != 0 ? bags.offsets.size - 1 : 1;
    share(0, count, [&](Index bag) PESTLE_INLINE_LAMBDA { find_ids(bags, bag); });
    share(0, bags.ids.size, [&](Index position) PESTLE_INLINE_LAMBDA {
        const Index bag = find_owner(
            position, count, [&](Index n) PESTLE_INLINE_LAMBDA { return get(bags.offsets, n); });
        const Part& part =
            step.parts[find_owner(bag, step.part_count, [&](Index n) PESTLE_INLINE_LAMBDA {
                return step.parts[n].first_bag;
            })];
        const Span span = find_ids(bags, bag);
        const Index row = find_row(bags, part, position);
        if (row < 0)
            report(bags.faults, {Fault::Kind::remapped, part.number, position, row, part.rows});
        step.keys[position] = step.tables[part.number].first_key + greater(row, 0);
        step.terms[position] = {
            part.floats + (bags.is_pooled ? bag - part.first_bag : position) * part.floats_stride,
            bags.is_mean ? 1 / static_cast<float>(greater(span.end - span.begin, 1)) : 1,
            part.number};
    });
}

/// The gradient of each id's weight, before the keys are sorted.
PESTLE_INLINE void project(const Step& step) {
    share<kWarpThreads>(0, step.bags.ids.size, [&](Index position) PESTLE_INLINE_LAMBDA {
        const Term term = step.terms[position];
        const TrainedTable& table = step.tables[term.table];
        const std::byte* row =
            table.weights.first + (step.keys[position] - table.first_key) * table.weights.stride;
        const float product = sum_along_row(table.width, [&](Index column) PESTLE_INLINE_LAMBDA {
            return load_columns(row, table.weights.type, column, table.width) *
                   load_gradient(step, term, column, table.width);
        });
        if (lane() == 0)
            store_columns(step.weights_gradient.first, step.weights_gradient.type, position,
                          position + 1, splat(term.factor * product));
    });
}

/// Shares the terms of a hot row among many warps.
PESTLE_INLINE void sum_runs(const Step& step) {
    share<kWarpThreads>(0, step.bags.ids.size / Step::kRun, [&](Index run) PESTLE_INLINE_LAMBDA {
        const Index first = run * Step::kRun;
        if (!starts_full_run(step, first)) return;
        const Index width = step.tables[step.terms[step.positions[first]].table].width;
        along_row(width, [&](Index column) PESTLE_INLINE_LAMBDA {
            F32 sum = splat(0.0F);
            for (Index n = first; n < first + Step::kRun; ++n)
                sum = sum + load_term(step, n, column, width);
            store_piece(reinterpret_cast<std::byte*>(step.run_sums + run * step.widest + column),
                        piece_of<kVectorBytes>(as_bits(sum)));
        });
    });
}

/// Adding ones gives the same float in any order.
PESTLE_INLINE void count_uses(const Step& step) {
    share(0, step.bags.ids.size, [&](Index position) PESTLE_INLINE_LAMBDA {
        const TrainedTable& table = step.tables[step.terms[position].table];
        if (table.addresses.size != 0)
            add_atomically(table.utilities + get(step.bags.ids, position), 1.0F);
    });
}

template <int kStage>
PESTLE_INLINE void perform(const GradientJob& job) {
    if (kStage == GradientJob::kListTerms) return list_terms(job.step);
    if (is_cancelled(job.step)) return;
    if (kStage == GradientJob::kProject) project(job.step);
    if (kStage == GradientJob::kSumRuns) sum_runs(job.step);
    if (kStage == GradientJob::kCountUses) count_uses(job.step);
}

}  // namespace pestle::cuda
