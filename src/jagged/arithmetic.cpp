// Sums, element-wise arithmetic and softmax over segments.
#include <cstring>

#include "jagged/operands.hpp"
#include "pestle/jagged.hpp"

namespace pestle::jagged {
namespace {

constexpr double kNsPerSegment = 8;

void copy_rows(const DenseInput& from, Index first, const DenseOutput& to, Index target,
               Index count) {
    if (count > 0)
        std::memcpy(to.row(target), from.row(first),
                    static_cast<std::size_t>(count * to.row_bytes()));
}

void clear_rows(const DenseOutput& matrix, Index first, Index count) {
    if (count > 0)
        std::memset(matrix.row(first), 0, static_cast<std::size_t>(count * matrix.row_bytes()));
}

enum class Combination : std::uint8_t { add, multiply, add_to_padded };

void combine(const Check& check, Combination how, const ConstMatrix& values, ConstIndices offsets,
             const ConstMatrix& padded, const Matrix& result, Executor* executor) {
    check_operands(check, {{"values", values}, {"padded", padded}}, result);
    const DType type = arithmetic_type(check, values.dtype);
    const Segments segments(check, offsets, values.rows);
    const Index slot = padded_rows(check, padded, segments, values.cols);
    const bool is_padded = how == Combination::add_to_padded;
    check.shape("the output", result, is_padded ? padded.rows : values.rows, values.cols);
    if (result.empty()) return;

    const DenseInput jagged(values, type, executor);
    const DenseInput dense(padded, type, executor);
    const DenseOutput out(result, type, executor);
    const ArithmeticKernels& kernels = arithmetic_kernels(type);
    const auto zip = how == Combination::multiply ? kernels.multiply : kernels.add;
    const double row_ns = streaming_ns(out.row_bytes());
    const Segments::Cost cost{row_ns,
                              kNsPerSegment + (is_padded ? row_ns * static_cast<double>(slot) : 0)};
    segments.for_each_run(executor, cost, [&](const SegmentRun& run) {
        for (Index segment = run.begin; segment < run.end; ++segment) {
            const Index first = segments.start(segment);
            const Index place = segment * slot;
            const Index shared = lesser(segments.length(segment), slot);
            const Index beyond = segments.length(segment) - shared;
            zip(jagged.row(first), dense.row(place), out.row(is_padded ? place : first),
                shared * out.cols);
            if (is_padded) {
                copy_rows(dense, place + shared, out, place + shared, slot - shared);
            } else if (how == Combination::add) {
                copy_rows(jagged, first + shared, out, first + shared, beyond);
            } else {
                clear_rows(out, first + shared, beyond);
            }
        }
    });
    out.finish();
}

/// Runs a kernel whose output has a row for each segment, or else for each row.
void per_segment(const Check& check, ArithmeticKernels::PerSegment ArithmeticKernels::* which,
                 bool reduces, const ConstMatrix& values, ConstIndices offsets,
                 const Matrix& result, Executor* executor) {
    check_operands(check, {{"values", values}}, result);
    const DType type = arithmetic_type(check, values.dtype);
    const Segments segments(check, offsets, values.rows);
    check.shape("the output", result, reduces ? segments.count() : values.rows, values.cols);
    if (result.empty()) return;

    const DenseInput in(values, type, executor);
    const DenseOutput out(result, type, executor);
    const auto kernel = arithmetic_kernels(type).*which;
    const Segments::Cost cost{streaming_ns(in.row_bytes()) * (reduces ? 0.5 : 3), kNsPerSegment};
    segments.for_each_run(executor, cost, [&](const SegmentRun& run) {
        kernel(run, in.data, in.rows, in.cols, out.data);
    });
    out.finish();
}

}  // namespace

void segment_sum(const ConstMatrix& values, ConstIndices offsets, const Matrix& out,
                 Executor* executor) {
    per_segment(Check("segment_sum"), &ArithmeticKernels::sum, true, values, offsets, out,
                executor);
}

void softmax(const ConstMatrix& values, ConstIndices offsets, const Matrix& out,
             Executor* executor) {
    constexpr Check check("softmax");
    check.floats("values", values.dtype);
    per_segment(check, &ArithmeticKernels::softmax, false, values, offsets, out, executor);
}

void add(const ConstMatrix& values, ConstIndices offsets, const ConstMatrix& padded,
         const Matrix& out, Executor* executor) {
    combine(Check("add"), Combination::add, values, offsets, padded, out, executor);
}

void multiply(const ConstMatrix& values, ConstIndices offsets, const ConstMatrix& padded,
              const Matrix& out, Executor* executor) {
    combine(Check("multiply"), Combination::multiply, values, offsets, padded, out, executor);
}

void add_to_padded(const ConstMatrix& values, ConstIndices offsets, const ConstMatrix& padded,
                   const Matrix& out, Executor* executor) {
    combine(Check("add_to_padded"), Combination::add_to_padded, values, offsets, padded, out,
            executor);
}

void scatter_sum(const ConstMatrix& values, ConstIndices starts, ConstIndices offsets,
                 const Matrix& out, Executor* executor) {
    constexpr Check check("scatter_sum");
    check_operands(check, {{"values", values}}, out);
    check.shape("values", values, values.rows, out.cols);
    const DType type = arithmetic_type(check, values.dtype);
    const Segments segments(check, offsets, values.rows);
    const Starts checked(check, starts, segments, out.rows);
    if (out.empty()) return;

    const DenseInput in(values, type, executor);
    const DenseOutput sums(out, type, executor);
    const auto zip = arithmetic_kernels(type).add;
    // Each task owns a range of the output and looks at every segment, so sums keep their order.
    const Team team(executor, streaming_ns((in.rows + sums.rows) * sums.row_bytes()));
    const Index height = ceil_div(sums.rows, team.size());
    team.for_each(ceil_div(sums.rows, height), [&](Index task, int /*worker*/) {
        const Index low = task * height;
        const Index high = lesser(low + height, sums.rows);
        clear_rows(sums, low, high - low);
        for (Index segment = 0; segment < segments.count(); ++segment) {
            const Index start = checked.data()[segment];
            const Index first = greater(start, low);
            const Index count = lesser(start + segments.length(segment), high) - first;
            if (count > 0)
                zip(sums.row(first), in.row(segments.start(segment) + first - start),
                    sums.row(first), count * sums.cols);
        }
    });
    sums.finish();
}

}  // namespace pestle::jagged
