// Applying an optimizer to the rows of a step. Compiled once for each instruction set.
//
// A rule always works on float32: the table's own row if it can, and otherwise a copy that is then
// limited and rounded. Rows come from memory at random, so each one prefetches a later one.
#include "embedding/row_codecs.hpp"
#include "runtime/kernel_table.hpp"
#include "training/row_steps.hpp"

namespace pestle::PESTLE_ISA {

namespace {

using rules::State;

/// How many cache lines a core is asked to have on their way from memory.
constexpr Index kLinesInFlight = 48;
/// Pages that are first touched together are looked up together.
constexpr Index kPagesAtOnce = 8;
static_assert(kLinesInFlight + kPagesAtOnce <= kUpdateLookahead);
constexpr Index kTermsAhead = 4;
/// The vectors in one turn of a loop along a row.
constexpr int kRun = kRegisters >= 16 ? 64 / kVectorBytes * 2 : 1;

template <class Count>
struct At {
    Index column;
    Count count;
};

/// Calls `body(at, v)` along a row, where `v` is below kRun and differs between neighbours.
template <class Body>
PESTLE_INLINE void along(Index width, const Body& body) {
    Index column = 0;
    for (; kRun > 1 && column + Index{kRun} * kLanes <= width; column += Index{kRun} * kLanes) {
        unroll<kRun>([&](int v) PESTLE_INLINE_LAMBDA {
            body(At<Whole>{column + Index{v} * kLanes, {}}, v);
        });
    }
    for_each_vector(column, width, [&](Index first, auto count) PESTLE_INLINE_LAMBDA {
        body(At<decltype(count)>{first, count}, 0);
    });
}

template <class Summand>
PESTLE_INLINE F32 sum_along(Index width, const Summand& summand) {
    F32 sums[kRun];
    unroll<kRun>([&](int v) PESTLE_INLINE_LAMBDA { sums[v] = splat(0.0F); });
    along(width, [&](auto at, int v) PESTLE_INLINE_LAMBDA {
        sums[v] = sums[v] + as_float(fill_rest(as_bits(summand(at)), at.count, splat(0)));
    });
    unroll<kRun - 1>([&](int v) PESTLE_INLINE_LAMBDA { sums[0] = sums[0] + sums[v + 1]; });
    return sum_of_lanes(sums[0]);
}

template <class Count>
PESTLE_INLINE F32 load_at(const void* row, At<Count> at) {
    return load_floats(row, at.column, at.count);
}

/// What rules.hpp calls a Row.
struct Row {
    using Value = F32;

    const rules::StepTerms<F32>& terms;
    Index width;
    F32 share;
    std::byte* values;
    std::byte* states[2];
    const void* gradients;
    F32 factor;
    float* room;

    // clang-format off
    [[nodiscard]] PESTLE_INLINE F32 weights(auto at) const { return load_at(values, at); }
    [[nodiscard]] PESTLE_INLINE F32 gradient(auto at) const { return factor * load_at(gradients, at); }
    [[nodiscard]] PESTLE_INLINE F32 state(int n, auto at) const { return load_at(states[n], at); }
    [[nodiscard]] PESTLE_INLINE F32 spare(auto at) const { return load_f32(room + at.column); }
    [[nodiscard]] PESTLE_INLINE F32 row_state(int n) const { return broadcast<float>(states[n]); }
    PESTLE_INLINE void set_state(int n, auto at, F32 value) const { store_floats(states[n], at.column, value, at.count); }
    PESTLE_INLINE void set_spare(auto at, F32 value) const { store(room + at.column, value); }
    PESTLE_INLINE void set_row_state(int n, F32 value) const { set_element(states[n], 0, first_lane(value)); }
    [[nodiscard]] PESTLE_INLINE F32 sum(const auto& summand) const { return sum_along(width, summand); }
    [[nodiscard]] PESTLE_INLINE F32 mean(const auto& summand) const { return sum(summand) * share; }
    // clang-format on

