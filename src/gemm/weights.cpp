#include "pestle/weights.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "gemm/balance.hpp"
#include "gemm/packing.hpp"
#include "pestle/quantize.hpp"
#include "quantize/copy.hpp"
#include "runtime/checks.hpp"
#include "runtime/memory.hpp"

namespace pestle {
namespace {

constexpr std::array kFormatNames{"float32", "float16", "bfloat16", "int8"};
constexpr std::array kStoredTypes{DType::float32, DType::float16, DType::bfloat16, DType::int8};

bool is_known(Format format) {
    return static_cast<int>(format) < kFormats;
}

bool fits(Index outputs, Index inputs) {
    return outputs >= 0 && inputs >= 0 && greater(outputs, inputs) <= kMaxSide &&
           outputs * inputs <= kMaxElements;
}

void check_weights(const Check& check, const char* name, const ConstMatrix& values) {
    check.input(name, values);
    check.that(fits(values.rows, values.cols), name, " is ", values.rows, " x ", values.cols,
               "; expected sides of at most ", kMaxSide);
}

/// Half precision would turn a large weight into infinity without a word.
void check_half_range(const Check& check, const ConstMatrix& weight, Executor* executor) {
    if (weight.empty() || size_of(weight.dtype) == 1 || weight.dtype == DType::float16) return;
    std::vector<float> lows(static_cast<std::size_t>(weight.rows));
    std::vector<float> highs(lows.size());
    min_max(weight, Granularity::per_row(), lows.data(), highs.data(), executor);
    for (std::size_t row = 0; row < lows.size(); ++row) {
        const float peak = std::max(-lows[row], highs[row]);
        check.that(!std::isfinite(peak) || peak < 65520, "a weight has magnitude ", peak,
                   "; expected at most 65504 for float16, so use bfloat16");
    }
}

void copy_into(Layout& packed, Index offset, const float* values, Index count) {
    if (offset != 0 && values != nullptr) std::copy_n(values, count, packed.array<float>(offset));
}

void copy_balance(Layout& packed, const CodeParams& params) {
    copy_into(packed, packed.input_scales_offset, params.input_scales, packed.inputs);
    copy_into(packed, packed.shares_offset, params.shares, packed.outputs);
    copy_into(packed, packed.common_offset, params.common, packed.inputs);
}

void check_unpacked(const Check& check, const Layout& layout, const Matrix& target) {
    check.output("the output", target);
    check.shape("the output", target, layout.outputs, layout.inputs);
}

}  // namespace

const char* name_of(Format format) noexcept {
    return is_known(format) ? kFormatNames[static_cast<std::size_t>(format)] : "unknown";
}

Format parse_format(std::string_view name) {
    return static_cast<Format>(find_name("format", name, kFormatNames));
}

DType dtype_of(Format format) noexcept {
    return is_known(format) ? kStoredTypes[static_cast<std::size_t>(format)] : DType::float32;
}

PackedWeights::PackedWeights(const void* data, std::shared_ptr<const void> owner) noexcept
    : data_(data), owner_(std::move(owner)) {}

PackedWeights::PackedWeights(const ConstMatrix& weight, Format format, Executor* executor) {
    constexpr Check check("PackedWeights");
    check_weights(check, "weight", weight);
    check.floats("weight", weight.dtype);
    check.that(is_known(format), "the format ", int(format), " is unknown");
    if (format == Format::float16) check_half_range(check, weight, executor);

    const KernelTable& table = kernels();
    const bool is_int8 = format == Format::int8;
    const Balance balance = is_int8 ? choose_balance(table, weight, executor) : Balance{};
    const Layout layout = Layout::plan(
        format, weight.rows, weight.cols,
        {.input_scales = !balance.input_scales.empty(), .common = !balance.common.empty()});
    const std::shared_ptr<std::byte> buffer = allocate(layout.size);
    Layout& packed = start_packing(layout, buffer.get());
    if (is_int8) {
        copy_balance(packed, {.input_scales = balance.input_scales.data(),
                              .shares = balance.shares.data(),
                              .common = balance.common.data()});
        quantize_weights(table, weight, packed, executor);
    } else {
        pack_all(table, packed, weight, executor);
    }
    data_ = &packed;
    owner_ = buffer;
}

PackedWeights PackedWeights::from_codes(const ConstMatrix& codes, const CodeParams& params,
                                        Executor* executor) {
    constexpr Check check("PackedWeights::from_codes");
    check_weights(check, "codes", codes);
    check.codes("codes", codes.dtype);
    check.zero_points("a zero point", params.zero_points, codes.rows, codes.dtype);
    check.that((params.shares == nullptr) == (params.common == nullptr),
               "only one of shares and common is given; expected both or neither");

    const Layout layout =
        Layout::plan(Format::int8, codes.rows, codes.cols,
                     {.zero_points = needs_zero_points(params.zero_points, codes.rows, codes.dtype),
                      .input_scales = params.input_scales != nullptr,
                      .common = params.common != nullptr});
    const std::shared_ptr<std::byte> buffer = allocate(layout.size);
    Layout& packed = start_packing(layout, buffer.get());
    copy_into(packed, packed.scales_offset, params.scales, codes.rows);
    pack_zero_points(packed, params.zero_points, 1, codes.dtype);
    copy_balance(packed, params);
    pack_all(kernels(), packed, codes, executor);
    return {&packed, buffer};
}

PackedWeights PackedWeights::view(const void* data, std::size_t size) {
    constexpr Check check("PackedWeights::view");
    check.that(data != nullptr && reinterpret_cast<std::uintptr_t>(data) % alignof(Layout) == 0,
               "the address is ", data, "; expected a multiple of ", alignof(Layout));
    const auto is_valid = [size](const Layout& given) {
        if (!is_known(given.format) || !fits(given.outputs, given.inputs)) return false;
        const Extras extras{given.zero_points_offset != 0, given.input_scales_offset != 0,
                            given.common_offset != 0};
        Layout expected = Layout::plan(given.format, given.outputs, given.inputs,
                                       given.format == Format::int8 ? extras : Extras{});
        expected.code_reach = std::max(expected.code_reach, given.code_reach);
        return given == expected && std::cmp_equal(given.size, size);
    };
    check.that(size >= sizeof(Layout) && is_valid(*static_cast<const Layout*>(data)), "the ", size,
               " bytes are not packed weights; expected those of data()");
    return {data, nullptr};
}

std::size_t PackedWeights::size() const noexcept {
    return static_cast<std::size_t>(Layout::of(*this).size);
}

Format PackedWeights::format() const noexcept {
    return Layout::of(*this).format;
}

std::int64_t PackedWeights::outputs() const noexcept {
    return Layout::of(*this).outputs;
}

std::int64_t PackedWeights::inputs() const noexcept {
    return Layout::of(*this).inputs;
}

CodeParams PackedWeights::params() const noexcept {
    const Layout& layout = Layout::of(*this);
    return {layout.array<float>(layout.scales_offset),
            layout.array<std::int32_t>(layout.zero_points_offset),
            layout.array<float>(layout.input_scales_offset),
            layout.array<float>(layout.shares_offset), layout.array<float>(layout.common_offset)};
}

void PackedWeights::unpack(const Matrix& values) const {
    constexpr Check check("PackedWeights::unpack");
    const DType stored = dtype_of(format());
    check_unpacked(check, Layout::of(*this), values);
    check.type("the output", values.dtype, values.dtype == stored, name_of(stored));
    unpack_outputs(kernels(), Layout::of(*this), 0, values);
}

void PackedWeights::dequantize(const Matrix& weight) const {
    constexpr Check check("PackedWeights::dequantize");
    const Layout& layout = Layout::of(*this);
    check_unpacked(check, layout, weight);
    check.floats("the output", weight.dtype);
    const KernelTable& table = kernels();
    if (layout.format != Format::int8 || weight.empty()) {
        unpack_outputs(table, layout, 0, weight);
        return;
    }

    const CodeParams terms = params();
    const Index inputs = layout.inputs;
    const Scratch memory(inputs * (4 + kGroupColumns));
    auto* row = memory.as<float>();
    auto* codes = memory.as<std::int8_t>(4 * inputs);
    for (Index n = 0; n < layout.outputs; ++n) {
        if (n % kGroupColumns == 0) {
            unpack_outputs(table, layout, n,
                           {codes, lesser(kGroupColumns, layout.outputs - n), inputs});
        }
        table.quantize.dequantize(
            {codes + n % kGroupColumns * inputs, row, inputs, inputs, terms.scales + n,
             layout.array<std::int32_t>(layout.zero_points_offset, n), DType::int8});
        if (terms.input_scales != nullptr) {
            for (Index k = 0; k < inputs; ++k) row[k] *= terms.input_scales[k];
        }
        if (terms.common != nullptr) {
            const float share = terms.shares[n];
            for (Index k = 0; k < inputs; ++k) row[k] += share * terms.common[k];
        }
        copy_block(table.quantize, {row, 1, inputs}, weight.block(n, 0, 1, inputs));
    }
}

}  // namespace pestle
