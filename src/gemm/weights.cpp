#include "pestle/weights.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "gemm/balance.hpp"
#include "gemm/groups.hpp"
#include "gemm/packing.hpp"
#include "pestle/quantize.hpp"
#include "quantize/copy.hpp"
#include "runtime/checks.hpp"
#include "runtime/memory.hpp"

namespace pestle {
namespace {

constexpr std::array kFormatNames{"float32", "float16", "bfloat16",   "int8",
                                  "int7",    "int4",    "int8_groups"};
constexpr std::array kStoredTypes{DType::float32, DType::float16, DType::bfloat16, DType::int8,
                                  DType::int8,    DType::uint8,   DType::uint8};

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

bool is_group_size(Index size) {
    return size == 32 || size == 64 || size == 128 || size == kLargestGroup;
}

void check_group_size(const Check& check, Index size) {
    check.that(is_group_size(size), "the group size is ", size, "; expected 32, 64, 128 or 256");
}

/// Each of the 8-bit `codes` is from `low` to `high`.
void check_range(const Check& check, const char* name, const ConstMatrix& codes, int low,
                 int high) {
    for (Index row = 0; row < codes.rows; ++row) {
        const std::byte* first = codes.at(row, 0);
        const auto above_low = [&](Index col) {
            return static_cast<std::uint8_t>(static_cast<int>(first[col * codes.col_stride]) - low);
        };
        std::uint8_t greatest = 0;
        for (Index col = 0; col < codes.cols; ++col) greatest = std::max(greatest, above_low(col));
        check.that(greatest <= high - low, name, " has a value out of range in row ", row,
                   "; expected ", low, " to ", high);
    }
}

Extras extras_for(const Check& check, const CodeParams& params) {
    check.that((params.shares == nullptr) == (params.common == nullptr),
               "only one of shares and common is given; expected both or neither");
    return {.input_scales = params.input_scales != nullptr, .common = params.common != nullptr};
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

PackedWeights::PackedWeights(const ConstMatrix& weight, Format format, Executor* executor)
    : PackedWeights(weight, format, {}, executor) {}

PackedWeights::PackedWeights(const ConstMatrix& weight, Grouping grouping, Executor* executor)
    : PackedWeights(weight, Format::int4, grouping, executor) {}

PackedWeights::PackedWeights(const ConstMatrix& weight, Format format, Grouping grouping,
                             Executor* executor) {
    constexpr Check check("PackedWeights");
    check_weights(check, "weight", weight);
    check.floats("weight", weight.dtype);
    check.that(is_known(format), "the format ", int(format), " is unknown");
    check.that(format != Format::int8_groups,
               "the format int8_groups is for existing codes; expected int8 for float weights");
    check_group_size(check, grouping.size);
    if (format == Format::float16) check_half_range(check, weight, executor);

    const KernelTable& table = kernels();
    const Balance balance = has_codes(format) ? choose_balance(table, weight, executor) : Balance{};
    const Layout layout = Layout::plan(
        format, weight.rows, weight.cols,
        {false, !balance.input_scales.empty(), !balance.common.empty(), grouping, true});
    const std::shared_ptr<std::byte> buffer = allocate(layout.size);
    Layout& packed = start_packing(layout, buffer.get());
    if (has_codes(format)) {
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
                                        Executor* executor, Format format) {
    constexpr Check check("PackedWeights::from_codes");
    check_weights(check, "codes", codes);
    check.codes("codes", codes.dtype);
    check.zero_points("a zero point", params.zero_points, codes.rows, codes.dtype);
    Extras extras = extras_for(check, params);
    extras.zero_points = needs_zero_points(params.zero_points, codes.rows, codes.dtype);
    if (format != Format::int8) {
        check.that(format == Format::int7, "the format is ", name_of(format),
                   "; expected int8 or int7");
        check.that(codes.dtype == DType::int8 && !extras.zero_points,
                   "the codes are uint8 or have zero points; expected neither for int7");
        check_range(check, "codes", codes, -63, 63);
    }

    const Layout layout = Layout::plan(format, codes.rows, codes.cols, extras);
    const std::shared_ptr<std::byte> buffer = allocate(layout.size);
    Layout& packed = start_packing(layout, buffer.get());
    copy_into(packed, packed.scales_offset, params.scales, codes.rows);
    pack_zero_points(packed, params.zero_points, 1, codes.dtype);
    copy_balance(packed, params);
    pack_all(kernels(), packed, codes, executor);
    return {&packed, buffer};
}

PackedWeights PackedWeights::from_groups(const ConstMatrix& codes, const GroupParams& groups,
                                         const CodeParams& params, Executor* executor) {
    constexpr Check check("PackedWeights::from_groups");
    check_weights(check, "codes", codes);
    check.type("codes", codes.dtype, codes.dtype == DType::uint8, "uint8");
    check.that(groups.bits == 4 || groups.bits == 8, "bits is ", groups.bits, "; expected 4 or 8");
    check_group_size(check, groups.size);
    check.that(params.zero_points == nullptr,
               "the outputs have zero points; expected only the groups to");
    const Index count = ceil_div(codes.cols, groups.size);
    check.input("scales", groups.scales);
    check.floats("scales", groups.scales.dtype);
    check.shape("scales", groups.scales, codes.rows, count);
    const ConstMatrix& zero_points = groups.zero_points;
    if (!zero_points.empty()) {
        check.input("zero_points", zero_points);
        check.type("zero_points", zero_points.dtype, zero_points.dtype == DType::uint8, "uint8");
        check.shape("zero_points", zero_points, codes.rows, count);
    }
    if (groups.bits == 4) {
        check_range(check, "codes", codes, 0, 15);
        check_range(check, "zero_points", zero_points, 0, 15);
    }

    const KernelTable& table = kernels();
    Extras extras = extras_for(check, params);
    extras.grouping = {groups.size, !zero_points.empty()};
    extras.half_group_scales = fits_halves(table, groups.scales);
    const Layout layout = Layout::plan(groups.bits == 4 ? Format::int4 : Format::int8_groups,
                                       codes.rows, codes.cols, extras);
    const std::shared_ptr<std::byte> buffer = allocate(layout.size);
    Layout& packed = start_packing(layout, buffer.get());
    copy_into(packed, packed.scales_offset, params.scales, codes.rows);
    copy_balance(packed, params);
    pack_groups(table, packed, codes, groups, executor);
    return {&packed, buffer};
}

PackedWeights PackedWeights::view(const void* data, std::size_t size) {
    constexpr Check check("PackedWeights::view");
    check.that(data != nullptr && reinterpret_cast<std::uintptr_t>(data) % alignof(Layout) == 0,
               "the address is ", data, "; expected a multiple of ", alignof(Layout));
    const auto is_valid = [size](const Layout& given) {
        if (!is_known(given.format) || !fits(given.outputs, given.inputs)) return false;
        if (has_groups(given.format) && !is_group_size(given.group_size)) return false;
        Extras extras = has_codes(given.format) ? given.extras() : Extras{};
        extras.zero_points = extras.zero_points && given.format == Format::int8;
        Layout expected = Layout::plan(given.format, given.outputs, given.inputs, extras);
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
    (has_groups(format()) ? unpack_group_codes : unpack_outputs)(kernels(), Layout::of(*this), 0,
                                                                 values);
}

Grouping PackedWeights::grouping() const noexcept {
    return Layout::of(*this).extras().grouping;
}

DType PackedWeights::group_scale_type() const noexcept {
    return scale_type(Layout::of(*this));
}

void PackedWeights::unpack_groups(const Matrix& scales, const Matrix& zero_points) const {
    constexpr Check check("PackedWeights::unpack_groups");
    const Layout& layout = Layout::of(*this);
    check.that(has_groups(layout.format), "the format is ", name_of(layout.format),
               "; expected one with groups");
    check.output("scales", scales);
    check.floats("scales", scales.dtype);
    check.shape("scales", scales, layout.outputs, layout.groups());
    if (!zero_points.empty()) {
        check.output("zero_points", zero_points);
        check.type("zero_points", zero_points.dtype, zero_points.dtype == DType::uint8, "uint8");
        check.shape("zero_points", zero_points, layout.outputs, layout.groups());
    }
    unpack_group_params(kernels(), layout, 0, scales, zero_points);
}

void PackedWeights::dequantize(const Matrix& weight) const {
    constexpr Check check("PackedWeights::dequantize");
    const Layout& layout = Layout::of(*this);
    check_unpacked(check, layout, weight);
    check.floats("the output", weight.dtype);
    const KernelTable& table = kernels();
    if (!has_codes(layout.format) || weight.empty()) {
        unpack_outputs(table, layout, 0, weight);
        return;
    }

    const CodeParams terms = params();
    const Index inputs = layout.inputs;
    const bool is_grouped = has_groups(layout.format);
    const Index groups = is_grouped ? layout.groups() : 0;
    Arrangement parts;
    const Index row_offset = parts.add<float>(inputs);
    const Index codes_offset = parts.add(inputs * kGroupColumns);
    const Index scales_offset = parts.add<float>(groups);
    const Index zero_points_offset = parts.add<std::int32_t>(groups);
    const Index bytes_offset = parts.add(groups);
    const Scratch memory(parts.size());
    auto* row = memory.as<float>(row_offset);
    for (Index n = 0; n < layout.outputs; ++n) {
        const Matrix codes(memory.as(codes_offset), dtype_of(layout.format),
                           lesser(kGroupColumns, layout.outputs - n), inputs);
        if (n % kGroupColumns == 0)
            (is_grouped ? unpack_group_codes : unpack_outputs)(table, layout, n, codes);
        GroupedRun run{codes.at(n % kGroupColumns, 0),
                       row,
                       inputs,
                       inputs,
                       terms.scales + n,
                       layout.array<std::int32_t>(layout.zero_points_offset, n),
                       codes.dtype};
        if (is_grouped) {
            auto* scales = memory.as<float>(scales_offset);
            auto* bytes = memory.as<std::uint8_t>(bytes_offset);
            unpack_group_params(table, layout, n, {scales, 1, groups}, {bytes, 1, groups});
            for (Index group = 0; group < groups; ++group) scales[group] *= terms.scales[n];
            run.group = layout.group_size;
            run.scales = scales;
            run.zero_points =
                std::copy_n(bytes, groups, memory.as<std::int32_t>(zero_points_offset)) - groups;
        }
        table.quantize.dequantize(run);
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
