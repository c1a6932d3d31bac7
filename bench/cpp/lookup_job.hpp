// Sums of bags of rows from one table.
#pragma once

#include "contestant.hpp"

namespace pestle::bench {

/// The same rows as each library would hold them.
struct Tables : Job {
    Tables(RowFormat format, Index width, Index bytes);

    RowSpec spec;
    Index rows;
    Array<std::uint8_t> plain;           ///< Without gaps, in ordinary memory.
    std::shared_ptr<std::uint8_t> huge;  ///< The same on huge pages.
    std::unique_ptr<EmbeddingTable> own;
};

struct LookupJob : Job {
    LookupJob(const Tables& given, Index mean_length, bool is_zipf, int thread_count);

    /// Ids that no contestant has had lately. A table that fits the cache gets few, which do too.
    [[nodiscard]] const Index* next_ids() const;
    /// The error of `out` as the result for `ids`, relative to its size.
    [[nodiscard]] double error(const Index* ids, const Array<float>& out) const;

    [[nodiscard]] Index bags() const { return std::ssize(offsets) - 1; }
    [[nodiscard]] Index ids() const { return offsets.back(); }

    const Tables& tables;
    int threads;
    Array<Index> offsets;

private:
    Array<Index> pool_;
    mutable Index cursor_ = 0;
};

class LookupContestant : public Contestant {
public:
    explicit LookupContestant(const LookupJob& given)
        : job(given), out(static_cast<std::size_t>(given.bags() * given.tables.spec.width)) {}

    void run(Index count) final {
        while (count-- > 0) look_up(last_ = job.next_ids());
    }
    [[nodiscard]] double error() const override { return job.error(last_, out); }

protected:
    virtual void look_up(const Index* ids) = 0;

    const LookupJob& job;
    Array<float> out;

private:
    const Index* last_ = nullptr;
};

}  // namespace pestle::bench
