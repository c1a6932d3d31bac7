// Bags travel to the ranks that hold their shards, pooled rows travel back, and gradients go the
// way of the bags. Only the library's public interface is linked.
#include <algorithm>
#include <climits>
#include <numeric>
#include <string>

#include "pestle/mpi.hpp"
#include "pestle/quantize.hpp"
#include "runtime/checks.hpp"

namespace pestle::mpi {
namespace {

constexpr Check kCheck("ShardedEmbedding");

/// For a communicator whose handler returns errors.
void succeed(int code) {
    if (code == MPI_SUCCESS) return;
    char text[MPI_MAX_ERROR_STRING];
    int length = 0;
    MPI_Error_string(code, text, &length);
    throw std::runtime_error(std::string("ShardedEmbedding: ") + text);
}

std::size_t total(const std::vector<Index>& counts) {
    const Index sum = std::reduce(counts.begin(), counts.end());
    kCheck.that(sum <= INT_MAX, "a rank would exchange ", sum, " values; expected fewer than 2^31");
    return static_cast<std::size_t>(sum);
}

/// Counts and their starts, as MPI takes them.
struct Blocks {
    explicit Blocks(const std::vector<Index>& given)
        : counts(given.begin(), given.end()), starts(given.size()) {
        std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), 0);
    }

    std::vector<int> counts;
    std::vector<int> starts;
};

/// What one rank tells another before it sends its bags.
struct Notice {
    Index samples;
    Index ids;
    Index weights;
    Index pooling;
};

}  // namespace

struct ShardedEmbedding::Outgoing {
    Index samples = 0;
    std::vector<Notice> notices;
    std::vector<Index> lengths;
    std::vector<Index> ids;
    std::vector<float> weights;
};

std::vector<Shard> plan_shards(const std::vector<Index>& widths, int ranks, Index widest) {
    constexpr Check check("plan_shards");
    check.that(ranks >= 1 && widest >= 1, "there are ", ranks, " ranks and the widest shard is ",
               widest, "; expected at least 1 for both");
    std::vector<Shard> shards;
    for (Index feature = 0; const Index width : widths) {
        check.that(width >= 1, "table ", feature, " has ", width, " columns; expected at least 1");
        for (Index first = 0; first < width; first += shards.back().width)
            shards.push_back({feature, first, lesser(widest, width - first)});
        ++feature;
    }

    std::vector<Shard*> by_width;
    by_width.reserve(shards.size());
    for (Shard& shard : shards) by_width.push_back(&shard);
    std::ranges::stable_sort(by_width, std::greater(), &Shard::width);
    std::vector<Index> loads(static_cast<std::size_t>(ranks));
    for (Shard* shard : by_width) {
        const auto lightest = std::ranges::min_element(loads);
        shard->rank = static_cast<int>(lightest - loads.begin());
        *lightest += shard->width;
    }
    std::vector<Index> tables(loads.size());
    for (Shard& shard : shards) shard.table = tables.data()[shard.rank]++;
    return shards;
}

/// Runs `body`, and throws on every rank what it threw on the first that failed.
template <class Body>
void ShardedEmbedding::agree(const Body& body) const {
    std::string message;
    int first = ranks_;
    try {
        body();
    } catch (const std::exception& error) {
        message = "rank " + std::to_string(rank_) + ": " + error.what();
        first = rank_;
    }
    succeed(MPI_Allreduce(MPI_IN_PLACE, &first, 1, MPI_INT, MPI_MIN, communicator_));
    if (first == ranks_) return;
    int length = static_cast<int>(message.size());
    succeed(MPI_Bcast(&length, 1, MPI_INT, first, communicator_));
    message.resize(static_cast<std::size_t>(length));
    succeed(MPI_Bcast(message.data(), length, MPI_CHAR, first, communicator_));
    throw std::invalid_argument(message);
}

template <class T>
void ShardedEmbedding::exchange(const std::vector<T>& sent, const Counts& sent_counts,
                                std::vector<T>& received, const Counts& received_counts) const {
    const MPI_Datatype type = std::is_same_v<T, float> ? MPI_FLOAT : MPI_INT64_T;
    const Blocks out(sent_counts);
    const Blocks in(received_counts);
    succeed(MPI_Alltoallv(sent.data(), out.counts.data(), out.starts.data(), type, received.data(),
                          in.counts.data(), in.starts.data(), type, communicator_));
}

/// Calls `body(column, block)` with each shard's place in the output and in `fetched_`.
template <class Body>
void ShardedEmbedding::for_each_block(const Body& body) {
    float* next = fetched_.data();
    for (const auto& shards : shards_of_) {
        for (const std::size_t shard : shards) {
            if (samples_ > 0) body(columns_[shard], Matrix(next, samples_, shards_[shard].width));
            next += samples_ * shards_[shard].width;
        }
    }
}

