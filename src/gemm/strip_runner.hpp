// Runs the tiles of a task, strip by strip, with everything that enters and leaves their sums.
//
// Between blocks of K, the sums so far are carried as int32 if they fit, and as float otherwise.
// Tiles read and write the caller's arrays where they can, and a strip's worth of memory otherwise.
#pragma once

#include "gemm/gemm.hpp"
#include "gemm/input_rows.hpp"

namespace pestle {

class StripRunner {
public:
    /// The width of a strip in a block of `rows` rows.
    static Index strip_columns(const Product& product, Index rows) {
        const Index height = rows <= product.tallest_tile ? rows : product.tile_rows;
        return Index{product.lanes} * product.tile_vectors[height - 1];
    }

    /// Whether the output itself can hold the sums between blocks of K, but for a ragged last
    /// strip.
    static bool carries_in_output(const Gemm& gemm);

    static Index bytes(Index rows, Index strip_columns, Index carry_columns) {
        return 4 * rows * (kPanelColumns + strip_columns + carry_columns);
    }

    StripRunner(const Gemm& gemm, std::byte* memory, Index rows, Index strip_columns,
                Index carry_columns);

    /// Goes on with a product of the same shapes, whose output is float.
    void turn_to(const Gemm& gemm) { gemm_ = &gemm; }

    /// Multiplies one block of K into the outputs from column `begin` to `end`.
    void run(const InputRows& input, Index row, Index rows, const Layout::Block& block, Index begin,
             Index end);

    [[nodiscard]] bool met_nan() const { return met_nan_; }

private:
    /// The strip's part of the output, of the sums being carried, and of the strip's own memory.
    [[nodiscard]] Matrix output() const;
    [[nodiscard]] Matrix carry() const;
    [[nodiscard]] Matrix spare(DType dtype) const;

    /// Whether tiles can read `part` where it is, as whole vectors of `dtype`.
    [[nodiscard]] bool is_readable(const ConstMatrix& part, DType dtype) const;
    [[nodiscard]] const void* bias(DType dtype, Index column, Index count);

    void look_ahead(const Layout::Block& block, Index weights_step, bool last);
    [[nodiscard]] bool is_plain_product(const InputRows& input) const;
    void run_plain_strip(bool first, bool last);
    void run_strip(const InputRows& input, bool first, bool last);
    void start_sums(bool first);
    [[nodiscard]] bool prepare_requantizing();
    void add_float_terms(const InputRows& input, bool first);
    void finish_floats();
    void write_output(TileOutput kind);
    void run_tiles(TileOutput kind, std::byte* out, Index stride);
    void run_tiles(TileOutput kind, const Matrix& target) {
        run_tiles(kind, static_cast<std::byte*>(target.data),
                  target.row_stride * size_of(target.dtype));
    }

    const Gemm* gemm_;
    const Product& product_;
    std::int32_t* starts_;
    std::byte* spare_;
    std::byte* carry_;
    Index strip_columns_;
    Index carry_columns_;
    bool met_nan_ = false;

    Index row_ = 0;
    Index column_ = 0;
    Index first_column_ = 0;
    /// The rows are cut into `tiles_` tiles: `taller_tiles_` of `tile_rows_ + 1`, then the others.
    Index tiles_ = 0;
    Index taller_tiles_ = 0;
    Index tile_rows_ = 0;
    Index vectors_ = 0;
    Strip strip_;

    alignas(kCacheLine) std::byte bias_[4 * kPanelColumns];
    /// The panel that these two arrays belong to, and whether they are usable.
    Index requantized_panel_ = -1;
    bool panel_requantizes_ = false;
    alignas(kCacheLine) float scales_[kPanelColumns];
    alignas(kCacheLine) float shifts_[kPanelColumns];
};

}  // namespace pestle
