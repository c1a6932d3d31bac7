#include "fft/plan_cache.hpp"

#include <algorithm>
#include <list>

#include "runtime/guarded.hpp"

namespace pestle::fft {
namespace {

constexpr Index kMostBytes = Index{256} << 20;
/// Few enough to search one by one.
constexpr std::size_t kMostPlans = 256;

struct Entry {
    MakePlan make;
    Spec spec;
    std::shared_ptr<const Plan> plan;
};

struct Cache {
    std::list<Entry> entries;  ///< The last one used comes first.
    Index bytes = 0;
};

Guarded<Cache> guarded_cache;

}  // namespace

std::shared_ptr<const Plan> find_plan(MakePlan make, const Spec& spec) {
    const auto look_up = [&](Cache& cache) -> std::shared_ptr<const Plan> {
        const auto found = std::ranges::find_if(cache.entries, [&](const Entry& entry) {
            return entry.spec == spec && entry.make == make;
        });
        if (found == cache.entries.end()) return nullptr;
        cache.entries.splice(cache.entries.begin(), cache.entries, found);
        return found->plan;
    };
    if (auto plan = guarded_cache.with(look_up)) return plan;

    // Planning takes long and asks for other plans, so it holds no lock.
    auto plan = make(spec);
    if (plan->bytes() > kMostBytes) return plan;
    return guarded_cache.with([&](Cache& cache) {
        if (auto other = look_up(cache)) return other;
        cache.entries.push_front({make, spec, plan});
        for (cache.bytes += plan->bytes();
             cache.bytes > kMostBytes || cache.entries.size() > kMostPlans;
             cache.entries.pop_back())
            cache.bytes -= cache.entries.back().plan->bytes();
        return plan;
    });
}

}  // namespace pestle::fft
