#include "embedding/row_spec.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "pestle/quantize.hpp"

namespace pestle {
namespace {

constexpr std::array kFormatNames{"float32", "float16", "bfloat16", "float8",
                                  "int8",    "int4",    "int2"};
constexpr std::array<Index, kFormatNames.size()> kFormatBits{32, 16, 16, 8, 8, 4, 2};
constexpr std::array kLayoutNames{"fused", "fused_half", "fused_cuda", "table_batched"};
constexpr int kMostExponentBias = 64;

}  // namespace

const char* name_of(RowFormat format) noexcept {
    return format <= RowFormat::int2 ? kFormatNames[static_cast<std::size_t>(format)] : "unknown";
}

const char* name_of(RowLayout layout) noexcept {
    return layout <= RowLayout::table_batched ? kLayoutNames[static_cast<std::size_t>(layout)]
                                              : "unknown";
}

RowFormat parse_row_format(std::string_view name) {
    return static_cast<RowFormat>(find_name("format", name, kFormatNames));
}

RowLayout parse_row_layout(std::string_view name) {
    return static_cast<RowLayout>(find_name("layout", name, kLayoutNames));
}

RowPlan plan_row(const Check& check, const RowSpec& spec) {
    check.that(spec.format <= RowFormat::int2, "the row format is unknown");
    check.that(spec.layout <= RowLayout::table_batched, "the row layout is unknown");
    check.that(spec.width >= 1 && spec.width <= kMaxRowWidth, "the width is ", spec.width,
               "; expected 1 to ", kMaxRowWidth);
    RowPlan plan{
        .codec = static_cast<RowCodec>(spec.format),
        .width = spec.width,
        .bytes = ceil_div(spec.width * kFormatBits[static_cast<std::size_t>(spec.format)], 8),
        .exponent_bits = spec.exponent_bits,
        .exponent_bias = spec.exponent_bias};
    if (spec.format == RowFormat::float8) {
        check.that(spec.exponent_bits == 4 || spec.exponent_bits == 5, "exponent_bits is ",
                   spec.exponent_bits, "; expected 4 or 5");
        check.that(
            spec.exponent_bias >= -kMostExponentBias && spec.exponent_bias <= kMostExponentBias,
            "exponent_bias is ", spec.exponent_bias, "; expected -64 to 64");
    }
    if (spec.format < RowFormat::int8) return plan;

    if (plan.codec == RowCodec::int8) {
        if (spec.layout == RowLayout::fused_cuda) {
            plan.bytes = round_up(plan.bytes, 4);
        } else if (spec.layout != RowLayout::fused) {
            plan.codec = RowCodec::int8_half;
        }
    }
    const Index scaling_bytes = plan.codec == RowCodec::int8 ? 8 : 4;
    if (spec.layout == RowLayout::table_batched) {
        plan.codes = scaling_bytes;
    } else {
        plan.scaling = plan.bytes;
    }
    plan.bytes += scaling_bytes;
    return plan;
}

void check_row_bytes(const Check& check, const char* name, const ConstMatrix& bytes,
                     Index row_bytes) {
    check.input(name, bytes);
    check.type(name, bytes.dtype, bytes.dtype == DType::uint8, "uint8");
    check.that(bytes.cols >= row_bytes, name, " has rows of ", bytes.cols,
               " bytes; expected at least ", row_bytes);
    check.that(bytes.col_stride == 1 || bytes.cols == 1 || bytes.empty(), name,
               " has a column stride of ", bytes.col_stride, "; expected 1");
}

void check_row_pair(const Check& check, const ConstMatrix& values, const ConstMatrix& bytes,
                    Index width, Index row_bytes) {
    check.input("values", values);
    check.floats("values", values.dtype);
    check_row_bytes(check, "bytes", bytes, row_bytes);
    check.shape("values", values, bytes.rows, width);
    check.disjoint("the input", values, bytes);
}

Index row_bytes(const RowSpec& spec) {
    return plan_row(Check("row_bytes"), spec).bytes;
}

RowSpec choose_row_spec(const ConstMatrix& values, RowFormat format, Executor* executor) {
    RowSpec spec{format, values.cols};
    if (format != RowFormat::float8 || values.empty()) return spec;
    float low = 0;
    float high = 0;
    min_max(values, Granularity::per_tensor(), &low, &high, executor);
    if (const float largest = std::max(-low, high); std::isnormal(largest)) {
        // The top exponent, 14 - bias, has to hold the largest value rounded up, times four.
        spec.exponent_bias =
            std::clamp(11 - std::ilogb(largest), -kMostExponentBias, kMostExponentBias);
    }
    return spec;
}

}  // namespace pestle
