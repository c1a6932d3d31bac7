#include "gemm/groups.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "quantize/copy.hpp"
#include "runtime/parallel.hpp"

namespace pestle {
namespace {

std::uint8_t middle_code(const Layout& packed) {
    return packed.planes() == 1 ? 8 : 128;
}

/// One group of inputs for kGroupColumns outputs, which lie side by side.
struct Group {
    /// The part of an outputs x inputs matrix that the group covers, with the inputs as rows.
    template <class Void>
    [[nodiscard]] MatrixView<Void> part_of(const MatrixView<Void>& matrix) const {
        return matrix.block(0, first_input, matrix.rows, count).transposed();
    }
    [[nodiscard]] Matrix codes_like(const ConstMatrix& part) {
        return {codes, DType::uint8, count, part.cols, kGroupColumns};
    }

    Index number;
    Index first_input;
    Index count;
    std::uint8_t codes[kLargestGroup][kGroupColumns];
    float scales[kGroupColumns];
    std::uint8_t zero_points[kGroupColumns];
};

/// Calls `body(group, block, units)` for each group of the outputs from `first`.
template <class Body>
void for_each_group(const Layout& packed, Index first, const Body& body) {
    Group group;
    for (Index number = 0; number < packed.blocks; ++number) {
        const Layout::Block block = packed.block(number);
        Layout::Units units = packed.units(block, first);
        for (Index k = block.first; k < block.first + block.count; k += packed.group_size) {
            group.number = k / packed.group_size;
            group.first_input = k;
            group.count = lesser(packed.group_size, packed.inputs - k);
            body(group, block, units);
            units.offset += packed.group_size / packed.depth * units.step_stride;
        }
    }
}

/// Calls `body(unit offset, first input, shift)` for each step of a group, whose nibbles are the
/// codes' bits from `shift` on.
template <class Body>
void for_each_step(const Layout& packed, Layout::Units units, const Body& body) {
    for (int plane = 0; plane < packed.planes(); ++plane) {
        for (Index k = 0; k < packed.group_size; k += 8, units.offset += units.step_stride)
            body(units.offset, k, 4 * plane);
    }
}

constexpr int place_of(Index input) {
    return static_cast<int>(8 * (input & 3) + (input & 4));
}

/// Has `fill(group)` set the codes, scales and zero points of each group, and stores them.
template <class Fill>
void store_groups(const KernelTable& table, Layout& packed, Index first, const Fill& fill) {
    for_each_group(
        packed, first, [&](Group& group, const Layout::Block& block, Layout::Units units) {
            std::memset(group.codes, 0, std::size_t{packed.group_size} * kGroupColumns);
            fill(group);
            for_each_step(packed, units, [&](Index offset, Index k, int shift) {
                std::uint32_t step[kGroupColumns] = {};
                for (Index input = 0; input < 8; ++input) {
                    for (Index n = 0; n < kGroupColumns; ++n)
                        step[n] |= (std::uint32_t{group.codes[k + input][n]} >> shift & 15)
                                   << place_of(input);
                }
                std::memcpy(packed.array(offset), step, sizeof step);
            });

            std::uint16_t sums[kGroupColumns] = {};
            for (Index k = 0; k < group.count; ++k) {
                for (Index n = 0; n < kGroupColumns; ++n)
                    sums[n] = static_cast<std::uint16_t>(sums[n] + group.codes[k][n]);
            }
            auto* negated_sums = packed.array<float>(block.sums_offset, first);
            for (Index n = 0; n < kGroupColumns; ++n)
                negated_sums[n] -= group.scales[n] *
                                   static_cast<float>(sums[n] - group.count * group.zero_points[n]);

            const Layout::Record record = packed.record(group.number, first);
            copy_block(table.quantize, {group.scales, 1, kGroupColumns},
                       {packed.array(record.scale_offset), scale_type(packed), 1, kGroupColumns});
            if (record.zero_point_offset != 0)
                std::memcpy(packed.array(record.zero_point_offset), group.zero_points,
                            kGroupColumns);
        });
}

}  // namespace

bool fits_halves(const KernelTable& table, const ConstMatrix& scales) {
    constexpr Index kChunk = 256;
    float given[kChunk];
    float rounded[kChunk];
    std::uint16_t halves[kChunk];
    for (Index row = 0; row < scales.rows && scales.dtype != DType::float16; ++row) {
        for (Index col = 0; col < scales.cols; col += kChunk) {
            const Index count = lesser(kChunk, scales.cols - col);
            copy_block(table.quantize, scales.block(row, col, 1, count), {given, 1, count});
            table.quantize.from_float32[static_cast<int>(DType::float16)](given, halves, count);
            table.quantize.to_float32[static_cast<int>(DType::float16)](halves, rounded, count);
            if (!std::equal(given, given + count, rounded)) return false;
        }
    }
    return true;
}

void fit_groups(const KernelTable& table, Layout& packed, Index first, const ConstMatrix& weights) {
    float factors[kGroupColumns];
    for (Index n = 0; n < kGroupColumns; ++n) {
        const float scale = *packed.array<float>(packed.scales_offset, first + n);
        factors[n] = std::isnan(scale) ? 0 : 1 / scale;
    }
    float values[kLargestGroup][kGroupColumns] = {};
    store_groups(table, packed, first, [&](Group& group) {
        copy_block(table.quantize, group.part_of(weights),
                   {values, DType::float32, group.count, weights.rows, kGroupColumns});
        table.gemm.fit_group({values[0], factors, group.count, packed.group_zero_point_bytes != 0,
                              group.codes[0], group.scales, group.zero_points});
    });
}

void pack_groups(const KernelTable& table, Layout& packed, const ConstMatrix& codes,
                 const GroupParams& groups, Executor* executor) {
    constexpr double kNsPerCode = 0.4;
    const Team team(executor, kNsPerCode * static_cast<double>(codes.rows * codes.cols));
    team.for_each(ceil_div(codes.rows, kGroupColumns), [&](Index task, int /*worker*/) {
        const Index first = task * kGroupColumns;
        const Index count = lesser(kGroupColumns, codes.rows - first);
        store_groups(table, packed, first, [&](Group& group) {
            const ConstMatrix part = group.part_of(codes.block(first, 0, count, codes.cols));
            copy_block(table.quantize, part, group.codes_like(part));
            std::ranges::fill(group.scales, 0.0F);
            std::ranges::fill(group.zero_points, middle_code(packed));
            copy_block(table.quantize, groups.scales.block(first, group.number, count, 1),
                       {group.scales, count, 1});
            if (groups.zero_points.empty()) return;
            copy_block(table.quantize, groups.zero_points.block(first, group.number, count, 1),
                       {group.zero_points, count, 1});
        });
    });
}

void unpack_group_codes(const KernelTable& table, const Layout& packed, Index first,
                        const Matrix& codes) {
    for (Index row = 0; row < codes.rows; row += kGroupColumns) {
        for_each_group(
            packed, first + row,
            [&](Group& group, const Layout::Block& /*block*/, Layout::Units units) {
                std::memset(group.codes, 0, std::size_t{packed.group_size} * kGroupColumns);
                for_each_step(packed, units, [&](Index offset, Index k, int shift) {
                    std::uint32_t step[kGroupColumns];
                    std::memcpy(step, packed.array(offset), sizeof step);
                    for (Index input = 0; input < 8; ++input) {
                        for (Index n = 0; n < kGroupColumns; ++n)
                            group.codes[k + input][n] |= static_cast<std::uint8_t>(
                                (step[n] >> place_of(input) & 15) << shift);
                    }
                });
                const Matrix part = group.part_of(
                    codes.block(row, 0, lesser(kGroupColumns, codes.rows - row), codes.cols));
                copy_block(table.quantize, group.codes_like(part), part);
            });
    }
}

void unpack_group_params(const KernelTable& table, const Layout& packed, Index first,
                         const Matrix& scales, const Matrix& zero_points) {
    const std::uint8_t middle = middle_code(packed);
    for (Index row = 0; row < scales.rows && !scales.empty(); ++row) {
        const auto [scale_offset, zero_point_offset, stride] = packed.record(0, first + row);
        copy_block(table.quantize,
                   {packed.array(scale_offset), scale_type(packed), 1, scales.cols, 0,
                    stride / packed.group_scale_bytes},
                   scales.block(row, 0, 1, scales.cols));
        if (zero_points.empty()) continue;
        const bool is_stored = zero_point_offset != 0;
        copy_block(table.quantize,
                   {is_stored ? packed.array<std::uint8_t>(zero_point_offset) : &middle,
                    DType::uint8, 1, scales.cols, 0, is_stored ? stride : 0},
                   zero_points.block(row, 0, 1, scales.cols));
    }
}

}  // namespace pestle
