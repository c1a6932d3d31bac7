// The fronts of jagged operators on the GPU.
#include "cuda/primitives.hpp"
#include "jagged/operands.hpp"
#include "jagged/regrouping.hpp"

namespace pestle::cuda {
namespace {

/// The most bytes, up to 16, that each thread can move at once between two matrices of one width.
Index piece_for(const ConstMatrix& source, const ConstMatrix& target) {
    const Index bits =
        reinterpret_cast<std::intptr_t>(source.data) |
        reinterpret_cast<std::intptr_t>(target.data) |
        (source.row_stride | target.row_stride | target.cols) * size_of(target.dtype) | 16;
    return bits & -bits;
}

Index stride_of(const ConstMatrix& matrix) {
    return matrix.row_stride * size_of(matrix.dtype);
}

}  // namespace

void cumsum(ConstIndices lengths, Indices sums, jagged::Prefix prefix, const Stream& stream) {
    constexpr Check check("cumsum");
    check.that(prefix <= jagged::Prefix::inclusive, "the kind of prefix is unknown");
    const Integers given = integers(check, "lengths", lengths);
    check.indices("sums", sums, lengths.size + (prefix == jagged::Prefix::complete ? 1 : 0));
    check.disjoint("lengths", lengths.row(), sums.row());
    Queue queue(stream);
    scan(queue, given, integers(check, "sums", sums), queue.faults(),
         prefix == jagged::Prefix::inclusive);
}

void permute(const ConstMatrix& values, ConstIndices lengths, Index batch, ConstIndices order,
             const Matrix& out, Indices new_lengths, const Stream& stream) {
    constexpr Check check("permute");
    jagged::check_operands(check, {{"values", values}}, out);
    check.shape("values", values, values.rows, out.cols);
    check_placement(check, "values", values);
    check_placement(check, "out", out);
    PermuteJob job{.lengths = integers(check, "lengths", lengths),
                   .order = integers(check, "order", order),
                   .new_lengths = integers(check, "the new lengths", new_lengths),
                   .batch = batch,
                   .rows = values.rows,
                   .new_rows = out.rows,
                   .source = values.at(0, 0),
                   .source_stride = stride_of(values),
                   .target = out.at(0, 0),
                   .target_stride = stride_of(out),
                   .bytes = out.cols * size_of(out.dtype),
                   .piece = piece_for(values, out)};
    check.that(batch > 0 ? lengths.size % batch == 0 && order.size <= kMaxElements / batch
                         : batch == 0 && lengths.size + out.rows == 0,
               "there are ", lengths.size, " lengths; expected a multiple of ", batch);
    check.indices("the new lengths", new_lengths, order.size * batch);
    check.type("the new lengths", new_lengths.dtype, new_lengths.dtype == lengths.dtype,
               name_of(lengths.dtype));
    if (batch == 0) return;

    Queue queue(stream);
    job.faults = queue.watch_faults();
    queue.launch(job, {new_lengths.size}, PermuteJob::kPickLengths);
    const auto offsets_of = [&](const Integers& own) {
        auto* offsets = queue.allocate<Index>(own.size + 1);
        scan(queue, own, wide(offsets, own.size + 1), job.faults);
        return offsets;
    };
    job.offsets = offsets_of(job.lengths);
    job.new_offsets = offsets_of(job.new_lengths);
    queue.launch(job, {greater(out.rows * job.bytes / job.piece, 1)}, PermuteJob::kMoveRows);
}

void regroup(const ConstMatrix* inputs, Index input_count, const jagged::Columns* blocks,
             Index block_count, const Matrix* outputs, Index output_count, const Stream& stream) {
    constexpr Check check("regroup");
    const std::vector<Index> firsts = jagged::check_regrouping(check, inputs, input_count, blocks,
                                                               block_count, outputs, output_count);
    for (Index n = 0; n < input_count + output_count; ++n)
        check_placement(check, "an array", n < input_count ? inputs[n] : outputs[n - input_count]);
    const Queue queue(stream);
    RegroupJob job{outputs[0].rows};
    Grid grid{0, 0};
    for (Index number = 0, block = 0; number < output_count && job.rows > 0; ++number) {
        for (Index column = 0; block < firsts.data()[number + 1]; column += blocks[block++].count) {
            const auto [input, first, count] = blocks[block];
            const Matrix target = outputs[number].block(0, column, job.rows, count);
            const ConstMatrix source =
                input >= 0 ? inputs[input].block(0, first, job.rows, count) : ConstMatrix();
            const RegroupJob::Block& own =
                job.blocks[grid.layers++] = {source.at(0, 0),
                                             stride_of(source),
                                             target.at(0, 0),
                                             stride_of(target),
                                             count * size_of(target.dtype),
                                             piece_for(source, target)};
            grid.threads = greater(grid.threads, job.rows * own.bytes / own.piece);
            if (grid.layers == RegroupJob::kMostBlocks || block + 1 == block_count)
                queue.launch(job, std::exchange(grid, {0, 0}));
        }
    }
}

}  // namespace pestle::cuda
