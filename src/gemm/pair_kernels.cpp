// Tiles for int7 and int4 that pass the peak of the dot instruction, for cores whose other vector
// pipes would be idle.
//
// Winograd's identity gives two products for one multiplication and two additions:
//     f(a, b) = (a0 + b1) * (a1 + b0)
//     a0 * b0 + a1 * b1 = f(a, b) - f(a, 0) - f(0, b) + f(0, 0)
// It still holds when a0 and a1 are shifted by constants, here so that one sum is an unsigned byte
// and the other a signed one. f(a, 0) is summed when a row is packed, and f(0, b) once for each
// strip. Pairs alternate with plain products, which loads all four pipes evenly.
#include "gemm/grouped_tile.hpp"
#include "gemm/int8_ends.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle::PESTLE_ISA {
namespace {

/// 20 sums, eight vectors of weights, two of inputs and two of their sums fill the registers.
template <class Dot>
struct Paired : Dot {
    static constexpr int kRows = 5;
    static constexpr int kTallest = kRows;
    static constexpr DType kRowDType = DType::int8;
};

PESTLE_INLINE I32 add_pair(I32 sum, I32 a0, I32 a1, I32 b0, I32 b1) {
    return dot_u8s8(sum, add_bytes(a0, b1), add_bytes(a1, b0));
}

/// `weights(j, 0)` and `weights(j, 1)` meet the two words at `a`.
template <int kRows, int kVectors, class Weights>
PESTLE_INLINE void multiply_pair(const std::byte* a, Index a_stride, const Weights& weights,
                                 I32 (&sums)[kRows][kVectors]) {
    I32 b[kVectors][2];
    unroll<2 * kVectors>([&](int n)
                             PESTLE_INLINE_LAMBDA { b[n / 2][n % 2] = weights(n / 2, n % 2); });
    unroll<kRows>([&](Index i) PESTLE_INLINE_LAMBDA {
        const I32 a0 = broadcast<std::int32_t>(a + i * a_stride);
        const I32 a1 = broadcast<std::int32_t>(a + i * a_stride + 4);
        unroll<kVectors>([&](int j) PESTLE_INLINE_LAMBDA {
            sums[i][j] = add_pair(sums[i][j], a0, a1, b[j][0], b[j][1]);
        });
    });
}

// int7 takes its steps in threes: a pair, with inputs shifted by 64 and -64, and a plain one.
constexpr std::int32_t kUp = 0x40404040;
constexpr std::int32_t kDown = ~0x3F3F3F3F;

struct SevenBitEnds {
    static constexpr TileOutput kOutput = TileOutput::floats;
    static constexpr bool kHasOwnLoop = true;

    template <int kRows, int kVectors>
    static void run(const Strip& strip) {
        const Index a_stride = strip.a_stride;
        const Index step_stride = strip.step_stride;
        const std::byte* const paired_end = strip.b + strip.steps / 3 * 3 * step_stride;
        const std::byte* const end = strip.b + strip.steps * step_stride;
        const auto ahead_step = static_cast<std::uintptr_t>(strip.ahead_step);
        std::uintptr_t ahead = strip.ahead;

        I32 column_terms[kVectors];
        unroll<kVectors>([&](int j) PESTLE_INLINE_LAMBDA { column_terms[j] = splat(0); });
        for (const std::byte* b = strip.b; b != paired_end; b += 3 * step_stride) {
            unroll<kVectors>([&](Index j) PESTLE_INLINE_LAMBDA {
                column_terms[j] = add_pair(column_terms[j], splat(kUp), splat(kDown),
                                           load_i32(b + j * kVectorBytes),
                                           load_i32(b + step_stride + j * kVectorBytes));
            });
        }

        for (Index row = 0; row < strip.rows; row += kRows) {
            I32 sums[kRows][kVectors];
            ScaledEnds::start(strip, row, sums);
            for_each_sum<kRows, kVectors>([&](int i, int j) PESTLE_INLINE_LAMBDA {
                sums[i][j] = sums[i][j] + splat(strip.row_terms[row + i].offset) - column_terms[j];
            });
            const std::byte* a = strip.a + row * a_stride;
            const std::byte* b = strip.b;
            for (; b != paired_end; b += 3 * step_stride, a += 12) {
                unroll<3>([&](Index step) PESTLE_INLINE_LAMBDA {
                    prefetch_weights<Index{kVectors} * kVectorBytes>(b + step * step_stride, ahead,
                                                                     ahead_step);
                });
                multiply_pair(
                    a, a_stride,
                    [&](Index j, Index step) PESTLE_INLINE_LAMBDA {
                        return load_i32(b + step * step_stride + j * kVectorBytes);
                    },
                    sums);
                multiply_step<Int8Dot>(a + 8, a_stride, b + 2 * step_stride, 0, sums);
            }
            for (; b != end; b += step_stride, a += 4)
                multiply_step<Int8Dot>(a, a_stride, b, 0, sums);
            ScaledEnds::finish(strip, row, sums);
        }
    }
};

void pack_seven_bit_rows(const CodeRows& given) {
    static constexpr std::int32_t kShifts[] = {kUp, kDown, 0, kUp, kDown, 0, kUp, kDown, 0,
                                               kUp, kDown, 0, kUp, kDown, 0, kUp, kDown, 0};
    static_assert(sizeof kShifts >= kVectorBytes + 8);
    const CodeRows job = given;  // A copy that the stores below cannot alias.
    const auto pairs = static_cast<std::int32_t>(ceil_div(job.count, 4) / 3);
    for (Index row = 0; row < job.rows; ++row) {
        const std::byte* source = job.source + row * job.source_stride;
        const auto codes_at = [&](Index k) PESTLE_INLINE_LAMBDA {
            const Index first = lesser(k, job.count);
            return load_first(source + first, lesser(job.count - first, kVectorBytes));
        };
        I32 terms = splat(0);
        for (std::int32_t step = 0; Index{4} * step < job.count; step += kLanes) {
            const Index k = Index{4} * step;
            const I32 shifts = select(splat(3 * pairs - step) > lane_numbers(),
                                      load_i32(kShifts + step % 3), splat(0));
            const I32 shifted = add_bytes(codes_at(k), shifts);
            store(job.target + row * job.target_stride + k, shifted);
            terms = dot_u8s8(terms, select(shifts > splat(0), shifted, splat(0)),
                             add_bytes(codes_at(k + 4), splat(kDown)));
        }
        job.terms[row].offset = 4 * pairs * 64 * -64 - first_lane(sum_of_lanes(terms));
    }
}

/// int4 takes its steps in twos. The halves of the first are a pair, whose first input is shifted
/// by 128. A row's term for each run follows the sums of its runs.
template <int kVectors>
class PairedRuns {
public:
    static constexpr Index kSteps = 2;

    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the strip's runs are filled.
    PESTLE_INLINE explicit PairedRuns(const Strip& strip)
        : runs_(strip.steps * 8 / strip.groups.size) {
        const std::byte* b = strip.b;
        for (Index run = 0; run < runs_; ++run) {
            I32 terms[kVectors];
            unroll<kVectors>([&](int j) PESTLE_INLINE_LAMBDA { terms[j] = splat(0); });
            for (Index k = 0; k < strip.groups.size;
                 k += 8 * kSteps, b += kSteps * strip.step_stride) {
                unroll<kVectors>([&](Index j) PESTLE_INLINE_LAMBDA {
                    terms[j] = add_pair(terms[j], splat(kByteSigns), splat(0), nibbles(b, j, 0),
                                        nibbles(b, j, 1));
                });
            }
            unroll<kVectors>([&](int j)
                                 PESTLE_INLINE_LAMBDA { store(column_terms_[run][j], terms[j]); });
        }
    }

