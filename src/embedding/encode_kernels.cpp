// Row encoders, and MX4 in both directions. Compiled once for each instruction set.
//
// A row's scale takes two divisions and several roundings. They cost as much as a narrow row's
// codes, so each lane does them for another row.
#include "embedding/row_rules.hpp"
#include "quantize/bounds.hpp"
#include "quantize/code_writer.hpp"
#include "quantize/float_codecs.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle::PESTLE_ISA {
namespace {

using Rows = RowsOfFloats<const std::byte>;

/// The range of row `first + i` in lane i. Lanes past the last row repeat it.
PESTLE_INLINE Range ranges_of(const Rows& rows, Index first, Index width) {
    I32 lows[kLanes];
    I32 highs[kLanes];
    for (int i = 0; i < kLanes; ++i) {
        Bounds bounds{splat(INT32_MAX), splat(INT32_MIN)};
        bounds.widen(rows.first + lesser(first + i, rows.count - 1) * rows.stride, 0, width);
        lows[i] = bounds.low;
        highs[i] = bounds.high;
    }
    transpose(lows);
    transpose(highs);
    unroll<kLanes - 1>([&](int i) PESTLE_INLINE_LAMBDA {
        lows[0] = min(lows[0], lows[i + 1]);
        highs[0] = max(highs[0], highs[i + 1]);
    });
    return {as_float(order_key(lows[0])), as_float(order_key(highs[0]))};
}

template <int kBits>
bool encode_scaled(const Rows& given, const RowPlan& given_plan, RowLayout layout, std::byte* rows,
                   Index stride) {
    // Copies, which the stores below cannot alias.
    const Rows values = given;
    const RowPlan plan = given_plan;
    const bool has_singles = plan.codec == RowCodec::int8;
    for (Index first = 0; first < values.count; first += kLanes) {
        const Range range = ranges_of(values, first, plan.width);
        const ScaleRule rule = choose_rule<kBits>(range, layout);
        if (!are_finite(rule.scale, rule.bias)) return false;

        std::uint32_t halves[kLanes];
        store(halves, half_scaling(rule));

        for (Index i = 0; i < lesser(kLanes, values.count - first); ++i) {
            const std::byte* source = values.first + (first + i) * values.stride;
            std::byte* row = rows + (first + i) * stride;
            const F32 origin = splat(element<float>(&rule.origin, i));
            const F32 inverse = splat(element<float>(&rule.inverse, i));
            // The padding that some layouts have between the codes and the scale.
            if (layout == RowLayout::fused_cuda && has_singles)
                set_element(row + plan.scaling - 4, 0, 0);
            write_codes<kBits>(
                row + plan.codes, plan.width, 0, splat(0),
                [&](Index column, auto count) PESTLE_INLINE_LAMBDA {
                    return fill_rest(
                        round_code<kBits>(load_floats(source, column, count), origin, inverse),
                        count, splat(0));
                });
            if (has_singles) {
                set_element(row + plan.scaling, 0, element<float>(&rule.scale, i));
                set_element(row + plan.scaling, 1, element<float>(&rule.bias, i));
            } else {
                set_element(row + plan.scaling, 0, halves[i]);
            }
        }
    }
    return true;
}

template <class Element>
bool encode_floats(const Rows& given, const RowPlan& plan, RowLayout /*layout*/, std::byte* rows,
                   Index stride) {
    const Rows values = given;
    const Index width = plan.width;
    const FloatRule<Element> rule(plan);
    I32 largest = splat(0);
    for (Index i = 0; i < values.count; ++i) {
        const std::byte* source = values.first + i * values.stride;
        std::byte* row = rows + i * stride;
        for_each_vector(0, width, [&](Index column, auto count) PESTLE_INLINE_LAMBDA {
            store_elements<Element::kSize>(row + column * Element::kSize,
                                           rule.encode(load_floats(source, column, count), largest),
                                           count);
        });
    }
    return rule.holds(largest);
}

bool encode_float8(const Rows& values, const RowPlan& plan, RowLayout layout, std::byte* rows,
                   Index stride) {
    return (plan.exponent_bits == 4
                ? encode_floats<Float8E4M3>
                : encode_floats<Float8E5M2>)(values, plan, layout, rows, stride);
}

/// The E2M1 code of a scaled value, with ties away from zero.
PESTLE_INLINE I32 mx4_code(F32 value) {
    // The low bit takes a tie off the fence.
    const I32 size = magnitude_bits(value) | splat(1);
    const I32 halves = round_to_int(as_float(size) * splat(2.0F));
    const I32 normal = shift_right<22>(size + splat(1 << 21)) - splat(2 * 126);
    return min(min(halves, splat(7)), max(normal, splat(2))) |
           shift_left<3>(shift_right<31>(as_bits(value)));
}

bool encode_mx4(const void* values, Index groups, Mx4Rounding rounding, std::byte* bytes) {
    // What carries a mantissa that rounds up into the exponent, in the order of Mx4Rounding.
    constexpr std::int32_t kCarries[] = {(1 << 21) - 1, (1 << 23) - 0x3504F4, 0, (1 << 23) - 1};
    const Rows rows{static_cast<const std::byte*>(values), 4 * kMx4Group, groups};
    for (Index first = 0; first < groups; first += kLanes) {
        const Range range = ranges_of(rows, first, kMx4Group);
        if (!are_finite(range.low, range.high)) return false;
        const I32 largest = max(magnitude_bits(range.low), magnitude_bits(range.high));
        const I32 logarithm =
            shift_right<23>(largest + splat(kCarries[static_cast<int>(rounding)]));
        std::int32_t exponents[kLanes];
        store(exponents, min(max(logarithm - splat(2), splat(0)), splat(252)));

        for (Index i = 0; i < lesser(kLanes, groups - first); ++i) {
            const std::byte* source = rows.first + (first + i) * rows.stride;
            std::byte* group = bytes + (first + i) * kMx4GroupBytes;
            const F32 inverse = power_of_two(127 - exponents[i]);
            write_codes<4>(group, kMx4Group, 0, splat(0),
                           [&](Index column, auto count) PESTLE_INLINE_LAMBDA {
                               return mx4_code(load_floats(source, column, count) * inverse);
                           });
            group[kMx4GroupBytes - 1] = static_cast<std::byte>(exponents[i]);
        }
    }
    return true;
}

void decode_mx4(const std::byte* bytes, Index groups, void* values) {
    // The two high bytes of each code's float. Code 0 gives the zeros in a lane's other bytes.
    static constexpr std::uint8_t kTops[] = {0x00, 0x3F, 0x3F, 0x3F, 0x40, 0x40, 0x40, 0x40,
                                             0x80, 0xBF, 0xBF, 0xBF, 0xC0, 0xC0, 0xC0, 0xC0};
    static constexpr std::uint8_t kSeconds[] = {0x00, 0x00, 0x80, 0xC0, 0x00, 0x40, 0x80, 0xC0,
                                                0x00, 0x00, 0x80, 0xC0, 0x00, 0x40, 0x80, 0xC0};
    for (Index i = 0; i < groups; ++i, bytes += kMx4GroupBytes) {
        const auto exponent = static_cast<std::int32_t>(bytes[kMx4GroupBytes - 1]);
        const F32 scale = as_float(splat(exponent == 0 ? 1 << 22 : exponent << 23));
        const auto decode = [&](I32 code) PESTLE_INLINE_LAMBDA {
            return as_bits(as_float(pick_bytes(kTops, shift_left<24>(code)) |
                                    pick_bytes(kSeconds, shift_left<16>(code))) *
                           scale);
        };
        unroll<kMx4Group / kLanes / 2>([&](Index part) PESTLE_INLINE_LAMBDA {
            const I32 pairs = widen_u8(load_elements<1>(bytes + part * kLanes, Whole{}));
            store_zipped(static_cast<std::byte*>(values) + 4 * (i * kMx4Group + 2 * part * kLanes),
                         decode(pairs & splat(15)), decode(shift_right<4>(pairs)));
        });
    }
}

}  // namespace

void install_encode_kernels(KernelTable& table) {
    const auto set = [&](RowCodec codec, EmbeddingKernels::Encode encode) {
        table.embedding.encode[static_cast<int>(codec)] = encode;
    };
    set(RowCodec::float32, encode_floats<Float32>);
    set(RowCodec::float16, encode_floats<Float16>);
    set(RowCodec::bfloat16, encode_floats<BFloat16>);
    set(RowCodec::float8, encode_float8);
    set(RowCodec::int8, encode_scaled<8>);
    set(RowCodec::int8_half, encode_scaled<8>);
    set(RowCodec::int4, encode_scaled<4>);
    set(RowCodec::int2, encode_scaled<2>);
    table.embedding.encode_mx4 = encode_mx4;
    table.embedding.decode_mx4 = decode_mx4;
}

}  // namespace pestle::PESTLE_ISA