ShardedEmbedding::ShardedEmbedding(MPI_Comm communicator, std::vector<Shard> shards,
                                   std::vector<TrainingTable> tables, Executor* executor)
    : communicator_(communicator),
      shards_(std::move(shards)),
      tables_(std::move(tables)),
      executor_(executor),
      columns_{0} {
    succeed(MPI_Comm_rank(communicator_, &rank_));
    succeed(MPI_Comm_size(communicator_, &ranks_));
    shards_of_.resize(static_cast<std::size_t>(ranks_));

    std::uint64_t digest = 0;
    for (const Shard& shard : shards_) {
        for (const Index field : {shard.feature, shard.width, Index{shard.rank}})
            digest = (digest + static_cast<std::uint64_t>(field) + 1) * 0x9E3779B97F4A7C15;
    }
    std::uint64_t first_digest = digest;
    succeed(MPI_Bcast(&first_digest, 1, MPI_UINT64_T, 0, communicator_));

    agree([&] {
        kCheck.that(digest == first_digest, "the shards are not those of rank 0");
        kCheck.that(!shards_.empty(), "there are no shards; expected at least one");
        for (std::size_t number = 0; number < shards_.size(); ++number) {
            const Shard& shard = shards_[number];
            kCheck.that(is_below(shard.rank, ranks_) && is_below(shard.feature, INT_MAX), "shard ",
                        number, " has the rank ", shard.rank, " and the feature ", shard.feature,
                        "; expected a rank below ", ranks_, ", and neither below 0");
            kCheck.that(shard.rank != rank_ ||
                            (is_below(shard.table, std::ssize(tables_)) &&
                             view_of(tables_.data()[shard.table]).spec.width == shard.width),
                        "shard ", number, " has the table ", shard.table, "; expected one of ",
                        shard.width, " columns among the rank's ", tables_.size());
            features_ = greater(features_, shard.feature + 1);
            columns_.push_back(columns_.back() + shard.width);
            shards_of_.data()[shard.rank].push_back(number);
        }
    });
    for (int source = 0; source < ranks_; ++source) {
        for (const std::size_t shard : shards_of_.data()[rank_])
            feature_tables_.push_back(shards_[shard].table);
    }
}

ShardedEmbedding::Outgoing ShardedEmbedding::route(const TrainingBatch& batch) const {
    const auto [ids, offsets, pooling, is_pooled, weights, batch_sizes] = batch;
    kCheck.that(is_pooled && !is_given(batch_sizes),
                "the batch is unpooled or has batch_sizes; expected neither");
    kCheck.that(is_index(ids.dtype) && is_index(offsets.dtype),
                "the ids or offsets are not int32 or int64");
    kCheck.that(offsets.size >= 1 && (offsets.size - 1) % features_ == 0, "there are ",
                offsets.size, " offsets; expected one more than a multiple of ", features_);
    kCheck.that(offsets[0] == 0 && offsets[offsets.size - 1] == ids.size, "the offsets go from ",
                offsets[0], " to ", offsets[offsets.size - 1], "; expected 0 to ", ids.size);
    for (Index bag = 1; bag < offsets.size; ++bag)
        kCheck.that(offsets[bag] >= offsets[bag - 1], "offset ", bag, " is ", offsets[bag],
                    "; expected at least ", offsets[bag - 1]);
    if (is_given(weights)) kCheck.shape("weights", weights, 1, ids.size);

    Outgoing outgoing{.samples = (offsets.size - 1) / features_};
    for (const auto& shards : shards_of_) {
        Notice notice{outgoing.samples, 0, 0, static_cast<Index>(pooling)};
        for (const std::size_t shard : shards) {
            const Index first_bag = shards_[shard].feature * outgoing.samples;
            for (Index bag = first_bag; bag < first_bag + outgoing.samples; ++bag)
                outgoing.lengths.push_back(offsets[bag + 1] - offsets[bag]);
            const Index first = offsets[first_bag];
            const Index count = offsets[first_bag + outgoing.samples] - first;
            const Index done = std::ssize(outgoing.ids);
            for (Index i = first; i < first + count; ++i) outgoing.ids.push_back(ids[i]);
            notice.ids += count;
            if (weights.empty()) continue;
            outgoing.weights.resize(outgoing.ids.size());
            convert(weights.block(0, first, 1, count), {outgoing.weights.data() + done, 1, count},
                    executor_);
            notice.weights += count;
        }
        outgoing.notices.push_back(notice);
    }
    return outgoing;
}