    template <int kRows>
    PESTLE_INLINE void start(Index run, const std::byte* input_sums, Index a_stride,
                             I32 (&sums)[kRows][kVectors]) const {
        for_each_sum<kRows, kVectors>([&](Index i, int j) PESTLE_INLINE_LAMBDA {
            sums[i][j] = broadcast<std::int32_t>(input_sums + i * a_stride + 4 * runs_) -
                         load_i32(column_terms_[run][j]);
        });
    }

    template <int kRows>
    PESTLE_INLINE static void advance(const std::byte* a, Index a_stride, const std::byte* b,
                                      Index step_stride, I32 (&sums)[kRows][kVectors]) {
        multiply_pair(
            a, a_stride,
            [&](Index j, int phase) PESTLE_INLINE_LAMBDA { return nibbles(b, j, phase); }, sums);
        PlainRuns<kVectors>::advance(a + 8, a_stride, b + step_stride, step_stride, sums);
    }

private:
    PESTLE_INLINE static I32 nibbles(const std::byte* step, Index vector, int phase) {
        return NibbleDot::weights(step + vector * kVectorBytes, phase);
    }

    alignas(kCacheLine) std::int32_t
        column_terms_[kLongestCodeBlock / kSmallestPairedGroup][kVectors][kLanes];
    Index runs_;
};

void pack_four_bit_rows(const CodeRows& given) {
    static_assert(kSmallestPairedGroup % kVectorBytes == 0);
    pack_grouped_rows(given);
    const CodeRows job = given;  // A copy that the stores below cannot alias.
    const Index runs = ceil_div(job.count, job.group_size);
    const Mask is_first = splat(1) > (lane_numbers() & splat(3));
    for (Index row = 0; row < job.rows; ++row) {
        std::byte* codes = job.target + row * job.target_stride;
        std::byte* row_terms = codes + runs * (job.group_size + 4);
        for (Index run = 0; run < runs; ++run) {
            I32 terms = splat(0);
            for (const std::byte* end = codes + job.group_size; codes != end;
                 codes += kVectorBytes) {
                const I32 shifted = load_i32(codes) ^ select(is_first, splat(kByteSigns), splat(0));
                store(codes, shifted);
                terms =
                    dot_u8s8(terms, select(is_first, shifted, splat(0)), swap_lanes<1>(shifted));
            }
            set_element(row_terms, run, -first_lane(sum_of_lanes(terms)));
        }
    }
}

}  // namespace

void install_pair_kernels(KernelTable& table) {
    Product& seven_bits = table.gemm.paired[static_cast<int>(Format::int7)];
    install_product<Paired<Int8Dot>, SevenBitEnds>(seven_bits);
    seven_bits.pack_rows = pack_seven_bit_rows;
    Product& four_bits = table.gemm.paired[static_cast<int>(Format::int4)];
    install_product<Paired<NibbleDot>, GroupedEnds<PairedRuns>>(four_bits);
    four_bits.pack_rows = pack_four_bit_rows;
}

}  // namespace pestle::PESTLE_ISA
