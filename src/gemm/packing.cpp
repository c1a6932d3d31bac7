#include "gemm/packing.hpp"

#include <algorithm>
#include <cstring>
#include <new>

#include "quantize/copy.hpp"
#include "runtime/checks.hpp"

namespace pestle {
namespace {

/// Some steps of one group, with each column's units in a row.
struct Staging {
    static constexpr Index kSteps = 128;
    static constexpr Index kStride = kSteps * 4;

    Matrix as(DType dtype, const ConstMatrix& like) {
        return {bytes, dtype, like.rows, like.cols, kStride / size_of(dtype)};
    }

    alignas(kCacheLine) std::byte bytes[kGroupColumns * kStride];
};

/// Calls `body(part, units, steps)` for pieces of `values` that fit a Staging, with the place and
/// number of their steps in the packed buffer.
template <class Void, class Body>
void for_each_piece(const Layout& layout, const Layout::Block& block, Index first,
                    const MatrixView<Void>& values, const Body& body) {
    for (Index row = 0; row < values.rows; row += kGroupColumns) {
        const auto [offset, step_stride] = layout.units(block, first + row);
        for (Index step = 0; step < block.steps; step += Staging::kSteps) {
            const Index steps = lesser(Staging::kSteps, block.steps - step);
            const Index k = step * layout.depth;
            body(values.block(row, block.first + k, lesser(kGroupColumns, values.rows - row),
                              lesser(steps * layout.depth, block.count - k)),
                 Layout::Units{offset + step * step_stride, step_stride}, steps);
        }
    }
}

/// The byte that a zero is made of in the type `stored`.
int padding_of(DType stored) {
    return stored == DType::uint8 ? 0x80 : 0;
}

void pack_by_transposing(const QuantizeKernels& kernels, Layout& packed, const Layout::Block& block,
                         Index first, const ConstMatrix& values) {
    const DType stored = is_code(values.dtype) ? values.dtype : dtype_of(packed.format);
    const auto transpose = kernels.transpose[packed.unit_bytes / 2];
    Staging staging;
    for_each_piece(
        packed, block, first, values, [&](ConstMatrix part, Layout::Units units, Index steps) {
            const bool whole = part.rows == kGroupColumns && part.cols == steps * packed.depth;
            if (!whole || !has_dense_rows(part, stored)) {
                if (!whole) std::memset(staging.bytes, padding_of(stored), sizeof staging.bytes);
                copy_block(kernels, part, staging.as(stored, part));
                part = staging.as(stored, part);
            }
            transpose(part.at(0, 0), part.row_stride * size_of(stored), packed.array(units.offset),
                      units.step_stride, kGroupColumns, steps);
        });
}

}  // namespace

Layout& start_packing(const Layout& layout, std::byte* buffer) {
    const Index values_end = Layout::kValuesOffset + layout.values_bytes();
    std::memset(buffer, 0, Layout::kValuesOffset);
    std::memset(buffer + values_end, 0, static_cast<std::size_t>(layout.size - values_end));
    Layout& packed = *new (buffer) Layout(layout);
    if (layout.scales_offset != 0)
        std::fill_n(packed.array<float>(layout.scales_offset), layout.padded_outputs, 1.0F);
    return packed;
}

bool needs_zero_points(const std::int32_t* zero_points, Index count, DType codes) {
    const int middle = padding_of(codes);
    if (zero_points == nullptr) return middle != 0;
    return std::count(zero_points, zero_points + count, middle) != count;
}

void pack_zero_points(Layout& packed, const std::int32_t* zero_points, Index stride, DType codes) {
    auto* stored = packed.array<std::int32_t>(packed.zero_points_offset);
    for (Index n = 0; stored != nullptr && n < packed.outputs; ++n) {
        stored[n] = (zero_points != nullptr ? zero_points[n * stride] : 0) - padding_of(codes);
        const Index reach = reach_of(DType::int8, stored[n]);
        packed.code_reach = static_cast<std::uint8_t>(greater(packed.code_reach, reach));
    }
}

void pack_outputs(const KernelTable& table, Layout& packed, Index first,
                  const ConstMatrix& values) {
    const bool codes = has_codes(packed.format);
    for (Index number = 0; number < packed.blocks && !values.empty(); ++number) {
        const Layout::Block block = packed.block(number);
        // Values that lie K x N need no transposing: a step is one row of floats, or four of codes.
        const bool interleaves = (codes || packed.depth == 1) && values.row_stride == 1;
        const Index interleaved = interleaves ? values.rows / kGroupColumns * kGroupColumns : 0;
        if (const auto [offset, step_stride] = packed.units(block, first);
            interleaved > 0 && codes) {
            table.gemm.interleave_codes(values.at(0, block.first), values.col_stride, block.count,
                                        interleaved, padding_of(values.dtype), packed.array(offset),
                                        step_stride);
        } else if (interleaved > 0) {
            copy_block(table.quantize,
                       values.block(0, block.first, interleaved, block.count).transposed(),
                       {packed.array(offset), dtype_of(packed.format), block.count, interleaved,
                        step_stride / packed.unit_bytes});
        }
        if (interleaved < values.rows) {
            pack_by_transposing(
                table.quantize, packed, block, first + interleaved,
                values.block(interleaved, 0, values.rows - interleaved, values.cols));
        }
        for (Index column = first; codes && column < first + values.rows; column += kGroupColumns) {
            const auto [offset, step_stride] = packed.units(block, column);
            table.gemm.sum_group(packed.array(offset), step_stride, block.steps,
                                 values.dtype == DType::int8,
                                 packed.array<std::int32_t>(block.sums_offset, column));
        }
    }
}

void pack_all(const KernelTable& table, Layout& packed, const ConstMatrix& values,
              Executor* executor) {
    for_each_panel(packed, executor, [&](Index first, Index count) {
        pack_outputs(table, packed, first, values.block(first, 0, count, values.cols));
    });
}

void unpack_outputs(const KernelTable& table, const Layout& packed, Index first,
                    const Matrix& values) {
    const auto transpose = table.quantize.transpose[packed.unit_bytes / 2];
    Staging staging;
    for (Index number = 0; number < packed.blocks; ++number) {
        for_each_piece(packed, packed.block(number), first, values,
                       [&](const Matrix& part, Layout::Units units, Index steps) {
                           transpose(packed.array(units.offset), units.step_stride, staging.bytes,
                                     Staging::kStride, steps, kGroupColumns);
                           copy_block(table.quantize, staging.as(dtype_of(packed.format), part),
                                      part);
                       });
    }
}

}  // namespace pestle
