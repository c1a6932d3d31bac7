// Embedding tables sharded over the ranks of an MPI communicator. Link the target pestle::mpi.
//
// Every rank makes each call. If any rank's arguments or ids are refused, all of them throw its
// message, and no table has changed.
#pragma once

#include <mpi.h>

#include <cstdint>
#include <vector>

#include "pestle/training.hpp"

namespace pestle::mpi {

/// Some columns of one feature's output, which one rank looks up in one of its tables.
struct Shard {
    std::int64_t feature = 0;
    std::int64_t first_column = 0;  ///< In the unsharded table. Only for the caller's use.
    std::int64_t width = 0;
    int rank = 0;
    std::int64_t table = 0;  ///< Among that rank's. Shards may share one.
};

/// Cuts the table of each feature into runs of at most `widest` columns, and evens out the columns
/// of each rank. A rank's tables are numbered in the order of its shards.
std::vector<Shard> plan_shards(const std::vector<std::int64_t>& widths, int ranks,
                               std::int64_t widest = INT64_MAX);

/// Each rank brings a batch of any size, and gets the pooled output of all shards for it.
class ShardedEmbedding {
public:
    /// `shards` is the same on every rank, in the order of the output's columns. `tables` are this
    /// rank's. Their memory and the communicator must outlive this object.
    ShardedEmbedding(MPI_Comm communicator, std::vector<Shard> shards,
                     std::vector<TrainingTable> tables, Executor* executor = nullptr);

    /// As pestle::forward, for pooled bags with no `batch_sizes`. All ranks pool in the same way,
    /// and all or none of those with ids have weights.
    void forward(const TrainingBatch& batch, const Matrix& out);

    /// Takes one step on the sum of all ranks' gradients of the last `forward`.
    void backward(const ConstMatrix& gradient, TrainingOptions& options);

private:
    /// How many elements go to, or come from, each rank.
    using Counts = std::vector<std::int64_t>;
    struct Outgoing;

    template <class Body>
    void agree(const Body& body) const;
    template <class T>
    void exchange(const std::vector<T>& sent, const Counts& sent_counts, std::vector<T>& received,
                  const Counts& received_counts) const;
    template <class Body>
    void for_each_block(const Body& body);
    [[nodiscard]] Outgoing route(const TrainingBatch& batch) const;
    void receive(const TrainingBatch& batch, const Outgoing& outgoing);
    void check_output(const char* name, const ConstMatrix& matrix) const;
    [[nodiscard]] Matrix served_row();

    MPI_Comm communicator_;
    int rank_ = 0;
    int ranks_ = 0;
    std::vector<Shard> shards_;
    std::vector<TrainingTable> tables_;
    Executor* executor_;
    std::int64_t features_ = 0;
    std::vector<std::int64_t> columns_;  ///< Where each shard starts in the output, and the end.
    std::vector<std::vector<std::size_t>> shards_of_;  ///< Each rank's.

    // The last batch. This rank serves a feature for each rank and each of its own shards.
    std::int64_t samples_ = -1;
    std::vector<std::int64_t> feature_tables_;
    std::vector<std::int64_t> batch_sizes_;
    std::vector<std::int64_t> offsets_;
    std::vector<std::int64_t> ids_;
    std::vector<float> weights_;
    TrainingBatch batch_;
    std::vector<float> served_;
    Counts served_counts_;
    std::vector<float> fetched_;
    Counts fetched_counts_;
};

}  // namespace pestle::mpi