    PESTLE_INLINE void for_each(const auto& action) const {
        along(width, [&](auto at, int /*v*/) PESTLE_INLINE_LAMBDA { action(at); });
    }
    PESTLE_INLINE void descend(const auto& change) const {
        for_each([&](auto at) PESTLE_INLINE_LAMBDA {
            const F32 step = change(at);
            store_floats(values, at.column, terms.keep * weights(at) - step, at.count);
        });
    }
};

PESTLE_INLINE void prefetch_row(const StridedRows& rows, Index row, Index bytes) {
    const std::uintptr_t address =
        reinterpret_cast<std::uintptr_t>(rows.first) +
        static_cast<std::uintptr_t>(row) * static_cast<std::uintptr_t>(rows.stride);
    for (Index at = 0; at < bytes - 1; at += kCacheLine) prefetch(address, at);
    prefetch(address, bytes - 1);
}

/// Sums `kVectors` vectors of columns over some terms.
template <int kVectors, class Count>
PESTLE_INLINE void sum_columns(const std::byte* gradients, const Term* first, const Term* end,
                               Index column, Count count, float* sums) {
    F32 values[kVectors];
    unroll<kVectors>([&](int v) PESTLE_INLINE_LAMBDA { values[v] = splat(0.0F); });
    gradients += 4 * column;
    for (const Term* term = first; term != end; ++term) {
        unroll<ceil_div(Index{kVectors} * kVectorBytes, kCacheLine)>(
            [&](Index line) PESTLE_INLINE_LAMBDA {
                prefetch(gradients, Index{4} * term[kTermsAhead].offset + line * kCacheLine);
            });
        const F32 factor = splat(term->factor);
        unroll<kVectors>([&](Index v) PESTLE_INLINE_LAMBDA {
            values[v] = multiply_add(
                factor, load_floats(gradients, term->offset + v * kLanes, count), values[v]);
        });
    }
    unroll<kVectors>([&](Index v)
                         PESTLE_INLINE_LAMBDA { store(sums + column + v * kLanes, values[v]); });
}

PESTLE_NOINLINE void sum_terms(const TableStep& table, const Term* first, const Term* end,
                               float* sums) {
    constexpr int kMost = kRegisters >= 16 ? 8 : 2;
    const Index width = table.width;
    Index column = 0;
    const auto take =
        [&]<int kVectors>(std::integral_constant<int, kVectors>) PESTLE_INLINE_LAMBDA {
            for (; column + Index{kVectors} * kLanes <= width; column += Index{kVectors} * kLanes)
                sum_columns<kVectors>(table.gradients, first, end, column, Whole{}, sums);
        };
    take(std::integral_constant<int, kMost>{});
    if constexpr (kMost == 8) {
        take(std::integral_constant<int, 4>{});
        take(std::integral_constant<int, 2>{});
    }
    take(std::integral_constant<int, 1>{});
    if (column < width) sum_columns<1>(table.gradients, first, end, column, width - column, sums);
}

template <class Body>
PESTLE_INLINE void with_codec(DType dtype, const Body& body) {
    if (dtype == DType::float32) return body(Float32{});
    if (dtype == DType::float16) return body(Float16{});
    body(BFloat16{});
}

PESTLE_NOINLINE void read_row(const TableStep& table, const std::byte* stored, float* values) {
    with_codec(table.dtype, [&]<class Codec>(Codec) PESTLE_INLINE_LAMBDA {
        along(table.width, [&](auto at, int /*v*/) PESTLE_INLINE_LAMBDA {
            store(values + at.column,
                  load_decoded<Codec>(stored + at.column * Codec::kSize, at.count));
        });
    });
}

PESTLE_NOINLINE void write_row(const TableStep& table, const UpdateRule& rule, Index row,
                               const float* values, std::byte* stored) {
    const Index width = table.width;
    F32 scale = splat(1.0F);
    if (rule.max_norm != 0) {
        scale = limit_norm(sum_along(width,
                                     [&](auto at) PESTLE_INLINE_LAMBDA {
                                         return rules::square(load_f32(values + at.column));
                                     }),
                           rule.max_norm);
    }
    with_codec(table.dtype, [&]<class Codec>(Codec) PESTLE_INLINE_LAMBDA {
        const auto write = [&](const auto& round) PESTLE_INLINE_LAMBDA {
            for_each_vector(0, width, [&](Index column, auto count) PESTLE_INLINE_LAMBDA {
                store_elements<Codec::kSize>(
                    stored + column * Codec::kSize,
                    Codec::encode(round(load_f32(values + column) * scale, column)), count);
            });
        };
        if constexpr (Codec::kSize == 2) {
            if (rule.rounds_at_random) {
                const I32 key = rounding_key(table.seed + static_cast<std::uint64_t>(row));
                return write([&](F32 value, Index column) PESTLE_INLINE_LAMBDA {
                    return round_at_random<Codec>(value, noise(key, column));
                });
            }
        }
        write([](F32 value, Index /*column*/) PESTLE_INLINE_LAMBDA { return value; });
    });
}

template <class Rule>
void update(const TableStep& given, const UpdateRule& rule, const RowGroups& given_groups,
            float* room) {
    constexpr bool kChangesWeights = !std::is_same_v<Rule, rules::None>;
    const TableStep table = given;  // Copies, which no store to a row can change.
    const RowGroups groups = given_groups;
    const rules::StepTerms<F32> terms = spread_terms(rule.terms);
    const Index width = table.width;
    const float l2_decay = rule.l2_decay;
    const bool is_copied = kChangesWeights && (table.dtype != DType::float32 || rule.max_norm != 0);
    float* copy = room + round_up(width, kCacheLine / 4);

    const Index weight_bytes =
        kChangesWeights ? width * (table.dtype == DType::float32 ? 4 : 2) : 0;
    const auto state_bytes = [width](int n) PESTLE_INLINE_LAMBDA {
        return Rule::kStates[n] == State::columns ? 4 * width
               : Rule::kStates[n] == State::row   ? 4
                                                  : 0;
    };
    const Index ahead = greater(
        kLinesInFlight / ceil_div(weight_bytes + state_bytes(0) + state_bytes(1), kCacheLine), 2);
    const auto fetch = [&](Index row) PESTLE_INLINE_LAMBDA {
        if constexpr (kChangesWeights) prefetch_row(table.weights, row, weight_bytes);
        unroll<2>([&](int n) PESTLE_INLINE_LAMBDA {
            if (Rule::kStates[n] != State::none) prefetch_row(table.states[n], row, state_bytes(n));
        });
    };
    for (Index i = 0; i < lesser(ahead, groups.count); ++i) fetch(groups.rows[i]);

    Row row{.terms = terms,
            .width = width,
            .share = splat(1.0F / static_cast<float>(width)),
            .room = room};
    const Term* first = groups.terms;
    for (Index i = 0; i < groups.count; ++i) {
        if (i % kPagesAtOnce == 0) {
            const StridedRows& rows = kChangesWeights ? table.weights : table.states[0];
            for (Index j = 0; j < kPagesAtOnce; ++j)
                prefetch_row(rows, groups.rows[i + ahead + j], 1);
        }
        fetch(groups.rows[i + ahead]);
        const Index number = groups.rows[i];
        std::byte* stored = table.weights.first + number * table.weights.stride;
        row.values = is_copied ? reinterpret_cast<std::byte*>(copy) : stored;
        if (is_copied) read_row(given, stored, copy);
        unroll<2>([&](int n) PESTLE_INLINE_LAMBDA {
            if (Rule::kStates[n] != State::none)
                row.states[n] = table.states[n].first + number * table.states[n].stride;
        });

        const Term* end = groups.terms + groups.ends[i];
        row.gradients = table.gradients + Index{4} * first->offset;
        row.factor = splat(first->factor);
        if (end != first + 1 || l2_decay != 0) {
            sum_terms(given, first, end, room);
            if (l2_decay != 0) {
                for_each_vector(0, width, [&](Index column, auto count) PESTLE_INLINE_LAMBDA {
                    store(room + column,
                          multiply_add(splat(l2_decay), load_floats(row.values, column, count),
                                       load_f32(room + column)));
                });
            }
            row.gradients = room;
            row.factor = splat(1.0F);
        }
        first = end;

        Rule::apply(row);
        if (is_copied) write_row(given, rule, number, copy, stored);
    }
}

void project(const TableStep& given, const Occurrence* occurrences, Index count, float* products) {
    const TableStep table = given;
    with_codec(table.dtype, [&]<class Codec>(Codec) PESTLE_INLINE_LAMBDA {
        const Index bytes = table.width * Codec::kSize;
        const Index ahead = greater(kLinesInFlight / ceil_div(bytes, kCacheLine), 2);
        for (Index i = -ahead; i < count; ++i) {
            if (i + ahead < count) prefetch_row(table.weights, occurrences[i + ahead].row, bytes);
            if (i < 0) continue;
            const Term term = occurrences[i].term;
            const std::byte* stored =
                table.weights.first + occurrences[i].row * table.weights.stride;
            products[i] =
                term.factor * first_lane(sum_along(table.width, [&](auto at) PESTLE_INLINE_LAMBDA {
                    return load_decoded<Codec>(stored + at.column * Codec::kSize, at.count) *
                           load_floats(table.gradients, term.offset + at.column, at.count);
                }));
        }
    });
}

void clip(float* values, Index count, float limit) {
    for_each_vector(0, count, [&](Index i, auto lanes) PESTLE_INLINE_LAMBDA {
        store_floats(values, i,
                     max(splat(-limit), min(splat(limit), load_floats(values, i, lanes))), lanes);
    });
}

template <class... Rules>
void install(TrainingKernels& kernels, rules::List<Rules...> /*rules*/) {
    static_assert(sizeof...(Rules) == kOptimizers);
    kernels = {{update<Rules>...}, project, clip};
}

}  // namespace

void install_update_kernels(KernelTable& table) {
    install(table.training, rules::All{});
}

}  // namespace pestle::PESTLE_ISA
