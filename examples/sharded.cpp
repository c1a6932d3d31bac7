// Trains two tables that are sharded over all ranks, until each bag sums to ones.
//     mpirun -n 2 example_sharded
#include <cstdio>
#include <pestle/mpi.hpp>
#include <vector>

namespace {

/// Returns this rank's last loss.
double train(int rank, int ranks) {
    constexpr std::int64_t kRows = 100;
    constexpr std::int64_t kColumns = 64 + 16;
    const auto shards = pestle::mpi::plan_shards({64, 16}, ranks, 32);

    std::vector<std::vector<float>> memory;
    std::vector<pestle::TrainingTable> tables;
    for (const pestle::mpi::Shard& shard : shards) {
        if (shard.rank != rank) continue;
        memory.emplace_back(kRows * shard.width);
        tables.push_back({{memory.back().data(), kRows, shard.width}});
    }
    pestle::mpi::ShardedEmbedding embedding(MPI_COMM_WORLD, shards, tables);

    // One sample, with two ids for the first table and one for the second.
    const std::vector<std::int64_t> ids{rank % kRows, 99, rank % kRows};
    const std::vector<std::int64_t> offsets{0, 2, 3};
    pestle::TrainingOptions options{pestle::Optimizer::sgd, 0.5 / ranks};
    std::vector<float> values(kColumns);
    double loss = 0;
    while (options.steps < 100) {
        embedding.forward({ids, offsets}, {values.data(), 1, kColumns});
        loss = 0;
        for (float& value : values) {
            value -= 1;  // Now the gradient.
            loss += value * value / 2;
        }
        embedding.backward({values.data(), 1, kColumns}, options);
    }
    return loss;
}

}  // namespace

int main(int argc, char** argv) {
    int rank = 0;
    int ranks = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const double loss = train(rank, ranks);
    std::printf("rank %d: loss %g\n", rank, loss);
    MPI_Finalize();
    return loss < 1e-3 ? 0 : 1;
}
