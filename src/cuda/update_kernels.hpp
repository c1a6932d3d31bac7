// Applying an optimizer. The warp of a row's first sorted id sums the row's gradient in a fixed
// order, and changes the row.
#pragma once

#include "cuda/gradient_kernels.hpp"
#include "training/row_steps.hpp"

namespace pestle::cuda {

/// What rules.hpp calls a Row. A position is a column, and each thread touches only its own columns
/// of the two rows in shared memory.
struct Row {
    using Value = F32;

    const rules::StepTerms<F32>& terms;
    Index width;
    std::byte* states[2];
    std::byte* values;
    std::byte* sums;

    PESTLE_INLINE static F32 get(const std::byte* row, Index at) {
        return load_f32(load_aligned<kVectorBytes>(row + 4 * at).bytes());
    }
    PESTLE_INLINE static void set(std::byte* row, Index at, F32 value) {
        *reinterpret_cast<Piece<kVectorBytes>*>(row + 4 * at) =
            piece_of<kVectorBytes>(as_bits(value));
    }

    // clang-format off
    [[nodiscard]] PESTLE_INLINE F32 weights(Index at) const { return get(values, at); }
    [[nodiscard]] PESTLE_INLINE F32 gradient(Index at) const { return get(sums, at); }
    [[nodiscard]] PESTLE_INLINE F32 spare(Index at) const { return get(sums, at); }
    [[nodiscard]] PESTLE_INLINE F32 state(int n, Index at) const { return load_columns(states[n], RowCodec::float32, at, width); }
    [[nodiscard]] PESTLE_INLINE F32 row_state(int n) const { return splat(load_float(states[n], RowCodec::float32, 0)); }
    PESTLE_INLINE void set_state(int n, Index at, F32 value) const { store_columns(states[n], RowCodec::float32, at, width, value); }
    PESTLE_INLINE void set_spare(Index at, F32 value) const { set(sums, at, value); }
    template <class Summand> [[nodiscard]] PESTLE_INLINE F32 sum(const Summand& summand) const { return splat(sum_along_row(width, summand)); }
    template <class Summand> [[nodiscard]] PESTLE_INLINE F32 mean(const Summand& summand) const { return sum(summand) * splat(1 / static_cast<float>(width)); }
    template <class Action> PESTLE_INLINE void for_each(const Action& action) const { along_row(width, action); }
    // clang-format on

    PESTLE_INLINE void set_row_state(int n, F32 value) const {
        wait_for_warp();  // Every thread has read the old one.
        if (lane() == 0) *reinterpret_cast<float*>(states[n]) = first_lane(value);
    }

    template <class Change>
    PESTLE_INLINE void descend(const Change& change) const {
        for_each([&](Index at) PESTLE_INLINE_LAMBDA {
            const F32 step = change(at);
            set(values, at, terms.keep * weights(at) - step);
        });
    }
};

PESTLE_INLINE F32 sum_terms(const Step& step, Index first, Index column, Index width) {
    F32 sum = splat(0.0F);
    Index n = first;
    do {
        const bool is_summed = starts_full_run(step, n);
        sum = sum + (is_summed ? Row::get(reinterpret_cast<const std::byte*>(
                                              step.run_sums + n / Step::kRun * step.widest),
                                          column)
                               : load_term(step, n, column, width));
        n += is_summed ? Step::kRun : 1;
    } while (n < step.bags.ids.size && step.keys[n] == step.keys[first]);
    return sum;
}

PESTLE_INLINE void write_row(const Row& row, const rules::UpdateRule& rule, std::uint64_t seed,
                             RowCodec type, std::byte* stored) {
    F32 scale = splat(1.0F);
    if (rule.max_norm != 0)
        scale = limit_norm(
            row.sum([&](Index at) PESTLE_INLINE_LAMBDA { return rules::square(row.weights(at)); }),
            rule.max_norm);
    row.for_each([&](Index at) PESTLE_INLINE_LAMBDA {
        F32 values = row.weights(at) * scale;
        if (type != RowCodec::float32 && rule.rounds_at_random) {
            const I32 random = noise(rounding_key(seed), at);
            values = type == RowCodec::float16 ? round_at_random<Float16>(values, random)
                                               : round_at_random<BFloat16>(values, random);
        }
        store_columns(stored, type, at, row.width, values);
    });
}

template <int kNumber, class First, class... Others>
PESTLE_INLINE auto pick_rule(rules::List<First, Others...> /*rules*/) {
    if constexpr (kNumber == 0) {
        return First{};
    } else {
        return pick_rule<kNumber - 1>(rules::List<Others...>{});
    }
}

template <int kOptimizer>
PESTLE_INLINE void perform(const UpdateJob& job) {
    using Rule = decltype(pick_rule<kOptimizer>(rules::All{}));
    constexpr bool kChangesWeights = !std::is_same_v<Rule, rules::None>;
    const Step& step = job.step;
    if (is_cancelled(step)) return;
    const rules::StepTerms<F32> terms = spread_terms(job.rule.terms);
    std::byte* const room = shared_memory(8 * step.widest);

    share<kWarpThreads>(0, step.bags.ids.size, [&](Index first) PESTLE_INLINE_LAMBDA {
        if (first > 0 && step.keys[first] == step.keys[first - 1]) return;
        const std::int32_t owner = step.terms[step.positions[first]].table;
        const TrainedTable& table = step.tables[owner];
        const Index number = step.keys[first] - table.first_key;
        const auto find = [&](const FloatRows& rows)
                              PESTLE_INLINE_LAMBDA { return rows.first + number * rows.stride; };
        Row row{terms,
                table.width,
                {find(table.states[0]), find(table.states[1])},
                room,
                room + 4 * step.widest};
        row.for_each([&](Index at) PESTLE_INLINE_LAMBDA {
            const F32 weights = kChangesWeights ? load_columns(find(table.weights),
                                                               table.weights.type, at, row.width)
                                                : splat(0.0F);
            const F32 sum = sum_terms(step, first, at, row.width);
            Row::set(row.values, at, weights);
            Row::set(row.sums, at,
                     job.rule.l2_decay != 0 ? sum + splat(job.rule.l2_decay) * weights : sum);
        });
        Rule::apply(row);
        const std::uint64_t seed = mix_bits(job.seed + static_cast<std::uint64_t>(owner)) +
                                   static_cast<std::uint64_t>(number);
        if (kChangesWeights)
            write_row(row, job.rule, seed, table.weights.type, find(table.weights));
    });
}

}  // namespace pestle::cuda
