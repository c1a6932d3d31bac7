// Encoding and decoding whole matrices of rows.
#include "pestle/rows.hpp"

#include <array>
#include <atomic>
#include <cstring>

#include "embedding/row_spec.hpp"
#include "quantize/copy.hpp"
#include "runtime/kernel_table.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace pestle {
namespace {

/// Calls `body(first, count, stage)` for runs of rows that together fit the first-level cache, with
/// a stage for as many rows of `width` floats. Returns the first row of the first run for which
/// `body` returned false, or `rows`.
template <class Body>
Index for_each_run(Index rows, Index width, Executor* executor, const Body& body) {
    constexpr double kNsPerElement = 0.12;
    constexpr Index kRunElements = 4096;
    constexpr Index kBatch = 16;  // The most rows that an encoder takes at once.
    const Index height = width <= kRunElements ? round_up(kRunElements / width, kBatch) : 1;
    const Index stage_bytes = round_up(4 * lesser(height, rows) * width, kCacheLine);
    const Team team(executor, kNsPerElement * static_cast<double>(rows * width));
    const WorkerScratch stages(team.size(), stage_bytes);
    const Index task_rows = height * ceil_div(ceil_div(rows, height), Index{16} * team.size());
    std::atomic<Index> failed = rows;
    team.for_each(ceil_div(rows, greater(task_rows, 1)), [&](Index task, int worker) {
        const Stage stage(stages.of(worker));
        const Index end = lesser(rows, (task + 1) * task_rows);
        for (Index first = task * task_rows; first < end; first += height) {
            if (body(first, lesser(height, end - first), stage)) continue;
            for (Index seen = failed; first < seen && !failed.compare_exchange_weak(seen, first);) {
            }
            return;
        }
    });
    return failed;
}

void check_mx4_pair(const Check& check, const ConstMatrix& values, const ConstMatrix& bytes) {
    check.input("values", values);
    check_row_pair(check, values, bytes, values.cols, mx4_bytes(values.cols));
    check.shape("bytes", bytes, values.rows, mx4_bytes(values.cols));
}

/// Calls `body(values, bytes)` on matrices with one group in a row, if they can be seen so. A row
/// of any length is then shared among threads.
template <class Values, class Bytes, class Body>
void as_groups(const Values& values, const Bytes& bytes, const Body& body) {
    const bool is_one_run =
        values.rows == 1 ||
        (values.row_stride == values.cols * values.col_stride && bytes.row_stride == bytes.cols);
    if (!is_one_run || values.cols % kMx4Group != 0) return body(values, bytes);
    const Index groups = values.rows * values.cols / kMx4Group;
    body(Values(values.data, values.dtype, groups, kMx4Group, kMx4Group * values.col_stride,
                values.col_stride),
         Bytes(bytes.data, bytes.dtype, groups, kMx4GroupBytes));
}

}  // namespace

void encode_rows(const ConstMatrix& values, const RowSpec& spec, const Matrix& bytes,
                 Executor* executor) {
    constexpr Check check("encode_rows");
    const RowPlan plan = plan_row(check, spec);
    check_row_pair(check, values, bytes, plan.width, plan.bytes);
    check.output("bytes", bytes);
    const KernelTable& table = kernels();
    const auto encode = table.embedding.encode[static_cast<int>(plan.codec)];
    const auto encode_run = [&](Index first, Index count, Stage stage) {
        for (Index row = first; bytes.cols > plan.bytes && row < first + count; ++row) {
            std::memset(bytes.at(row, plan.bytes), 0,
                        static_cast<std::size_t>(bytes.cols - plan.bytes));
        }
        const ConstMatrix run =
            stage.read(table.quantize, values.block(first, 0, count, plan.width), DType::float32);
        return encode(float_rows(run), plan, spec.layout, bytes.at(first, 0), bytes.row_stride);
    };
    Index row = for_each_run(values.rows, plan.width, executor, encode_run);
    if (row == values.rows) return;
    const Scratch memory(4 * plan.width);
    while (row + 1 < values.rows && encode_run(row, 1, Stage(memory.as()))) ++row;
    check.refuse("row ", row, " has NaN, infinity or a value too large; expected values that ",
                 name_of(spec.format), " rows can hold");
}

