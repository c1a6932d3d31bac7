// The cells of recurrent layers, with all that is not a product fused into them.
#pragma once

#include "cuda/device.hpp"
#include "cuda/recurrent_jobs.hpp"
#include "rnn/cell_math.hpp"
#include "rnn/cells.hpp"

namespace pestle::cuda {

PESTLE_INLINE bool is_frame(const FrameTest& test, Index row) {
    if (test.mask != nullptr) return test.mask[row] != std::byte{};
    if (test.lengths.size == 0) return true;
    return test.batch_first ? row % test.times < get(test.lengths, row / test.times)
                            : row / test.sequences < get(test.lengths, row % test.sequences);
}

template <int kStage>
PESTLE_INLINE void perform(const SpanJob& job) {
    if constexpr (kStage == SpanJob::kClearPadding) {
        share(0, job.test.lengths.size, [&](Index n) PESTLE_INLINE_LAMBDA {
            const Index length = get(job.test.lengths, n);
            if (!is_below(length, job.test.times + 1))
                report(job.faults, {Fault::Kind::frames, 0, n, length, job.test.times});
        });
    }
    share_vectors(job.rows, job.columns, [&](Index row, Index column) PESTLE_INLINE_LAMBDA {
        float* values = job.values + row * job.columns;
        if constexpr (kStage == SpanJob::kDrop) {
            const F32 factors = dropout_factors(
                job.chance, mix_bits(job.key + static_cast<std::uint64_t>(row)), column);
            store_columns(values, column, job.columns,
                          load_columns(values, column, job.columns) * factors);
        } else if (!is_frame(job.test, row)) {
            store_columns(values, column, job.columns, splat(0.0F));
        }
    });
}

/// A thread's vector, in rows of `width` floats.
struct Spot {
    [[nodiscard]] PESTLE_INLINE F32 get(const float* rows, Index number) const {
        return load_columns(rows + number * width, column, width);
    }
    PESTLE_INLINE void put(float* rows, Index number, F32 values) const {
        store_columns(rows + number * width, column, width, values);
    }

    Index sequence;
    Index row;
    Index column;
    Index width;
    bool is_frame;
};

/// Makes `values` the output of a frame. They are zeros for a row that is none.
PESTLE_INLINE void emit(const CellJob& job, const Spot& spot, F32 values) {
    if (job.saved != nullptr)
        spot.put(job.previous, spot.row,
                 spot.is_frame ? spot.get(job.output, spot.sequence) : values);
    if (spot.is_frame) spot.put(job.output, spot.sequence, values);
    store_columns(job.y, spot.row, spot.column, spot.width, values);
}

/// Returns all that reaches a frame's output, and leaves zeros for the hidden product to add to.
PESTLE_INLINE F32 gather(const CellJob& job, const Spot& spot) {
    if (!spot.is_frame) return splat(0.0F);
    const F32 sums = spot.get(job.output, spot.sequence) +
                     load_columns(job.y, spot.row, spot.column, spot.width);
    spot.put(job.output, spot.sequence, splat(0.0F));
    return sums;
}

template <class Cell>
PESTLE_INLINE void step(const CellJob& job, const Spot& spot) {
    F32 output = splat(0.0F);
    if (spot.is_frame) {
        const auto gates_of = [&](const float* values, const FloatRows& bias) PESTLE_INLINE_LAMBDA {
            return [&, values](int gate) PESTLE_INLINE_LAMBDA {
                const Index start = job.gate_starts[gate];
                return spot.get(values + start, 0) +
                       load_columns(bias, 0, start + spot.column, start + spot.width);
            };
        };
        F32 carried = spot.get(job.carried, spot.sequence);
        output = Cell::step(
            gates_of(job.gates + spot.row * job.gates_stride, job.biases[0]),
            gates_of(job.product + spot.sequence * Cell::kGates * job.cells, job.biases[1]),
            carried, [&](int n, F32 value) PESTLE_INLINE_LAMBDA {
                if (job.saved != nullptr) spot.put(job.saved, spot.row * cells::kSaved + n, value);
                return value;
            });
        spot.put(job.carried, spot.sequence, carried);
    }
    if (job.unprojected == nullptr) return emit(job, spot, output);
    spot.put(job.unprojected, spot.sequence, output);
    if (job.saved != nullptr) spot.put(job.kept, spot.row, output);
}

template <class Cell>
PESTLE_INLINE void back(const CellJob& job, const Spot& spot) {
    F32 input[Cell::kGates] = {};
    F32 hidden[Cell::kGates] = {};
    if (spot.is_frame) {
        F32 saved[cells::kSaved];
        unroll<cells::kSaved>([&](int n) PESTLE_INLINE_LAMBDA {
            saved[n] = spot.get(job.saved, spot.row * cells::kSaved + n);
        });
        F32 carried = spot.get(job.carried, spot.sequence);
        Cell::back(saved,
                   job.unprojected != nullptr ? spot.get(job.unprojected, spot.sequence)
                                              : gather(job, spot),
                   carried, input, hidden);
        spot.put(job.carried, spot.sequence, carried);
    }
    unroll<Cell::kGates>([&](int gate) PESTLE_INLINE_LAMBDA {
        float* target = job.gates + spot.row * job.gates_stride + job.gate_starts[gate];
        spot.put(target, 0, input[gate]);
        if constexpr (!Cell::kSharesGradient) spot.put(target, Cell::kGates, hidden[gate]);
    });
}

template <int kStage>
PESTLE_INLINE void perform(const CellJob& job) {
    const Index width =
        kStage == CellJob::kEmit || kStage == CellJob::kGather ? job.outputs : job.cells;
    share_vectors(job.sequences, width, [&](Index sequence, Index column) PESTLE_INLINE_LAMBDA {
        const Index row = job.first_row + sequence * job.row_step;
        const Spot spot{sequence, row, column, width, is_frame(job.test, row)};
        if constexpr (kStage == CellJob::kLstm) step<cells::Lstm>(job, spot);
        if constexpr (kStage == CellJob::kGru) step<cells::Gru>(job, spot);
        if constexpr (kStage == CellJob::kEmit)
            emit(job, spot, spot.is_frame ? spot.get(job.product, sequence) : splat(0.0F));
        if constexpr (kStage == CellJob::kLstmBack) back<cells::Lstm>(job, spot);
        if constexpr (kStage == CellJob::kGruBack) back<cells::Gru>(job, spot);
        if constexpr (kStage == CellJob::kGather) spot.put(job.kept, row, gather(job, spot));
    });
}

}  // namespace pestle::cuda
