// Tiles for int8 weights. Compiled once for each instruction set.
//
// With za and zb as the zero points,
//     sum((a - za) * (b - zb)) = sum(a * b) - za * sum(b) - zb * sum(a - za).
// Sums start at the last two terms. They may wrap on the way, and are exact if the result fits.
#include "gemm/int8_dot.hpp"
#include "quantize/code_writer.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle::PESTLE_ISA {
namespace {

template <bool kSharedZeroPoint>
struct IntegerStart {
    template <int kRows, int kVectors>
    PESTLE_INLINE static void start(const Strip& strip, Index row, I32 (&sums)[kRows][kVectors]) {
        const RowTerms* rows = strip.row_terms + row;
        const ColumnTerms& columns = strip.column_terms;
        for_each_sum<kRows, kVectors>([&](int i, Index j) PESTLE_INLINE_LAMBDA {
            sums[i][j] = splat(rows[kSharedZeroPoint ? 0 : i].zero_point) *
                         load_i32(columns.negated_sums + j * kLanes);
            if constexpr (Int8Dot::kHasOffsets) sums[i][j] = sums[i][j] + splat(rows[i].offset);
        });
        if (columns.zero_points != nullptr) {
            for_each_sum<kRows, kVectors>([&](int i, Index j) PESTLE_INLINE_LAMBDA {
                const I32 zero_points = load_i32(columns.zero_points + j * kLanes);
                sums[i][j] = sums[i][j] + splat(rows[i].negated_sum) * zero_points;
            });
        }
        if (strip.start.first != nullptr) {
            for_each_sum<kRows, kVectors>([&](int i, Index j) PESTLE_INLINE_LAMBDA {
                const std::int32_t* line = strip.start.first + (row + i) * strip.start.stride;
                sums[i][j] = sums[i][j] + load_i32(line + j * kLanes);
            });
        }
    }
};

struct ScaledEnds : IntegerStart<false> {
    static constexpr TileOutput kOutput = TileOutput::floats;
    static constexpr Index kOutputSize = 4;

    template <int kRows, int kVectors>
    PESTLE_INLINE static void finish(const Strip& strip, Index row,
                                     const I32 (&sums)[kRows][kVectors]) {
        const RowTerms* rows = strip.row_terms + row;
        const float* scales = strip.column_terms.scales;
        store_float_tile<kRows, kVectors>(
            strip, row, [&](int i, Index j, F32 addend) PESTLE_INLINE_LAMBDA {
                const F32 scale = splat(rows[i].scale) * load_f32(scales + j * kLanes);
                return multiply_add(to_float(sums[i][j]), scale, addend);
            });
    }
};

struct SumEnds : IntegerStart<false> {
    static constexpr TileOutput kOutput = TileOutput::sums;
    static constexpr Index kOutputSize = 4;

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

struct RequantizedEnds : IntegerStart<true> {
    static constexpr TileOutput kOutput = TileOutput::requantized;
    static constexpr Index kOutputSize = 1;

    template <int kRows, int kVectors>
    PESTLE_INLINE static void finish(const Strip& strip, Index row,
                                     const I32 (&sums)[kRows][kVectors]) {
        constexpr int kPacked = (kVectors + 3) / 4;
        const float* scales = strip.column_terms.scales;
        const float* addend = strip.addend.first;
        const I32 offset = pack_offset(strip.out_zero_point);
        const I32 floor = splat(strip.relu ? strip.out_zero_point : 0) * splat(0x01010101);
        const I32 flip = splat(strip.out_signed ? kByteSigns : 0);
        const Index stride = strip.out_stride;
        const Index bytes = strip.columns;
        std::byte* out = strip.out + row * stride;
        unroll<kRows>([&](int i) PESTLE_INLINE_LAMBDA {
            I32 rounded[4 * kPacked];
            unroll<kVectors>([&](Index j) PESTLE_INLINE_LAMBDA {
                const F32 biased = to_float(sums[i][j]) + load_f32(addend + j * kLanes);
                rounded[j] = round_saturating(biased * load_f32(scales + j * kLanes));
            });
            unroll<4 * kPacked - kVectors>(
                [&](int j) PESTLE_INLINE_LAMBDA { rounded[kVectors + j] = offset; });
            I32 line[kPacked];
            unroll<kPacked>([&](Index j) PESTLE_INLINE_LAMBDA {
                const I32* four = rounded + 4 * j;
                line[j] = max_u8(pack_u8(four[0], four[1], four[2], four[3], offset), floor) ^ flip;
            });
            store_row(out + i * stride, line, bytes);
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
            sum = sum + sum_of_bytes(codes ^ splat(kByteSigns)) - splat(4 * 128);
            offset = offset + sum_of_bytes(Int8Dot::store_codes(target + k * kExpansion, codes));
        };
        Index k = 0;
        for (; k < job.count - tail; k += kVectorBytes) pack(k, load_i32(source + k) ^ flip);
        if (tail != 0) pack(k, load_first(source + k, tail) ^ tail_flip);

        RowTerms& terms = job.terms[row];
        const std::int32_t signed_zero_point = terms.zero_point - 128;
        terms.negated_sum = signed_zero_point * static_cast<std::int32_t>(job.count) -
                            first_lane(sum_of_lanes(sum));
        terms.offset = Int8Dot::kHasOffsets ? first_lane(sum_of_lanes(offset)) : 0;
        terms.zero_point = signed_zero_point + Int8Dot::kCodeShift;
    }
}

}  // namespace

void install_int8_kernels(KernelTable& table) {
    Product& product = table.gemm.products[static_cast<int>(Format::int8)];
    install_product<Int8Dot, ScaledEnds, SumEnds, RequantizedEnds>(product);
    product.pack_rows = pack_rows;
}

}  // namespace pestle::PESTLE_ISA
