// Row encoders, and MX4 in both directions. Compiled once for each instruction set.
//
// A row's scale takes two divisions and several roundings. They cost as much as a narrow row's
// codes, so each lane does them for another row.
#include "embedding/row_codecs.hpp"
#include "quantize/bounds.hpp"
#include "quantize/code_writer.hpp"
#include "quantize/float_codecs.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle::PESTLE_ISA {
namespace {

using Rows = RowsOfFloats<const std::byte>;

struct Range {
    F32 low;
    F32 high;
};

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

PESTLE_INLINE bool are_finite(F32 a, F32 b) {
    return lanes_of(max(magnitude_bits(a), magnitude_bits(b)) > splat(kInfinityBits - 1)) == 0;
}

PESTLE_INLINE F32 round_to_half(F32 value) {
    return widen_f16(narrow_f16(value));
}

/// A code is (value - origin) * inverse, and a row stores `scale` and `bias`.
struct Rule {
    F32 origin;
    F32 inverse;
    F32 scale;
    F32 bias;
};

/// FBGEMM's 8-bit rule. Its table-batched layout rounds the stored numbers after the fact.
PESTLE_INLINE Rule byte_rule(const Range& range, RowLayout layout) {
    const F32 span = range.high - range.low;
    const F32 guard = splat(layout == RowLayout::fused_cuda ? 1e-20F : 1e-8F);
    Rule rule{range.low, splat(255.0F) / (span + guard), span / splat(255.0F), range.low};
    if (layout == RowLayout::table_batched) {
        rule.scale = round_to_half(rule.scale);
        rule.bias = round_to_half(rule.bias);
    }
    return rule;
}

/// FBGEMM's N-bit rule, whose codes allow for the rounding of the stored numbers.
template <int kBits>
PESTLE_INLINE Rule half_rule(const Range& range) {
    const F32 bias = round_to_half(range.low);
    const F32 step = round_to_half((range.high - bias) / splat(float{(1 << kBits) - 1}));
    const F32 scale =
        as_float(select(magnitude_bits(step) > splat(0), as_bits(step), as_bits(splat(1.0F))));
    return {bias, splat(1.0F) / scale, scale, bias};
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
        const Rule rule = kBits == 8 && layout != RowLayout::fused_half ? byte_rule(range, layout)
                                                                        : half_rule<kBits>(range);
        if (!are_finite(rule.scale, rule.bias)) return false;

        std::uint32_t halves[kLanes];
        store(halves,
              interleave<2>({widen_u16(narrow_f16(rule.scale)), widen_u16(narrow_f16(rule.bias))}));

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
                    const F32 code = (load_floats(source, column, count) - origin) * inverse;
                    return fill_rest(round_to_int(min(code, splat(float{(1 << kBits) - 1}))), count,
                                     splat(0));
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

/// Writes each value times `factor`. Returns the greatest of the products' magnitude bits after
/// adding `lift`, which may wrap.
template <class Element>
PESTLE_INLINE std::int32_t encode_elements(const Rows values, Index width, F32 factor,
                                           std::int32_t lift, std::byte* rows, Index stride) {
    I32 largest = splat(0);
    for (Index i = 0; i < values.count; ++i) {
        const std::byte* source = values.first + i * values.stride;
        std::byte* row = rows + i * stride;
        for_each_vector(0, width, [&](Index column, auto count) PESTLE_INLINE_LAMBDA {
            const F32 given = load_floats(source, column, count);
            const F32 value = Element::kSize == 1 ? given * factor : given;
            largest = max(largest, magnitude_bits(value) + splat(lift));
            store_elements<Element::kSize>(row + column * Element::kSize, Element::encode(value),
                                           count);
        });
    }
    return first_lane(max_of_lanes(largest));
}

/// `kLimit` is the bits of the least finite float that rounds to infinity.
template <class Element, std::int32_t kLimit>
bool encode_floats(const Rows& values, const RowPlan& plan, RowLayout /*layout*/, std::byte* rows,
                   Index stride) {
    constexpr std::int32_t kLift = 1 << 23;  // Makes NaN and infinity, which are kept, negative.
    return encode_elements<Element>(values, plan.width, splat(1.0F), kLift, rows, stride) - kLift <
           kLimit;
}

/// Below its largest exponent, HFP8 is an OCP type times a power of two.
bool encode_float8(const Rows& values, const RowPlan& plan, RowLayout /*layout*/, std::byte* rows,
                   Index stride) {
    const auto encode = [&]<class Element>(Element /*type*/, float limit) PESTLE_INLINE_LAMBDA {
        const F32 factor = power_of_two(plan.exponent_bias - Element::kBias);
        return encode_elements<Element>(values, plan.width, factor, 0, rows, stride) <
               element<std::int32_t>(&limit);
    };
    return plan.exponent_bits == 4 ? encode(Float8E4M3{}, 248) : encode(Float8E5M2{}, 61440);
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
    const FieldRows<4> fields;
    for (Index i = 0; i < groups; ++i, bytes += kMx4GroupBytes) {
        const auto exponent = static_cast<std::int32_t>(bytes[kMx4GroupBytes - 1]);
        const F32 scale = as_float(splat(exponent == 0 ? 1 << 22 : exponent << 23));
        unroll<kMx4Group / kLanes>([&](Index part) PESTLE_INLINE_LAMBDA {
            const I32 code =
                round_to_int(fields.settle(fields.load(bytes + part * kLanes / 2, Whole{})));
            const I32 size = code & splat(7);
            // Sizes from 2 up are the top bits of a float, and size 1 is a half.
            const I32 normal = shift_left<22>(size + splat(2 * 126));
            const I32 bits = select(size > splat(1), normal, (splat(0) - size) & splat(126 << 23));
            store_floats(values, i * kMx4Group + part * kLanes,
                         as_float(bits | shift_left<28>(code ^ size)) * scale, Whole{});
        });
    }
}

}  // namespace

void install_encode_kernels(KernelTable& table) {
    const auto set = [&](RowCodec codec, EmbeddingKernels::Encode encode) {
        table.embedding.encode[static_cast<int>(codec)] = encode;
    };
    set(RowCodec::float32, encode_floats<Float32, kInfinityBits>);
    set(RowCodec::float16, encode_floats<Float16, 0x477FF000>);
    set(RowCodec::bfloat16, encode_floats<BFloat16, 0x7F7F8000>);
    set(RowCodec::float8, encode_float8);
    set(RowCodec::int8, encode_scaled<8>);
    set(RowCodec::int8_half, encode_scaled<8>);
    set(RowCodec::int4, encode_scaled<4>);
    set(RowCodec::int2, encode_scaled<2>);
    table.embedding.encode_mx4 = encode_mx4;
    table.embedding.decode_mx4 = decode_mx4;
}

}  // namespace pestle::PESTLE_ISA
