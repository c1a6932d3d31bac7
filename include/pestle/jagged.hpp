// Jagged arrays: the rows of a matrix of values, cut into B segments by B + 1 offsets that rise
// from 0 to the number of rows.
//
// A padded array gives each segment L rows, so it is a matrix of B * L rows. Rows of a segment past
// the Lth have no place in it, and read as zeros from it.
//
// Outputs have the type of the inputs and may not overlap them. Moves take any type, and arithmetic
// takes the float types, int32 and int64. Narrow floats are computed in float32, and integers wrap.
#pragma once

#include <cstdint>

#include "pestle/array.hpp"
#include "pestle/export.h"
#include "pestle/runtime.hpp"

namespace pestle::jagged {

// ---- Offsets and ids ----

/// `complete` gives the offsets. `exclusive` leaves out the last of them, and `inclusive` the
/// first.
enum class Prefix : std::uint8_t { complete, exclusive, inclusive };

/// The running sums of `lengths`. A negative length, or a sum that the type cannot hold, throws.
PESTLE_EXPORT void cumsum(ConstIndices lengths, Indices sums, Prefix prefix = Prefix::complete);

/// Counts up through each segment of `out`, from 0 or from its value in `starts`, which is not
/// negative.
PESTLE_EXPORT void ranges(ConstIndices offsets, Indices out, ConstIndices starts = {},
                          Executor* executor = nullptr);

/// inverse[permutation[i]] = i.
PESTLE_EXPORT void invert_permutation(ConstIndices permutation, Indices inverse);

/// Writes the distinct ids of each segment, in rising order, and returns how many there are.
/// `distinct` has room for all the ids, and ids[i] = distinct[inverse[i]].
PESTLE_EXPORT std::int64_t unique(ConstIndices ids, ConstIndices offsets, Indices distinct,
                                  Indices distinct_offsets, Indices inverse,
                                  Executor* executor = nullptr);

inline constexpr std::int64_t kMaxShards = std::int64_t{1} << 20;

/// How the rows of each feature's table are dealt to shards. Ids are read as unsigned.
struct Sharding {
    std::int64_t shards = 1;
    /// For each feature, the size s of a block of ids. With n blocks in all, an id below s * n goes
    /// to the shard that has its block. Any other id is in block id % n, as row id / n.
    ConstIndices block_sizes{};
    /// If not empty, n for each feature: a multiple of `shards`, which it is otherwise.
    ConstIndices blocks{};
    /// Takes the place of both: for each feature, shards + 1 ids that rise from 0 and bound the
    /// shards.
    ConstIndices boundaries{};
    /// Leaves the ids as they are, rather than making them count from their shard's start.
    bool keep_ids = false;
};

/// The outputs of `bucketize`. The last three may be empty.
struct Buckets {
    Indices lengths;      ///< For each shard, for each bag.
    Indices ids;          ///< In the order of `lengths`, and within a bag in their old order.
    Indices positions{};  ///< Of each new id within its old bag.
    Indices places{};     ///< Where each old id went.
    Matrix weights{};
};

/// Splits each bag by shard. `lengths` has the same number of bags for each feature, and `weights`
/// is empty or has a row for each id.
PESTLE_EXPORT void bucketize(ConstIndices ids, ConstIndices lengths, const ConstMatrix& weights,
                             const Sharding& sharding, const Buckets& out,
                             Executor* executor = nullptr);

// ---- Moves ----

/// `padding` is one element, or empty for zero.
PESTLE_EXPORT void to_padded(const ConstMatrix& values, ConstIndices offsets, const Matrix& padded,
                             const ConstMatrix& padding = {}, Executor* executor = nullptr);

PESTLE_EXPORT void from_padded(const ConstMatrix& padded, ConstIndices offsets,
                               const Matrix& values, Executor* executor = nullptr);

/// Fills each segment with its row of `rows`.
PESTLE_EXPORT void repeat(const ConstMatrix& rows, ConstIndices offsets, const Matrix& values,
                          Executor* executor = nullptr);

/// New segments, each a run of old rows. Selecting, slicing and permuting first make such a plan,
/// which gives the size of the result and then moves any number of arrays.
struct Plan {
    Indices starts;   ///< The old row at which each new segment starts.
    Indices offsets;  ///< Of the new segments.
};

/// Picks segments, in any order and any number of times. Returns the number of new rows.
PESTLE_EXPORT std::int64_t plan_select(ConstIndices offsets, std::int64_t rows, ConstIndices picks,
                                       const Plan& plan);

/// Keeps at most `length` rows of each segment, from its value in `firsts` on.
PESTLE_EXPORT std::int64_t plan_slice(ConstIndices offsets, std::int64_t rows, ConstIndices firsts,
                                      std::int64_t length, const Plan& plan);

/// Picks runs of `batch` bags each, such as the features of a batch, and writes the bags' new
/// lengths.
PESTLE_EXPORT std::int64_t plan_permute(ConstIndices lengths, std::int64_t batch, std::int64_t rows,
                                        ConstIndices order, Indices new_lengths, const Plan& plan);

PESTLE_EXPORT void gather(const ConstMatrix& values, ConstIndices starts, ConstIndices offsets,
                          const Matrix& out, Executor* executor = nullptr);

/// The adjoint of `gather`: each row of `out` becomes the sum of the rows that came from it.
PESTLE_EXPORT void scatter_sum(const ConstMatrix& values, ConstIndices starts, ConstIndices offsets,
                               const Matrix& out, Executor* executor = nullptr);

/// Some columns of one input, or zeros if `input` is -1.
struct Columns {
    std::int64_t input;
    std::int64_t first;
    std::int64_t count;
};

/// Fills the outputs with `blocks`, one output after another and each from left to right. All the
/// matrices have one type and number of rows, and no block spans two outputs.
PESTLE_EXPORT void regroup(const ConstMatrix* inputs, std::int64_t input_count,
                           const Columns* blocks, std::int64_t block_count, const Matrix* outputs,
                           std::int64_t output_count, Executor* executor = nullptr);

// ---- Arithmetic ----

/// Row b of `out` is the sum of segment b.
PESTLE_EXPORT void segment_sum(const ConstMatrix& values, ConstIndices offsets, const Matrix& out,
                               Executor* executor = nullptr);

/// `out` is jagged like `values`.
PESTLE_EXPORT void add(const ConstMatrix& values, ConstIndices offsets, const ConstMatrix& padded,
                       const Matrix& out, Executor* executor = nullptr);
PESTLE_EXPORT void multiply(const ConstMatrix& values, ConstIndices offsets,
                            const ConstMatrix& padded, const Matrix& out,
                            Executor* executor = nullptr);

/// `out` is padded like `padded`.
PESTLE_EXPORT void add_to_padded(const ConstMatrix& values, ConstIndices offsets,
                                 const ConstMatrix& padded, const Matrix& out,
                                 Executor* executor = nullptr);

// The rest take only floats.

/// Down each column of each segment.
PESTLE_EXPORT void softmax(const ConstMatrix& values, ConstIndices offsets, const Matrix& out,
                           Executor* executor = nullptr);

/// Multiplies segment b by the matrix that lies `b * stride` elements after the K x N matrix
/// `first`.
PESTLE_EXPORT void matmul(const ConstMatrix& values, ConstIndices offsets, const ConstMatrix& first,
                          std::int64_t stride, const Matrix& out, Executor* executor = nullptr);

/// For each segment, transpose(x) * y. The x.cols x y.cols results lie below one another in `out`.
PESTLE_EXPORT void outer(const ConstMatrix& x, const ConstMatrix& y, ConstIndices offsets,
                         const Matrix& out, Executor* executor = nullptr);

/// For H heads, `values` has H * D columns, `weights` is B * H x L and `out` is B * H x D. Row
/// b * H + h of `out` sums head h of the first L rows of segment b, times that row of `weights`.
PESTLE_EXPORT void weighted_sum(const ConstMatrix& values, ConstIndices offsets,
                                const ConstMatrix& weights, const Matrix& out,
                                Executor* executor = nullptr);

}  // namespace pestle::jagged
