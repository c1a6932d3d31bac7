// Brings a block of the input into the form that the tiles read: converted, quantized or re-coded
// into a worker's memory, or left where it is.
#pragma once

#include "gemm/gemm.hpp"

namespace pestle {

struct InputRows {
    const std::byte* first;
    Index stride;
    const RowTerms* terms;    ///< For integer weights.
    const Outlier* outliers;  ///< Null if no row has any.
};

class InputPlan {
public:
    /// The bytes that tiles read of one row in one block of K.
    static Index row_bytes(const Gemm& gemm) {
        return round_up(gemm.weights.block_steps * gemm.product().row_step_bytes, kCacheLine);
    }

    /// For blocks of up to `rows` rows.
    InputPlan(const Gemm& gemm, Index rows);

    /// The memory that one prepared block keeps, and that preparing it needs for a moment.
    [[nodiscard]] Index block_bytes() const { return block_bytes_; }
    [[nodiscard]] Index staging_bytes() const { return staging_bytes_; }

    /// Readies the memory of one block for any number of calls of `prepare`.
    void start(const Gemm& gemm, std::byte* memory) const;

    /// Prepares `rows` rows from `row` on. The result lives in `memory`, at its start. Of all the
    /// tasks with these rows, one `keeps` them if they are normalized.
    const InputRows& prepare(const Gemm& gemm, Index row, Index rows, const Layout::Block& block,
                             bool keeps, std::byte* memory, std::byte* staging) const;

private:
    struct Part;

    [[nodiscard]] ConstMatrix whole_rows(const Gemm& gemm, Index row, Index rows, bool keeps,
                                         std::byte* staging) const;
    void convert_floats(const Gemm& gemm, const Part& part) const;
    [[nodiscard]] bool quantize_floats(const Gemm& gemm, const Part& part) const;
    void recode(const Gemm& gemm, const Part& part) const;

    Index rows_;
    bool in_place_;
    bool recodes_;  ///< Whether uint8 codes have to pass through `pack_rows`.
    Index stride_;
    Index terms_offset_;
    Index outliers_offset_;
    Index rows_offset_;
    Index block_bytes_;
    Index staged_codes_offset_ = 0;
    Index normalized_offset_ = 0;
    Index staging_bytes_ = 0;
};

}  // namespace pestle
