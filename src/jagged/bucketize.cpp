// Routing ids to the shards that hold their rows.
#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>
#include <vector>

#include "jagged/index_types.hpp"
#include "jagged/operands.hpp"
#include "pestle/jagged.hpp"

namespace pestle::jagged {
namespace {

using Word = std::uint64_t;

constexpr Check kCheck("bucketize");

struct Route {
    Word shard;
    Word row;
};

/// Divides by one number many times. Most ids fit 31 bits, and then a product gives the quotient.
class Divisor {
public:
    explicit Divisor(Index value)
        : value_(static_cast<Word>(value)),
          shift_(value <= INT32_MAX ? 31 + static_cast<int>(std::bit_width(value_ - 1)) : 0),
          factor_(value <= INT32_MAX ? ((Word{1} << shift_) + value_ - 1) / value_ : 0) {}

    [[nodiscard]] Word value() const { return value_; }
    [[nodiscard]] Word quotient(Word number) const {
        return number <= INT32_MAX ? number * factor_ >> shift_ : number / value_;
    }

private:
    Word value_;
    int shift_;
    Word factor_;
};

/// The sharding of one feature.
struct Router {
    Index shards;
    Divisor blocks;  ///< In all.
    Divisor shard_blocks;
    Divisor shard_rows;       ///< With even shards.
    const Index* boundaries;  ///< Null for even shards.

