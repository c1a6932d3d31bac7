#include "c/tables.hpp"

using namespace pestle;
using namespace pestle::c;

namespace {

jagged::Plan as_plan(const pestle_plan& plan) {
    return {as_indices(plan.starts), as_indices(plan.offsets)};
}

jagged::Sharding as_sharding(const pestle_sharding& given) {
    return {given.shards, as_indices(given.block_sizes), as_indices(given.blocks),
            as_indices(given.boundaries), given.keep_ids != 0};
}

jagged::Buckets as_buckets(const pestle_buckets& given) {
    return {as_indices(given.lengths), as_indices(given.ids), as_indices(given.positions),
            as_indices(given.places), as_matrix(given.weights)};
}

}  // namespace

pestle_status pestle_jagged_cumsum(pestle_indices lengths, pestle_indices sums,
                                   pestle_prefix prefix) {
    return guard([&] {
        jagged::cumsum(as_indices(lengths), as_indices(sums), as_enum<jagged::Prefix>(prefix));
    });
}

pestle_status pestle_jagged_ranges(pestle_indices offsets, pestle_indices out,
                                   pestle_indices starts, const pestle_executor* executor) {
    return guard([&] {
        jagged::ranges(as_indices(offsets), as_indices(out), as_indices(starts),
                       HostExecutor(executor).get());
    });
}

pestle_status pestle_jagged_invert_permutation(pestle_indices permutation, pestle_indices inverse) {
    return guard([&] { jagged::invert_permutation(as_indices(permutation), as_indices(inverse)); });
}

pestle_status pestle_jagged_unique(pestle_indices ids, pestle_indices offsets,
                                   pestle_indices distinct, pestle_indices distinct_offsets,
                                   pestle_indices inverse, const pestle_executor* executor,
                                   int64_t* count) {
    return guard([&] {
        required("pestle_jagged_unique", "count", count) = jagged::unique(
            as_indices(ids), as_indices(offsets), as_indices(distinct),
            as_indices(distinct_offsets), as_indices(inverse), HostExecutor(executor).get());
    });
}

pestle_status pestle_jagged_bucketize(pestle_indices ids, pestle_indices lengths,
                                      pestle_matrix weights, pestle_sharding sharding,
                                      pestle_buckets out, const pestle_executor* executor) {
    return guard([&] {
        jagged::bucketize(as_indices(ids), as_indices(lengths), as_matrix(weights),
                          as_sharding(sharding), as_buckets(out), HostExecutor(executor).get());
    });
}

pestle_status pestle_jagged_to_padded(pestle_matrix values, pestle_indices offsets,
                                      pestle_matrix padded, pestle_matrix padding,
                                      const pestle_executor* executor) {
    return guard([&] {
        jagged::to_padded(as_matrix(values), as_indices(offsets), as_matrix(padded),
                          as_matrix(padding), HostExecutor(executor).get());
    });
}

pestle_status pestle_jagged_from_padded(pestle_matrix padded, pestle_indices offsets,
                                        pestle_matrix values, const pestle_executor* executor) {
    return guard([&] {
        jagged::from_padded(as_matrix(padded), as_indices(offsets), as_matrix(values),
                            HostExecutor(executor).get());
    });
}

pestle_status pestle_jagged_repeat(pestle_matrix rows, pestle_indices offsets, pestle_matrix values,
                                   const pestle_executor* executor) {
    return guard([&] {
        jagged::repeat(as_matrix(rows), as_indices(offsets), as_matrix(values),
                       HostExecutor(executor).get());
    });
}

pestle_status pestle_jagged_plan_select(pestle_indices offsets, int64_t rows, pestle_indices picks,
                                        pestle_plan plan, int64_t* new_rows) {
    return guard([&] {
        required("pestle_jagged_plan_select", "new_rows", new_rows) =
            jagged::plan_select(as_indices(offsets), rows, as_indices(picks), as_plan(plan));
    });
}

pestle_status pestle_jagged_plan_slice(pestle_indices offsets, int64_t rows, pestle_indices firsts,
                                       int64_t length, pestle_plan plan, int64_t* new_rows) {
    return guard([&] {
        required("pestle_jagged_plan_slice", "new_rows", new_rows) = jagged::plan_slice(
            as_indices(offsets), rows, as_indices(firsts), length, as_plan(plan));
    });
}

pestle_status pestle_jagged_plan_permute(pestle_indices lengths, int64_t batch, int64_t rows,
                                         pestle_indices order, pestle_indices new_lengths,
                                         pestle_plan plan, int64_t* new_rows) {
    return guard([&] {
        required("pestle_jagged_plan_permute", "new_rows", new_rows) =
            jagged::plan_permute(as_indices(lengths), batch, rows, as_indices(order),
                                 as_indices(new_lengths), as_plan(plan));
    });
}

