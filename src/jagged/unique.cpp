// The distinct ids of each segment.
#include <bit>
#include <cstring>

#include "jagged/index_types.hpp"
#include "jagged/operands.hpp"
#include "jagged/sort.hpp"
#include "pestle/jagged.hpp"

namespace pestle::jagged {
namespace {

using Word = std::uint64_t;

/// The room that one id takes while its segment is worked on.
constexpr Index kBytesPerId = 2 * sizeof(Keyed);

/// Finds the distinct ones of `count` ids, writes them and each id's rank, and returns their
/// number.
template <class Ids, class Out>
Index rank_ids(Ids ids, Index count, Out distinct, Out ranks, std::byte* memory) {
    if (count == 0) return 0;
    Index low = ids[0];
    Index high = low;
    for (Index i = 1; i < count; ++i) {
        low = lesser(low, ids[i]);
        high = greater(high, ids[i]);
    }
    const Word span = static_cast<Word>(high) - static_cast<Word>(low);
    // The bound keeps memory safe if another thread changes the ids.
    const auto key_of = [&](Index i) {
        return std::min(static_cast<Word>(ids[i]) - static_cast<Word>(low), span);
    };
    const auto id_of = [&](Word key) { return static_cast<Index>(key + static_cast<Word>(low)); };

    Index found = 0;
    if (span / 64 < 2 * static_cast<Word>(count)) {
        // Dense ids mark a bitmap, and a rank is then a count of bits.
        struct Block {
            Word marks;
            Index rank;
        };
        auto* blocks = reinterpret_cast<Block*>(memory);
        std::fill_n(blocks, span / 64 + 1, Block{});
        for (Index i = 0; i < count; ++i) blocks[key_of(i) / 64].marks |= Word{1} << key_of(i) % 64;
        for (Word number = 0; number <= span / 64; ++number) {
            blocks[number].rank = found;
            found += std::popcount(blocks[number].marks);
        }
        for (Index i = 0; i < count; ++i) {
            const Word key = key_of(i);
            const Block& block = blocks[key / 64];
            const Index rank = lesser(
                block.rank + std::popcount(block.marks & ((Word{1} << key % 64) - 1)), found - 1);
            distinct.set(rank, id_of(key));
            ranks.set(i, rank);
        }
        return found;
    }
    auto* items = reinterpret_cast<Keyed*>(memory);
    for (Index i = 0; i < count; ++i) items[i] = {key_of(i), i};
    const Keyed* sorted = sort_by_key(items, items + count, count, span);
    for (Index i = 0; i < count; ++i) {
        found += i == 0 || sorted[i].key != sorted[i - 1].key ? 1 : 0;
        distinct.set(found - 1, id_of(sorted[i].key));
        ranks.set(sorted[i].position, found - 1);
    }
    return found;
}

}  // namespace

Index unique(ConstIndices ids, ConstIndices offsets, Indices distinct, Indices distinct_offsets,
             Indices inverse, Executor* executor) {
    constexpr Check check("unique");
    check.indices("ids", ids);
    const Segments segments(check, offsets, ids.size);
    check_index_output(check, "distinct", distinct, ids.size, ids);
    check_index_output(check, "inverse", inverse, ids.size, ids);
    check_index_output(check, "distinct_offsets", distinct_offsets, offsets.size, offsets);
    check.that(ids.size <= largest_index(ids.dtype), "there are ", ids.size,
               " ids; expected int64 for so many");

    const Segments::Cost cost{8, 30};
    const Team team = segments.team(segments.count() > 1 ? executor : &serial_executor(), cost);
    const Index worker_bytes = segments.longest() * kBytesPerId;
    const Scratch memory(team.size() * worker_bytes + segments.count() * Index{sizeof(Index)});
    auto* counts = memory.as<Index>(team.size() * worker_bytes);
    return with_index_types(ids, distinct_offsets, [&](auto given, auto new_offsets) {
        // Each segment's results first go where its ids are, and then move up.
        segments.share(team, cost, [&](const SegmentRun& run, int worker) {
            for (Index segment = run.begin; segment < run.end; ++segment) {
                const Index first = segments.start(segment);
                counts[segment] =
                    rank_ids(given.like(ids.part(first, 0)), segments.length(segment),
                             given.like(distinct.part(first, 0)),
                             given.like(inverse.part(first, 0)), memory.as(worker * worker_bytes));
            }
        });
        Index total = 0;
        new_offsets.set(0, 0);
        for (Index segment = 0; segment < segments.count(); ++segment) {
            const Index first = segments.start(segment);
            if (total > 0 && counts[segment] > 0) {
                std::memmove(distinct.part(total, 0).data, distinct.part(first, 0).data,
                             static_cast<std::size_t>(counts[segment] * size_of(ids.dtype)));
                const auto ranks = given.like(inverse);
                for (Index i = first, end = segments.start(segment + 1); i < end; ++i)
                    ranks.set(i, ranks[i] + total);
            }
            total += counts[segment];
            new_offsets.set(segment + 1, total);
        }
        return total;
    });
}

}  // namespace pestle::jagged