    [[nodiscard]] PESTLE_INLINE Route operator()(Word id) const {
        if (boundaries != nullptr) {
            if (id < static_cast<Word>(boundaries[shards])) {
                const Index* start =
                    std::upper_bound(boundaries, boundaries + shards, static_cast<Index>(id)) - 1;
                return {static_cast<Word>(start - boundaries), id - static_cast<Word>(*start)};
            }
        } else if (const Word shard = shard_rows.quotient(id); shard < static_cast<Word>(shards)) {
            return {shard, id - shard * shard_rows.value()};
        }
        const Word row = blocks.quotient(id);
        return {shard_blocks.quotient(id - row * blocks.value()), row};
    }
};

std::vector<Router> make_routers(const Sharding& sharding, std::vector<Index>& boundaries) {
    const Index shards = sharding.shards;
    kCheck.that(shards >= 1 && shards <= kMaxShards, "shards is ", shards, "; expected 1 to ",
                kMaxShards);
    std::vector<Router> routers;
    if (sharding.boundaries.size != 0) {
        kCheck.indices("boundaries", sharding.boundaries);
        kCheck.that(sharding.block_sizes.size == 0 && sharding.blocks.size == 0,
                    "there are both boundaries and blocks; expected one of the two");
        kCheck.that(sharding.boundaries.size % (shards + 1) == 0, "boundaries has ",
                    sharding.boundaries.size, " values; expected ", shards + 1,
                    " for each feature");
        boundaries.resize(static_cast<std::size_t>(sharding.boundaries.size));
        kernels().jagged.widen(sharding.boundaries, boundaries.data());
        for (const Index* own = boundaries.data(); own != boundaries.data() + boundaries.size();
             own += shards + 1) {
            kCheck.that(own[0] == 0 && std::is_sorted(own, own + shards + 1),
                        "the boundaries of feature ", routers.size(),
                        " are out of order; expected them to rise from 0");
            routers.push_back({shards, Divisor(shards), Divisor(1), Divisor(1), own});
        }
        return routers;
    }
    kCheck.indices("block_sizes", sharding.block_sizes);
    if (sharding.blocks.size != 0)
        kCheck.indices("blocks", sharding.blocks, sharding.block_sizes.size);
    for (Index feature = 0; feature < sharding.block_sizes.size; ++feature) {
        const Index size = sharding.block_sizes[feature];
        const Index blocks = sharding.blocks.size != 0 ? sharding.blocks[feature] : shards;
        kCheck.that(blocks >= 1 && blocks % shards == 0, "feature ", feature, " has ", blocks,
                    " blocks; expected a multiple of ", shards);
        kCheck.that(size >= 1 && size <= INT64_MAX / (blocks / shards), "feature ", feature,
                    " has the block size ", size,
                    "; expected at least 1, and shards of fewer than 2^63 rows");
        routers.push_back({shards, Divisor(blocks), Divisor(blocks / shards),
                           Divisor(size * (blocks / shards)), nullptr});
    }
    return routers;
}

void check_outputs(ConstIndices ids, ConstIndices lengths, const ConstMatrix& weights, Index shards,
                   const Buckets& out) {
    kCheck.that(lengths.size <= kMaxElements / shards, "there are ", lengths.size, " bags for ",
                shards, " shards; expected at most 2^48 lengths");
    check_index_output(kCheck, "the new lengths", out.lengths, shards * lengths.size, lengths);
    check_index_output(kCheck, "the new ids", out.ids, ids.size, ids);
    kCheck.that(ids.size <= largest_index(ids.dtype), "there are ", ids.size,
                " ids; expected int64 for so many");
    if (out.positions.size != 0)
        check_index_output(kCheck, "positions", out.positions, ids.size, ids);
    if (out.places.size != 0) check_index_output(kCheck, "places", out.places, ids.size, ids);
    if (weights.empty() && out.weights.empty()) return;
    check_operands(kCheck, {{"weights", weights}}, out.weights);
    kCheck.shape("weights", weights, ids.size, weights.cols);
    kCheck.shape("the new weights", out.weights, ids.size, weights.cols);
}

}  // namespace

void bucketize(ConstIndices ids, ConstIndices lengths, const ConstMatrix& weights,
               const Sharding& sharding, const Buckets& out, Executor* executor) {
    kCheck.indices("ids", ids);
    const Segments bags(kCheck, Lengths{lengths}, ids.size);
    std::vector<Index> boundaries;
    const std::vector<Router> routers = make_routers(sharding, boundaries);
    const auto features = static_cast<Index>(routers.size());
    kCheck.that(features > 0 && bags.count() % features == 0, "there are ", bags.count(),
                " lengths; expected the same number for each of ", features, " features");
    const Index shards = sharding.shards;
    check_outputs(ids, lengths, weights, shards, out);

    Arrangement parts;
    const Index routes_offset = parts.add<Route>(ids.size);
    const Index counts_offset = parts.add<Index>(shards * bags.count());
    const Scratch memory(parts.size());
    auto* routes = memory.as<Route>(routes_offset);
    // For each bag and shard, first the number of its ids and then the place for the next of them.
    auto* counts = memory.as<Index>(counts_offset);
    const Segments::Cost cost{3, 5 + static_cast<double>(shards)};
    const Team team = bags.team(executor, cost);
    const Divisor features_apart(greater(bags.count() / features, 1));

    with_index_type(ids, [&](auto given) {
        using Unsigned = std::make_unsigned_t<typename decltype(given)::Type>;
        bags.share(team, cost, [&](const SegmentRun& run, int /*worker*/) {
            std::fill(counts + run.begin * shards, counts + run.end * shards, 0);
            for (Index bag = run.begin; bag < run.end; ++bag) {
                const Router router = routers[features_apart.quotient(static_cast<Word>(bag))];
                Index* own = counts + bag * shards;
                for (Index i = bags.start(bag), end = bags.start(bag + 1); i < end; ++i) {
                    const Route route = router(static_cast<Unsigned>(given[i]));
                    routes[i] = route;
                    ++own[route.shard];
                }
            }
        });
    });
    with_index_type(out.lengths, [&, count = bags.count()](auto new_lengths) {
        for (Index shard = 0, place = 0; shard < shards; ++shard) {
            for (Index bag = 0; bag < count; ++bag) {
                const Index length = std::exchange(counts[bag * shards + shard], place);
                new_lengths.set(shard * count + bag, length);
                place += length;
            }
        }
    });

    const DenseInput old_weights(weights, weights.dtype, executor);
    const DenseOutput new_weights(out.weights, weights.dtype, executor);
    with_index_type(ids, [&](auto given) {
        bags.share(team, cost, [&](const SegmentRun& run, int /*worker*/) {
            // Copies, which the stores below cannot alias.
            const Buckets to = out;
            const bool keeps_ids = sharding.keep_ids;
            const Index weight_bytes = weights.empty() ? 0 : old_weights.row_bytes();
            const std::byte* from_weights = old_weights.row(0);
            std::byte* to_weights = new_weights.row(0);
            const Route* all_routes = routes;
            for (Index bag = run.begin; bag < run.end; ++bag) {
                Index* own = counts + bag * shards;
                const Index first = bags.start(bag);
                for (Index i = first, end = bags.start(bag + 1); i < end; ++i) {
                    const Index place = own[all_routes[i].shard]++;
                    given.like(to.ids).set(
                        place, keeps_ids ? given[i] : static_cast<Index>(all_routes[i].row));
                    if (to.positions.size != 0) given.like(to.positions).set(place, i - first);
                    if (to.places.size != 0) given.like(to.places).set(i, place);
                    if (weight_bytes == 4) {
                        set_element(to_weights, place, element<float>(from_weights, i));
                    } else if (weight_bytes != 0) {
                        std::memcpy(to_weights + place * weight_bytes,
                                    from_weights + i * weight_bytes,
                                    static_cast<std::size_t>(weight_bytes));
                    }
                }
            }
        });
    });
    new_weights.finish();
}

}  // namespace pestle::jagged
