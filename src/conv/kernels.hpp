// The kernels of convolutions and sparse layers. Strides are in bytes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "pestle/linear.hpp"
#include "runtime/arithmetic.hpp"

namespace pestle {

/// Sums on their way to the output, as sum * scale + shift + residual_scale * (residual - its zero
/// point). Nothing is fused, so every CPU rounds alike.
struct Finish {
    Index rows;
    Index columns;
    const std::byte* sums;  ///< Readable up to 16 columns, as are the next two.
    Index sums_stride;
    const float* scales;
    const float* shifts;
    const std::byte* residual;  ///< Optional.
    Index residual_stride;
    std::byte* out;
    Index out_stride;
};

/// What all of a call's Finishes share.
struct FinishRule {
    bool has_float_sums;
    DType residual_type;  ///< float32, uint8 or int8.
    float residual_scale;
    std::int32_t residual_zero_point;
    Activation activation;
    /// For smooth activations, which need real units. It comes after them, and before the ceiling.
    float output_factor;
    float ceiling;
    DType out_type;  ///< float32, uint8, int8 or int32.
    std::int32_t zero_point;
};

/// Runs of bytes, one for each pixel.
struct Runs {
    const std::byte* source;
    Index source_stride;
    std::byte* target;
    Index target_stride;
    Index count;
    Index bytes;
};

/// The kernels for small groups take outputs in blocks of this many. Each output multiplies a word
/// of four inputs at a time. Depthwise layers stack four rows of taps in a word. Others pick it
/// from one pixel, where the words of a block's plane lie within a window of kLocalBlock bytes.
inline constexpr Index kLocalBlock = 16;
inline constexpr Index kLocalBytes = 4 * kLocalBlock;
inline constexpr int kMostLocalPixels = 8;
inline constexpr int kMostPickedTaps = 3;
inline constexpr int kMostStackedTaps = 5;

/// The sums of a few pixels of a line, for all outputs.
struct LocalTile {
    Index outputs;
    Index planes;
    Index rows;                      ///< Of taps.
    const std::byte* const* pixels;  ///< For each row, the input pixels under the tile.
    Index ahead;                     ///< How far on the next tile's pixels are.
    const Index* windows;            ///< For each block and plane, where its window starts.
    /// For each block, the sums of each output's weights and of the negative ones. Then for each
    /// plane, the places of picked inputs in the window, and the words of weights.
    const std::byte* weights;
    Index block_bytes;
    std::int32_t zero_point;
    std::byte* spare;  ///< For stacked rows: a cache line for each of `pixels`.
    std::byte* sums;
    Index sums_stride;
};

using LocalKernel = void (*)(const LocalTile& tile);

struct LocalShape {
    bool is_stacked;
    bool is_bounded;  ///< Whether the weights are in bounded pairs.
    Index taps;       ///< In a row; an odd number.
    Index stride;     ///< 1, or 2 for several taps.
    Index pixels;     ///< kMostLocalPixels, or one less.
};

/// Winograd's F(4 x 4, 3 x 3) makes kWinogradOut^2 outputs from kWinogradIn^2 inputs.
inline constexpr Index kWinogradIn = 6;
inline constexpr Index kWinogradOut = 4;
inline constexpr Index kWinogradPositions = kWinogradIn * kWinogradIn;
/// The pairs of inputs whose weights are transformed at once.
inline constexpr Index kWinogradSteps = 64;
/// One pair's codes for a block of kGroupColumns outputs, as [tap][output][input].
inline constexpr Index kWinogradStepBytes = Index{9} * 16 * 2;

/// Some tiles, and two vectors of outputs.
struct WinogradStrip {
    Index tiles;
    Index steps;
    const std::byte* inputs;  ///< 16 bits each, as [position][tile][input].
    Index position_stride;
    Index tile_stride;
    const std::byte* weights;  ///< As [block][step].
    const std::int32_t* weight_sums;
    std::int32_t zero_point;
    std::byte*
        spare;  ///< Room for kWinogradIn * kWinogradSteps + kWinogradPositions * (tiles + 1) rows.
    std::byte* sums;  ///< As [row of a tile][tile][column of a tile][output].
};

/// The rows of x that a sparse product takes at once, as the lanes of its vectors.
inline constexpr Index kSparseRows = 64;

/// A unit is a float, or four codes. `panel` has those of the rows for each position along K, and
/// `sums` has theirs for each output.
struct SparseJob {
    Index rows;
    Index outputs;
    const std::uint32_t* starts;  ///< Of each output's entries, and the end.
    const std::uint32_t* positions;
    const std::uint32_t* units;
    /// For each output, the sum of its codes and of the negative ones. Null to go on from `sums`.
    const std::int32_t* weight_sums;
    std::int32_t zero_point;  ///< Of the panel's uint8 codes.
    const std::byte* panel;
    std::byte* sums;
    Index stride;  ///< Of both. It has room for a power of two of rows.
};

struct ConvKernels {
    /// Returns false if a NaN met 8-bit output.
    bool (*finish)(const FinishRule& rule, const Finish& job);
    void (*copy_runs)(const Runs& runs);
    LocalKernel (*find_local_kernel)(const LocalShape& shape);
    /// Null where 16-bit products are too slow. It writes up to a vector past `channels`.
    void (*transform_tile)(const std::byte* const* pixels, Index channels, std::byte* target,
                           Index position_stride);
    void (*multiply_transformed)(const WinogradStrip& strip);
    /// The greatest of some pixels' bytes, after `flip` makes them uint8.
    void (*take_greatest)(const std::byte* const* pixels, Index count, Index bytes,
                          std::int32_t flip, std::byte* target);
    void (*multiply_sparse_floats)(const SparseJob& job);
    void (*multiply_sparse_codes[2])(const SparseJob& job);  ///< The second is for bounded pairs.
    /// c += a * b, for dense blocks of int64 with 4 rows and 16 columns of output.
    void (*multiply_wrapping)(const std::uint64_t* a, const std::uint64_t* b, Index depth,
                              std::uint64_t* c);
};

}  // namespace pestle
