// The tile for grouped weights.
//
// The weights are unsigned nibbles w and the inputs signed bytes a. With zw and za as the zero
// points, and s as a group's scale,
//     sum(s * (w - zw) * (a - za)) = s * (sum(w * a) - zw * sum(a)) - za * sum(s * (w - zw)).
// Integer sums cover one run of inputs, whose sum(a) follows the row's codes. They then join float
// totals, which start at the last term.
#pragma once

#include "gemm/group_terms.hpp"
#include "gemm/tile.hpp"

namespace pestle::PESTLE_ISA {

struct NibbleDot : DefaultTile {
    using Sum = I32;
    static constexpr int kUnitBytes = 4;
    static constexpr int kPhases = 2;
    static constexpr int kRowStepBytes = 9;  ///< With room for the sums.
    static constexpr DType kRowDType = DType::int8;
    static constexpr int kRows = kRegisters >= 16 ? 5 : 2;
    static constexpr int kTallest = kRows;

    PESTLE_INLINE static I32 weights(const std::byte* address, int phase) {
        return (phase == 0 ? load_i32(address) : shift_right<4>(load_i32(address))) &
               splat(0x0F0F0F0F);
    }
    PESTLE_INLINE static I32 input(const std::byte* address, Index phase) {
        return broadcast<std::int32_t>(address + 4 * phase);
    }

#if defined(PESTLE_HAS_DOT_U8S8) || defined(PESTLE_HAS_DOT_S8S8)
    static constexpr Index kLongestRun = kLargestGroup;
    PESTLE_INLINE static I32 accumulate(I32 sum, I32 input, I32 weights) {
#ifdef PESTLE_HAS_DOT_U8S8
        return dot_u8s8(sum, weights, input);
#else
        return dot_s8s8(sum, input, weights);
#endif
    }
    PESTLE_INLINE static I32 total(I32 sum) { return sum; }
#else
    /// Sixteen products fit 16 bits, which saves the instruction that widens each pair.
    static constexpr Index kLongestRun = 32;
    PESTLE_INLINE static I32 accumulate(I32 sum, I32 input, I32 weights) {
        return add_pairs(sum, pair_products(weights, input));
    }
    PESTLE_INLINE static I32 total(I32 sum) { return join_pairs(sum); }
#endif
};

/// Makes the integer sums of a strip's runs, one product at a time.
template <int kVectors>
struct PlainRuns {
    static constexpr Index kSteps = 1;  ///< In each call of `advance`.

    PESTLE_INLINE explicit PlainRuns(const Strip& /*strip*/) {}

    /// For run number `run`, whose sum of inputs lies at `input_sums` in the first row.
    template <int kRows>
    PESTLE_INLINE void start(Index /*run*/, const std::byte* /*input_sums*/, Index /*a_stride*/,
                             I32 (&sums)[kRows][kVectors]) const {
        for_each_sum<kRows, kVectors>([&](int i, int j)
                                          PESTLE_INLINE_LAMBDA { sums[i][j] = splat(0); });
    }

    template <int kRows>
    PESTLE_INLINE static void advance(const std::byte* a, Index a_stride, const std::byte* b,
                                      Index /*step_stride*/, I32 (&sums)[kRows][kVectors]) {
        unroll<NibbleDot::kPhases>([&](int phase) PESTLE_INLINE_LAMBDA {
            multiply_step<NibbleDot>(a, a_stride, b, phase, sums);
        });
    }
};

template <template <int> class Runs>
struct GroupedEnds {
    static constexpr TileOutput kOutput = TileOutput::floats;
    static constexpr bool kHasOwnLoop = true;

