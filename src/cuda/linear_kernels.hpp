// Reading the weights of a linear layer, and writing its outputs.
#pragma once

#include "cuda/device.hpp"
#include "cuda/linear_jobs.hpp"
#include "simd/math.hpp"

namespace pestle::cuda {

/// A piece of one output's weights, without the scales of outputs and inputs.
template <Coding kCoding>
class WeightPiece {
public:
    static constexpr int kValues = values_in_piece(kCoding);
    static constexpr int kVectors = kValues / kLanes;

    PESTLE_INLINE void load(const LinearCall& call, Index output, Index input) {
        piece_ = load_piece<kBytes>(call.values + output * call.stride + input * kBytes / kValues,
                                    ceil_div((call.inputs - input) * kBytes, kValues));
        if constexpr (kCoding == Coding::int8) {
            origin_ = 128 + static_cast<float>(
                                call.zero_points != nullptr ? call.zero_points[output] : 0);
        } else if constexpr (kCoding > Coding::int8) {
            const Index group = input >> call.group_shift;
            scale_ = load_float(call.group_scales.first + output * call.group_scales.stride,
                                call.group_scales.type, group);
            origin_ = kCoding == Coding::groups4 ? 8 : 128;
            if (call.group_zero_points != nullptr)
                origin_ = static_cast<float>(static_cast<int>(
                    call.group_zero_points[output * call.group_zero_points_stride + group]));
        }
    }

    [[nodiscard]] PESTLE_INLINE F32 vector(int number) const {
        const auto& words = piece_.words;
        if constexpr (kCoding == Coding::float32) {
            return as_float({{words[0], words[1], words[2], words[3]}});
        } else if constexpr (kCoding == Coding::float16) {
            return Float16::decode({{words[2 * number], words[2 * number + 1]}});
        } else if constexpr (kCoding == Coding::bfloat16) {
            return BFloat16::decode({{words[2 * number], words[2 * number + 1]}});
        } else if constexpr (kCoding == Coding::float8) {
            return Float8E4M3::decode({{words[number]}});
        } else if constexpr (kCoding == Coding::int8) {
            return centred(widen_u8(I32{{words[number]}} ^ splat(kByteSigns)));
        } else if constexpr (kCoding == Coding::groups8) {
            return centred(widen_u8({{words[number]}})) * splat(scale_);
        } else {
            const std::uint32_t bits = words[number / 2] >> (number % 2 * 16);
            return centred(I32{{bits, bits >> 4, bits >> 8, bits >> 12}} & splat(15)) *
                   splat(scale_);
        }
    }

private:
    static constexpr int kBytes = kCoding == Coding::groups4 ? 8 : 16;

    /// A code in the low bits of 2^23 needs no conversion, which has an eighth of the throughput.
    [[nodiscard]] PESTLE_INLINE F32 centred(I32 codes) const {
        return as_float(codes | as_bits(splat(0x1p23F))) - splat(0x1p23F + origin_);
    }

