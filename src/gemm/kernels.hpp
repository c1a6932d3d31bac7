// The kernels behind the GEMM driver, and what the driver hands them.
//
// Weights lie in panels of kPanelColumns output columns; the last one has only as many groups of
// kGroupColumns as it needs. A panel is a sequence of steps along K, and a step holds one unit for
// each column: eight int4, four int8, two bfloat16, one float16 or one float32. A tile thus reads
// memory in one rising stream, which caches fetch much better than several short ones.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gemm/outliers.hpp"
#include "pestle/array.hpp"
#include "pestle/linear.hpp"
#include "runtime/arithmetic.hpp"

namespace pestle {

inline constexpr int kFormats = static_cast<int>(Format::int8_groups) + 1;
inline constexpr int kActivations = static_cast<int>(Activation::silu) + 1;

inline constexpr int kPanelColumns = 64;
inline constexpr int kGroupColumns = 16;
inline constexpr int kMaxTileRows = 10;
inline constexpr int kMaxTileVectors = 8;

inline constexpr int kLargestGroup = 256;

PESTLE_INLINE constexpr bool has_codes(Format format) {
    return format >= Format::int8;
}
PESTLE_INLINE constexpr bool has_groups(Format format) {
    return format >= Format::int4;
}

/// The code of the greatest value in a row that is quantized on the fly. Rounding may add one. The
/// narrow formats leave room for a code and a weight to share a byte (see pair_kernels.cpp).
PESTLE_INLINE constexpr int top_input_code(Format format) {
    return format == Format::int7 ? 127 : format == Format::int4 ? 239 : 255;
}

/// Pair sums have terms for each column and each group, which fewer rows or inputs do not repay.
inline constexpr Index kFewestPairedRows = 16;
inline constexpr Index kSmallestPairedGroup = 64;
/// The most inputs in one block of integer weights.
inline constexpr Index kLongestCodeBlock = 4096;

/// What an 8-bit row contributes besides its codes, over one block of K.
struct RowTerms {
    float scale;
    std::int32_t zero_point;   ///< Of the codes as the tile multiplies them.
    std::int32_t offset;       ///< What the tile's way of multiplying leaves out of each sum.
    std::int32_t negated_sum;  ///< -sum(code - zero point); set if the weights have zero points.
    float projection;          ///< The row's product with the weights' common component.
    std::int32_t outliers;
};

/// The per-column arrays of int8 weights, from a strip's first column. They are readable up to the
/// end of a group.
struct ColumnTerms {
    const float* scales;
    const std::int32_t*
        negated_sums;  ///< With groups, the bits of floats that include their scales.
    const std::int32_t* zero_points;  ///< Null for zeros.
};

/// The groups of a strip. Their codes are unsigned nibbles: a unit has four inputs in the low
/// halves of its bytes, and the next four in the high halves. A group of 8-bit codes is two such
/// planes, first of the codes' low nibbles and then of their high ones.
struct GroupTerms {
    const std::byte* scales;
    const std::byte* zero_points;  ///< Null if each is in the middle of the codes.
    Index stride;                  ///< Of both, from one group to the next.
    Index size;
    int planes;
    bool has_half_scales;
    float* totals;  ///< Room for a tile.
};

/// Values to add to a strip. They are readable up to a whole vector. A stride of 0 repeats one row.
template <class T>
struct Addend {
    const T* first;
    Index stride;
};

/// How `requantized` tiles make codes: as uint8, in every byte or half of these words.
struct OutputCodes {
    std::int32_t offset;  ///< The zero point, in each 16 bits.
    std::int32_t floor;   ///< The least code, which is the zero point under ReLU.
    std::int32_t flip;    ///< The sign bits, if the output is int8.
};

/// A column of tiles within one panel. Strides of byte pointers are in bytes.
struct Strip {
    Index rows;  ///< A multiple of the tile's rows.
    Index columns;
    Index steps;

    const std::byte* a;
    Index a_stride;
    const RowTerms* row_terms;

    const std::byte* b;
    Index step_stride;
    ColumnTerms column_terms;
    GroupTerms groups;

    /// The address, perhaps past an array's end, of data that is needed later. Each step prefetches
    /// `ahead_step` bytes there, or as many as it reads if that is less, and moves it on.
    std::uintptr_t ahead;
    Index ahead_step;

    const std::int32_t* start;  ///< From `seed_sums`, with a stride of kPanelColumns; optional.
    Addend<float> addend;       ///< Joins the float values.
    bool relu;
    OutputCodes codes;

    std::byte* out;
    Index out_stride;
};

/// What a tile writes. Float weights have only the first.
enum class TileOutput : std::uint8_t {
    floats,       ///< sum * row scale * column scale + addend
    sums,         ///< int32
    requantized,  ///< 8-bit round((sum + addend) * column scale), for rows that share a zero point
};

/// 8-bit rows on their way into the layout that the tiles read.
struct CodeRows {
    const std::byte* source;
    Index source_stride;
    Index rows;
    Index count;
    bool is_signed;
    bool wants_sums;
    std::byte* target;  ///< Each row has room for `count` codes rounded up to 64.
    Index target_stride;
    RowTerms* terms;  ///< `zero_point` comes in as that of uint8 codes.
    Index
        group_size;  ///< For grouped weights, whose rows have room for whole groups and their sums.
};

/// How one weight format multiplies on one instruction set.
struct Product {
    using Tile = void (*)(const Strip& strip);

