// The passes that turn weights into int8 panels. Compiled once for each instruction set.
// None depends on the order of a float sum across lanes, so every CPU makes the same bytes.
#include "gemm/tile.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle::PESTLE_ISA {
namespace {

void interleave_codes(const std::byte* source, Index source_stride, Index depth, Index columns,
                      std::int32_t pad, std::byte* panel, Index step_stride) {
    for (Index k = 0; k < depth; k += 4, panel += step_stride) {
        for_each_vector(0, columns, [&](Index column, auto lanes) PESTLE_INLINE_LAMBDA {
            I32 parts[4];
            unroll<4>([&](int i) PESTLE_INLINE_LAMBDA {
                const std::byte* codes = source + (k + i) * source_stride + column;
                parts[i] = k + i < depth ? widen<1>(load_elements<1>(codes, lanes)) : splat(pad);
            });
            store(panel + 4 * column, interleave(parts));
        });
    }
}

void sum_group(std::byte* group, Index step_stride, Index steps, bool is_signed,
               std::int32_t* negated_sums) {
    const I32 signs = splat(kByteSigns);
    for (Index column = 0; column < kGroupColumns; column += kLanes) {
        I32 sum = splat(0);
        for (Index step = 0; step < steps; ++step) {
            std::byte* units = group + step * step_stride + 4 * column;
            const I32 codes = load_i32(units);
            if (!is_signed) store(units, codes ^ signs);
            sum = sum + sum_of_bytes(is_signed ? codes ^ signs : codes);
        }
        store(negated_sums + column, splat(static_cast<std::int32_t>(steps) * 4 * 128) - sum);
    }
}

float balance_row(const void* row, const float* common, const float* factors, Index count,
                  float* target) {
    I32 peak = splat(0);
    for_each_vector(0, count, [&](Index k, auto lanes) PESTLE_INLINE_LAMBDA {
        F32 value = load_floats(row, k, lanes);
        if (common != nullptr) value = value - load_floats(common, k, lanes);
        if (factors != nullptr) value = value * load_floats(factors, k, lanes);
        store_floats(target, k, value, lanes);
        peak = max(peak, magnitude_bits(value));
    });
    return first_lane(as_float(max_of_lanes(peak)));
}

void tally_row(const float* row, float factor, Index count, const ColumnTally& given) {
    const ColumnTally tally = given;  // A copy that the stores below cannot alias.
    for_each_vector(0, count, [&](Index k, auto lanes) PESTLE_INLINE_LAMBDA {
        const F32 value = load_floats(row, k, lanes) * splat(factor);
        const F32 magnitude = as_float(magnitude_bits(value));
        store_floats(tally.sums, k, load_floats(tally.sums, k, lanes) + value, lanes);
        store_floats(tally.squares, k, load_floats(tally.squares, k, lanes) + value * value, lanes);
        store_floats(tally.peaks, k, max(load_floats(tally.peaks, k, lanes), magnitude), lanes);
    });
}

}  // namespace

void install_packing_kernels(KernelTable& table) {
    GemmKernels& kernels = table.gemm;
    kernels.interleave_codes = interleave_codes;
    kernels.sum_group = sum_group;
    kernels.balance_row = balance_row;
    kernels.tally_row = tally_row;
}

}  // namespace pestle::PESTLE_ISA
