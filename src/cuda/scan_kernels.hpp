// Uploads, running sums and sorting. Warps work alone, so that no kernel waits for another block.
#pragma once

#include "cuda/device.hpp"

namespace pestle::cuda {

template <int kVariant>
PESTLE_INLINE void perform(const UploadJob& job) {
    share(0, job.count, [&](Index n) PESTLE_INLINE_LAMBDA { job.target[n] = job.words[n]; });
}

template <int kVariant>
PESTLE_INLINE void perform(const ScanJob& job) {
    using Sum = std::uint64_t;
    const Index count = job.lengths.size;
    const Index limit = job.sums.is_wide ? INT64_MAX : INT32_MAX;
    share<kWarpThreads>(0, ceil_div(job.sums.size, job.tile), [&](Index tile) PESTLE_INLINE_LAMBDA {
        const Index first = tile * job.tile;
        Sum total = 0;
        if constexpr (kVariant == 0) {
            for (Index n = first + lane(); n < lesser(first + job.tile, count); n += kWarpThreads)
                total += static_cast<Sum>(greater(get(job.lengths, n), 0));
            total = sum_of_warp(total);
            if (lane() == 0) job.totals[tile] = static_cast<Index>(total);
        } else {
            for (Index n = lane(); n < tile; n += kWarpThreads)
                total += static_cast<Sum>(job.totals[n]);
            total = sum_of_warp(total);
            for (Index start = first; start < lesser(first + job.tile, job.sums.size);
                 start += kWarpThreads) {
                const Index n = start + lane();
                const Index given = n < count ? get(job.lengths, n) : 0;
                const auto length = static_cast<Sum>(greater(given, 0));
                Sum sum = length;
                for (int distance = 1; distance < kWarpThreads; distance *= 2) {
                    const Sum earlier = from_lane(sum, (lane() - distance) & (kWarpThreads - 1));
                    if (lane() >= distance) sum += earlier;
                }
                if (given < 0 || total + sum > static_cast<Sum>(limit))
                    report(job.faults, {Fault::Kind::length, 0, n, given, limit});
                if (n < job.sums.size)
                    set(job.sums, n,
                        static_cast<Index>(total + sum - (job.is_inclusive ? 0 : length)));
                total += from_lane(sum, kWarpThreads - 1);
            }
        }
    });
}

template <int kVariant>
PESTLE_INLINE void perform(const SortJob& job) {
    constexpr int kDigits = SortJob::kDigits;
    auto* const next = reinterpret_cast<std::int32_t*>(shared_memory(Index{4} * kDigits));
    const Index tiles = ceil_div(job.count, SortJob::kTile);
    share<kWarpThreads>(0, tiles, [&](Index tile) PESTLE_INLINE_LAMBDA {
        for (int digit = lane(); digit < kDigits; digit += kWarpThreads)
            next[digit] = kVariant == 0 ? 0 : job.counts[digit * tiles + tile];
        wait_for_warp();
        const Index end = lesser((tile + 1) * SortJob::kTile, job.count);
        for (Index start = tile * SortJob::kTile; start < end; start += kWarpThreads) {
            const Index n = start + lane();
            const Index key = n < end ? job.keys[n] : 0;
            const int digit = static_cast<int>(key >> job.shift) & (kDigits - 1);
            if constexpr (kVariant == 0) {
                if (n < end) add_atomically(next + digit, 1);
            } else {
                const Peers peers = find_peers(n < end ? digit : -1);
                const std::int32_t place = next[digit] + peers.before;
                wait_for_warp();
                if (n < end) {
                    if (peers.before == 0) next[digit] += peers.count;
                    job.new_keys[place] = key;
                    job.new_values[place] =
                        job.values != nullptr ? job.values[n] : static_cast<std::int32_t>(n);
                }
                wait_for_warp();
            }
        }
        wait_for_warp();
        for (int digit = lane(); kVariant == 0 && digit < kDigits; digit += kWarpThreads)
            job.counts[digit * tiles + tile] = next[digit];
    });
}

}  // namespace pestle::cuda
