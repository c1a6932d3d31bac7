#include "gemm/strip_runner.hpp"

#include <bit>
#include <cstring>

#include "quantize/copy.hpp"

namespace pestle {
namespace {

alignas(kCacheLine) constexpr float kZeros[kPanelColumns] = {};

bool is_aligned(const ConstMatrix& matrix) {
    return reinterpret_cast<std::uintptr_t>(matrix.data) % 4 == 0;
}

template <class T>
Addend<T> as_addend(const ConstMatrix& matrix) {
    return {static_cast<const T*>(matrix.data), matrix.row_stride};
}

OutputCodes codes_for(const Gemm& gemm) {
    constexpr std::uint32_t kEveryByte = 0x01010101;
    const std::uint32_t shift = gemm.y.dtype == DType::int8 ? 128 : 0;
    const auto zero_point = static_cast<std::uint32_t>(gemm.options.output.zero_point) + shift;
    const std::uint32_t least = gemm.options.activation == Activation::relu ? zero_point : 0;
    return {static_cast<std::int32_t>(zero_point * 0x10001),
            static_cast<std::int32_t>(least * kEveryByte),
            static_cast<std::int32_t>(shift * kEveryByte)};
}

}  // namespace

bool StripRunner::carries_in_output(const Gemm& gemm) {
    // Integer sums meet the residual last, and by then would have overwritten one that is `y`.
    return size_of(gemm.y.dtype) == 4 && has_dense_rows(gemm.y, gemm.y.dtype) &&
           is_aligned(gemm.y) && (!gemm.sums_fit() || gemm.options.residual.empty());
}

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): each strip fills what it uses.
StripRunner::StripRunner(const Gemm& gemm, std::byte* memory, Index rows, Index strip_columns,
                         Index carry_columns)
    : gemm_(&gemm),
      product_(gemm.product()),
      starts_(reinterpret_cast<std::int32_t*>(memory)),
      spare_(memory + 4 * rows * kPanelColumns),
      carry_(spare_ + 4 * rows * strip_columns),
      strip_columns_(strip_columns),
      carry_columns_(carry_columns) {
    strip_.codes = codes_for(gemm);
}

Matrix StripRunner::output() const {
    return gemm_->y.block(row_, column_ - gemm_->first_output, strip_.rows, strip_.columns);
}

Matrix StripRunner::carry() const {
    const bool in_output = carries_in_output(*gemm_);
    if (in_output && strip_.columns == vectors_ * product_.lanes) return output();
    return {carry_ + (in_output ? 0 : 4 * (column_ - first_column_)), DType::float32, strip_.rows,
            strip_.columns, carry_columns_};
}

Matrix StripRunner::spare(DType dtype) const {
    return {spare_, dtype, strip_.rows, strip_.columns, vectors_ * product_.lanes};
}

bool StripRunner::is_readable(const ConstMatrix& part, DType dtype) const {
    return has_dense_rows(part, dtype) && is_aligned(part) &&
           (part.cols & (product_.lanes - 1)) == 0;
}

/// A part of the bias if that is of `dtype`'s kind, integer or float, or else zeros.
const void* StripRunner::bias(DType dtype, Index column, Index count) {
    const ConstMatrix& given = gemm_->options.bias;
    if (given.empty() || is_float(given.dtype) != is_float(dtype)) return kZeros;
    const ConstMatrix part = given.block(0, column, 1, count);
    if (is_readable(part, dtype)) return part.data;
    std::memset(bias_ + 4 * round_up(part.cols, kGroupColumns) - kCacheLine, 0, kCacheLine);
    copy_block(gemm_->table.quantize, part, {bias_, dtype, 1, part.cols});
    return bias_;
}