pestle_status pestle_jagged_gather(pestle_matrix values, pestle_indices starts,
                                   pestle_indices offsets, pestle_matrix out,
                                   const pestle_executor* executor) {
    return guard([&] {
        jagged::gather(as_matrix(values), as_indices(starts), as_indices(offsets), as_matrix(out),
                       HostExecutor(executor).get());
    });
}

pestle_status pestle_jagged_scatter_sum(pestle_matrix values, pestle_indices starts,
                                        pestle_indices offsets, pestle_matrix out,
                                        const pestle_executor* executor) {
    return guard([&] {
        jagged::scatter_sum(as_matrix(values), as_indices(starts), as_indices(offsets),
                            as_matrix(out), HostExecutor(executor).get());
    });
}

pestle_status pestle_jagged_segment_sum(pestle_matrix values, pestle_indices offsets,
                                        pestle_matrix out, const pestle_executor* executor) {
    return guard([&] {
        jagged::segment_sum(as_matrix(values), as_indices(offsets), as_matrix(out),
                            HostExecutor(executor).get());
    });
}

pestle_status pestle_jagged_add(pestle_matrix values, pestle_indices offsets, pestle_matrix padded,
                                pestle_matrix out, const pestle_executor* executor) {
    return guard([&] {
        jagged::add(as_matrix(values), as_indices(offsets), as_matrix(padded), as_matrix(out),
                    HostExecutor(executor).get());
    });
}

pestle_status pestle_jagged_multiply(pestle_matrix values, pestle_indices offsets,
                                     pestle_matrix padded, pestle_matrix out,
                                     const pestle_executor* executor) {
    return guard([&] {
        jagged::multiply(as_matrix(values), as_indices(offsets), as_matrix(padded), as_matrix(out),
                         HostExecutor(executor).get());
    });
}

pestle_status pestle_jagged_add_to_padded(pestle_matrix values, pestle_indices offsets,
                                          pestle_matrix padded, pestle_matrix out,
                                          const pestle_executor* executor) {
    return guard([&] {
        jagged::add_to_padded(as_matrix(values), as_indices(offsets), as_matrix(padded),
                              as_matrix(out), HostExecutor(executor).get());
    });
}

pestle_status pestle_jagged_softmax(pestle_matrix values, pestle_indices offsets, pestle_matrix out,
                                    const pestle_executor* executor) {
    return guard([&] {
        jagged::softmax(as_matrix(values), as_indices(offsets), as_matrix(out),
                        HostExecutor(executor).get());
    });
}

pestle_status pestle_jagged_matmul(pestle_matrix values, pestle_indices offsets,
                                   pestle_matrix first, int64_t stride, pestle_matrix out,
                                   const pestle_executor* executor) {
    return guard([&] {
        jagged::matmul(as_matrix(values), as_indices(offsets), as_matrix(first), stride,
                       as_matrix(out), HostExecutor(executor).get());
    });
}

pestle_status pestle_jagged_outer(pestle_matrix x, pestle_matrix y, pestle_indices offsets,
                                  pestle_matrix out, const pestle_executor* executor) {
    return guard([&] {
        jagged::outer(as_matrix(x), as_matrix(y), as_indices(offsets), as_matrix(out),
                      HostExecutor(executor).get());
    });
}

pestle_status pestle_jagged_weighted_sum(pestle_matrix values, pestle_indices offsets,
                                         pestle_matrix weights, pestle_matrix out,
                                         const pestle_executor* executor) {
    return guard([&] {
        jagged::weighted_sum(as_matrix(values), as_indices(offsets), as_matrix(weights),
                             as_matrix(out), HostExecutor(executor).get());
    });
}

pestle_status pestle_jagged_regroup(const pestle_matrix* inputs, int64_t input_count,
                                    const pestle_columns* blocks, int64_t block_count,
                                    const pestle_matrix* outputs, int64_t output_count,
                                    const pestle_executor* executor) {
    return guard([&] {
        constexpr const char* kName = "pestle_jagged_regroup";
        const auto sources =
            convert_all<ConstMatrix>(kName, "inputs", inputs, input_count, as_matrix);
        const auto targets =
            convert_all<Matrix>(kName, "outputs", outputs, output_count, as_matrix);
        const auto columns =
            convert_all<jagged::Columns>(kName, "blocks", blocks, block_count, as_columns);
        jagged::regroup(sources.data(), input_count, columns.data(), block_count, targets.data(),
                        output_count, HostExecutor(executor).get());
    });
}
