#include "gemm/input_rows.hpp"

#include <cstring>
#include <new>

#include "quantize/copy.hpp"
#include "runtime/memory.hpp"

namespace pestle {
namespace {

/// Rows that pass through two steps do so this many at a time, to stay in cache between them.
constexpr Index kStagedRows = 16;

/// `part` with dense rows of `dtype`, copied to `staging` if need be.
ConstMatrix stage(const Gemm& gemm, const ConstMatrix& part, DType dtype, std::byte* staging) {
    if (has_dense_rows(part, dtype)) return part;
    const Matrix copy(staging, dtype, part.rows, part.cols);
    copy_block(gemm.table.quantize, part, copy);
    return copy;
}

/// The type that `x` must have before it is widened, quantized or re-coded for the tiles.
DType staged_dtype(const Gemm& gemm) {
    if (is_code(gemm.x.dtype)) return gemm.x.dtype;
    return gemm.weights.format == Format::bfloat16 ? DType::bfloat16 : DType::float32;
}

/// Writes the terms of 8-bit rows, with the zero points that they have as uint8.
void describe_codes(const Gemm& gemm, Index row, Index rows, RowTerms* terms) {
    const std::int32_t shift = gemm.x.dtype == DType::int8 ? 128 : 0;
    const auto [scale, shared] = gemm.options.input;
    const std::int32_t* own = gemm.row_zero_points;
    for (Index i = 0; i < rows; ++i) {
        terms[i] = {.scale = scale, .zero_point = (own != nullptr ? own[row + i] : shared) + shift};
    }
}

}  // namespace

/// A few rows of one block, and where their results go.
struct InputPlan::Part {
    ConstMatrix x;
    const Layout::Block& block;
    std::byte* target;
    RowTerms* terms;
    Outlier* outliers;
    std::byte* staging;
};

InputPlan::InputPlan(const Gemm& gemm, Index rows) : rows_(rows) {
    const Layout& weights = gemm.weights;
    const DType row_dtype = gemm.product().row_dtype;
    const DType staged = staged_dtype(gemm);
    const bool is_coded = has_codes(weights.format);
    const bool is_dynamic = is_coded && is_float(staged);
    const bool is_dense = gemm.source == nullptr && has_dense_rows(gemm.x, staged);
    recodes_ = is_coded && (row_dtype != DType::uint8 || weights.zero_points_offset != 0);
    in_place_ = gemm.norm == nullptr && is_dense && staged == row_dtype && !recodes_ &&
                weights.steps * weights.depth == weights.inputs;
    // An odd number of cache lines spreads the rows of a tile over the sets of a cache.
    stride_ = row_bytes(gemm) | kCacheLine;

    Arrangement block;
    block.add<InputRows>(1);
    terms_offset_ = block.add<RowTerms>(is_coded ? rows : 0);
    outliers_offset_ = block.add<Outlier>(is_dynamic ? rows * kMaxOutliers : 0);
    rows_offset_ = block.add(in_place_ ? 0 : rows * stride_);
    block_bytes_ = block.size();
    if (in_place_) return;

    Arrangement staging;
    const Index elements = lesser(rows, kStagedRows) * weights.block_steps * weights.depth;
    staging.add(gemm.source != nullptr ? lesser(rows, kStagedRows) * weights.inputs
                : is_dense             ? 0
                                       : elements * size_of(staged));
    staged_codes_offset_ = staging.add(is_dynamic && recodes_ ? elements : 0);
    normalized_offset_ =
        staging.add<float>(gemm.norm != nullptr ? lesser(rows, kStagedRows) * weights.inputs : 0);
    staging_bytes_ = staging.size();
}

ConstMatrix InputPlan::whole_rows(const Gemm& gemm, Index row, Index rows, bool keeps,
                                  std::byte* staging) const {
    const ConstMatrix given = gemm.x.block(row, 0, rows, gemm.x.cols);
    if (gemm.source != nullptr) {
        const Matrix gathered(staging, given.dtype, rows, given.cols);
        gemm.source->gather(row, gathered);
        return gathered;
    }
    if (gemm.norm == nullptr) return given;
    const Matrix target =
        keeps ? gemm.norm->kept.block(row, 0, rows, given.cols)
              : Matrix(staging + normalized_offset_, DType::float32, rows, given.cols);
    for (Index i = 0; i < rows; ++i) {
        gemm.table.gemm.normalize(gemm.norm->terms, reinterpret_cast<const float*>(given.at(i, 0)),
                                  given.cols, reinterpret_cast<float*>(target.at(i, 0)));
    }
    return target;
}

void InputPlan::convert_floats(const Gemm& gemm, const Part& part) const {
    const DType staged = staged_dtype(gemm);
    const DType dtype = gemm.product().row_dtype;
    const Index size = size_of(dtype);
    const Matrix target(part.target, dtype, part.x.rows, part.x.cols, stride_ / size);
    copy_block(gemm.table.quantize,
               staged == dtype ? part.x : stage(gemm, part.x, staged, part.staging), target);
    // The padding meets a weight of zero, but must not be NaN.
    if (part.block.steps * gemm.weights.depth == part.x.cols) return;
    for (Index row = 0; row < part.x.rows; ++row) {
        std::memset(target.at(row, part.x.cols), 0, static_cast<std::size_t>(size));
    }
}

bool InputPlan::quantize_floats(const Gemm& gemm, const Part& part) const {
    const Layout& weights = gemm.weights;
    const ConstMatrix x = stage(gemm, part.x, DType::float32, part.staging);
    std::byte* codes = recodes_ ? part.staging + staged_codes_offset_ : part.target;
    const Index stride = recodes_ ? weights.block_steps * weights.depth : stride_;
    const bool has_outliers = gemm.table.gemm.quantize_rows(
        {x.at(0, 0), 4 * x.row_stride, x.rows, x.cols,
         weights.array<float>(weights.input_scales_offset, part.block.first),
         weights.array<float>(weights.common_offset, part.block.first), codes, stride, part.terms,
         part.outliers, static_cast<float>(top_input_code(weights.format))});
    if (recodes_) {
        gemm.product().pack_rows({codes, stride, x.rows, x.cols, false,
                                  weights.zero_points_offset != 0, part.target, stride_, part.terms,
                                  weights.group_size});
    }
    return has_outliers;
}

void InputPlan::recode(const Gemm& gemm, const Part& part) const {
    const ConstMatrix x = stage(gemm, part.x, part.x.dtype, part.staging);
    if (!recodes_ && x.dtype == DType::uint8)
        return copy_block(gemm.table.quantize, x, {part.target, x.dtype, x.rows, x.cols, stride_});
    gemm.product().pack_rows({x.at(0, 0), x.row_stride, x.rows, x.cols, x.dtype == DType::int8,
                              gemm.weights.zero_points_offset != 0, part.target, stride_,
                              part.terms});
}

void InputPlan::start(const Gemm& gemm, std::byte* memory) const {
    if (in_place_ && is_code(gemm.x.dtype))
        describe_codes(gemm, 0, rows_, reinterpret_cast<RowTerms*>(memory + terms_offset_));
}

const InputRows& InputPlan::prepare(const Gemm& gemm, Index row, Index rows,
                                    const Layout::Block& block, bool keeps, std::byte* memory,
                                    std::byte* staging) const {
    const ConstMatrix& x = gemm.x;
    auto* terms = reinterpret_cast<RowTerms*>(memory + terms_offset_);
    auto* outliers = reinterpret_cast<Outlier*>(memory + outliers_offset_);
    InputRows& result = *new (memory) InputRows{memory + rows_offset_, stride_, terms, nullptr};
    if (is_code(x.dtype) && (!in_place_ || gemm.row_zero_points != nullptr))
        describe_codes(gemm, row, rows, terms);
    if (in_place_) {
        result.first = x.at(row, block.first);
        result.stride = x.row_stride * size_of(x.dtype);
        return result;
    }

    if (gemm.source != nullptr && !recodes_ && block.count == x.cols) {
        gemm.source->gather(row, {memory + rows_offset_, x.dtype, rows, x.cols, stride_});
        return result;
    }

    const Index at_once = staging_bytes_ > 0 ? kStagedRows : rows;
    for (Index i = 0; i < rows; i += at_once) {
        const bool is_coded = has_codes(gemm.weights.format);
        const ConstMatrix whole =
            whole_rows(gemm, row + i, lesser(at_once, rows - i), keeps, staging);
        const Part part{whole.block(0, block.first, whole.rows, block.count),
                        block,
                        memory + rows_offset_ + i * stride_,
                        is_coded ? terms + i : nullptr,
                        is_coded && is_float(x.dtype) ? outliers + i * kMaxOutliers : nullptr,
                        staging};
        if (!is_coded) {
            convert_floats(gemm, part);
        } else if (is_code(x.dtype)) {
            recode(gemm, part);
        } else if (quantize_floats(gemm, part)) {
            result.outliers = outliers;
        }
    }
    return result;
}

}  // namespace pestle
