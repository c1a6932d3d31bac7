// The front of the element-wise operations: checks, then a sweep that calls the kernels.
#include "pestle/quantize.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cfloat>
#include <cmath>
#include <limits>
#include <vector>

#include "quantize/sweep.hpp"
#include "runtime/checks.hpp"
#include "runtime/kernel_table.hpp"
#include "runtime/memory.hpp"

namespace pestle {
namespace {

Index count_blocks(const Check& check, Granularity granularity, Index rows, Index cols) {
    const auto along = [&](Index size, Index axis) {
        check.that(size >= 0 && axis >= 0, "blocks of ", size, " cannot divide an axis of ", axis,
                   "; expected sizes of at least 0");
        return size == 0 ? 1 : ceil_div(axis, lesser(size, greater(axis, 1)));
    };
    return along(granularity.block_rows, rows) * along(granularity.block_cols, cols);
}

void check_pair(const Check& check, const ConstMatrix& source, const Matrix& target) {
    check.input("the input", source);
    check.output("the output", target);
    check.shape("the output", target, source.rows, source.cols);
    check.disjoint("the input", source, target);
}

/// Returns the number of blocks.
Index check_quantization(const Check& check, const Quantization& quantization,
                         const ConstMatrix& codes) {
    const Index blocks = count_blocks(check, quantization.granularity, codes.rows, codes.cols);
    check.scales("a scale", quantization.scales, blocks);
    check.zero_points("a zero point", quantization.zero_points, blocks, codes.dtype);
    return blocks;
}

void check_integer_input(const Check& check, const ConstMatrix& codes) {
    check.type("the input", codes.dtype, !is_float(codes.dtype), "uint8, int8 or int32");
}

/// A patch with dense rows of `dtype`. Short rows of one block also lose their gaps, to be one run.
ConstMatrix read_patch(const QuantizeKernels& table, const Sweep& sweep, const ConstMatrix& part,
                       DType dtype, PatchBuffer& buffer) {
    constexpr Index kShortRow = 64;
    if (!sweep.is_one_block() || part.cols > kShortRow || part.rows == 1)
        return buffer.read(table, part, dtype);
    const Matrix copy = buffer.as(dtype, part);
    copy_block(table, part, copy);
    return copy;
}

/// Calls `kernel` on each row of a patch, from `source` to `target`, both with dense rows.
template <class Kernel>
void for_each_run(const Sweep& sweep, const Patch& patch, const Quantization& quantization,
                  const ConstMatrix& source, const Matrix& target, const Kernel& kernel) {
    const DType codes = is_float(source.dtype) ? target.dtype : source.dtype;
    if (sweep.is_one_block() && source.row_stride == patch.cols &&
        target.row_stride == patch.cols) {
        const Index count = patch.rows * patch.cols;
        return kernel(GroupedRun{source.data, target.data, count, count, quantization.scales,
                                 quantization.zero_points, codes});
    }
    for (Index row = 0; row < patch.rows; ++row) {
        const Index block = sweep.block_at(patch, row);
        const auto* zero_points = quantization.zero_points;
        kernel(GroupedRun{source.at(row, 0), target.at(row, 0), patch.cols, sweep.group(),
                          quantization.scales + block,
                          zero_points != nullptr ? zero_points + block : nullptr, codes});
    }
}

float from_order_key(std::int32_t key) {
    return std::bit_cast<float>(key < 0 ? key ^ INT32_MAX : key);
}

}  // namespace

std::int64_t block_count(Granularity granularity, std::int64_t rows, std::int64_t cols) {
    constexpr Check check("block_count");
    check.input("the matrix", ConstMatrix(&granularity, DType::uint8, rows, cols, 0, 0));
    return count_blocks(check, granularity, rows, cols);
}

void min_max(const ConstMatrix& x, Granularity granularity, float* lows, float* highs,
             Executor* executor) {
    constexpr Check check("min_max");
    check.input("x", x);
    check.floats("x", x.dtype);
    check.that(!x.empty(), "x is ", x.rows, " x ", x.cols, "; expected at least one element");
    check.that(lows != nullptr && highs != nullptr, "lows or highs is null; expected arrays");
    const Index blocks = count_blocks(check, granularity, x.rows, x.cols);

    const QuantizeKernels& table = kernels().quantize;
    ConstMatrix source = x;
    Matrix same_layout(nullptr, x.dtype, x.rows, x.cols, x.row_stride, x.col_stride);
    const Sweep sweep(source, same_layout, granularity);
    // Workers that may meet in a block each keep bounds of their own, if that is little memory.
    Team team = sweep.team(executor);
    const bool shared = sweep.keeps_blocks_whole();
    if (!shared && blocks * team.size() * 8 > x.rows * x.cols) team = Team(executor, 0);
    const Index copies = shared ? 1 : team.size();
    const Index pitch = round_up(blocks, 2 * kCacheLine / 4);
    std::vector<std::int32_t> low_keys(static_cast<std::size_t>(copies * pitch), INT32_MAX);
    std::vector<std::int32_t> high_keys(low_keys.size(), INT32_MIN);

    sweep.run(team, [&](const Patch& patch, int worker) {
        PatchBuffer buffer;
        const ConstMatrix values = buffer.read(table, patch.of(source), DType::float32);
        for (Index row = 0; row < patch.rows; ++row) {
            const Index block = sweep.block_at(patch, row) + (shared ? 0 : worker * pitch);
            table.widen_bounds(values.at(row, 0), patch.cols, sweep.group(),
                               low_keys.data() + block, high_keys.data() + block);
        }
    });

    for (Index block = 0; block < blocks; ++block) {
        std::int32_t low = INT32_MAX;
        std::int32_t high = INT32_MIN;
        for (Index at = block; at < copies * pitch; at += pitch) {
            low = std::min(low, low_keys[static_cast<std::size_t>(at)]);
            high = std::max(high, high_keys[static_cast<std::size_t>(at)]);
        }
        const bool has_nan = std::isunordered(from_order_key(low), from_order_key(high));
        lows[block] = has_nan ? std::numeric_limits<float>::quiet_NaN() : from_order_key(low);
        highs[block] = has_nan ? std::numeric_limits<float>::quiet_NaN() : from_order_key(high);
    }
}

void quantize(const ConstMatrix& x, const Quantization& quantization, const Matrix& codes,
              Executor* executor) {
    constexpr Check check("quantize");
    check_pair(check, x, codes);
    check.floats("the input", x.dtype);
    check.codes("the output", codes.dtype);
    check_quantization(check, quantization, codes);
    if (x.empty()) return;

    const QuantizeKernels& table = kernels().quantize;
    ConstMatrix source = x;
    Matrix target = codes;
    const Sweep sweep(source, target, quantization.granularity);
    std::atomic<bool> met_nan = false;
    sweep.run(sweep.team(executor), [&](const Patch& patch, int /*worker*/) {
        PatchBuffer in;
        PatchBuffer out;
        const ConstMatrix values = read_patch(table, sweep, patch.of(source), DType::float32, in);
        out.write(table, patch.of(target), target.dtype, [&](const Matrix& dense) {
            for_each_run(sweep, patch, quantization, values, dense, [&](const GroupedRun& run) {
                if (!table.quantize(run)) met_nan = true;
            });
        });
    });
    check.that(!met_nan, "the input holds a NaN; expected numbers or infinities");
}

void dequantize(const ConstMatrix& codes, const Quantization& quantization, const Matrix& x,
                Executor* executor) {
    constexpr Check check("dequantize");
    check_pair(check, codes, x);
    check_integer_input(check, codes);
    check.floats("the output", x.dtype);
    check_quantization(check, quantization, codes);
    if (x.empty()) return;

    const QuantizeKernels& table = kernels().quantize;
    ConstMatrix source = codes;
    Matrix target = x;
    const Sweep sweep(source, target, quantization.granularity);
    sweep.run(sweep.team(executor), [&](const Patch& patch, int /*worker*/) {
        PatchBuffer in;
        PatchBuffer out;
        const ConstMatrix values = read_patch(table, sweep, patch.of(source), source.dtype, in);
        out.write(table, patch.of(target), DType::float32, [&](const Matrix& dense) {
            for_each_run(sweep, patch, quantization, values, dense, table.dequantize);
        });
    });
}

void fake_quantize(const ConstMatrix& x, const Quantization& quantization, DType codes,
                   const Matrix& y, Executor* executor) {
    constexpr Check check("fake_quantize");
    check.input("x", x);
    check.codes("codes", codes);
    const Scratch memory(x.rows * x.cols);
    const Matrix middle(memory.as(), codes, x.rows, x.cols);
    quantize(x, quantization, middle, executor);
    dequantize(middle, quantization, y, executor);
}

void requantize(const ConstMatrix& codes, const Quantization& from, QuantParams to,
                const Matrix& out, Executor* executor) {
    constexpr Check check("requantize");
    check_pair(check, codes, out);
    check_integer_input(check, codes);
    check.codes("the output", out.dtype);
    const Index blocks = check_quantization(check, from, codes);
    check_quantization(check, per_tensor(to), out);
    if (out.empty()) return;

    // Dequantizing by the ratio of the scales gives values in units of the output's scale.
    std::vector<float> ratios(from.scales, from.scales + blocks);
    for (float& ratio : ratios) ratio = std::min(ratio / to.scale, FLT_MAX);
    const Quantization to_units{ratios.data(), from.zero_points, from.granularity};
    const float unit = 1;

    const QuantizeKernels& table = kernels().quantize;
    ConstMatrix source = codes;
    Matrix target = out;
    const Sweep sweep(source, target, from.granularity);
    sweep.run(sweep.team(executor), [&](const Patch& patch, int /*worker*/) {
        PatchBuffer in_and_out;
        PatchBuffer middle;
        const ConstMatrix values =
            read_patch(table, sweep, patch.of(source), source.dtype, in_and_out);
        const Matrix units = middle.as(DType::float32, values);
        for_each_run(sweep, patch, to_units, values, units, table.dequantize);
        in_and_out.write(table, patch.of(target), target.dtype, [&](const Matrix& dense) {
            const Index together = dense.row_stride == patch.cols ? patch.rows : 1;
            const Index count = together * patch.cols;
            for (Index row = 0; row < patch.rows; row += together)
                table.quantize({units.at(row, 0), dense.at(row, 0), count, count, &unit,
                                &to.zero_point, target.dtype});
        });
    });
}

void convert(const ConstMatrix& source, const Matrix& target, Executor* executor) {
    constexpr Check check("convert");
    check_pair(check, source, target);
    check.that(source.dtype == target.dtype || (is_float(source.dtype) && is_float(target.dtype)),
               "the types are ", name_of(source.dtype), " and ", name_of(target.dtype),
               "; expected two float types or the same type twice");
    if (source.empty()) return;

    const QuantizeKernels& table = kernels().quantize;
    ConstMatrix from = source;
    Matrix to = target;
    const Sweep sweep(from, to, Granularity::per_tensor());
    sweep.run(sweep.team(executor), [&](const Patch& patch, int /*worker*/) {
        copy_block(table, patch.of(from), patch.of(to));
    });
}

}  // namespace pestle
