// The bytes of packed weights, which are the same on every CPU.
//
// After the Layout come the values, as [block of K][panel][step][column] units (see kernels.hpp),
// and then the arrays that the Layout points to. Columns and steps are padded with zeros.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "gemm/kernels.hpp"
#include "pestle/weights.hpp"

namespace pestle {

/// The most inputs or outputs of one matrix.
inline constexpr Index kMaxSide = INT32_MAX;

/// Which of the optional arrays integer weights have.
struct Extras {
    bool zero_points = false;
    bool input_scales = false;
    bool common = false;
    Grouping grouping{0};
    bool half_group_scales = false;
};

/// The start of a buffer of packed weights. Offsets count bytes from it, and are 0 for an array
/// that is absent.
struct Layout {
    static constexpr std::uint32_t kMagic = 0x31575350;  // "PSW1"
    static constexpr Index kValuesOffset = 2 * kCacheLine;

    std::uint32_t magic;
    Format format;
    std::uint8_t code_reach;  ///< The greatest possible |code - zero point|.
    std::uint8_t depth;       ///< Positions along K in one step.
    std::uint8_t unit_bytes;
    Index outputs;
    Index inputs;
    Index padded_outputs;  ///< Whole groups.
    Index steps;
    Index block_steps;  ///< In each block but the last.
    Index blocks;
    Index scales_offset;
    Index sums_offset;  ///< Minus the sum of each column's codes, for each block.
    Index zero_points_offset;
    Index input_scales_offset;
    Index shares_offset;
    Index common_offset;
    Index size;
    /// For each panel and group, a record of its columns' scales and then any zero points.
    Index groups_offset;
    std::uint16_t group_size;
    std::uint16_t group_scale_bytes;
    std::uint32_t group_zero_point_bytes;

    static Layout plan(Format format, Index outputs, Index inputs, Extras extras = {});

    static const Layout& of(const PackedWeights& weights) {
        return *static_cast<const Layout*>(weights.data());
    }

    bool operator==(const Layout&) const = default;

    [[nodiscard]] Index values_bytes() const { return padded_outputs * steps * unit_bytes; }
    [[nodiscard]] bool is_balanced() const { return input_scales_offset + common_offset != 0; }

    /// One block of K.
    struct Block {
        Index first;  ///< Along K.
        Index count;
        Index steps;
        Index values_offset;
        Index sums_offset;
    };

    [[nodiscard]] Block block(Index number) const {
        const Index first_step = number * block_steps;
        const Index length = lesser(block_steps, steps - first_step);
        return {first_step * depth, lesser(length * depth, inputs - first_step * depth), length,
                kValuesOffset + first_step * padded_outputs * unit_bytes,
                sums_offset + number * padded_outputs * 4};
    }

    /// Where a column's units lie in one block.
    struct Units {
        Index offset;
        Index step_stride;
    };

    [[nodiscard]] Units units(const Block& block, Index column) const {
        const Index panel = column & -kPanelColumns;
        return {block.values_offset + (panel * block.steps + column - panel) * unit_bytes,
                lesser(kPanelColumns, padded_outputs - panel) * unit_bytes};
    }

    [[nodiscard]] Index groups() const { return steps * depth / group_size; }
    [[nodiscard]] int planes() const { return 8 / depth; }

    /// Where a column's numbers for one group lie.
    struct Record {
        Index scale_offset;
        Index zero_point_offset;
        Index stride;
    };

    [[nodiscard]] Record record(Index group, Index column) const {
        const Index panel = column & -kPanelColumns;
        const Index width = lesser(kPanelColumns, padded_outputs - panel);
        const Index bytes = group_scale_bytes + group_zero_point_bytes;
        const Index first = groups_offset + (panel * groups() + group * width) * bytes;
        return {
            first + (column - panel) * group_scale_bytes,
            group_zero_point_bytes != 0 ? first + width * group_scale_bytes + column - panel : 0,
            width * bytes};
    }

    [[nodiscard]] Extras extras() const {
        return {zero_points_offset != 0,
                input_scales_offset != 0,
                common_offset != 0,
                {group_size, group_zero_point_bytes != 0},
                group_scale_bytes == 2};
    }

    /// Element `index` of an array in the buffer that this Layout starts, or null if it is absent.
    template <class T = std::byte>
    [[nodiscard]] const T* array(Index offset, Index index = 0) const {
        const std::byte* first = reinterpret_cast<const std::byte*>(this) + offset;
        return offset != 0 ? reinterpret_cast<const T*>(first) + index : nullptr;
    }
    template <class T = std::byte>
    [[nodiscard]] T* array(Index offset, Index index = 0) {
        return const_cast<T*>(static_cast<const Layout*>(this)->array<T>(offset, index));
    }
};

static_assert(sizeof(Layout) <= Layout::kValuesOffset &&
              std::has_unique_object_representations_v<Layout>);

}  // namespace pestle
