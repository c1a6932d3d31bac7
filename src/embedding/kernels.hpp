// The kernels that read and write the rows of embedding tables.
#pragma once

#include <cstddef>
#include <cstdint>

#include "embedding/row_plan.hpp"
#include "pestle/embedding.hpp"
#include "runtime/arithmetic.hpp"

namespace pestle {

/// Lookups in one table. `ids` and `weights` need no alignment.
struct Lookup {
    RowPlan plan;
    const std::byte* table;
    Index stride;
    Index rows;

    /// The int64 ids from position `first` on, followed by `ahead + kRowsTouched` more of any
    /// value. A plain lookup without them reads the rows that have the positions' numbers.
    const void* ids;
    const void* weights;  ///< Null, or a float for each id.
    Index first;
    Index lowest_id;  ///< 0, or the lowest stand-in that may be among the ids.
    Index ahead;      ///< Each id's lookup prefetches the row that comes this many ids later.
    float* carried;   ///< Room for twice the width, for sums between passes.
};

/// The rows of a bag that a pass over some of the columns takes at once.
inline constexpr Index kRowsInPass = 24;
inline constexpr int kRowsTouched = 4;

/// Rows of floats. Neither needs alignment, and the stride is in bytes.
template <class Byte>
struct RowsOfFloats {
    Byte* first;
    Index stride;
    Index count;
};

/// The floats of a matrix with dense rows.
template <class Void>
PESTLE_INLINE auto float_rows(const MatrixView<Void>& matrix) {
    return RowsOfFloats<std::remove_pointer_t<decltype(matrix.at(0, 0))>>{
        matrix.at(0, 0), 4 * matrix.row_stride, matrix.rows};
}

struct EmbeddingKernels {
    /// Pools the bags that start at `offsets`, one for each row of `out`. Like `read`, it returns
    /// false if it meets an id that is out of range.
    using Pool = bool (*)(const Lookup& lookup, Pooling pooling, const Index* offsets,
                          const RowsOfFloats<std::byte>& out);
    /// Decodes the rows of the ids from `position` on.
    using Read = bool (*)(const Lookup& lookup, Index position, const RowsOfFloats<std::byte>& out);
    /// Returns false if the format cannot hold one of the values.
    using Encode = bool (*)(const RowsOfFloats<const std::byte>& values, const RowPlan& plan,
                            RowLayout layout, std::byte* rows, Index stride);

    Pool pool[kRowCodecs];
    Read read[kRowCodecs];
    Encode encode[kRowCodecs];

    /// Whole groups, one after another on both sides. Encoding returns false for NaN or infinity.
    bool (*encode_mx4)(const void* values, Index groups, Mx4Rounding rounding, std::byte* bytes);
    void (*decode_mx4)(const std::byte* bytes, Index groups, void* values);
};

inline constexpr Index kMx4Group = 32;
inline constexpr Index kMx4GroupBytes = mx4_bytes(kMx4Group);

}  // namespace pestle
