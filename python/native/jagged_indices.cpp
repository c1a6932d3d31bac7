// The jagged operators on offsets, lengths and ids.
#include <algorithm>

#include "cuda.hpp"

namespace pestle::python {
namespace {

/// Indices with one axis, and new ones of their kind and type.
struct Flat {
    Flat(nb::handle object, const char* name)
        : array(Array::of_indices(object, name)), view(array.flat_indices()) {}
    explicit Flat(Array made) : array(std::move(made)), view(array.indices()) {}

    [[nodiscard]] Flat make(Index size) const { return Flat(array.make_flat(size, view.dtype)); }
    [[nodiscard]] double size() const { return static_cast<double>(view.size); }

    Array array;
    Indices view;
};

nb::object cumsum(nb::handle lengths, int number) {
    Flat in(Array::of_indices(lengths, "lengths", Reach::any));
    const auto prefix = static_cast<jagged::Prefix>(number);
    const Flat sums = in.make(in.view.size + (prefix == jagged::Prefix::complete ? 1 : 0));
    if (in.array.is_on_gpu()) {
        cuda::cumsum(in.view, sums.view, prefix, Gpu(in.array));
    } else {
        compute(in.size(), [&] { jagged::cumsum(in.view, sums.view, prefix); });
    }
    return sums.array.object();
}

/// Returns the `rows` new values and the new lengths.
nb::tuple permute_on_gpu(nb::handle values, nb::handle lengths, nb::handle order, Index rows) {
    Array old(values, "values", Reach::any);
    Flat bags(Array::of_indices(lengths, "lengths", Reach::any));
    Array picks = Array::of_indices(order, "order", Reach::any);
    old.expect_device(bags.array.device());
    picks.expect_device(bags.array.device());
    const ConstIndices numbers = picks.flat_indices();
    const ConstMatrix source = old.rows();
    const Flat new_lengths(bags.array.make(bags.array.with_rows(numbers.size), bags.view.dtype));
    Array result = old.make(old.with_rows(rows), old.dtype());
    cuda::permute(source, bags.view, bags.array.rows().cols, numbers, result.rows(),
                  new_lengths.view, Gpu(old));
    return nb::make_tuple(result.object(), new_lengths.array.object());
}

nb::object ranges(nb::handle offsets, nb::handle starts) {
    const Flat in(offsets, "offsets");
    const OptionalIndices firsts(starts, "starts");
    const Flat out = in.make(last_offset(in.view));
    compute(out.size(), [&] { jagged::ranges(in.view, out.view, firsts, in.array.executor()); });
    return out.array.object();
}

nb::object invert_permutation(nb::handle permutation) {
    const Flat in(permutation, "permutation");
    const Flat inverse = in.make(in.view.size);
    compute(in.size(), [&] { jagged::invert_permutation(in.view, inverse.view); });
    return inverse.array.object();
}

/// Returns the distinct ids with room to spare, their number, their offsets and the inverse.
nb::tuple unique(nb::handle ids, nb::handle offsets) {
    const Flat in(ids, "ids");
    const std::array<Index, 2> all{0, in.view.size};
    const OptionalIndices given(offsets, "offsets");
    const ConstIndices bounds = offsets.is_none() ? ConstIndices(all) : given;
    const Flat distinct = in.make(in.view.size);
    const Flat inverse = in.make(in.view.size);
    const Flat new_offsets(in.array.make_flat(bounds.size, bounds.dtype));
    const Index count = compute(20 * in.size(), [&] {
        return jagged::unique(in.view, bounds, distinct.view, new_offsets.view, inverse.view,
                              in.array.executor());
    });
    return nb::make_tuple(distinct.array.object(), count, new_offsets.array.object(),
                          inverse.array.object());
}

/// Has `write(plan)` fill a plan of `segments`, and returns its starts, offsets and rows.
template <class Write>
nb::tuple make_plan(const Flat& like, Index segments, bool shows_offsets, const Write& write) {
    const auto hidden = [&](Index size) {
        return Flat(Array::make_plain({&size, 1}, like.view.dtype));
    };
    const Flat starts = hidden(segments);
    const Flat offsets = shows_offsets ? like.make(segments + 1) : hidden(segments + 1);
    const Index rows = compute(like.size() + starts.size(),
                               [&] { return write(jagged::Plan{starts.view, offsets.view}); });
    return nb::make_tuple(starts.array.object(), offsets.array.object(), rows);
}

nb::tuple plan_select(nb::handle offsets, Index rows, nb::handle indices) {
    const Flat in(offsets, "offsets");
    const Flat picks(indices, "indices");
    return make_plan(in, picks.view.size, true, [&](const jagged::Plan& plan) {
        return jagged::plan_select(in.view, rows, picks.view, plan);
    });
}

nb::tuple plan_slice(nb::handle offsets, Index rows, nb::handle starts, Index length) {
    const Flat in(offsets, "offsets");
    const Flat firsts(starts, "starts");
    return make_plan(in, firsts.view.size, true, [&](const jagged::Plan& plan) {
        return jagged::plan_slice(in.view, rows, firsts.view, length, plan);
    });
}

/// Returns the new lengths and the plan.
nb::tuple plan_permute(nb::handle lengths, Index rows, nb::handle order) {
    Flat in(Array::of_indices(lengths, "lengths"));
    const Index batch = in.array.rows().cols;
    const Flat picks(order, "order");
    const Flat new_lengths(in.array.make(in.array.with_rows(picks.view.size), in.view.dtype));
    return nb::make_tuple(new_lengths.array.object(),
                          make_plan(in, picks.view.size, false, [&](const jagged::Plan& plan) {
                              return jagged::plan_permute(in.view, batch, rows, picks.view,
                                                          new_lengths.view, plan);
                          }));
}

/// Returns the lengths, ids, weights, positions and places, with None for any that is not wanted.
nb::tuple bucketize(nb::handle ids, nb::handle lengths, nb::handle weights, Index shards,
                    nb::handle block_sizes, nb::handle blocks, nb::handle boundaries, bool keep_ids,
                    bool wants_positions, bool wants_places) {
    const Flat in(ids, "ids");
    const Flat bags(Array::of_indices(lengths, "lengths"));
    const OptionalIndices rules[] = {
        {block_sizes, "block_sizes"}, {blocks, "blocks"}, {boundaries, "boundaries"}};
    // The operation refuses a count of shards that this changes.
    const Index slots = shards >= 1 && shards <= jagged::kMaxShards ? shards : 0;
    const Flat new_lengths(
        bags.array.make(Shape{{&slots, 1}, bags.array.shape()}, bags.view.dtype));
    const Flat new_ids = in.make(in.view.size);
    jagged::Buckets out{new_lengths.view, new_ids.view};
    const auto extra = [&](bool is_wanted, Indices& view) -> nb::object {
        if (!is_wanted) return nb::none();
        const Flat made = in.make(in.view.size);
        view = made.view;
        return made.array.object();
    };
    const nb::object positions = extra(wants_positions, out.positions);
    const nb::object places = extra(wants_places, out.places);
    OptionalArray old_weights(weights, "weights");
    nb::object new_weights = nb::none();
    ConstMatrix weight_rows;
    if (old_weights) {
        weight_rows = old_weights->rows();
        if (weight_rows.rows != in.view.size)
            raise_value_error("weights has {} rows; expected {}", weight_rows.rows, in.view.size);
        Array made = old_weights->make(old_weights->shape(), weight_rows.dtype);
        out.weights = made.rows();
        new_weights = made.object();
    }
    compute(10 * in.size(), [&] {
        jagged::bucketize(in.view, bags.view, weight_rows,
                          {shards, rules[0], rules[1], rules[2], keep_ids}, out,
                          in.array.executor());
    });
    return nb::make_tuple(new_lengths.array.object(), new_ids.array.object(), new_weights,
                          positions, places);
}

}  // namespace

void bind_jagged_indices(nb::module_& module) {
    const auto any = nb::arg().none();
    module.def("cumsum", cumsum);
    module.def("permute_on_gpu", permute_on_gpu);
    module.def("ranges", ranges, any, any);
    module.def("invert_permutation", invert_permutation);
    module.def("unique", unique, any, any);
    module.def("plan_select", plan_select);
    module.def("plan_slice", plan_slice);
    module.def("plan_permute", plan_permute);
    module.def("bucketize", bucketize, any, any, any, any, any, any, any, any, any, any);
}

}  // namespace pestle::python
