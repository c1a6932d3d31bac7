// The passes over a strip that come before and after its tiles.
// Compiled once for each instruction set.
#include <cmath>

#include "gemm/group_terms.hpp"
#include "gemm/tile.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle::PESTLE_ISA {
namespace {

/// Seeds `kVectors` vectors of each row, from `first` on.
template <int kVectors>
PESTLE_INLINE void seed_columns(const Strip& strip, const Seed& seed, Index first) {
    const ColumnTerms& terms = strip.column_terms;
    const auto each = [first](const auto& body) PESTLE_INLINE_LAMBDA {
        unroll<kVectors>([&](Index j) PESTLE_INLINE_LAMBDA { body(j, first + j * kLanes); });
    };
    for (Index row = 0; row < strip.rows; ++row) {
        F32 values[kVectors];
        each([&](Index j, Index column)
                 PESTLE_INLINE_LAMBDA { values[j] = load_f32(seed.bias + column); });
        if (seed.earlier.first != nullptr) {
            const float* earlier = seed.earlier.first + row * seed.earlier.stride;
            each([&](Index j, Index column)
                     PESTLE_INLINE_LAMBDA { values[j] = values[j] + load_f32(earlier + column); });
        }
        if (seed.shares != nullptr) {
            const F32 projection = splat(strip.row_terms[row].projection);
            each([&](Index j, Index column) PESTLE_INLINE_LAMBDA {
                values[j] = multiply_add(projection, load_f32(seed.shares + column), values[j]);
            });
        }
        const Index outliers = seed.outliers != nullptr ? strip.row_terms[row].outliers : 0;
        for (Index n = 0; n < outliers; ++n) {
            const auto [k, excess] = seed.outliers[row * kMaxOutliers + n];
            if (strip.groups.size != 0) {
                each([&, input = k, factor = splat(excess)](Index j, Index column)
                         PESTLE_INLINE_LAMBDA {
                             values[j] = multiply_add(factor,
                                                      grouped_weights(strip, input, column) *
                                                          load_f32(terms.scales + column),
                                                      values[j]);
                         });
                continue;
            }
            const std::byte* step = strip.b + (k >> 2) * strip.step_stride;
            each([&, to_top_byte = 24 - 8 * (k & 3), factor = splat(excess)](
                     Index j, Index column) PESTLE_INLINE_LAMBDA {
                I32 codes =
                    shift_right_signed<24>(shift_left(load_i32(step + 4 * column), to_top_byte));
                if (terms.zero_points != nullptr)
                    codes = codes - load_i32(terms.zero_points + column);
                values[j] = multiply_add(factor, to_float(codes) * load_f32(terms.scales + column),
                                         values[j]);
            });
        }
        float* target = seed.target + row * seed.target_stride;
        each([&](Index j, Index column)
                 PESTLE_INLINE_LAMBDA { store(target + column, values[j]); });
    }
}

void seed_strip(const Strip& given_strip, const Seed& given_seed) {
    const Strip strip = given_strip;  // Copies that the stores cannot alias.
    const Seed seed = given_seed;
    constexpr int kWidest = kRegisters >= 32 ? 4 : 2;
    Index column = 0;
    for (; column + Index{kWidest} * kLanes <= strip.columns; column += Index{kWidest} * kLanes)
        seed_columns<kWidest>(strip, seed, column);
    for (; column < strip.columns; column += kLanes) seed_columns<1>(strip, seed, column);
}

void seed_sums(const Strip& given, Addend<std::int32_t> earlier, std::int32_t* target) {
    const Strip strip = given;  // A copy that the stores below cannot alias.
    const ColumnTerms& terms = strip.column_terms;
    for (Index column = 0; column < strip.columns; column += kLanes) {
        const I32 negated_sums = load_i32(terms.negated_sums + column);
        const I32 zero_points =
            terms.zero_points != nullptr ? load_i32(terms.zero_points + column) : splat(0);
        for (Index row = 0; row < strip.rows; ++row) {
            const RowTerms& own = strip.row_terms[row];
            store(target + row * kPanelColumns + column,
                  splat(own.zero_point) * negated_sums + splat(own.negated_sum) * zero_points +
                      load_i32(earlier.first + row * earlier.stride + column));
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

/// The sum of `term(values)` over a row. Lanes past its end are zero in `term`'s result.
template <class Term>
PESTLE_INLINE F32 sum_row(const float* values, Index count, const Term& term) {
    F32 sums[4] = {splat(0.0F), splat(0.0F), splat(0.0F), splat(0.0F)};
    Index k = 0;
    for (; k + kVectorBytes <= count; k += kVectorBytes) {
        unroll<4>([&](Index j) PESTLE_INLINE_LAMBDA {
            sums[j] = sums[j] + term(load_f32(values + k + j * kLanes));
        });
    }
    for_each_vector(k, count, [&](Index at, auto lanes) PESTLE_INLINE_LAMBDA {
        sums[0] = sums[0] + as_float(fill_rest(as_bits(term(load_floats(values, at, lanes))), lanes,
                                               splat(0)));
    });
    return sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

void normalize(const NormTerms& given, const float* values, Index count, float* normalized) {
    const NormTerms norm = given;
    const F32 share = splat(1.0F / static_cast<float>(count));
    const F32 mean =
        norm.is_centred
            ? sum_row(values, count, [](F32 x) PESTLE_INLINE_LAMBDA { return x; }) * share
            : splat(0.0F);
    const F32 variance =
        sum_row(values, count,
                [&](F32 x) PESTLE_INLINE_LAMBDA { return (x - mean) * (x - mean); }) *
        share;
    const F32 factor =
        splat(static_cast<float>(1 / std::sqrt(double{first_lane(variance)} + norm.epsilon)));
    for_each_vector(0, count, [&](Index k, auto lanes) PESTLE_INLINE_LAMBDA {
        F32 value = (load_floats(values, k, lanes) - mean) * factor;
        if (norm.weight != nullptr) value = value * load_floats(norm.weight, k, lanes);
        if (norm.bias != nullptr) value = value + load_floats(norm.bias, k, lanes);
        store_floats(normalized, k, value, lanes);
    });
}

bool requantization(const float* weight_scales, const float* bias, Index columns,
                    const LinearOptions& options, float largest_sum, float* scales, float* addend) {
    const F32 input_scale = splat(options.input.scale);
    const F32 output_scale = splat(options.output.scale);
    I32 largest = splat(0);
    for_each_vector(0, columns, [&](Index column, auto lanes) PESTLE_INLINE_LAMBDA {
        const F32 sum_scale = input_scale * load_f32(weight_scales + column);
        const F32 scale = sum_scale / output_scale;
        const F32 shift = load_f32(bias + column) / sum_scale;
        store(scales + column, scale);
        store(addend + column, shift);
        float reach[kLanes];  // Read back without the padding.
        store(reach, (as_float(magnitude_bits(shift)) + splat(largest_sum)) * scale);
        largest = max(largest, magnitude_bits(load_floats(reach, 0, lanes)));
    });
    return lanes_of(largest > as_bits(splat(0x1.fp30F))) == 0;
}

}  // namespace

void install_strip_kernels(KernelTable& table) {
    GemmKernels& kernels = table.gemm;
    kernels.normalize = normalize;
    kernels.seed = seed_strip;
    kernels.seed_sums = seed_sums;
    kernels.activate[static_cast<int>(Activation::gelu)] = activate<Activation::gelu>;
    kernels.activate[static_cast<int>(Activation::gelu_tanh)] = activate<Activation::gelu_tanh>;
    kernels.activate[static_cast<int>(Activation::silu)] = activate<Activation::silu>;
    kernels.requantization = requantization;
}

}  // namespace pestle::PESTLE_ISA