void decode_rows(const ConstMatrix& bytes, const RowSpec& spec, const Matrix& values,
                 Executor* executor) {
    constexpr Check check("decode_rows");
    const RowPlan plan = plan_row(check, spec);
    check_row_pair(check, values, bytes, plan.width, plan.bytes);
    check.output("values", values);
    const KernelTable& table = kernels();
    const Lookup lookup = rows_in_order(plan, bytes);
    const auto read = table.embedding.read[static_cast<int>(plan.codec)];
    for_each_run(values.rows, plan.width, executor, [&](Index first, Index count, Stage stage) {
        stage.write(table.quantize, values.block(first, 0, count, plan.width), DType::float32,
                    [&](const Matrix& run) { read(lookup, first, float_rows(run)); });
        return true;
    });
}

Mx4Rounding parse_mx4_rounding(std::string_view name) {
    constexpr std::array kNames{"even", "nearest", "floor", "ceil"};
    return static_cast<Mx4Rounding>(find_name("rounding", name, kNames));
}

void encode_mx4(const ConstMatrix& values, const Matrix& bytes, Mx4Rounding rounding,
                Executor* executor) {
    constexpr Check check("encode_mx4");
    check_mx4_pair(check, values, bytes);
    check.output("bytes", bytes);
    check.that(rounding <= Mx4Rounding::ceil, "the rounding is unknown");
    if (values.empty()) return;
    const KernelTable& table = kernels();
    as_groups(values, bytes, [&](const ConstMatrix& from, const Matrix& to) {
        const Index width = round_up(from.cols, kMx4Group);
        const Index failed =
            for_each_run(from.rows, width, executor, [&](Index first, Index count, Stage stage) {
                ConstMatrix run = from.block(first, 0, count, from.cols);
                if (!has_dense_rows(run, DType::float32) || run.cols != width ||
                    run.row_stride != width) {
                    const Matrix padded =
                        stage.as(DType::float32, {nullptr, DType::float32, count, width});
                    if (run.cols != width)
                        std::memset(padded.data, 0, static_cast<std::size_t>(4 * count * width));
                    copy_block(table.quantize, run, padded.block(0, 0, count, run.cols));
                    run = padded;
                }
                const Index together = to.row_stride == to.cols ? count : 1;
                for (Index row = 0; row < count; row += together) {
                    if (!table.embedding.encode_mx4(run.at(row, 0), together * width / kMx4Group,
                                                    rounding, to.at(first + row, 0)))
                        return false;
                }
                return true;
            });
        check.that(failed == from.rows, "values has NaN or infinity; expected finite values");
    });
}

void decode_mx4(const ConstMatrix& bytes, const Matrix& values, Executor* executor) {
    constexpr Check check("decode_mx4");
    check_mx4_pair(check, values, bytes);
    check.output("values", values);
    if (values.empty()) return;
    const KernelTable& table = kernels();
    as_groups(values, bytes, [&](const Matrix& to, const ConstMatrix& from) {
        const Index width = round_up(to.cols, kMx4Group);
        for_each_run(to.rows, width, executor, [&](Index first, Index count, Stage stage) {
            const Matrix part = to.block(first, 0, count, to.cols);
            const bool is_direct = has_dense_rows(part, DType::float32) && part.cols == width &&
                                   part.row_stride == width;
            const Matrix run =
                is_direct ? part
                          : stage.as(DType::float32, {nullptr, DType::float32, count, width});
            const Index together = from.row_stride == from.cols ? count : 1;
            for (Index row = 0; row < count; row += together) {
                table.embedding.decode_mx4(from.at(first + row, 0), together * width / kMx4Group,
                                           run.at(row, 0));
            }
            if (!is_direct) copy_block(table.quantize, run.block(0, 0, count, part.cols), part);
            return true;
        });
    });
}

}  // namespace pestle
