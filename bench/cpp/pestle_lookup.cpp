// Pestle's lookup, and the probe that bounds it.
#include <algorithm>

#include "lookup_job.hpp"
#include "runtime/compiler.hpp"

namespace pestle::bench {
namespace {

class PestleLookup final : public LookupContestant {
public:
    using LookupContestant::LookupContestant;

private:
    void look_up(const Index* ids) override {
        job.tables.own->bag({ids, job.ids()}, job.offsets,
                            {out.data(), job.bags(), job.tables.spec.width});
    }
};

/// Reads one byte from each cache line of each row, well after asking for it.
class Touch final : public LookupContestant {
public:
    using LookupContestant::LookupContestant;

    [[nodiscard]] double error() const override { return 0; }

private:
    void look_up(const Index* ids) override {
        ids_ = ids;
        const auto work = [](void* self, int worker) { static_cast<Touch*>(self)->touch(worker); };
        (job.threads > 1 ? default_executor() : serial_executor()).run(job.threads, work, this);
    }

    void touch(Index worker) {
        const ConstMatrix table = job.tables.own->view().bytes;
        const Index last = row_bytes(job.tables.spec) - 1;
        const Index ahead = std::max<Index>(64 / (last / 64 + 1), 2);
        const Index end = job.ids() * (worker + 1) / job.threads;
        const Index* ids = ids_;
        const auto* first = static_cast<const std::uint8_t*>(table.data);
        int sum = 0;
        for (Index i = job.ids() * worker / job.threads; i < end; ++i) {
            const std::uint8_t* later =
                first + ids[std::min(i + ahead, end - 1)] * table.row_stride;
            const std::uint8_t* row = first + ids[i] * table.row_stride;
            for (Index at = 0; at < last; at += 64) {
                prefetch(later, at);
                sum += row[at];
            }
            prefetch(later, last);
            sum += row[last];
        }
        const Index share = std::ssize(out) / job.threads;
        std::fill_n(out.data() + worker * share, share, static_cast<float>(sum));
    }

    const Index* ids_ = nullptr;
};

template <class Kind>
std::unique_ptr<Contestant> make(const LookupJob& job) {
    return std::make_unique<Kind>(job);
}

const bool entered =
    enter<LookupJob>("Pestle", make<PestleLookup>) && enter<LookupJob>("traffic", make<Touch>);

}  // namespace
}  // namespace pestle::bench
