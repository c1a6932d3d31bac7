// Moving the rows of jagged arrays and the columns of pooled ones, and converting floats. A thread
// moves one piece.
#pragma once

#include "cuda/device.hpp"

namespace pestle::cuda {

/// A null source gives zeros.
template <int kBytes = kVectorBytes>
PESTLE_INLINE void move_piece(const std::byte* source, std::byte* target, Index bytes) {
    if constexpr (kBytes > 1) {
        if (bytes < kBytes) return move_piece<kBytes / 2>(source, target, bytes);
    }
    *reinterpret_cast<Piece<kBytes>*>(target) =
        source != nullptr ? load_aligned<kBytes>(source) : Piece<kBytes>{};
}

template <int kStage>
PESTLE_INLINE void perform(const PermuteJob& job) {
    const Index runs = job.lengths.size / job.batch;
    if constexpr (kStage == PermuteJob::kPickLengths) {
        share_matrix(job.order.size, job.batch, [&](Index run, Index bag) PESTLE_INLINE_LAMBDA {
            const Index pick = get(job.order, run);
            if (!is_below(pick, runs)) report(job.faults, {Fault::Kind::pick, 0, run, pick, runs});
            set(job.new_lengths, run * job.batch + bag,
                is_below(pick, runs) ? get(job.lengths, pick * job.batch + bag) : 0);
        });
    } else {
        const Index total = job.offsets[job.lengths.size];
        const Index new_total = job.new_offsets[job.new_lengths.size];
        if (*job.faults.has_any != 0) return;
        if (total != job.rows)
            return report(job.faults, {Fault::Kind::total, 0, 0, total, job.rows});
        if (new_total != job.new_rows)
            return report(job.faults, {Fault::Kind::total, 0, 0, new_total, job.new_rows});
        share_matrix(
            job.new_rows, job.bytes / job.piece, [&](Index row, Index piece) PESTLE_INLINE_LAMBDA {
                const auto start = [&](Index run) PESTLE_INLINE_LAMBDA {
                    return job.new_offsets[run * job.batch];
                };
                const Index run = find_owner(row, job.order.size, start);
                const Index old_row =
                    job.offsets[get(job.order, run) * job.batch] + row - start(run);
                move_piece(job.source + old_row * job.source_stride + piece * job.piece,
                           job.target + row * job.target_stride + piece * job.piece, job.piece);
            });
    }
}

template <int kVariant>
PESTLE_INLINE void perform(const RegroupJob& job) {
    const RegroupJob::Block& block = job.blocks[layer()];
    share_matrix(
        job.rows, block.bytes / block.piece, [&](Index row, Index piece) PESTLE_INLINE_LAMBDA {
            const Index offset = piece * block.piece;
            move_piece(block.source != nullptr ? block.source + row * block.source_stride + offset
                                               : nullptr,
                       block.target + row * block.target_stride + offset, block.piece);
        });
}

template <int kVariant>
PESTLE_INLINE void perform(const CopyJob& job) {
    share_vectors(job.rows, job.columns, [&](Index row, Index column) PESTLE_INLINE_LAMBDA {
        F32 values = job.source.first != nullptr
                         ? load_columns(job.source, row, column, job.columns)
                         : splat(job.constant);
        if (job.addend.first != nullptr)
            values = values + load_columns(job.addend, row, column, job.columns);
        store_columns(job.target, row, column, job.columns, values);
    });
}

}  // namespace pestle::cuda
