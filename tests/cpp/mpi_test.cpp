// Every rank draws all ranks' data from the same seed, and compares its share with one process's.
#include "pestle/mpi.hpp"

#include <algorithm>

#include "support/harness.hpp"
#include "support/test_indices.hpp"

namespace pestle::test {
namespace {

constexpr Index kRows = 9;
int rank = 0;
int ranks = 0;

struct Job {
    Job(Random& random, Index widest) : shards(mpi::plan_shards(widths, ranks, widest)) {
        for (const Index width : widths) {
            const TestMatrix weights(DType::float32, kRows, width,
                                     [&](Index, Index) { return random.bell(); });
            whole.push_back(table_of(weights, 0, width));
            for (const mpi::Shard& shard : shards) {
                if (shard.rank == rank && shard.feature == std::ssize(whole) - 1)
                    own.push_back(table_of(weights, shard.first_column, shard.width));
            }
        }
    }

    TrainingTable table_of(const TestMatrix& weights, Index first, Index width) {
        const auto keep = [&](const TestMatrix::Values& values) {
            return memory.emplace_back(DType::float32, kRows, width, values).view();
        };
        return {keep([&](Index row, Index col) { return weights(row, first + col); }),
                {keep([](Index, Index) { return 0; })}};
    }

    Numbers widths{20, 3, 9};
    std::vector<mpi::Shard> shards;
    std::vector<TestMatrix> memory;
    std::vector<TrainingTable> whole;
    std::vector<TrainingTable> own;
};

TEST(Sharded, EqualsOneProcessOnTheJoinedBatch) {
    for (std::uint64_t seed = 0; seed < 12; ++seed) {
        Random random(seed);
        const Job job(random, random.pick<Index>({4, 16, 99}));
        mpi::ShardedEmbedding sharded(MPI_COMM_WORLD, job.shards, job.own);
        TrainingOptions options{Optimizer::adagrad, 0.1};
        TrainingOptions whole_options = options;
        for (int step = 0; step < 3; ++step) {
            const Numbers starts = offsets_of(any_numbers(random, ranks, 0, 5));
            const Index samples = starts.back();
            const Numbers offsets = offsets_of(any_numbers(random, 3 * samples, 0, 4));
            const Numbers ids = any_numbers(random, offsets.back(), 0, kRows - 1);
            const auto weights = TestMatrix::random(random, DType::float32, 1, std::ssize(ids));
            const auto gradient = TestMatrix::random(random, DType::float32, samples, 32);
            TrainingBatch batch{ids, offsets, random.pick({Pooling::sum, Pooling::mean})};
            if (seed % 2 == 0) batch.weights = weights;
            const TestMatrix expected(DType::float32, samples, 32);
            forward(job.whole, batch, expected);
            backward(job.whole, batch, gradient, whole_options);

            const Index first = starts.data()[rank];
            const Index count = starts.data()[rank + 1] - first;
            Numbers own_ids;
            Numbers own_offsets{0};
            std::vector<double> own_weights;
            for (Index n = 0; n < 3 * count; ++n) {
                const Index* bag = offsets.data() + n / count * samples + first + n % count;
                for (Index i = bag[0]; i < bag[1]; ++i) {
                    own_ids.push_back(ids.data()[i]);
                    own_weights.push_back(weights(0, i));
                }
                own_offsets.push_back(std::ssize(own_ids));
            }
            TrainingBatch own{own_ids, own_offsets, batch.pooling};
            if (seed % 2 == 0) own.weights = {own_weights.data(), 1, std::ssize(own_weights)};
            const TestMatrix out(DType::float32, count, 32, Order::transposed);
            sharded.forward(own, out);
            sharded.backward(gradient.view().block(first, 0, count, 32), options);
            for (Index n = 0; n < count * 32; ++n)
                EXPECT_NEAR(out(n / 32, n % 32), expected(first + n / 32, n % 32), 1e-5);
        }
        EXPECT_EQ(options.steps, 3);
    }
}

TEST(Sharded, FailsOnEveryRankAndChangesNothing) {
    Random random(0);
    const Job job(random, 99);
    const auto values = [&] {
        std::vector<std::vector<double>> all(job.memory.size());
        std::ranges::transform(job.memory, all.begin(), &TestMatrix::values);
        return all;
    };
    const auto before = values();
    mpi::ShardedEmbedding sharded(MPI_COMM_WORLD, job.shards, job.own);
    const bool is_last = rank == ranks - 1;
    const Numbers good{0, 1, 2};
    const Numbers ids{0, is_last ? 77 : 1, 2};
    const Numbers offsets{0, 1, 2, 3};
    const Numbers falling{0, is_last ? 3 : 1, 2, 3};
    const TestMatrix out(DType::float32, 1, 32);
    TrainingOptions options{Optimizer::adagrad};

    EXPECT_TRUE(refuses("77", [&] { sharded.forward({ids, offsets}, out); }));
    EXPECT_TRUE(refuses("expected a forward pass", [&] { sharded.backward(out, options); }));
    EXPECT_TRUE(refuses("offset 2 is 2", [&] { sharded.forward({good, falling}, out); }));
    sharded.forward({good, offsets}, out);
    options.learning_rate = is_last ? -1 : 1;
    EXPECT_TRUE(refuses("learning rate", [&] { sharded.backward(out, options); }));
    EXPECT_EQ(values(), before);
    EXPECT_TRUE(refuses("expected one of", [&] {
        mpi::ShardedEmbedding(MPI_COMM_WORLD, job.shards,
                              is_last ? std::vector<TrainingTable>() : job.own);
    }));
}

}  // namespace
}  // namespace pestle::test

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &pestle::test::rank);
    MPI_Comm_size(MPI_COMM_WORLD, &pestle::test::ranks);
    ::testing::InitGoogleTest(&argc, argv);
    const int result = RUN_ALL_TESTS();
    MPI_Finalize();
    return result;
}
