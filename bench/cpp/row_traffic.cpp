// The memory bound of a training step, for rows that are anywhere.
#include <algorithm>

#include "contestant.hpp"
#include "runtime/arithmetic.hpp"

namespace pestle::bench {
namespace {

struct Rows {
    volatile std::uint8_t* const* addresses;
    Index count;
    Index bytes;
    bool writes;
    Index threads;
};

void touch(void* context, int worker) {
    const Rows rows = *static_cast<const Rows*>(context);
    const Index ahead = std::max<Index>(64 / ceil_div(rows.bytes, kCacheLine), 2);
    const Index end = rows.count * (worker + 1) / rows.threads;
    for (Index i = rows.count * worker / rows.threads; i < end; ++i) {
        const auto later =
            reinterpret_cast<std::uintptr_t>(rows.addresses[std::min(i + ahead, end - 1)]);
        volatile std::uint8_t* row = rows.addresses[i];
        for (Index at = 0; at < rows.bytes; at += kCacheLine) {
            prefetch(later, at);
            const std::uint8_t byte = row[at];
            if (rows.writes) row[at] = byte;
        }
    }
}

}  // namespace

/// Reads a byte in each cache line of the rows, and perhaps writes it back.
BENCH_EXPORT void touch_rows(volatile std::uint8_t* const* addresses, int count, int bytes,
                             int writes, int threads) {
    set_num_threads(threads);
    Rows rows{addresses, count, bytes, writes != 0, threads};
    default_executor().run(threads, touch, &rows);
}

}  // namespace pestle::bench
