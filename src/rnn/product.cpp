#include "rnn/product.hpp"

#include <algorithm>

#include "gemm/packing.hpp"
#include "quantize/copy.hpp"
#include "runtime/memory.hpp"

namespace pestle {
namespace {

/// With fewer rows in a call, packing costs more than it saves.
constexpr Index kFewestRowsToPack = 24;

}  // namespace

StepWeights::StepWeights(const RecurrentWeights& given, const Gates* gates, const ConstMatrix& bias,
                         Format format, Index rows)
    : live_(given.live),
      gates_(gates),
      given_bias_(bias),
      bias_size_(gates != nullptr ? gates->count * round_up(gates->cells, kGroupCells) : 0) {
    if (given.packed) {
        packed_ = &Layout::of(*given.packed);
    } else if (!live_.empty()) {
        plan_ = Layout::plan(format, gates != nullptr ? bias_size_ : live_.rows, live_.cols);
        packs_ = rows >= kFewestRowsToPack || format != Format::float32 ||
                 !has_dense_rows(live_, DType::float32) ||
                 reinterpret_cast<std::uintptr_t>(live_.data) % 4 != 0;
    }
    bias_size_ = greater(bias_size_, layout().padded_outputs);
}

Index StepWeights::bytes() const {
    return 8 * bias_size_ + (packs_ ? plan_.size : 0);
}

ConstMatrix StepWeights::live_group(Index first) const {
    if (gates_ != nullptr) return grouped_rows(*gates_, live_, first);
    return live_.block(first, 0, lesser(kGroupColumns, live_.rows - first), live_.cols);
}

void StepWeights::prepare(const KernelTable& table, std::byte* memory, Executor* executor) {
    auto* bias = reinterpret_cast<float*>(memory);
    if (given_bias_.empty()) {
        std::fill_n(bias, bias_size_, 0.0F);
    } else {
        const ConstMatrix plain =
            Stage(bias + bias_size_).read(table.quantize, given_bias_, DType::float32);
        table.recurrent.group(*gates_, plain.data, bias);
    }
    bias_ = bias;
    if (!packs_) return;

    Layout& packed = start_packing(plan_, memory + 8 * bias_size_);
    packed_ = &packed;
    if (gates_ == nullptr) return pack_all(table, packed, live_, executor);
    for_each_panel(packed, executor, [&](Index first, Index count) {
        for (Index group = first; group < first + count; group += kGroupColumns)
            pack_outputs(table, packed, group, live_group(group));
    });
}

StepProduct::StepProduct(const KernelTable& table, const StepWeights& weights, Index rows)
    : weights_(weights),
      gemm_{table,
            {nullptr, DType::float32, rows, weights.layout().inputs},
            weights.layout(),
            {nullptr, DType::float32, rows, weights.layout().outputs},
            {.bias = {weights.bias_, 1, weights.bias_size_}}},
      rows_(rows) {
    if (weights.packed_ == nullptr) return;
    input_.emplace(gemm_, rows);
    Arrangement parts;
    parts.add(gemm_.weights.blocks * input_->block_bytes());
    staging_offset_ = parts.add(input_->staging_bytes());
    runner_offset_ = parts.add(StripRunner::bytes(rows, kPanelColumns, kPanelColumns));
    bytes_ = parts.size();
}

void StepProduct::take(const ConstMatrix& x) {
    gemm_.x = x;
    for (Index number = 0; input_ && number < gemm_.weights.blocks; ++number) {
        input_->prepare(gemm_, 0, x.rows, gemm_.weights.block(number), false,
                        memory_ + number * input_->block_bytes(), memory_ + staging_offset_);
    }
}

void StepProduct::multiply(Index begin, const Matrix& out) {
    const ConstMatrix& x = gemm_.x;
    if (!input_) {
        for (Index done = 0; done < out.cols; done += kGroupColumns) {
            const ConstMatrix group = weights_.live_group(begin + done);
            auto* first = reinterpret_cast<float*>(out.at(0, done));
            gemm_.table.recurrent.multiply_rows({x.rows,
                                                 group.rows,
                                                 x.cols,
                                                 floats_of(x),
                                                 floats_of(group),
                                                 weights_.bias_ + begin + done,
                                                 {first, out.row_stride}});
            const Index padding = lesser(kGroupColumns, out.cols - done) - group.rows;
            for (Index row = 0; padding > 0 && row < x.rows; ++row)
                std::fill_n(first + row * out.row_stride + group.rows, padding, 0.0F);
        }
        return;
    }
    // The number of rows picks the tiles, and the input was prepared for those.
    gemm_.y = out;
    gemm_.y.rows = rows_;
    gemm_.first_output = begin;
    const Index strip_columns = StripRunner::strip_columns(gemm_.product(), x.rows);
    StripRunner runner(gemm_, memory_ + runner_offset_, x.rows, strip_columns, strip_columns);
    for (Index number = 0; number < gemm_.weights.blocks; ++number) {
        runner.run(*reinterpret_cast<const InputRows*>(memory_ + number * input_->block_bytes()), 0,
                   x.rows, gemm_.weights.block(number), begin, begin + out.cols);
    }
}

}  // namespace pestle
