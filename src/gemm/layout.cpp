#include "gemm/layout.hpp"

#include "runtime/memory.hpp"

namespace pestle {

Layout Layout::plan(Format format, Index outputs, Index inputs, Extras extras) {
    const bool is_int8 = format == Format::int8;
    Layout layout{};
    layout.magic = kMagic;
    layout.format = format;
    layout.code_reach = is_int8 ? 128 : 0;
    layout.unit_bytes = format == Format::float16 ? 2 : 4;
    layout.depth = static_cast<std::uint8_t>(layout.unit_bytes / size_of(dtype_of(format)));
    layout.outputs = outputs;
    layout.inputs = inputs;
    layout.padded_outputs = round_up(outputs, kGroupColumns);
    layout.steps = ceil_div(inputs, layout.depth);

    // A strip of one block, and the input rows that it meets, share the second-level cache. An int8
    // block is also far too short for its sums to overflow.
    constexpr Index kStepsPerLine = kCacheLine / 4;
    const Index longest = is_int8 ? 1024 : 512;
    layout.blocks = greater(ceil_div(layout.steps, longest), 1);
    layout.block_steps = round_up(ceil_div(layout.steps, layout.blocks), kStepsPerLine);

    Arrangement parts;
    parts.add(kValuesOffset + layout.values_bytes());
    const Index columns = layout.padded_outputs;
    if (is_int8) {
        layout.scales_offset = parts.add<float>(columns);
        layout.sums_offset = parts.add<std::int32_t>(columns * layout.blocks);
    }
    if (extras.zero_points) layout.zero_points_offset = parts.add<std::int32_t>(columns);
    if (extras.input_scales) layout.input_scales_offset = parts.add<float>(inputs);
    if (extras.common) {
        layout.shares_offset = parts.add<float>(columns);
        layout.common_offset = parts.add<float>(inputs);
    }
    layout.size = parts.size();
    return layout;
}

}  // namespace pestle
