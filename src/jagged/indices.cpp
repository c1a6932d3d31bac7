// The operators that make offsets, ranges and plans.
#include <cstring>
#include <optional>

#include "jagged/index_types.hpp"
#include "jagged/operands.hpp"
#include "pestle/jagged.hpp"

namespace pestle::jagged {
namespace {

struct Run {
    Index start;
    Index length;
};

/// Fills a plan of `count` segments with `run_of(segment)`, and returns its number of rows.
template <class RunOf>
Index write_plan(const Check& check, const Plan& plan, Index count, ConstIndices like,
                 const RunOf& run_of) {
    check_index_output(check, "the plan's starts", plan.starts, count, like);
    check_index_output(check, "the plan's offsets", plan.offsets, count + 1, like);
    const Index limit = lesser(largest_index(like.dtype), kMaxElements);
    return with_index_type(plan.starts, [&](auto starts) {
        const auto offsets = starts.like(plan.offsets);
        Index total = 0;
        offsets.set(0, 0);
        for (Index i = 0; i < count; ++i) {
            const Run run = run_of(i);
            total += run.length;
            check.that(total <= limit, "the result has more rows than ", name_of(like.dtype),
                       " offsets can count; expected at most ", limit);
            starts.set(i, run.start);
            offsets.set(i + 1, total);
        }
        return total;
    });
}

PESTLE_INLINE Index checked_pick(const Check& check, const char* name, Index pick, Index position,
                                 Index count) {
    check.that(is_below(pick, count), name, " has the value ", pick, " at position ", position,
               "; expected at least 0 and below ", count);
    return pick;
}

}  // namespace

void cumsum(ConstIndices lengths, Indices sums, Prefix prefix) {
    constexpr Check check("cumsum");
    check.indices("lengths", lengths);
    check.that(prefix <= Prefix::inclusive, "the kind of prefix is unknown");
    check_index_output(check, "sums", sums, lengths.size + (prefix == Prefix::complete ? 1 : 0),
                       lengths);
    if (prefix != Prefix::inclusive && sums.size > 0) {
        with_index_type(sums, [](auto array) { array.set(0, 0); });
        sums = sums.part(1, sums.size - 1);
    }
    sum_lengths(check, lengths.part(0, sums.size), sums.data);
}

void ranges(ConstIndices offsets, Indices out, ConstIndices starts, Executor* executor) {
    constexpr Check check("ranges");
    check.indices("out", out);
    const Segments segments(check, offsets, out.size);
    const Index limit = largest_index(out.dtype);
    check.that(out.size <= limit, "out has ", out.size, " values; expected at most ", limit);
    std::optional<Starts> checked;
    if (starts.size != 0) checked.emplace(check, starts, segments, limit);
    const Index* firsts = checked ? checked->data() : nullptr;
    const JaggedKernels& table = kernels().jagged;
    segments.for_each_run(executor, {0.2, 3},
                          [&](const SegmentRun& run) { table.ranges(run, firsts, out); });
}

void invert_permutation(ConstIndices permutation, Indices inverse) {
    constexpr Check check("invert_permutation");
    check.indices("permutation", permutation);
    check_index_output(check, "inverse", inverse, permutation.size, permutation);
    with_index_type(permutation, [&, count = permutation.size](auto given) {
        const auto out = given.like(inverse);
        if (count > 0)
            std::memset(inverse.data, 0xFF,
                        static_cast<std::size_t>(count * size_of(inverse.dtype)));
        for (Index i = 0; i < count; ++i)
            out.set(checked_pick(check, "permutation", given[i], i, count), i);
        typename decltype(given)::Type signs = 0;
        for (Index i = 0; i < count; ++i) signs |= static_cast<decltype(signs)>(out[i]);
        for (Index i = 0; signs < 0 && i < count; ++i) {
            check.that(out[i] >= 0, "permutation lacks the value ", i,
                       "; expected each value once");
        }
    });
}

Index plan_select(ConstIndices offsets, Index rows, ConstIndices picks, const Plan& plan) {
    constexpr Check check("select");
    const Segments segments(check, offsets, rows);
    check.indices("indices", picks);
    return with_index_type(picks, [&](auto given) {
        return write_plan(check, plan, picks.size, offsets, [&](Index i) {
            const Index pick = checked_pick(check, "indices", given[i], i, segments.count());
            return Run{segments.start(pick), segments.length(pick)};
        });
    });
}

Index plan_slice(ConstIndices offsets, Index rows, ConstIndices firsts, Index length,
                 const Plan& plan) {
    constexpr Check check("slice");
    const Segments segments(check, offsets, rows);
    check.indices("starts", firsts, segments.count());
    check.that(length >= 0, "length is ", length, "; expected at least 0");
    return with_index_type(firsts, [&](auto given) {
        return write_plan(check, plan, firsts.size, offsets, [&](Index i) {
            const Index first = given[i];
            check.that(first >= 0, "starts has the value ", first, " at position ", i,
                       "; expected at least 0");
            const Index skipped = lesser(first, segments.length(i));
            return Run{segments.start(i) + skipped, lesser(length, segments.length(i) - skipped)};
        });
    });
}

Index plan_permute(ConstIndices lengths, Index batch, Index rows, ConstIndices order,
                   Indices new_lengths, const Plan& plan) {
    constexpr Check check("permute");
    const Segments bags(check, Lengths{lengths}, rows);
    check.indices("order", order);
    check.that(batch >= 0 &&
                   (batch == 0 ? lengths.size == 0
                               : lengths.size % batch == 0 && order.size <= kMaxElements / batch),
               "there are ", lengths.size, " lengths; expected a multiple of ", batch);
    check_index_output(check, "the new lengths", new_lengths, order.size * batch, lengths);
    const Index features = batch == 0 ? INT64_MAX : lengths.size / batch;
    return with_index_types(order, new_lengths, [&](auto given, auto out) {
        return write_plan(check, plan, order.size, lengths, [&](Index i) {
            const Index first = checked_pick(check, "order", given[i], i, features) * batch;
            const Run run{bags.start(first), bags.start(first + batch) - bags.start(first)};
            if (batch == 1) {
                out.set(i, run.length);
            } else if (batch > 1) {
                std::memcpy(new_lengths.part(i * batch, 0).data, lengths.part(first, 0).data,
                            static_cast<std::size_t>(batch * size_of(lengths.dtype)));
            }
            return run;
        });
    });
}

}  // namespace pestle::jagged
