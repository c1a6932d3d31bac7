// The kernels behind the GEMM driver, and what the driver hands them.
//
// Weights lie in panels of kPanelColumns output columns. A panel is a sequence of steps along K,
// and a step holds one unit for each column: four int8, two bfloat16, one float16 or one float32.
#pragma once

#include <cstddef>
#include <cstdint>

#include "pestle/array.hpp"
#include "pestle/linear.hpp"
#include "runtime/arithmetic.hpp"

namespace pestle {

inline constexpr int kFormats = static_cast<int>(Format::int8) + 1;
inline constexpr int kActivations = static_cast<int>(Activation::silu) + 1;

inline constexpr int kPanelColumns = 16;
inline constexpr int kMaxTileRows = 6;
inline constexpr int kMaxTileVectors = 8;
inline constexpr int kMaxStripColumns = kMaxTileVectors * 16;
inline constexpr int kMaxOutliers = 32;

/// What an 8-bit row contributes besides its codes, over one block of K.
struct RowTerms {
    float scale;
    std::int32_t zero_point;   ///< Of the codes as the tile multiplies them.
    std::int32_t offset;       ///< What the tile's way of multiplying leaves out of each sum.
    std::int32_t negated_sum;  ///< -sum(code - zero point); set if the weights have zero points.
    float projection;          ///< The row's product with the weights' common component.
    std::int32_t outliers;
};

/// The part of an input value that lies outside the range of its row's codes.
struct Outlier {
    std::int32_t k;
    float excess;
};

/// The per-column arrays of int8 weights, from a strip's first column. They are readable up to the
/// next panel boundary.
struct ColumnTerms {
    const float* scales;
    const std::int32_t* negated_sums;
    const std::int32_t* zero_points;  ///< Null for zeros.
};

/// Values to add to a strip. They are readable up to a whole vector. A stride of 0 repeats one row.
template <class T>
struct Addend {
    const T* first;
    Index stride;
};

/// A column of tiles over one block of K. Strides of byte pointers are in bytes.
struct Strip {
    Index rows;  ///< A multiple of the tile's rows.
    Index columns;
    Index steps;

    const std::byte* a;
    Index a_stride;
    const RowTerms* row_terms;

    const std::byte* b;
    Index panel_stride;
    ColumnTerms column_terms;

    /// The address, perhaps past the end, of weights that a later strip needs. Each step prefetches
    /// it and moves it on.
    std::uintptr_t ahead;
    Index ahead_step;

    Addend<std::int32_t> start;  ///< Joins the integer sums; optional.
    Addend<float> addend;        ///< Joins the float values.
    bool relu;
    std::int32_t out_zero_point;  ///< Of `requantized` output, as uint8.
    bool out_signed;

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
    std::byte* target;  ///< Each row has room for `count` codes rounded up to 64.
    Index target_stride;
    RowTerms* terms;  ///< `zero_point` comes in as that of uint8 codes.
};

/// How one weight format multiplies on one instruction set.
struct Product {
    using Tile = void (*)(const Strip& strip);

    /// By TileOutput, rows - 1 and vectors - 1.
    Tile tiles[3][kMaxTileRows][kMaxTileVectors];
    int tile_rows;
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

    /// Returns whether any row has outliers. A row that is not finite gets a NaN scale.
    bool (*quantize_rows)(const FloatRows& rows);
    void (*seed)(const Strip& strip, const Seed& seed);
    /// In place. Null for `none` and `relu`, which tiles apply themselves.
    void (*activate[kActivations])(std::byte* values, Index stride, Index rows, Index columns);
    /// The column scales and addend of a `requantized` tile. Returns false if they would give NaN.
    bool (*requantization)(const float* weight_scales, const float* bias, Index columns,
                           float input_scale, float output_scale, float* scales, float* addend);

    /// Packs codes whose rows are positions along K. `pad` fills the last step.
    void (*interleave_codes)(const std::byte* source, Index source_stride, Index depth,
                             Index columns, std::int32_t pad, std::byte* panels,
                             Index panel_stride);
    /// Makes a panel's codes signed if they are not, and writes minus the sum of each column.
    void (*sum_panel)(std::byte* panel, Index steps, bool is_signed, std::int32_t* negated_sums);
    /// target = (row - common) * factors, where either may be null. Returns the greatest magnitude,
    /// which is not finite if some value is not.
    float (*balance_row)(const void* row, const float* common, const float* factors, Index count,
                         float* target);
    /// Adds `row * factor` to a tally.
    void (*tally_row)(const float* row, float factor, Index count, const ColumnTally& tally);
};

}  // namespace pestle
