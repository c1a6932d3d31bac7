#include "training/pruning.hpp"

#include <algorithm>
#include <cstring>

#include "jagged/index_types.hpp"
#include "training/rules.hpp"

namespace pestle {
namespace {

/// The utility that about as many ids exceed as the table has rows for.
float find_threshold(const TrainingTable& table, Index steps, float* samples) {
    const Sampling sampling = plan_sampling(table, steps);
    for (Index n = 0; n < sampling.count; ++n) {
        const float utility = table.utilities[sampling.first + n * sampling.stride];
        samples[n] = utility > 0 ? utility : 0;  // A NaN would break the ordering.
    }
    std::nth_element(samples, samples + sampling.rank, samples + sampling.count);
    return samples[sampling.rank];
}

void clear_row(const TrainingTable& table, Index row) {
    for (const Matrix& matrix : {table.weights, table.states[0], table.states[1]}) {
        if (is_below(row, matrix.rows) && matrix.cols > 0)
            std::memset(matrix.at(row, 0), 0,
                        static_cast<std::size_t>(matrix.cols * size_of(matrix.dtype)));
    }
}

}  // namespace

void count_uses(const TrainingTable& table, ConstIndices ids) {
    with_index_type(ids, [&](auto given) {
        constexpr Index kAhead = 32;
        const IndexArray<float, void> utilities{table.utilities};
        for (Index i = 0; i < ids.size; ++i) {
            utilities.prefetch(given[lesser(i + kAhead, ids.size - 1)]);
            if (const Index id = given[i]; is_below(id, table.addresses.size))
                table.utilities[id] += 1;
        }
    });
}

bool is_pruning_due(Index steps, Index interval) {
    const Index early = steps <= 10 ? 3 : steps <= 100 ? 30 : steps <= 1000 ? 300 : interval;
    return steps % interval == 0 || steps % early == 0;
}

Sampling plan_sampling(const TrainingTable& table, Index steps) {
    const Index ids = table.addresses.size;
    if (ids <= table.weights.rows) return {};
    // A large space is sampled, with a prime stride that no pattern in its ids is likely to share.
    const Index stride = ids >= 65536 ? 23 : 1;
    const Index first = (steps - 1) % stride;
    const Index count = ceil_div(ids - first, stride);
    const double dropped = 1 - static_cast<double>(table.weights.rows) / static_cast<double>(ids);
    return {first, stride, count,
            lesser(static_cast<Index>(dropped * static_cast<double>(count)), count - 1)};
}

void prune(const TrainingTable& table, Index steps, Index interval, float* samples) {
    const Index ids = table.addresses.size;
    if (ids <= table.weights.rows) return;
    // Until then a row is still close to its random start, which is worth keeping.
    const bool is_warm = steps > interval;
    float* const utilities = table.utilities;
    for (Index id = 0; is_warm && id < ids; ++id)
        utilities[id] = rules::decay_utility(utilities[id]);
    const float threshold = find_threshold(table, steps, samples);

    with_index_type(table.addresses, [&](auto addresses) {
        for (Index coming = 0, leaving = 0; coming < ids; ++coming) {
            if (!(utilities[coming] > threshold) || addresses[coming] != 0) continue;
            while (leaving < ids && (addresses[leaving] == 0 || utilities[leaving] > threshold))
                ++leaving;
            if (leaving == ids) return;
            const Index row = addresses[leaving];
            addresses.set(coming, row);
            addresses.set(leaving, 0);
            if (is_warm) clear_row(table, row);
        }
    });
}

}  // namespace pestle