    Piece<kBytes> piece_;
    float origin_ = 0;
    float scale_ = 1;
};

/// `sums` are a row's products with WeightPieces, and `projection` that with the common vector.
PESTLE_INLINE F32 scale_outputs(const LinearCall& call, Index output, F32 sums, float projection) {
    if (call.scales != nullptr) sums = sums * load_columns(call.scales, output, call.outputs);
    if (call.shares != nullptr)
        sums =
            multiply_add(splat(projection), load_columns(call.shares, output, call.outputs), sums);
    return sums;
}

PESTLE_INLINE void write_outputs(const LinearCall& call, Index row, Index output, F32 products) {
    const F32 x = products + load_columns(call.bias, 0, output, call.outputs) +
                  load_columns(call.residual, row, output, call.outputs);
    const int kind = call.activation;
    store_columns(call.y, row, output, call.outputs,
                  kind == 0   ? x
                  : kind == 1 ? relu(x)
                  : kind == 2 ? gelu(x)
                  : kind == 3 ? gelu_tanh(x)
                              : silu(x));
}

PESTLE_INLINE float add_products(F32 a, F32 b, float sum) {
    unroll<kLanes>([&](int n) PESTLE_INLINE_LAMBDA {
        sum = multiply_add(splat(a.lane[n]), splat(b.lane[n]), splat(sum)).lane[0];
    });
    return sum;
}

template <int kVariant>
PESTLE_INLINE void perform(const FewRowsJob& job) {
    using Weights = WeightPiece<static_cast<Coding>(kVariant % kCodings)>;
    constexpr int kRows = kVariant < kCodings ? 1 : FewRowsJob::kRows;
    const LinearCall& call = job.call;
    const Index first_row = layer() * kRows;
    share<kWarpThreads>(0, ceil_div(call.outputs, kLanes), [&](Index vector) PESTLE_INLINE_LAMBDA {
        const Index output = vector * kLanes;
        F32 sums[kRows] = {};
        float projections[kRows] = {};
        for (Index first = Index{Weights::kValues} * lane(); first < call.inputs;
             first += Index{Weights::kValues} * kWarpThreads) {
            // Outputs and rows past the end repeat the last one.
            Weights pieces[kLanes];
            unroll<kLanes>([&](int n) PESTLE_INLINE_LAMBDA {
                pieces[n].load(call, lesser(output + n, call.outputs - 1), first);
            });
            unroll<Weights::kVectors>([&](int v) PESTLE_INLINE_LAMBDA {
                const Index input = first + Index{v} * kLanes;
                const F32 input_scales = call.input_scales != nullptr
                                             ? load_columns(call.input_scales, input, call.inputs)
                                             : splat(1.0F);
                const F32 common = call.common != nullptr
                                       ? load_columns(call.common, input, call.inputs)
                                       : splat(0.0F);
                F32 weights[kLanes];
                unroll<kLanes>([&](int n)
                                   PESTLE_INLINE_LAMBDA { weights[n] = pieces[n].vector(v); });
                unroll<kRows>([&](int i) PESTLE_INLINE_LAMBDA {
                    const F32 x = load_columns(call.x, lesser(first_row + i, call.rows - 1), input,
                                               call.inputs);
                    projections[i] = add_products(x, common, projections[i]);
                    unroll<kLanes>([&](int n) PESTLE_INLINE_LAMBDA {
                        sums[i].lane[n] =
                            add_products(x * input_scales, weights[n], sums[i].lane[n]);
                    });
                });
            });
        }
        F32 own{};
        float projection = 0;
        unroll<kRows>([&](int i) PESTLE_INLINE_LAMBDA {
            unroll<kLanes>([&](int n) PESTLE_INLINE_LAMBDA {
                sums[i].lane[n] = sum_of_warp(sums[i].lane[n]);
            });
            projections[i] = sum_of_warp(projections[i]);
            if (lane() != i) return;
            own = sums[i];
            projection = projections[i];
        });
        if (lane() < kRows && first_row + lane() < call.rows)
            write_outputs(call, first_row + lane(), output,
                          scale_outputs(call, output, own, projection));
    });
}

template <int kVariant>
PESTLE_INLINE void perform(const ExpandJob& job) {
    const LinearCall& call = job.call;
    if constexpr (kVariant == kCodings) {
        share_matrix(
            round_up(call.outputs, kByteBlock), ceil_div(call.inputs, kByteBlock),
            [&](Index output, Index block) PESTLE_INLINE_LAMBDA {
                const Index input = block * kByteBlock;
                store_piece(job.target.first + output * job.target.stride + input,
                            output < call.outputs
                                ? load_piece<kByteBlock>(call.values + output * call.stride + input,
                                                         call.inputs - input)
                                : Piece<kByteBlock>{});
            });
    } else {
        using Weights = WeightPiece<static_cast<Coding>(kVariant)>;
        share_matrix(call.outputs, ceil_div(call.inputs, Weights::kValues),
                     [&](Index output, Index number) PESTLE_INLINE_LAMBDA {
                         Weights piece;
                         piece.load(call, output, number * Weights::kValues);
                         unroll<Weights::kVectors>([&](int v) PESTLE_INLINE_LAMBDA {
                             const Index input = number * Weights::kValues + Index{v} * kLanes;
                             F32 weights = piece.vector(v);
                             if (call.scales != nullptr)
                                 weights = weights * splat(call.scales[output]);
                             if (call.input_scales != nullptr)
                                 weights =
                                     weights * load_columns(call.input_scales, input, call.inputs);
                             if (call.shares != nullptr)
                                 weights = multiply_add(
                                     splat(call.shares[output]),
                                     load_columns(call.common, input, call.inputs), weights);
                             store_columns(job.target, output, input, call.inputs, weights);
                         });
                     });
    }
}

/// A row's products with a vector of int8 outputs, from its codes' sums and from its outliers.
PESTLE_INLINE F32 restore_products(const LinearCall& call, const InputTerms& terms, Index output,
                                   I32 sums, I32 weight_sums) {
    F32 products;
    unroll<kLanes>([&](int n) PESTLE_INLINE_LAMBDA {
        const Index own = lesser(output + n, call.outputs - 1);
        const Index zero_point = call.zero_points != nullptr ? call.zero_points[own] : 0;
        const Index sum = signed_lane(sums, n) -
                          Index{terms.zero_point} * signed_lane(weight_sums, n) -
                          zero_point * terms.sum;
        float product = static_cast<float>(sum) * terms.scale;
        for (int number = 0; number < terms.outlier_count; ++number) {
            const auto [input, excess] = terms.outliers[number];
            product +=
                excess *
                static_cast<float>(
                    static_cast<std::int8_t>(call.values[own * call.stride + input]) - zero_point);
        }
        products.lane[n] = product;
    });
    return products;
}

template <int kFactors>
PESTLE_INLINE void perform(const FinishJob& job) {
    const LinearCall& call = job.call;
    share_vectors(call.rows, call.outputs, [&](Index row, Index output) PESTLE_INLINE_LAMBDA {
        const auto sums = [&](Index own) PESTLE_INLINE_LAMBDA {
            return load_i32(load_aligned<kVectorBytes>(
                                job.sums + 4 * (own * round_up(call.outputs, kByteBlock) + output))
                                .bytes());
        };
        if constexpr (kFactors == FinishJob::kReal) {
            write_outputs(call, row, output, as_float(sums(row)));
        } else {
            const InputTerms& terms = job.terms[row];
            const F32 products =
                kFactors == FinishJob::kInt8
                    ? restore_products(call, terms, output, sums(row), sums(call.rows))
                    : as_float(sums(row)) * splat(terms.scale);
            write_outputs(call, row, output,
                          scale_outputs(call, output, products, terms.projection));
        }
    });
}

}  // namespace pestle::cuda
