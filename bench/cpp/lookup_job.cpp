#include "lookup_job.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace pestle::bench {
namespace {

constexpr Index kDistinctRows = 4093;
constexpr Index kIdsInCall = 20'000;

}  // namespace

Tables::Tables(RowFormat format, Index width, Index bytes)
    : spec{format, width}, rows(bytes / row_bytes(spec)) {
    std::mt19937_64 engine(1);
    const Index size = row_bytes(spec);
    const Index distinct = std::min(rows, kDistinctRows);
    plain.resize(static_cast<std::size_t>(rows * size));
    encode_rows({noise(distinct * width, 1, engine).data(), distinct, width}, spec,
                {plain.data(), distinct, size});
    for (Index row = distinct; row < rows; row += distinct) {
        std::copy_n(plain.data(), std::min(distinct, rows - row) * size, plain.data() + row * size);
    }
    own = std::make_unique<EmbeddingTable>(
        EmbeddingTable::from_bytes({plain.data(), rows, size}, spec));

    // A table with rows of one byte has no gaps.
    const auto pages = std::make_shared<EmbeddingTable>(
        EmbeddingTable::from_bytes({plain.data(), rows * size, 1}, {RowFormat::float8, 1}));
    huge = {pages, static_cast<std::uint8_t*>(const_cast<void*>(pages->view().bytes.data))};
}

LookupJob::LookupJob(const Tables& given, Index mean_length, bool is_zipf, int thread_count)
    : tables(given), threads(thread_count), offsets{0} {
    std::mt19937_64 engine(std::random_device{}());
    const auto below = [&](Index count) {
        return static_cast<Index>(engine() % static_cast<std::uint64_t>(count));
    };
    const Index most_bags = std::min<Index>(kIdsInCall / mean_length, 1024);
    while (bags() < most_bags) offsets.push_back(ids() + 1 + below(2 * mean_length - 1));

    const bool is_large = tables.plain.size() > std::size_t{32} << 20;
    pool_.resize(static_cast<std::size_t>(is_large ? 4'000'000 : 2 * ids()));
    const double log_rows = std::log(static_cast<double>(tables.rows));
    for (Index& id : pool_) {
        // Rank r has a chance of about 1 / r, and the multiplier scatters the ranks.
        const auto rank = is_zipf ? static_cast<Index>(std::exp(
                                        log_rows * std::generate_canonical<double, 53>(engine)))
                                  : 0;
        id = is_zipf ? rank * 2'654'435'761 % tables.rows : below(tables.rows);
    }
}

const Index* LookupJob::next_ids() const {
    if (cursor_ + ids() > std::ssize(pool_)) cursor_ = 0;
    return pool_.data() + std::exchange(cursor_, cursor_ + ids());
}

double LookupJob::error(const Index* ids, const Array<float>& out) const {
    const Index width = tables.spec.width;
    const Index size = row_bytes(tables.spec);
    std::vector<double> exact(static_cast<std::size_t>(width));
    std::vector<double> row(exact.size());
    const Index bag = bags() - 1;
    for (Index i = offsets.data()[bag]; i < offsets.back(); ++i) {
        decode_rows({tables.plain.data() + ids[i] * size, 1, size}, tables.spec,
                    {row.data(), 1, width});
        std::ranges::transform(exact, row, exact.begin(), std::plus());
    }
    double squared_error = 0;
    double squared_size = 0;
    for (Index column = 0; column < width; ++column) {
        squared_error += std::pow(out.data()[bag * width + column] - exact.data()[column], 2);
        squared_size += std::pow(exact.data()[column], 2);
    }
    return std::sqrt(squared_error / squared_size);
}

BENCH_EXPORT Job* new_tables(const char* format, int width, int bytes) {
    return new Tables(parse_row_format(format), width, bytes);
}

/// Writes the number of ids in a call to `ids`.
BENCH_EXPORT Job* new_lookup_job(const Job* tables, int length, int is_zipf, int threads,
                                 int* ids) {
    set_num_threads(threads);
    auto* job = new LookupJob(dynamic_cast<const Tables&>(*tables), length, is_zipf != 0, threads);
    *ids = static_cast<int>(job->ids());
    return job;
}

}  // namespace pestle::bench
