// The operators that move rows without looking at them.
#include <cstring>
#include <span>
#include <vector>

#include "jagged/operands.hpp"
#include "jagged/regrouping.hpp"
#include "pestle/jagged.hpp"

namespace pestle::jagged {
namespace {

constexpr double kNsPerSegment = 4;

/// Runs `kernel` with the fields of `move` that describe the two matrices filled in.
void move_segments(JaggedKernels::Mover kernel, const Segments& segments, const ConstMatrix& source,
                   const Matrix& target, Move move, Executor* executor) {
    if (target.empty()) return;
    const DenseInput in(source, source.dtype, executor);
    const DenseOutput out(target, target.dtype, executor);
    move.source = in.row(0);
    move.source_end = in.row(in.rows);
    move.target = out.row(0);
    move.row_bytes = out.row_bytes();
    const double row_ns = streaming_ns(move.row_bytes);
    const Segments::Cost cost =
        target.rows == segments.total()
            ? Segments::Cost{row_ns, kNsPerSegment}
            : Segments::Cost{0, kNsPerSegment + row_ns * static_cast<double>(move.padded_rows)};
    segments.for_each_run(executor, cost, [&](const SegmentRun& run) { kernel(run, move); });
    out.finish();
}

}  // namespace

void to_padded(const ConstMatrix& values, ConstIndices offsets, const Matrix& padded,
               const ConstMatrix& padding, Executor* executor) {
    constexpr Check check("to_padded");
    check_operands(check, {{"values", values}}, padded);
    const Segments segments(check, offsets, values.rows);
    Move move{.padded_rows = padded_rows(check, padded, segments, values.cols)};
    if (!padding.empty()) {
        check_operands(check, {{"padding", padding}}, padded);
        check.shape("padding", padding, 1, 1);
        const auto size = static_cast<std::size_t>(size_of(padding.dtype));
        for (std::size_t at = 0; at < sizeof move.filler; at += size) {
            std::memcpy(reinterpret_cast<std::byte*>(&move.filler) + at, padding.data, size);
        }
    }
    move_segments(kernels().jagged.to_padded, segments, values, padded, move, executor);
}

void from_padded(const ConstMatrix& padded, ConstIndices offsets, const Matrix& values,
                 Executor* executor) {
    constexpr Check check("from_padded");
    check_operands(check, {{"padded", padded}}, values);
    const Segments segments(check, offsets, values.rows);
    move_segments(kernels().jagged.from_padded, segments, padded, values,
                  {.padded_rows = padded_rows(check, padded, segments, values.cols)}, executor);
}

void repeat(const ConstMatrix& rows, ConstIndices offsets, const Matrix& values,
            Executor* executor) {
    constexpr Check check("repeat");
    check_operands(check, {{"rows", rows}}, values);
    const Segments segments(check, offsets, values.rows);
    check.shape("rows", rows, segments.count(), values.cols);
    move_segments(kernels().jagged.repeat, segments, rows, values, {}, executor);
}

void gather(const ConstMatrix& values, ConstIndices starts, ConstIndices offsets, const Matrix& out,
            Executor* executor) {
    constexpr Check check("gather");
    check_operands(check, {{"values", values}}, out);
    check.shape("values", values, values.rows, out.cols);
    const Segments segments(check, offsets, out.rows);
    const Starts checked(check, starts, segments, values.rows);
    move_segments(kernels().jagged.gather, segments, values, out, {.starts = checked.data()},
                  executor);
}

void regroup(const ConstMatrix* inputs, Index input_count, const Columns* blocks, Index block_count,
             const Matrix* outputs, Index output_count, Executor* executor) {
    constexpr Check check("regroup");
    const std::vector<Index> firsts =
        check_regrouping(check, inputs, input_count, blocks, block_count, outputs, output_count);
    const Index rows = inputs[0].rows;
    std::vector<DenseInput> sources;
    sources.reserve(static_cast<std::size_t>(input_count));
    for (const ConstMatrix& input : std::span(inputs, inputs + input_count))
        sources.emplace_back(input, input.dtype, executor);

    const Index size = size_of(inputs[0].dtype);
    const Scratch memory(block_count * Index{sizeof(ByteColumns)});
    auto* columns = memory.as<ByteColumns>();
    Index row_bytes = 0;
    for (Index i = 0; i < block_count; ++i) {
        const auto [input, first, count] = blocks[i];
        columns[i] = {nullptr, nullptr, 0, count * size};
        if (input >= 0 && rows > 0) {
            const DenseInput& source = sources[static_cast<std::size_t>(input)];
            columns[i] = {source.at(0, first), source.row(rows), source.row_bytes(), count * size};
        }
    }

    struct Target {
        DenseOutput matrix;
        Index first_block;
        Index blocks;
    };
    std::vector<Target> targets;
    targets.reserve(static_cast<std::size_t>(output_count));
    for (Index number = 0; number < output_count; ++number) {
        const Index first = firsts.data()[number];
        targets.push_back({{outputs[number], outputs[number].dtype, executor},
                           first,
                           firsts.data()[number + 1] - first});
        row_bytes += outputs[number].cols * size;
    }

    // All outputs get a few rows in turn, so that each line of the inputs is fetched once.
    constexpr Index kTaskBytes = Index{128} << 10;
    const Index height = ceil_div(kTaskBytes, greater(row_bytes, 1));
    const auto kernel = kernels().jagged.regroup;
    const Team team(executor, streaming_ns(rows * row_bytes));
    team.for_each(ceil_div(rows, height), [&](Index task, int /*worker*/) {
        for (const auto& [out, first, count] : targets) {
            kernel(columns + first, count, task * height, lesser(rows, (task + 1) * height),
                   out.row(0), out.row_bytes());
        }
    });
    for (const Target& target : targets) target.matrix.finish();
}

}  // namespace pestle::jagged