void StripRunner::run(const InputRows& input, Index row, Index rows, const Layout::Block& block,
                      Index begin, Index end) {
    const Layout& weights = gemm_->weights;
    row_ = row;
    first_column_ = begin;
    // Tall tiles serve few rows, and also few columns, of which low tiles have too few sums at a
    // time.
    const Index width = lesser(strip_columns_, weights.outputs);
    const Index height = width <= strip_columns(product_, product_.tallest_tile)
                             ? product_.tallest_tile
                             : product_.tile_rows;
    const bool is_one_tile = rows <= height;
    tiles_ = is_one_tile ? 1 : ceil_div(rows, height);
    tile_rows_ = is_one_tile ? rows : rows / tiles_;
    taller_tiles_ = rows - tiles_ * tile_rows_;

    strip_.rows = rows;
    strip_.steps = block.steps;
    strip_.a = input.first;
    strip_.a_stride = input.stride;
    strip_.row_terms = input.terms;
    const Index step_bytes = strip_columns_ * weights.unit_bytes;
    const Index weights_step = is_one_tile ? step_bytes : ceil_div(step_bytes, tiles_);
    const bool last = block.first + block.count == weights.inputs;

    const int lane_bits = std::countr_zero(static_cast<unsigned>(product_.lanes));
    const bool is_plain = is_plain_product(input);
    for (column_ = begin; column_ < end; column_ += strip_columns_) {
        strip_.columns = lesser(strip_columns_, end - column_);
        vectors_ = (strip_.columns + product_.lanes - 1) >> lane_bits;
        const auto [offset, step_stride] = weights.units(block, column_);
        strip_.b = weights.array(offset);
        strip_.step_stride = step_stride;
        look_ahead(block, weights_step, last);
        if (has_codes(weights.format)) {
            strip_.column_terms = {
                weights.array<float>(weights.scales_offset, column_),
                weights.array<std::int32_t>(block.sums_offset, column_),
                weights.array<std::int32_t>(weights.zero_points_offset, column_)};
        }
        strip_.groups.size = weights.group_size;
        if (has_groups(weights.format)) {
            const Layout::Record record = weights.record(block.first / weights.group_size, column_);
            strip_.groups = {weights.array(record.scale_offset),
                             weights.array(record.zero_point_offset),
                             record.stride,
                             weights.group_size,
                             weights.planes(),
                             weights.group_scale_bytes == 2,
                             reinterpret_cast<float*>(starts_)};
        }
        if (is_plain && strip_.columns == vectors_ << lane_bits) {
            run_plain_strip(block.first == 0, last);
        } else {
            run_strip(input, block.first == 0, last);
        }
    }
}

bool StripRunner::is_plain_product(const InputRows& input) const {
    const Gemm& gemm = *gemm_;
    const LinearOptions& options = gemm.options;
    const auto is_dense = [](const ConstMatrix& matrix) {
        return has_dense_rows(matrix, DType::float32) && is_aligned(matrix);
    };
    return is_dense(gemm.y) && (options.bias.empty() || is_dense(options.bias)) &&
           !gemm.sums_fit() && options.residual.empty() && options.activation <= Activation::relu &&
           input.outliers == nullptr && gemm.weights.shares_offset == 0 &&
           gemm.weights.zero_points_offset == 0;
}

/// What `run_strip` comes to in the usual case, without the views that take a tenth of a low
/// strip's time.
void StripRunner::run_plain_strip(bool first, bool last) {
    const Gemm& gemm = *gemm_;
    const ConstMatrix& bias = gemm.options.bias;
    float* out =
        static_cast<float*>(gemm.y.data) + row_ * gemm.y.row_stride + (column_ - gemm.first_output);
    strip_.relu = last && gemm.options.activation == Activation::relu;
    strip_.start = nullptr;
    strip_.addend.first = !first         ? out
                          : bias.empty() ? kZeros
                                         : static_cast<const float*>(bias.data) + column_;
    strip_.addend.stride = first ? 0 : gemm.y.row_stride;
    run_tiles(TileOutput::floats, reinterpret_cast<std::byte*>(out), 4 * gemm.y.row_stride);
}

