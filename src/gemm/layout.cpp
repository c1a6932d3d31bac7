#include "gemm/layout.hpp"

#include "runtime/memory.hpp"

namespace pestle {

Layout Layout::plan(Format format, Index outputs, Index inputs, Extras extras) {
    const bool is_coded = has_codes(format);
    Layout layout{};
    layout.magic = kMagic;
    layout.format = format;
    layout.code_reach = is_coded ? 128 : 0;
    layout.unit_bytes = format == Format::float16 ? 2 : 4;
    layout.depth = static_cast<std::uint8_t>(layout.unit_bytes / size_of(dtype_of(format)));
    if (format == Format::int4) layout.depth = 8;
    layout.outputs = outputs;
    layout.inputs = inputs;
    layout.padded_outputs = round_up(outputs, kGroupColumns);
    const Index group = has_groups(format) ? extras.grouping.size : layout.depth;
    layout.steps = round_up(inputs, group) / layout.depth;

    // A strip of one block, and the input rows that it meets, share the second-level cache. An int8
    // block is also far too short for its sums to overflow.
    constexpr Index kStepsPerLine = kCacheLine / 4;
    const Index longest = is_coded ? kLongestCodeBlock / layout.depth : 512;
    layout.blocks = greater(ceil_div(layout.steps, longest), 1);
    layout.block_steps = round_up(ceil_div(layout.steps, layout.blocks),
                                  greater(kStepsPerLine, group / layout.depth));

    Arrangement parts;
    parts.add(kValuesOffset + layout.values_bytes());
    const Index columns = layout.padded_outputs;
    if (is_coded) {
        layout.scales_offset = parts.add<float>(columns);
        layout.sums_offset = parts.add<std::int32_t>(columns * layout.blocks);
    }
    if (extras.zero_points) layout.zero_points_offset = parts.add<std::int32_t>(columns);
    if (extras.input_scales) layout.input_scales_offset = parts.add<float>(inputs);
    if (extras.common) {
        layout.shares_offset = parts.add<float>(columns);
        layout.common_offset = parts.add<float>(inputs);
    }
    if (has_groups(format)) {
        layout.group_size = static_cast<std::uint16_t>(group);
        layout.group_scale_bytes = extras.half_group_scales ? 2 : 4;
        layout.group_zero_point_bytes = extras.grouping.has_zero_points ? 1 : 0;
        layout.groups_offset = parts.add(
            columns * layout.groups() * (layout.group_scale_bytes + layout.group_zero_point_bytes));
    }
    layout.size = parts.size();
    return layout;
}

}  // namespace pestle
