// Two contestants that do only a job's multiplications, or only read its bytes. The slower of them
// is the bound. Their threads never wait for one another between calls.
#include <atomic>
#include <cstdlib>
#include <map>

#include "contestant.hpp"
#include "probes.hpp"
#include "sets.inc"

#ifdef __linux__
#include <sys/mman.h>
#endif

#define PESTLE_DECLARE(set) \
    namespace pestle::set { \
    bench::Probes probes(); \
    }
PESTLE_FOR_EACH_SET(PESTLE_DECLARE)

namespace pestle::bench {
namespace {

class Bound : public Contestant {
public:
    explicit Bound(const LinearJob& job) : job_(job) {
#define PESTLE_ROW(set) {#set, set::probes},
        probes_ = std::map<std::string, Probes (*)()>{PESTLE_FOR_EACH_SET(PESTLE_ROW)}.at(isa())();
    }

    void run(Index count) final {
        count_ = count;
        default_executor().run(
            job_.threads, [](void* self, int worker) { static_cast<Bound*>(self)->work(worker); },
            this);
        calls_ += count;
    }

protected:
    virtual void work(int worker) = 0;

    const LinearJob& job_;
    Probes probes_{};
    Index count_ = 0;
    Index calls_ = 0;
};

class Arithmetic final : public Bound {
public:
    explicit Arithmetic(const LinearJob& job) : Bound(job) {
        for (std::size_t i = 0; i < operands_.size(); ++i) operands_[i] = job.x[i % job.x.size()];
    }

private:
    void work(int /*worker*/) override {
        probes_.multiply(job_.format, count_ * job_.m * job_.n * job_.k / job_.threads,
                         operands_.data());
    }

    Array<float> operands_ = Array<float>(16);
};

class Traffic final : public Bound {
public:
    explicit Traffic(const LinearJob& job)
        : Bound(job),
          weight_share_(share(job.n * job.k * size_of(dtype_of(job.format)))),
          other_share_(
              share(job.is_static
                        ? job.m * (job.k + job.n)
                        : job.m * (job.k * (job.format == Format::bfloat16 ? 2 : 4) + job.n * 4))),
          worker_bytes_(other_share_ + weight_share_ * static_cast<Index>(job.copies)) {
        const auto size =
            static_cast<std::size_t>(worker_bytes_ * job.threads) / kHugePage * kHugePage +
            kHugePage;
        memory_.reset(static_cast<std::byte*>(::operator new(size, std::align_val_t{kHugePage})));
#ifdef __linux__
        madvise(memory_.get(), size, MADV_HUGEPAGE);
#endif
        std::fill_n(memory_.get(), size, std::byte{1});
    }

private:
    static constexpr std::size_t kHugePage = std::size_t{2} << 20;

    struct Free {
        void operator()(std::byte* memory) const {
            ::operator delete(memory, std::align_val_t{kHugePage});
        }
    };

    [[nodiscard]] Index share(Index bytes) const { return bytes / job_.threads / 64 * 64; }

    void work(int worker) override {
        const std::byte* own = memory_.get() + worker * worker_bytes_;
        for (Index call = calls_; call < calls_ + count_; ++call) {
            probes_.read(own, other_share_);
            probes_.read(
                own + other_share_ + call % static_cast<Index>(job_.copies) * weight_share_,
                weight_share_);
        }
    }

    Index weight_share_;
    Index other_share_;
    Index worker_bytes_;
    std::unique_ptr<std::byte, Free> memory_;
};

template <class Kind>
std::unique_ptr<Contestant> make(const LinearJob& job) {
    return std::make_unique<Kind>(job);
}

const bool entered = enter("arithmetic", make<Arithmetic>) && enter("traffic", make<Traffic>);

}  // namespace
}  // namespace pestle::bench
