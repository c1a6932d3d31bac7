// The passes over a strip that come before and after its tiles.
// Compiled once for each instruction set.
#include "gemm/tile.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle::PESTLE_ISA {
namespace {

void seed_strip(const Strip& given_strip, const Seed& given_seed) {
    const Strip strip = given_strip;  // Copies that the stores below cannot alias.
    const Seed seed = given_seed;
    const ColumnTerms& terms = strip.column_terms;
    for (Index row = 0; row < strip.rows; ++row) {
        float* target = seed.target + row * seed.target_stride;
        for (Index column = 0; column < strip.columns; column += kLanes) {
            F32 value = load_f32(seed.bias + column);
            if (seed.earlier.first != nullptr) {
                value = value + load_f32(seed.earlier.first + row * seed.earlier.stride + column);
            }
            if (seed.shares != nullptr) {
                const F32 projection = splat(strip.row_terms[row].projection);
                value = multiply_add(projection, load_f32(seed.shares + column), value);
            }
            store(target + column, value);
        }
        if (seed.outliers == nullptr) continue;
        const Outlier* first = seed.outliers + row * kMaxOutliers;
        for (const Outlier* outlier = first; outlier < first + strip.row_terms[row].outliers;
             ++outlier) {
            const std::byte* step = strip.b + (outlier->k >> 2) * kInt8StepBytes;
            const int to_top_byte = 24 - 8 * (outlier->k & 3);
            const F32 excess = splat(outlier->excess);
            for (Index column = 0; column < strip.columns; column += kLanes) {
                const I32 units = load_i32(step + column_offset(column, strip.panel_stride));
                I32 codes = shift_right_signed<24>(shift_left(units, to_top_byte));
                if (terms.zero_points != nullptr)
                    codes = codes - load_i32(terms.zero_points + column);
                const F32 weights = to_float(codes) * load_f32(terms.scales + column);
                store(target + column, multiply_add(excess, weights, load_f32(target + column)));
            }
        }
    }
}

template <Activation kActivation>
void activate(std::byte* values, Index stride, Index rows, Index columns) {
    for (Index row = 0; row < rows; ++row, values += stride) {
        for_each_vector(0, columns, [&](Index column, auto lanes) PESTLE_INLINE_LAMBDA {
            F32 value = load_floats(values, column, lanes);
            if constexpr (kActivation == Activation::gelu) value = gelu(value);
            if constexpr (kActivation == Activation::gelu_tanh) value = gelu_tanh(value);
            if constexpr (kActivation == Activation::silu) value = silu(value);
            store_floats(values, column, value, lanes);
        });
    }
}

bool requantization(const float* weight_scales, const float* bias, Index columns, float input_scale,
                    float output_scale, float* scales, float* addend) {
    std::uint32_t invalid = 0;
    for (Index column = 0; column < columns; column += kLanes) {
        const F32 sum_scale = splat(input_scale) * load_f32(weight_scales + column);
        const F32 scale = sum_scale / splat(output_scale);
        const F32 shift = load_f32(bias + column) / sum_scale;
        store(scales + column, scale);
        store(addend + column, shift);
        // The two ways to NaN: a sum of 0 times an infinite scale, and the shift times the scale.
        invalid |= lanes_of(is_nan(splat(0.0F) * scale + shift * scale));
    }
    return invalid == 0;
}

}  // namespace

void install_strip_kernels(KernelTable& table) {
    GemmKernels& kernels = table.gemm;
    kernels.seed = seed_strip;
    kernels.activate[static_cast<int>(Activation::gelu)] = activate<Activation::gelu>;
    kernels.activate[static_cast<int>(Activation::gelu_tanh)] = activate<Activation::gelu_tanh>;
    kernels.activate[static_cast<int>(Activation::silu)] = activate<Activation::silu>;
    kernels.requantization = requantization;
}

}  // namespace pestle::PESTLE_ISA
