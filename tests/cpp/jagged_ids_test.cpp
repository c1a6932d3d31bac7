#include <algorithm>
#include <set>

#include "support/harness.hpp"
#include "support/test_indices.hpp"

namespace pestle::test {
namespace {

Numbers any_lengths(Random& random, Index multiple = 1) {
    const Index count = multiple * random.between(0, random.pick<Index>({4, 60}));
    return any_numbers(random, count, 0, random.pick<Index>({2, 100}));
}

TEST(JaggedIds, SumsAndRanges) {
    for_seeds(60, [](Random& random) {
        const Numbers lengths = any_lengths(random);
        const Numbers offsets = offsets_of(lengths);
        const Numbers starts = any_numbers(random, std::ssize(lengths), 0, 999);
        Numbers ranges;
        for (std::size_t i = 0; i < lengths.size(); ++i) {
            for (Index j = 0; j < lengths[i]; ++j) ranges.push_back(starts[i] + j);
        }
        on_every_isa([&] {
            const TestIndices given(random, lengths);
            const auto sums = [&](jagged::Prefix prefix, Index extra) {
                const TestIndices out(given.dtype(), std::ssize(lengths) + extra);
                jagged::cumsum(given, out, prefix);
                return out.numbers();
            };
            EXPECT_EQ(sums(jagged::Prefix::complete, 1), offsets);
            EXPECT_EQ(sums(jagged::Prefix::exclusive, 0),
                      Numbers(offsets.begin(), offsets.end() - 1));
            EXPECT_EQ(sums(jagged::Prefix::inclusive, 0),
                      Numbers(offsets.begin() + 1, offsets.end()));
            const TestIndices out(given.dtype(), offsets.back());
            jagged::ranges(TestIndices(random, offsets), out, TestIndices(random, starts),
                           any_executor(random));
            EXPECT_EQ(out.numbers(), ranges);
        });
    });
}

TEST(JaggedIds, SumsRefuseNegativeLengthsAndOverflow) {
    on_every_isa([] {
        const TestIndices out(DType::int32, 21);
        Numbers lengths(20, 1 << 28);
        EXPECT_TRUE(refuses("more than int32 holds",
                            [&] { jagged::cumsum(TestIndices(DType::int32, lengths), out); }));
        lengths[19] = -1;
        EXPECT_TRUE(refuses("value -1 at position 19",
                            [&] { jagged::cumsum(lengths, TestIndices(DType::int64, 21)); }));
    });
}

TEST(JaggedIds, InvertsOnlyPermutations) {
    Numbers inverse(3);
    const auto invert = [&](const Numbers& permutation) {
        jagged::invert_permutation(permutation, inverse);
    };
    invert({2, 0, 1});
    EXPECT_EQ(inverse, (Numbers{1, 2, 0}));
    EXPECT_TRUE(refuses("lacks the value 1", [&] { invert({2, 0, 0}); }));
    EXPECT_TRUE(refuses("value 3 at position 0", [&] { invert({3, 0, 1}); }));
}

TEST(JaggedIds, UniqueMatchesASet) {
    for_seeds(80, [](Random& random) {
        const Numbers offsets = offsets_of(random.one_in(4) ? Numbers{3000} : any_lengths(random));
        const DType dtype = any_index_type(random);
        const auto spread =
            random.pick<Index>({1, 1000, dtype == DType::int32 ? 1 << 23 : Index{1} << 55});
        Numbers ids = any_numbers(random, offsets.back(), -200, 200);
        for (Index& id : ids) id *= spread;
        Numbers expected;
        Numbers expected_offsets{0};
        for (std::size_t i = 1; i < offsets.size(); ++i) {
            std::ranges::copy(std::set(ids.begin() + offsets[i - 1], ids.begin() + offsets[i]),
                              std::back_inserter(expected));
            expected_offsets.push_back(std::ssize(expected));
        }
        const TestIndices distinct(dtype, offsets.back());
        const TestIndices inverse(dtype, offsets.back());
        Numbers new_offsets(offsets.size());
        const Index count = jagged::unique(TestIndices(dtype, ids), offsets, distinct, new_offsets,
                                           inverse, any_executor(random));
        Numbers found = distinct.numbers();
        found.resize(static_cast<std::size_t>(count));
        ASSERT_EQ(found, expected);
        EXPECT_EQ(new_offsets, expected_offsets);
        Numbers rebuilt = inverse.numbers();
        for (Index& place : rebuilt) place = found.at(static_cast<std::size_t>(place));
        EXPECT_EQ(rebuilt, ids);
    });
}

TEST(JaggedIds, PlansPickRuns) {
    const Numbers lengths{2, 0, 3, 1};
    const Numbers offsets = offsets_of(lengths);
    Numbers starts(4);
    Numbers new_offsets(5);
    const jagged::Plan plan{starts, new_offsets};
    const Numbers picks{2, 2, 1, 0};
    EXPECT_EQ(jagged::plan_select(offsets, 6, picks, plan), 8);
    EXPECT_EQ(starts, (Numbers{2, 2, 2, 0}));
    EXPECT_EQ(jagged::plan_slice(offsets, 6, picks, 1, plan), 2);
    EXPECT_EQ(starts, (Numbers{2, 2, 3, 5}));
    EXPECT_EQ(new_offsets, (Numbers{0, 0, 0, 1, 2}));

    const Numbers order{1, 1, 0, 1};
    Numbers new_lengths(8);
    EXPECT_EQ(jagged::plan_permute(lengths, 2, 6, order, new_lengths, plan), 14);
    EXPECT_EQ(new_lengths, (Numbers{3, 1, 3, 1, 2, 0, 3, 1}));
    EXPECT_TRUE(refuses("order has the value 2 at position 0",
                        [&] { jagged::plan_permute(lengths, 2, 6, picks, new_lengths, plan); }));
    EXPECT_TRUE(refuses("add up to 6; expected 5",
                        [&] { jagged::plan_permute(lengths, 2, 5, order, new_lengths, plan); }));
}

TEST(JaggedIds, BucketizeFollowsItsRule) {
    for_seeds(60, [](Random& random) {
        const Numbers lengths = any_lengths(random, 2);
        const Numbers offsets = offsets_of(lengths);
        const auto largest = random.pick<Index>({50, INT32_MAX, Index{1} << 50});
        const Numbers ids = any_numbers(random, offsets.back(), 0, largest);
        const Index shards = random.between(1, 5);
        const Numbers sizes = any_numbers(random, 2, 1, largest / 4);
        const Numbers blocks{shards, 3 * shards};
        Numbers expected_ids;
        Numbers expected_lengths;
        for (Index shard = 0; shard < shards; ++shard) {
            for (std::size_t bag = 0; bag < lengths.size(); ++bag) {
                const Index count = blocks[2 * bag / lengths.size()];
                const Index rows = sizes[2 * bag / lengths.size()] * count / shards;
                expected_lengths.push_back(0);
                for (Index i = offsets[bag]; i < offsets[bag + 1]; ++i) {
                    const Index id = ids.data()[i];
                    const bool is_inside = id < rows * shards;
                    if ((is_inside ? id / rows : id % count / (count / shards)) != shard) continue;
                    expected_ids.push_back(is_inside ? id % rows : id / count);
                    ++expected_lengths.back();
                }
            }
        }
        Numbers new_lengths(expected_lengths.size());
        Numbers new_ids(ids.size());
        Numbers places(ids.size());
        const TestMatrix weights =
            TestMatrix::random(random, DType::float32, offsets.back(), random.between(1, 2));
        const TestMatrix new_weights(DType::float32, weights.rows(), weights.cols(),
                                     any_order(random));
        jagged::bucketize(ids, lengths, weights, {shards, sizes, blocks},
                          {new_lengths, new_ids, {}, places, new_weights}, any_executor(random));
        EXPECT_EQ(new_lengths, expected_lengths);
        EXPECT_EQ(new_ids, expected_ids);
        for (Index i = 0; i < weights.rows(); ++i)
            ASSERT_EQ(new_weights(places.data()[i], 0), weights(i, 0));
    });
}

}  // namespace
}  // namespace pestle::test
