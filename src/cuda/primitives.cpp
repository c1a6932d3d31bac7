#include "cuda/primitives.hpp"

#include <utility>

namespace pestle::cuda {

void copy(const Queue& queue, const ConstMatrix& source, const Matrix& target,
          const ConstMatrix& addend, float constant) {
    queue.launch(CopyJob{target.rows, target.cols, float_rows(target), float_rows(source),
                         float_rows(addend), constant},
                 vectors_of(target.rows, target.cols));
}

ConstMatrix as_operand(Queue& queue, const ConstMatrix& values, DType dtype) {
    if (values.dtype == dtype && values.col_stride == 1 && values.row_stride >= values.cols)
        return values;
    const Matrix own = queue.allocate(dtype, values.rows, values.cols);
    copy(queue, values, own);
    return own;
}

void scan(Queue& queue, const Integers& lengths, const Integers& sums, const Faults& faults,
          bool is_inclusive) {
    // Each warp adds up the totals of all tiles before its own.
    constexpr Index kMostTiles = 2048;
    constexpr Index kShortestTile = 256;
    const Index tile =
        round_up(greater(ceil_div(sums.size, kMostTiles), kShortestTile), kWarpThreads);
    const Index tiles = ceil_div(sums.size, tile);
    const ScanJob job{
        lengths, sums, is_inclusive, tile, queue.allocate<Index>(tiles > 1 ? tiles : 0), faults};
    for (int variant = tiles > 1 ? 0 : 1; variant < 2; ++variant)
        queue.launch(job, {tiles * kWarpThreads}, variant);
}

Sorted sort(Queue& queue, Index* keys, Index count, Index greatest) {
    const Index tiles = ceil_div(count, SortJob::kTile);
    const Integers counts{queue.allocate<std::int32_t>(tiles * SortJob::kDigits),
                          tiles * SortJob::kDigits, false};
    const Grid grid{tiles * kWarpThreads, 1, 4 * SortJob::kDigits};
    auto* other_keys = queue.allocate<Index>(count);
    auto* positions = queue.allocate<std::int32_t>(2 * count);
    auto* other_positions = positions + count;
    for (int shift = 0; shift == 0 || (greatest >> (shift - 1)) > 1; shift += SortJob::kDigitBits) {
        const SortJob job{count,
                          shift,
                          keys,
                          shift == 0 ? nullptr : positions,
                          static_cast<std::int32_t*>(counts.data),
                          other_keys,
                          other_positions};
        queue.launch(job, grid, 0);
        scan(queue, counts, counts, queue.faults());
        queue.launch(job, grid, 1);
        std::swap(keys, other_keys);
        std::swap(positions, other_positions);
    }
    return {keys, positions};
}

}  // namespace pestle::cuda
