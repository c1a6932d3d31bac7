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

/// Tries several steps between the codes, and keeps the one whose best scale errs least. Each lane
/// has an output, and nothing is fused, so every CPU chooses alike.
PESTLE_INLINE void fit_columns(const GroupFit& fit, Index column) {
    constexpr int kTrials = 16;
    const F32 factor = load_f32(fit.factors + column);
    const auto weight = [&](Index k) PESTLE_INLINE_LAMBDA {
        return load_f32(fit.weights + k * kGroupColumns + column) * factor;
    };
    const auto rounded = [](F32 value, F32 low, F32 high) PESTLE_INLINE_LAMBDA {
        return to_float(round_to_int(min(max(value, low), high)));
    };
    const auto choose = [](Mask mask, F32 yes, F32 no) PESTLE_INLINE_LAMBDA {
        return as_float(select(mask, as_bits(yes), as_bits(no)));
    };
    const auto inverse_of = [&](F32 value) PESTLE_INLINE_LAMBDA {
        return choose(magnitude_bits(value) > as_bits(splat(0x1p-30F)), splat(1.0F) / value,
                      splat(0.0F));
    };
    const F32 zero = splat(0.0F);
    F32 low = zero;
    F32 high = zero;
    for (Index k = 0; k < fit.count; ++k) {
        low = min(low, weight(k));
        high = max(high, weight(k));
    }
    // Without zero points the scale takes the sign that gives the peak the longer side of the
    // codes.
    const F32 span =
        fit.has_zero_points
            ? (high - low) * splat(1.0F / 15)
            : choose(magnitude_bits(low) > magnitude_bits(high), low, high) * splat(-1.0F / 8);
    F32 best_gain = zero;
    F32 scale = zero;
    F32 zero_point = splat(8.0F);
    for (int trial = 0; trial < kTrials; ++trial) {
        const F32 inverse = inverse_of(span) * splat(1 + static_cast<float>(trial - 5) * 0.03F);
        const F32 origin =
            fit.has_zero_points
                ? rounded(splat(7.5F) - (low + high) * splat(0.5F) * inverse, zero, splat(15.0F))
                : splat(8.0F);
        F32 products = zero;
        F32 squares = zero;
        for (Index k = 0; k < fit.count; ++k) {
            const F32 code = rounded(weight(k) * inverse, zero - origin, splat(15.0F) - origin);
            products = products + code * weight(k);
            squares = squares + code * code;
        }
        const F32 own_scale = products * inverse_of(squares);
        const Mask is_better = magnitude_bits(own_scale * products) > as_bits(best_gain);
        best_gain = choose(is_better, own_scale * products, best_gain);
        scale = choose(is_better, own_scale, scale);
        zero_point = choose(is_better, origin, zero_point);
    }

    scale = widen_f16(narrow_f16(scale));
    const F32 inverse = inverse_of(scale);
    const auto store_codes = [&](std::uint8_t* target, F32 codes) PESTLE_INLINE_LAMBDA {
        store_elements<1>(target + column, narrow<1>(round_to_int(codes)), Whole{});
    };
    for (Index k = 0; k < fit.count; ++k) {
        store_codes(fit.codes + k * kGroupColumns,
                    rounded(weight(k) * inverse, zero - zero_point, splat(15.0F) - zero_point) +
                        zero_point);
    }
    store_codes(fit.zero_points, zero_point);
    store(fit.scales + column, scale);
}

void fit_group(const GroupFit& given) {
    const GroupFit fit = given;
    for (Index column = 0; column < kGroupColumns; column += kLanes) fit_columns(fit, column);
}

}  // namespace

void install_packing_kernels(KernelTable& table) {
    GemmKernels& kernels = table.gemm;
    kernels.interleave_codes = interleave_codes;
    kernels.sum_group = sum_group;
    kernels.balance_row = balance_row;
    kernels.tally_row = tally_row;
    table.gemm.fit_group = fit_group;
}

}  // namespace pestle::PESTLE_ISA