    /// By TileOutput, rows - 1 and vectors - 1.
    Tile tiles[3][kMaxTileRows][kMaxTileVectors];
    int tile_rows;
    /// Up to this many rows, one narrow tile beats two that each read the weights.
    int tallest_tile;
    int lanes;
    /// The widest tile for each height. Low tiles are wider, to have enough independent sums.
    int tile_vectors[kMaxTileRows];

    /// The elements that tiles read as input, and the bytes of them in one step.
    DType row_dtype;
    int row_step_bytes;
    /// For int8. Plain uint8 rows need it only if `row_dtype` is not uint8 or sums are wanted.
    void (*pack_rows)(const CodeRows& rows);
};

/// float32 rows on their way to uint8 codes, each with its own scale, zero point and outliers.
struct FloatRows {
    const std::byte* source;
    Index source_stride;
    Index rows;
    Index count;
    const float* input_scales;  ///< Optional.
    const float* common;        ///< Optional.
    std::byte* target;
    Index target_stride;
    RowTerms* terms;
    Outlier* outliers;  ///< kMaxOutliers for each row.
    float top_code;
};

/// One group of inputs for kGroupColumns outputs, on its way to 4-bit codes. Each array has the
/// outputs side by side.
struct GroupFit {
    const float* weights;
    const float* factors;  ///< Bring each output's weights to where float16 holds their scales.
    Index count;
    bool has_zero_points;
    std::uint8_t* codes;
    float* scales;
    std::uint8_t* zero_points;
};

/// A LayerNorm or an RMSNorm.
struct NormTerms {
    const float* weight;  ///< Optional.
    const float* bias;    ///< Optional.
    float epsilon;
    bool is_centred;
};

/// The float terms of a strip that its tiles do not compute.
struct Seed {
    const float* bias;
    Addend<float> earlier;    ///< The residual or the blocks so far; optional, and may be `target`.
    const float* shares;      ///< Of the common component; optional.
    const Outlier* outliers;  ///< Optional.
    float* target;
    Index target_stride;
};

/// Running statistics of each column of a matrix.
struct ColumnTally {
    float* sums;
    float* squares;
    float* peaks;
};

struct GemmKernels {
    Product products[kFormats];
    /// Where `tile_rows` is not 0, a product with the same results that is faster on many rows.
    Product paired[kFormats];
    /// Makes the sums of int8 weights in bounded pairs.
    Product bounded;
    /// Whether that is faster than other int8 products, for want of an exact 8-bit dot instruction.
    bool prefers_bounded_pairs;

    /// Returns whether any row has outliers. A row that is not finite gets a NaN scale.
    bool (*quantize_rows)(const FloatRows& rows);
    /// `values` may be `normalized`.
    void (*normalize)(const NormTerms& norm, const float* values, Index count, float* normalized);
    void (*seed)(const Strip& strip, const Seed& seed);
    /// Writes where the integer sums of a strip start, for strips that tiles cannot start alone:
    /// with `earlier` sums or a bias, zero points of the weights, or 8-bit rows that differ in
    /// theirs.
    void (*seed_sums)(const Strip& strip, Addend<std::int32_t> earlier, std::int32_t* target);
    /// In place. Null for `none` and `relu`, which tiles apply themselves.
    void (*activate[kActivations])(std::byte* values, Index stride, Index rows, Index columns);
    /// The column scales and addend of a `requantized` tile whose sums are at most `largest_sum`.
    /// Returns false if a scaled sum might be NaN or lie beyond int32.
    bool (*requantization)(const float* weight_scales, const float* bias, Index columns,
                           const LinearOptions& options, float largest_sum, float* scales,
                           float* addend);

    /// Fills a panel's steps from codes whose rows are positions along K. `pad` fills the last
    /// step.
    void (*interleave_codes)(const std::byte* source, Index source_stride, Index depth,
                             Index columns, std::int32_t pad, std::byte* panel, Index step_stride);
    /// Makes a group's codes signed if they are not, and writes minus the sum of each column.
    void (*sum_group)(std::byte* group, Index step_stride, Index steps, bool is_signed,
                      std::int32_t* negated_sums);
    /// target = (row - common) * factors, where either may be null. Returns the greatest magnitude,
    /// which is not finite if some value is not.
    float (*balance_row)(const void* row, const float* common, const float* factors, Index count,
                         float* target);
    void (*fit_group)(const GroupFit& fit);
    /// Adds `row * factor` to a tally.
    void (*tally_row)(const float* row, float factor, Index count, const ColumnTally& tally);
};

}  // namespace pestle