void ShardedEmbedding::receive(const TrainingBatch& batch, const Outgoing& outgoing) {
    std::vector<Notice> notices(outgoing.notices.size());
    succeed(MPI_Alltoall(outgoing.notices.data(), sizeof(Notice), MPI_BYTE, notices.data(),
                         sizeof(Notice), MPI_BYTE, communicator_));
    const auto each_rank = [&](const auto& count) {
        Counts counts(notices.size());
        for (std::size_t rank = 0; rank < counts.size(); ++rank) counts[rank] = count(rank);
        return counts;
    };
    const auto width_of = [&](const std::vector<std::size_t>& shards) {
        return std::transform_reduce(shards.begin(), shards.end(), Index{0}, std::plus(),
                                     [&](std::size_t shard) { return shards_[shard].width; });
    };
    const auto& own = shards_of_.data()[rank_];
    // clang-format off
    const Counts bags_out = each_rank([&](auto r) { return outgoing.samples * std::ssize(shards_of_[r]); });
    const Counts bags_in = each_rank([&](auto r) { return notices[r].samples * std::ssize(own); });
    const Counts ids_out = each_rank([&](auto r) { return outgoing.notices[r].ids; });
    const Counts ids_in = each_rank([&](auto r) { return notices[r].ids; });
    const Counts weights_out = each_rank([&](auto r) { return outgoing.notices[r].weights; });
    const Counts weights_in = each_rank([&](auto r) { return notices[r].weights; });
    fetched_counts_ = each_rank([&](auto r) { return outgoing.samples * width_of(shards_of_[r]); });
    served_counts_ = each_rank([&](auto r) { return notices[r].samples * width_of(own); });
    // clang-format on

    agree([&] {
        total(bags_out);
        total(ids_out);
        offsets_.assign(total(bags_in) + 1, 0);
        ids_.resize(total(ids_in));
        weights_.resize(total(weights_in));
        fetched_.resize(total(fetched_counts_));
        served_.resize(total(served_counts_));
        kCheck.that(weights_.empty() || weights_.size() == ids_.size(),
                    "some ranks have weights; expected all or none");
        batch_sizes_.clear();
        for (const Notice& notice : notices) {
            kCheck.that(notice.pooling == static_cast<Index>(batch.pooling),
                        "the ranks pool in different ways; expected one");
            batch_sizes_.insert(batch_sizes_.end(), own.size(), notice.samples);
        }
    });
    exchange(outgoing.lengths, bags_out, offsets_, bags_in);
    exchange(outgoing.ids, ids_out, ids_, ids_in);
    exchange(outgoing.weights, weights_out, weights_, weights_in);
    std::exclusive_scan(offsets_.begin(), offsets_.end(), offsets_.begin(), Index{0});
    batch_ = {ids_, offsets_, batch.pooling};
    if (!weights_.empty()) batch_.weights = {weights_.data(), 1, std::ssize(weights_)};
    batch_.batch_sizes = {batch_sizes_.data(), std::ssize(batch_sizes_), 1};
}

void ShardedEmbedding::check_output(const char* name, const ConstMatrix& matrix) const {
    kCheck.floats(name, matrix.dtype);
    kCheck.shape(name, matrix, samples_, columns_.back());
}

Matrix ShardedEmbedding::served_row() {
    return {served_.data(), 1, std::ssize(served_)};
}

void ShardedEmbedding::forward(const TrainingBatch& batch, const Matrix& out) {
    try {
        Outgoing outgoing;
        agree([&] {
            outgoing = route(batch);
            samples_ = outgoing.samples;
            check_output("out", out);
        });
        receive(batch, outgoing);
        agree([&] {
            if (!feature_tables_.empty())
                pestle::forward({tables_, feature_tables_}, batch_, served_row(), executor_);
        });
        exchange(served_, served_counts_, fetched_, fetched_counts_);
        agree([&] {
            for_each_block([&](Index column, const Matrix& block) {
                convert(block, out.block(0, column, block.rows, block.cols), executor_);
            });
        });
    } catch (...) {
        samples_ = -1;
        throw;
    }
}

void ShardedEmbedding::backward(const ConstMatrix& gradient, TrainingOptions& options) {
    agree([&] {
        kCheck.that(samples_ >= 0, "there is no batch; expected a forward pass first");
        check_output("the gradient", gradient);
        for_each_block([&](Index column, const Matrix& block) {
            convert(gradient.block(0, column, block.rows, block.cols), block, executor_);
        });
        // A step with no ids and no pruning checks the options and states, and changes nothing.
        for (TrainingTable table : tables_) {
            table.addresses = {};
            TrainingOptions copy = options;
            const Index zero = 0;
            pestle::backward(table, {{}, {&zero, 1}},
                             {nullptr, DType::float32, 0, table.weights.cols}, copy);
        }
    });
    exchange(fetched_, fetched_counts_, served_, served_counts_);
    agree([&] {
        TrainingOptions own = options;
        own.seed += static_cast<std::uint64_t>(rank_) << 53;  // Shards round independently.
        if (!feature_tables_.empty())
            pestle::backward({tables_, feature_tables_}, batch_, served_row(), own, {}, executor_);
    });
    ++options.steps;
}

}  // namespace pestle::mpi
