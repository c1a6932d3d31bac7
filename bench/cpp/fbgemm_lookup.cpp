// FBGEMM's embedding kernels, with the bags split evenly among OpenMP's threads.
#include <fbgemm/FbgemmEmbedding.h>
#include <omp.h>

#include "lookup_job.hpp"

namespace pestle::bench {
namespace {

template <class Element>
class FbgemmLookup final : public LookupContestant {
public:
    using Kernel = typename fbgemm::EmbeddingSpMDMKernelSignature<Element, Index, Index>::Type;

    FbgemmLookup(const LookupJob& given, const void* table, Kernel kernel)
        : LookupContestant(given),
          table_(static_cast<const Element*>(table)),
          kernel_(std::move(kernel)) {}

private:
    void look_up(const Index* ids) override {
        if (job.threads == 1) return look_up_share(ids, 0);
#pragma omp parallel num_threads(job.threads)
        look_up_share(ids, omp_get_thread_num());
    }

    void look_up_share(const Index* ids, Index worker) {
        const Index first = job.bags() * worker / job.threads;
        const Index count = job.bags() * (worker + 1) / job.threads - first;
        const Index* offsets = job.offsets.data() + first;
        kernel_(count, offsets[count] - offsets[0], job.tables.rows, table_, ids + offsets[0],
                offsets, nullptr, out.data() + first * job.tables.spec.width);
    }

    const Element* table_;
    Kernel kernel_;
};

std::unique_ptr<Contestant> make(const LookupJob& job, int prefetch, bool is_huge) {
    const void* table = is_huge ? job.tables.huge.get() : job.tables.plain.data();
    const RowSpec& spec = job.tables.spec;
    const auto plain = [&]<class Element>(Element /*type*/) -> std::unique_ptr<Contestant> {
        return std::make_unique<FbgemmLookup<Element>>(
            job, table,
            fbgemm::GenerateEmbeddingSpMDM<Element, Index, Index>(
                spec.width, false, false, prefetch, false, true, false,
                spec.format == RowFormat::bfloat16));
    };
    using Bytes = FbgemmLookup<std::uint8_t>;
    switch (spec.format) {
        case RowFormat::float32: return plain(float{});
        case RowFormat::float16:
        case RowFormat::bfloat16: return plain(std::uint16_t{});
        case RowFormat::int8: return plain(std::uint8_t{});
        case RowFormat::float8:
            if (prefetch != 16) return nullptr;  // It has no such option.
            return std::make_unique<Bytes>(
                job, table,
                fbgemm::GenerateEmbeddingSpMDMFP8WithStrides<Index, Index>(spec.width, false));
        default:
            const int bits = spec.format == RowFormat::int4 ? 4 : 2;
            return std::make_unique<Bytes>(job, table,
                                           fbgemm::GenerateEmbeddingSpMDMNBit<Index, Index>(
                                               bits, spec.width, false, false, prefetch));
    }
}

/// The names are "FBGEMM", a prefetch distance and the kind of pages.
bool enter_all() noexcept {
    for (const int prefetch : {0, 8, 16, 32, 64}) {
        for (const bool is_huge : {false, true}) {
            const std::string name =
                "FBGEMM " + std::to_string(prefetch) + (is_huge ? " huge" : " plain");
            enter<LookupJob>(name.c_str(),
                             [=](const LookupJob& job) { return make(job, prefetch, is_huge); });
        }
    }
    return true;
}

const bool entered = enter_all();

}  // namespace
}  // namespace pestle::bench
