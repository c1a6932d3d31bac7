// The front of table-batched training on the GPU.
#include <algorithm>

#include "cuda/batch.hpp"
#include "cuda/primitives.hpp"
#include "training/arguments.hpp"
#include "training/pruning.hpp"

namespace pestle::cuda {
namespace {

static_assert(UpdateJob::kVariants == kOptimizers);

LookupOptions options_of(const TrainingBatch& batch) {
    return {.pooling = batch.pooling, .weights = batch.weights, .batch_sizes = batch.batch_sizes};
}

TrainedTable describe(const Check& check, const TrainingTable& table, Index first_key = 0) {
    check.that(table.weights.cols <= kWidestTrainedRow, "a table has ", table.weights.cols,
               " columns; expected at most ", kWidestTrainedRow, " on a GPU");
    const auto state = [&](int n) {
        return table.states[n].empty() ? FloatRows{}
                                       : float_rows(check, "a state", table.states[n]);
    };
    return {float_rows(check, "weights", table.weights),
            {state(0), state(1)},
            table.weights.cols,
            table.weights.rows,
            first_key,
            table.addresses.size != 0 ? integers(check, "addresses", table.addresses) : Integers{},
            table.utilities};
}

bool depends_on_step(std::span<const TrainingTable> tables, const TrainingOptions& options) {
    const bool has_corrections = options.optimizer >= Optimizer::adam &&
                                 options.optimizer <= Optimizer::partial_rowwise_lamb;
    const bool rounds = options.stochastic_rounding && options.optimizer != Optimizer::none;
    return has_corrections || std::ranges::any_of(tables, [&](const TrainingTable& table) {
               return table.addresses.size != 0 ||
                      (rounds && table.weights.dtype != DType::float32);
           });
}

void prune(Queue& queue, const TrainingTable& table, const TrainedTable& described, Index steps,
           Index interval, const unsigned* is_cancelled) {
    const Sampling sampling = plan_sampling(table, steps);
    if (sampling.count == 0) return;
    const Index ids = table.addresses.size;
    PruneJob job{.table = described,
                 .state_widths = {table.states[0].cols, table.states[1].cols},
                 .is_cancelled = is_cancelled,
                 .is_warm = steps > interval,
                 .first_sample = sampling.first,
                 .sample_stride = sampling.stride,
                 .samples = queue.allocate<Index>(sampling.count),
                 .comers = queue.allocate<Index>(ids + 1),
                 .leavers = queue.allocate<Index>(ids + 1),
                 .free_rows = queue.allocate<Index>(ids)};
    queue.launch(job, {ids}, PruneJob::kSample);
    job.threshold = sort(queue, job.samples, sampling.count, INT32_MAX).keys + sampling.rank;
    queue.launch(job, {ids}, PruneJob::kMark);
    for (Index* marks : {job.comers, job.leavers})
        scan(queue, wide(marks, ids), wide(marks, ids + 1), queue.faults());
    queue.launch(job, {ids}, PruneJob::kListRows);
    queue.launch(job, {ids}, PruneJob::kHandOver);
}

}  // namespace

void start_pruning(const TrainingTable& table, const Stream& stream) {
    constexpr Check check("start_pruning");
    checked_view(check, table);
    Queue(stream).launch(PruneJob{describe(check, table)}, {table.addresses.size},
                         PruneJob::kStart);
}

void forward(TrainingTables tables, const TrainingBatch& batch, const Matrix& out,
             const Stream& stream) {
    constexpr Check check("forward");
    check_pooling(check, batch);
    check.output("out", out);
    const FeatureViews features(check, tables, nullptr);
    DeviceBatch(check, features.views(), batch.ids, batch.offsets, options_of(batch),
                {"out", out, batch.is_pooled}, features.numbers())
        .look_up(Queue(stream), batch.pooling);
}

void backward(TrainingTables tables, const TrainingBatch& batch, const ConstMatrix& gradient,
              TrainingOptions& options, const Matrix& weights_gradient, const Stream& stream) {
    constexpr Check check("backward");
    const FeatureViews features =
        check_step(check, tables, batch, gradient, options, weights_gradient);
    const DeviceBatch input(check, features.views(), batch.ids, batch.offsets, options_of(batch),
                            {"the gradient", gradient, batch.is_pooled}, features.numbers());
    const std::span all(tables.tables, static_cast<std::size_t>(tables.count));
    Step step{.bags = input.bags,
              .part_count = std::ssize(input.parts),
              .max_gradient = static_cast<float>(options.max_gradient)};
    if (!weights_gradient.empty())
        step.weights_gradient = float_rows(check, "weights_gradient", weights_gradient);
    std::vector<TrainedTable> described;
    Index keys = 0;
    for (const TrainingTable& table : all) {
        described.push_back(describe(check, table, keys));
        keys += table.weights.rows;
        step.widest = greater(step.widest, round_up(table.weights.cols, kThreadColumns));
    }

    Queue queue(stream);
    check.that(!depends_on_step(all, options) || !queue.is_capturing(),
               "a graph would repeat this step's number; expected no kind of Adam or LAMB, "
               "stochastic rounding or pruning in a capture");
    const Index ids = batch.ids.size;
    step.bags.faults = queue.watch_faults();
    step.parts = queue.upload(input.parts);
    step.tables = queue.upload(described);
    step.terms = queue.allocate<Term>(ids);
    step.keys = queue.allocate<Index>(ids);
    step.run_sums = queue.allocate<float>(ids / Step::kRun * step.widest);
    queue.launch(GradientJob{step}, {greater(ids, batch.offsets.size)}, GradientJob::kListTerms);
    if (!weights_gradient.empty())
        queue.launch(GradientJob{step}, {ids * kWarpThreads}, GradientJob::kProject);
    const Sorted sorted = sort(queue, step.keys, ids, keys - 1);
    step.keys = sorted.keys;
    step.positions = sorted.positions;
    queue.launch(GradientJob{step}, {ids / Step::kRun * kWarpThreads}, GradientJob::kSumRuns);
    queue.launch(UpdateJob{step, rule_for(options), seed_of_step(options)},
                 {ids * kWarpThreads, 1, 8 * step.widest}, static_cast<int>(options.optimizer));

    const Index steps = ++options.steps;
    if (std::ranges::none_of(all,
                             [](const TrainingTable& table) { return table.addresses.size != 0; }))
        return;
    queue.launch(GradientJob{step}, {ids}, GradientJob::kCountUses);
    for (std::size_t n = 0; n < all.size() && is_pruning_due(steps, options.prune_interval); ++n)
        prune(queue, all[n], described[n], steps, options.prune_interval, step.bags.faults.has_any);
}

}  // namespace pestle::cuda