    template <int kRows, int kVectors>
    static void run(const Strip& strip) {
        const GroupTerms groups = strip.groups;
        const Index run_inputs = lesser(groups.size, NibbleDot::kLongestRun);
        const Index inputs = strip.steps * 8 / groups.planes;
        const Index a_stride = strip.a_stride;
        const Index step_stride = strip.step_stride;
        const auto ahead_step = static_cast<std::uintptr_t>(strip.ahead_step);
        std::uintptr_t ahead = strip.ahead;
        const Runs<kVectors> runs(strip);
        constexpr Index kSteps = Runs<kVectors>::kSteps;
        // In memory, since the integer sums fill the registers.
        const auto total_at = [&](Index i, Index j) PESTLE_INLINE_LAMBDA {
            return groups.totals + (i * kVectors + j) * kLanes;
        };

        for (Index row = 0; row < strip.rows; row += kRows) {
            const RowTerms* rows = strip.row_terms + row;
            for_each_sum<kRows, kVectors>([&](int i, Index j) PESTLE_INLINE_LAMBDA {
                store(total_at(i, j), to_float(splat(rows[i].zero_point)) *
                                          load_f32(strip.column_terms.negated_sums + j * kLanes));
            });
            const std::byte* a = strip.a + row * a_stride;
            const std::byte* b = strip.b;
            const std::byte* input_sums = a + inputs;
            for (Index first = 0, offset = 0; first < inputs;
                 first += groups.size, offset += groups.stride) {
                prefetch(groups.scales, offset + 8 * groups.stride);
                if constexpr (kVectors * kLanes > 32)
                    prefetch(groups.scales, offset + 8 * groups.stride + kCacheLine);
                // The high plane of 8-bit codes counts sixteenfold, and has no zero point.
                F32 scales[kVectors];
                F32 origins[kVectors];
                unroll<kVectors>([&](Index j) PESTLE_INLINE_LAMBDA {
                    scales[j] = group_scales(groups, offset, j * kLanes);
                    origins[j] = splat(0.0F) - group_zero_points(groups, offset, j * kLanes);
                });
                const std::byte* run_sums = input_sums;
                for (int plane = 0;;) {
                    input_sums = run_sums;
                    for (const std::byte *k = a + first, *end = k + groups.size; k != end;
                         input_sums += 4) {
                        I32 sums[kRows][kVectors];
                        runs.start((input_sums - a - inputs) / 4, input_sums, a_stride, sums);
                        for (const std::byte* stop = k + run_inputs; k != stop;
                             k += 8 * kSteps, b += kSteps * step_stride) {
                            unroll<kSteps>([&](Index step) PESTLE_INLINE_LAMBDA {
                                prefetch_weights<Index{kVectors} * kVectorBytes>(
                                    b + step * step_stride, ahead, ahead_step);
                            });
                            runs.advance(k, a_stride, b, step_stride, sums);
                        }
                        for_each_sum<kRows, kVectors>([&](Index i, int j) PESTLE_INLINE_LAMBDA {
                            const F32 sum =
                                multiply_add(broadcast<float>(input_sums + i * a_stride),
                                             origins[j], to_float(NibbleDot::total(sums[i][j])));
                            store(total_at(i, j),
                                  multiply_add(sum, scales[j], load_f32(total_at(i, j))));
                        });
                    }
                    if (++plane == groups.planes) break;
                    unroll<kVectors>([&](int j) PESTLE_INLINE_LAMBDA {
                        scales[j] = scales[j] * splat(16.0F);
                        origins[j] = splat(0.0F);
                    });
                }
            }
            store_float_tile<kRows, kVectors>(
                strip, row, [&](int i, Index j, F32 addend) PESTLE_INLINE_LAMBDA {
                    return multiply_add(
                        load_f32(total_at(i, j)),
                        splat(rows[i].scale) * load_f32(strip.column_terms.scales + j * kLanes),
                        addend);
                });
        }
    }
};

/// Makes the codes signed, pads them to whole groups, and appends the sum of each run.
inline void pack_grouped_rows(const CodeRows& given) {
    const CodeRows job = given;  // A copy that the stores below cannot alias.
    const Index padded = round_up(job.count, job.group_size);
    const Index run_inputs = lesser(job.group_size, NibbleDot::kLongestRun);
    for (Index row = 0; row < job.rows; ++row) {
        const std::byte* source = job.source + row * job.source_stride;
        std::byte* target = job.target + row * job.target_stride;
        for (Index k = 0; k < job.count; ++k) target[k] = source[k] ^ std::byte{0x80};
        for (Index k = job.count; k < padded; ++k) target[k] = std::byte{0};
        for (Index first = 0, run = 0; first < padded; first += run_inputs, ++run) {
            // Four 16-bit sums share a word, and the product adds them up.
            constexpr std::uint64_t kSigns = 0x8080808080808080;
            constexpr std::uint64_t kEvenBytes = 0x00FF00FF00FF00FF;
            std::uint64_t quarters = 0;
            for (Index k = 0; k < run_inputs / 8; ++k) {
                const std::uint64_t word = element<std::uint64_t>(target + first, k) ^ kSigns;
                quarters += (word & kEvenBytes) + (word >> 8 & kEvenBytes);
            }
            const auto sum = static_cast<Index>(quarters * 0x0001000100010001 >> 48);
            set_element(target + padded, run, static_cast<float>(sum - 128 * run_inputs));
        }
        job.terms[row].zero_point -= 128;
    }
}

}  // namespace pestle::PESTLE_ISA
