// Tiles for int8 and int7 weights. Compiled once for each instruction set.
#include "gemm/int8_ends.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle::PESTLE_ISA {
namespace {

struct SumEnds : IntegerStart<true> {
    static constexpr TileOutput kOutput = TileOutput::sums;

    template <int kRows, int kVectors>
    PESTLE_INLINE static void finish(const Strip& strip, Index row,
                                     const I32 (&sums)[kRows][kVectors]) {
        const Index stride = strip.out_stride;
        const Index bytes = 4 * strip.columns;
        std::byte* out = strip.out + row * stride;
        unroll<kRows>([&](int i)
                          PESTLE_INLINE_LAMBDA { store_row(out + i * stride, sums[i], bytes); });
    }
};

/// Brings quarter number `quarter` of a vector, and the next one if it is even, to the front.
PESTLE_INLINE I32 quarter_down(I32 value, int quarter) {
    if (quarter >= 2) value = swap_lanes<kLanes / 2>(value);
    return quarter % 2 != 0 ? swap_lanes<kLanes / 4>(value) : value;
}

/// Writes `bytes` bytes, which are usually all `kBytes`.
template <int kBytes>
PESTLE_INLINE void store_up_to(std::byte* target, I32 value, Index bytes) {
    if (bytes == kBytes) return store_bytes<kBytes>(target, value);
    store_first(target, value, bytes);
}

struct RequantizedEnds : IntegerStart<true> {
    static constexpr TileOutput kOutput = TileOutput::requantized;

    template <int kRows, int kVectors>
    PESTLE_INLINE static void finish(const Strip& strip, Index row,
                                     const I32 (&sums)[kRows][kVectors]) {
        // Four vectors of sums make one of codes, which in a narrow tile holds several rows.
        constexpr int kRowsAtOnce = kVectors <= 2 ? 4 / kVectors : 1;
        constexpr int kPacked = (kVectors + 3) / 4;
        F32 scales[kVectors];
        F32 addend[kVectors];
        unroll<kVectors>([&](Index j) PESTLE_INLINE_LAMBDA {
            scales[j] = load_f32(strip.column_terms.scales + j * kLanes);
            addend[j] = load_f32(strip.addend.first + j * kLanes);
        });
        const I32 offset = splat(strip.codes.offset);
        const I32 floor = splat(strip.codes.floor);
        const I32 flip = splat(strip.codes.flip);
        const Index stride = strip.out_stride;
        const Index bytes = strip.columns;
        std::byte* out = strip.out + row * stride;
        unroll<ceil_div(kRows, kRowsAtOnce)>([&](int batch) PESTLE_INLINE_LAMBDA {
            const int first = batch * kRowsAtOnce;
            const auto rounded = [&](int n) PESTLE_INLINE_LAMBDA {
                const int i = first + n / kVectors;
                const int j = n % kVectors;
                if (i >= kRows || i >= first + kRowsAtOnce) return offset;
                return round_to_int((to_float(sums[i][j]) + addend[j]) * scales[j]);
            };
            I32 line[kPacked];
            unroll<kPacked>([&](int j) PESTLE_INLINE_LAMBDA {
                const I32 codes = pack_u8(rounded(4 * j), rounded(4 * j + 1), rounded(4 * j + 2),
                                          rounded(4 * j + 3), offset);
                line[j] = max_u8(codes, floor) ^ flip;
            });
            unroll<kRowsAtOnce>([&](int i) PESTLE_INLINE_LAMBDA {
                if (first + i >= kRows) return;
                if constexpr (kRowsAtOnce == 1) {
                    store_row(out, line, bytes);
                } else {
                    store_up_to<kVectors * kLanes>(out, quarter_down(line[0], i * kVectors), bytes);
                }
                out += stride;
            });
        });
    }
};

void pack_rows(const CodeRows& given) {
    const CodeRows job = given;  // A copy that the stores below cannot alias.
    constexpr Index kExpansion = Int8Dot::kRowStepBytes / 4;
    // Bytes past the end of a row must become the signed code 0, so the tail's flip ends with it.
    std::int32_t flips[kLanes];
    store(flips, splat(job.is_signed ? 0 : kByteSigns));
    const Index tail = job.count % kVectorBytes;
    const I32 flip = load_i32(flips);
    const I32 tail_flip = load_first(flips, tail);

    for (Index row = 0; row < job.rows; ++row) {
        const std::byte* source = job.source + row * job.source_stride;
        std::byte* target = job.target + row * job.target_stride;
        I32 sum = splat(0);
        I32 offset = splat(0);
        const auto pack = [&](Index k, I32 codes) PESTLE_INLINE_LAMBDA {
            if (job.wants_sums) sum = Int8Dot::add_codes(sum, codes);
            Int8Dot::store_codes(target + k * kExpansion, codes, offset);
        };
        Index k = 0;
        for (; k < job.count - tail; k += kVectorBytes) pack(k, load_i32(source + k) ^ flip);
        if (tail != 0) pack(k, load_first(source + k, tail) ^ tail_flip);

        RowTerms& terms = job.terms[row];
        const std::int32_t signed_zero_point = terms.zero_point - 128;
        if (job.wants_sums) {
            terms.negated_sum = signed_zero_point * static_cast<std::int32_t>(job.count) -
                                first_lane(sum_of_lanes(sum));
        }
        terms.offset = Int8Dot::kHasOffsets ? first_lane(sum_of_lanes(offset)) : 0;
        terms.zero_point = signed_zero_point + Int8Dot::kCodeShift;
    }
}

}  // namespace

void install_int8_kernels(KernelTable& table) {
    Product& product = table.gemm.products[static_cast<int>(Format::int8)];
    install_product<Int8Dot, ScaledEnds, SumEnds, RequantizedEnds>(product);
    product.pack_rows = pack_rows;
    Product& seven_bits = table.gemm.products[static_cast<int>(Format::int7)];
#ifdef PESTLE_HAS_INT7_DOT
    install_product<Int7Dot, ScaledEnds>(seven_bits);
    install_product<BoundedDot, SumEnds>(table.gemm.bounded);
    table.gemm.prefers_bounded_pairs = true;
#else
    seven_bits = table.gemm.bounded = product;
    table.gemm.prefers_bounded_pairs = false;
#endif
}

}  // namespace pestle::PESTLE_ISA