/// While the tiles of a panel run, they fetch the next one, or after the last the next input rows.
/// A lone tile has no time for that, and fetches a little ahead of itself.
void StripRunner::look_ahead(const Layout::Block& block, Index weights_step, bool last) {
    constexpr Index kNear = 4096;
    const auto aim = [&](const void* base, Index offset, Index step) {
        strip_.ahead = reinterpret_cast<std::uintptr_t>(base) + static_cast<std::uintptr_t>(offset);
        strip_.ahead_step = step;
    };
    const Layout& weights = gemm_->weights;
    const ConstMatrix& x = gemm_->x;
    if (tiles_ == 1 && strip_columns_ == kPanelColumns) {
        aim(strip_.b, kNear, strip_.step_stride);
    } else if (!last || (column_ | (kPanelColumns - 1)) + 1 < weights.outputs) {
        aim(&weights,
            block.values_offset + (column_ + kPanelColumns) * block.steps * weights.unit_bytes,
            weights_step);
    } else if (row_ + strip_.rows < x.rows && x.row_stride == x.cols &&
               column_ % kPanelColumns == 0) {
        aim(x.at(row_ + strip_.rows, 0), 0,
            lesser(tile_rows_ * weights.depth * size_of(x.dtype), 2 * kCacheLine));
    } else {
        aim(strip_.b, 0, 0);
    }
}

void StripRunner::run_strip(const InputRows& input, bool first, bool last) {
    const LinearOptions& options = gemm_->options;
    strip_.relu = last && options.activation == Activation::relu;
    strip_.addend = {};
    strip_.start = nullptr;
    if (gemm_->weights.format == Format::int8) start_sums(first);
    if (last && gemm_->sink != nullptr) {
        if (!gemm_->sums_fit()) add_float_terms(input, first);
        const Matrix sums = spare(DType::int32);
        run_tiles(gemm_->sums_fit() ? TileOutput::sums : TileOutput::floats, sums);
        return gemm_->sink->finish(row_, column_, sums);
    }
    if (gemm_->sums_fit()) {
        if (!last) return run_tiles(TileOutput::sums, carry());
        if (gemm_->y.dtype == DType::int32) return write_output(TileOutput::sums);
        if (prepare_requantizing()) return write_output(TileOutput::requantized);
    }
    add_float_terms(input, first || gemm_->sums_fit());
    if (!last) return run_tiles(TileOutput::floats, carry());
    finish_floats();
}

void StripRunner::start_sums(bool first) {
    const bool carried = gemm_->sums_fit() && !first;
    const bool biased = gemm_->sums_fit() && gemm_->options.bias.dtype == DType::int32;
    if (!carried && !biased && strip_.column_terms.zero_points == nullptr &&
        gemm_->row_zero_points == nullptr)
        return;
    const void* row = biased && first ? bias(DType::int32, column_, strip_.columns) : kZeros;
    gemm_->table.gemm.seed_sums(
        strip_,
        carried ? as_addend<std::int32_t>(carry())
                : Addend<std::int32_t>{static_cast<const std::int32_t*>(row), 0},
        starts_);
    strip_.start = starts_;
}

/// Returns false if the strip has to go by way of float output.
bool StripRunner::prepare_requantizing() {
    const LinearOptions& options = gemm_->options;
    if (!is_code(gemm_->y.dtype) || !options.residual.empty() ||
        options.activation > Activation::relu)
        return false;
    // Whole panels decide, because the width of a strip depends on the CPU and the threads.
    const Index panel = column_ & -kPanelColumns;
    if (panel != requantized_panel_) {
        const Index count = lesser(kPanelColumns, gemm_->weights.outputs - panel);
        requantized_panel_ = panel;
        panel_requantizes_ = gemm_->table.gemm.requantization(
            gemm_->weights.array<float>(gemm_->weights.scales_offset, panel),
            static_cast<const float*>(bias(DType::float32, panel, count)), count, options,
            static_cast<float>(gemm_->largest_sum), scales_, shifts_);
    }
    if (!panel_requantizes_) return false;
    strip_.column_terms.scales = scales_ + (column_ - panel);
    strip_.addend.first = shifts_ + (column_ - panel);
    return true;
}

/// Sets the addend. The bias and the residual enter with the `first` float values.
void StripRunner::add_float_terms(const InputRows& input, bool first) {
    const Layout& weights = gemm_->weights;
    const ConstMatrix& residual = gemm_->options.residual;
    const auto* row_bias =
        first ? static_cast<const float*>(bias(DType::float32, column_, strip_.columns)) : kZeros;
    Addend<float> earlier = first ? Addend<float>{} : as_addend<float>(carry());
    const bool adds_residual = first && !residual.empty();
    if (!adds_residual && weights.shares_offset == 0 && input.outliers == nullptr) {
        strip_.addend = first ? Addend<float>{row_bias, 0} : earlier;
        return;
    }

    const Matrix target = spare(DType::float32);
    if (adds_residual) {
        const ConstMatrix part = residual.block(row_, column_, strip_.rows, strip_.columns);
        const bool in_place = is_readable(part, DType::float32);
        if (!in_place) copy_block(gemm_->table.quantize, part, target);
        earlier = as_addend<float>(in_place ? part : target);
    }
    gemm_->table.gemm.seed(strip_,
                           {row_bias, earlier, weights.array<float>(weights.shares_offset, column_),
                            input.outliers, static_cast<float*>(target.data), target.row_stride});
    strip_.addend = as_addend<float>(target);
}

void StripRunner::finish_floats() {
    const KernelTable& table = gemm_->table;
    const Matrix y = output();
    const bool in_place = has_dense_rows(y, DType::float32);
    const Matrix values = in_place ? y : spare(DType::float32);
    run_tiles(TileOutput::floats, values);
    if (const auto activate = table.gemm.activate[static_cast<int>(gemm_->options.activation)]) {
        activate(values.at(0, 0), 4 * values.row_stride, values.rows, values.cols);
    }
    if (in_place) return;
    if (is_float(y.dtype)) return copy_block(table.quantize, values, y);

    // The codes take the place of the floats, which they never catch up with.
    const Matrix codes(spare_, y.dtype, y.rows, y.cols);
    const QuantParams& params = gemm_->options.output;
    const Index runs = values.row_stride == values.cols ? 1 : y.rows;
    const Index count = y.rows * y.cols / runs;
    for (Index run = 0; run < runs; ++run) {
        met_nan_ |= !table.quantize.quantize({values.at(run, 0), codes.at(run, 0), count, count,
                                              &params.scale, &params.zero_point, y.dtype});
    }
    copy_block(table.quantize, codes, y);
}

/// For tiles that make the output's own type.
void StripRunner::write_output(TileOutput kind) {
    const Matrix y = output();
    if (has_dense_rows(y, y.dtype)) return run_tiles(kind, y);
    run_tiles(kind, spare(y.dtype));
    copy_block(gemm_->table.quantize, spare(y.dtype), y);
}

void StripRunner::run_tiles(TileOutput kind, std::byte* out, Index stride) {
    const auto& tiles = product_.tiles[static_cast<int>(kind)];
    strip_.out = out;
    strip_.out_stride = stride;
    if (taller_tiles_ == 0) return tiles[tile_rows_ - 1][vectors_ - 1](strip_);

    // Copying the strip would stall on the fields that have just been written.
    const Index rows = strip_.rows;
    const Index tall_rows = taller_tiles_ * (tile_rows_ + 1);
    const auto move = [&](Index count) {
        strip_.a += count * strip_.a_stride;
        if (has_codes(gemm_->weights.format)) strip_.row_terms += count;
        if (strip_.start != nullptr) strip_.start += count * kPanelColumns;
        strip_.addend.first += count * strip_.addend.stride;
        strip_.out += count * stride;
    };
    strip_.rows = tall_rows;
    tiles[tile_rows_][vectors_ - 1](strip_);
    move(tall_rows);
    strip_.ahead += static_cast<std::uintptr_t>(taller_tiles_ * strip_.steps * strip_.ahead_step);
    strip_.rows = rows - tall_rows;
    tiles[tile_rows_ - 1][vectors_ - 1](strip_);
    move(-tall_rows);
    strip_.rows = rows;
}

}  // namespace pestle
