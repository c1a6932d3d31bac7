// Tables and jagged operators on the GPU, against the CPU's.
#include <cmath>
#include <filesystem>

#include "cuda_harness.hpp"
#include "support/test_indices.hpp"

namespace pestle::test {
namespace {

Index any_width(Random& random) {
    return random.one_in(2) ? 8 * random.between(1, 20) : random.between(1, 140);
}

RowSpec any_spec(Random& random, Index width) {
    return {static_cast<RowFormat>(random.between(0, 6)), width,
            static_cast<RowLayout>(random.between(0, 3)), random.pick({4, 5}), random.pick({5, 9})};
}

/// Bags for some features, with one batch size or one for each feature and rank.
struct Bags {
    Bags(Random& random, Index features, Index longest, Index lowest_id, Index highest_id)
        : is_variable(random.one_in(3)),
          samples(random.between(0, 6)),
          sizes(DType::int64, features, 2,
                [&](Index, Index) { return static_cast<double>(random.between(0, 3)); }),
          lengths(any_numbers(random, is_variable ? bags_of(0, features) : features * samples, 0,
                              longest)),
          offsets(any_index_type(random), offsets_of(lengths)),
          ids(any_index_type(random),
              any_numbers(random, offsets.numbers().back(), lowest_id, highest_id)) {}

    [[nodiscard]] Index bags_of(Index first, Index end) const {
        double sum = 0;
        for (; first < end; ++first) sum += sizes(first, 0) + sizes(first, 1);
        return static_cast<Index>(sum);
    }
    [[nodiscard]] ConstMatrix batch_sizes() const {
        return is_variable ? ConstMatrix(sizes) : ConstMatrix();
    }

    [[nodiscard]] TestMatrix make_output(Random& random, const Numbers& widths,
                                         bool is_pooled) const {
        Index size = 0;
        for (Index n = 0; n < std::ssize(widths); ++n)
            size += widths.data()[n] * (is_variable ? bags_of(n, n + 1) : 1);
        const Index pooled_rows = is_variable ? 1 : samples;
        return bell_matrix(random, any_gpu_floats(random),
                           is_pooled ? pooled_rows : ids.view().size, is_pooled ? size : widths[0]);
    }

    bool is_variable;
    Index samples;
    TestMatrix sizes;
    Numbers lengths;
    TestIndices offsets;
    TestIndices ids;
};

TEST(Cuda, EncodesTheSameBytes) {
    for_seeds(80, [](Random& random) {
        const RowSpec spec = any_spec(random, any_width(random));
        const TestMatrix values =
            bell_matrix(random, any_gpu_floats(random), random.between(0, 5), spec.width);
        const TestMatrix found(DType::uint8, values.rows(),
                               row_bytes(spec) + random.pick({0, 0, 5}),
                               random.pick({Order::dense, Order::unaligned}));
        const TestMatrix expected = copy_of(found);
        cuda::encode_rows(values, spec, found, kStream);
        encode_rows(values, spec, expected);
        ASSERT_TRUE(found.values() == expected.values());

        const TestMatrix decoded = copy_of(values);
        cuda::decode_rows(found, spec, values, kStream);
        decode_rows(found, spec, decoded);
        expect_close(values, decoded, 1e-6);
    });
}

TEST(Cuda, LooksUpTheSameValues) {
    for_seeds(150, [](Random& random) {
        const bool is_pooled = !random.one_in(4);
        const Index features = random.one_in(20) ? 40 : random.between(1, 3);
        const TestIndices remap(any_index_type(random), any_numbers(random, 12, -1, 11));
        std::vector<EmbeddingTable> tables;
        std::vector<TableView> views;
        Numbers widths;
        for (Index n = 0; n < features; ++n) {
            widths.push_back(n == 0 || (is_pooled && features < 40) ? any_width(random)
                                                                    : widths[0]);
            if (n < 3)
                tables.emplace_back(bell_matrix(random, DType::float32, 12, widths.back()),
                                    any_spec(random, widths.back()));
            views.push_back(tables.back().view());
            if (random.one_in(3)) views.back().remap = remap;
            if (random.one_in(3)) views.back().padding_id = 3;
        }
        LookupOptions options{.pooling = static_cast<Pooling>(random.between(0, 2)),
                              .positional = random.one_in(2),
                              .allow_pruned = random.one_in(2)};
        const Bags bags(random, features, 9, options.allow_pruned ? -1 : 0, 11);
        options.batch_sizes = bags.batch_sizes();
        const Index weight_rows = options.positional ? random.pick<Index>({1, features}) : 1;
        const TestMatrix weights = bell_matrix(random, any_gpu_floats(random), weight_rows,
                                               options.positional ? 9 : bags.ids.view().size);
        if (is_pooled && options.pooling != Pooling::max && random.one_in(2))
            options.weights = weights;

        const TestMatrix found = bags.make_output(random, widths, is_pooled);
        const TestMatrix expected = copy_of(found);
        (is_pooled ? cuda::lookup_bags : cuda::lookup_rows)(views, bags.ids, bags.offsets, found,
                                                            options, kStream);
        (is_pooled ? lookup_bags : lookup_rows)(views, bags.ids, bags.offsets, expected, options);
        cuda::check(kStream);
        expect_close(found, expected);
    });
}

/// The arrays of some tables. Equal seeds give equal ones.
struct Model {
    Model(Index seed, const Numbers& widths, Index rows, Index ids, DType dtype,
          Optimizer optimizer) {
        Random random(static_cast<std::uint64_t>(seed));
        const auto add_zeros = [&](DType type, Index height, Index width) -> Matrix {
            return arrays.emplace_back(type, height, width, [](Index, Index) { return 0; });
        };
        for (const Index width : widths) {
            TrainingTable& table = tables.emplace_back(
                TrainingTable{arrays.emplace_back(bell_matrix(random, dtype, rows, width))});
            for (const int n : {0, 1})
                table.states[n] = add_zeros(DType::float32, rows, state_width(optimizer, n, width));
            if (ids == rows) continue;
            table.addresses = {add_zeros(DType::int32, 1, ids).data, DType::int32, ids};
            table.utilities = static_cast<float*>(add_zeros(DType::float32, 1, ids).data);
        }
    }

    std::vector<TestMatrix> arrays;
    std::vector<TrainingTable> tables;
};

/// Takes steps on both sides, from the same state each time, so that roundings do not add up.
void expect_same_steps(Random& random, TrainingOptions options, Index rows, Index ids,
                       Index longest, int steps) {
    const bool is_pooled = !random.one_in(4);
    const Index first_width = any_width(random);
    const Numbers widths{first_width, is_pooled ? any_width(random) : first_width};
    const Numbers features{1, 0, 1};
    const DType dtype = any_gpu_floats(random);
    const Model found(rows, widths, rows, ids, dtype, options.optimizer);
    const Model expected(rows, widths, rows, ids, dtype, options.optimizer);
    for (std::size_t n = 0; n < widths.size() && ids > rows; ++n) {
        cuda::start_pruning(found.tables[n], kStream);
        start_pruning(expected.tables[n]);
    }
    while (steps-- > 0) {
        const Bags bags(random, 3, longest, 0, ids - 1);
        const TestMatrix weights =
            bell_matrix(random, any_gpu_floats(random), 1, bags.ids.view().size);
        const bool has_weights = is_pooled && random.one_in(2);
        const TrainingBatch batch{bags.ids,
                                  bags.offsets,
                                  random.pick({Pooling::sum, Pooling::mean}),
                                  is_pooled,
                                  has_weights ? ConstMatrix(weights) : ConstMatrix(),
                                  bags.batch_sizes()};
        const TestMatrix out =
            bags.make_output(random, {widths[1], widths[0], widths[1]}, is_pooled);
        const TestMatrix gradient = copy_of(out);
        cuda::forward({found.tables, features}, batch, out, kStream);
        forward({expected.tables, features}, batch, gradient);
        expect_close(out, gradient, 1e-3);

        const TestMatrix products[] = {copy_of(weights), copy_of(weights)};
        TrainingOptions twin = options;
        cuda::backward({found.tables, features}, batch, gradient, twin,
                       has_weights ? Matrix(products[0]) : Matrix(), kStream);
        backward({expected.tables, features}, batch, gradient, options,
                 has_weights ? Matrix(products[1]) : Matrix());
        cuda::check(kStream);
        EXPECT_EQ(twin.steps, options.steps);
        expect_close(products[0], products[1], 1e-3);
        for (std::size_t n = 0; n < found.arrays.size(); ++n) {
            if (found.arrays[n].dtype() == DType::int32) {
                ASSERT_TRUE(found.arrays[n].values() == expected.arrays[n].values());
                continue;
            }
            expect_close(found.arrays[n], expected.arrays[n], 1e-3);
            convert(expected.arrays[n], found.arrays[n]);
        }
    }
}

TEST(Cuda, TakesTheSameSteps) {
    int number = 0;
    for_seeds(36, [&](Random& random) {
        const TrainingOptions options{.optimizer = static_cast<Optimizer>(number++ % 9),
                                      .learning_rate = 0.1,
                                      .epsilon = 0.01,
                                      .trust = 0.5,
                                      .weight_decay = random.pick({0.0, 0.1}),
                                      .decay = static_cast<Decay>(random.between(0, 2)),
                                      .max_gradient = random.pick({0.0, 1.0}),
                                      .max_norm = random.pick({0.0, 3.0}),
                                      .seed = 7};
        const auto rows = random.pick<Index>({9, 300});
        expect_same_steps(random, options, rows, rows, 5, 2);
    });
}

TEST(Cuda, SharesHotRowsAmongWarps) {
    for_seeds(
        3, [](Random& random) { expect_same_steps(random, {.learning_rate = 0.1}, 2, 2, 400, 1); });
}

TEST(Cuda, PrunesTheSameIds) {
    for_seeds(3, [](Random& random) {
        expect_same_steps(random, {.prune_interval = 2}, 5, random.pick<Index>({20, 600}), 4, 6);
    });
}

TEST(Cuda, ReportsBadValuesOnceAndChangesNothing) {
    const Model model(0, {8}, 4, 4, DType::float32, Optimizer::rowwise_adagrad);
    const std::vector<double> before = model.arrays[0].values();
    const TestMatrix out(DType::float32, 2, 8, [](Index, Index) { return 1; });
    TrainingOptions options;
    const auto expect_fault = [&](const Numbers& given_ids, const Numbers& given_offsets,
                                  const char* message) {
        const TestIndices ids(DType::int64, given_ids);
        const TestIndices offsets(DType::int32, given_offsets);
        cuda::backward(model.tables, {ids, offsets}, out, options, {}, kStream);
        EXPECT_TRUE(
            refuses(message, [&] { cuda::forward(model.tables, {ids, offsets}, out, kStream); }));
        cuda::check(kStream);
        cuda::forward(model.tables, {ids, offsets}, copy_of(out), kStream);
        EXPECT_TRUE(refuses(message, [] { cuda::check(kStream); }));
        EXPECT_TRUE(model.arrays[0].values() == before);
    };
    expect_fault({1, 2, 4}, {0, 1, 3}, "table 0 has the id 4 at position 2");
    expect_fault({1, -1, 0}, {0, 1, 3}, "the id -1 at position 1");
    expect_fault({1, 2, 3}, {1, 1, 3}, "offsets has 1 at position 0");
    expect_fault({1, 2, 3}, {0, 900, 3}, "offsets has 900 at position 1");
    expect_fault({1, 2, 3}, {0, 1, 2}, "offsets has 2 at position 2");

    out.set(1, 5, NAN);
    cuda::encode_rows(out, {RowFormat::int4, 8}, TestMatrix(DType::uint8, 2, 8), kStream);
    EXPECT_TRUE(refuses("row 1 has NaN", [] { cuda::check(kStream); }));
    const Numbers lengths{1, -2};
    cuda::cumsum(lengths, TestIndices(DType::int64, 3), jagged::Prefix::complete, kStream);
    EXPECT_TRUE(refuses("-2 at position 1", [] { cuda::check(kStream); }));
}

TEST(Cuda, CapturesOnlyStepsThatAGraphCanRepeat) {
    const cuda::Stream capturing{reinterpret_cast<void*>(1)};  // NOLINT(performance-no-int-to-ptr)
    const Numbers ids{1};
    const Numbers offsets{0, 1};
    const auto step = [&](Optimizer optimizer) {
        const Model model(0, {8}, 4, 4, DType::float32, optimizer);
        TrainingOptions options{optimizer};
        cuda::backward(model.tables, {ids, offsets}, TestMatrix(DType::float32, 1, 8), options, {},
                       capturing);
    };
    step(Optimizer::adagrad);
    EXPECT_TRUE(refuses("a graph would repeat", [&] { step(Optimizer::adam); }));
}

TEST(Cuda, SumsAndPermutesLikeTheCpu) {
    for_seeds(20, [](Random& random) {
        const auto batch = random.pick<Index>({1, 3, 150});
        const Index runs = random.between(1, 5);
        const TestIndices lengths(any_index_type(random), any_numbers(random, runs * batch, 0, 3));
        const auto prefix = static_cast<jagged::Prefix>(random.between(0, 2));
        const auto make = [&](Index size) { return TestIndices(lengths.dtype(), size); };
        const Index size = runs * batch + (prefix == jagged::Prefix::complete ? 1 : 0);
        const TestIndices sums[] = {make(size), make(size)};
        cuda::cumsum(lengths, sums[0], prefix, kStream);
        jagged::cumsum(lengths, sums[1], prefix);
        EXPECT_EQ(sums[0].numbers(), sums[1].numbers());

        const TestMatrix values =
            bell_matrix(random, random.float_type(), offsets_of(lengths.numbers()).back(),
                        random.between(1, 8));
        const Index picks = random.between(0, 6);
        const TestIndices order(any_index_type(random), any_numbers(random, picks, 0, runs - 1));
        const TestIndices new_lengths[] = {make(picks * batch), make(picks * batch)};
        const TestIndices plan[] = {make(picks), make(picks + 1)};
        const Index rows = jagged::plan_permute(lengths, batch, values.rows(), order,
                                                new_lengths[1], {plan[0], plan[1]});
        const TestMatrix found = bell_matrix(random, values.dtype(), rows, values.cols());
        const TestMatrix expected = copy_of(found);
        cuda::permute(values, lengths, batch, order, found, new_lengths[0], kStream);
        jagged::gather(values, plan[0], plan[1], expected);
        cuda::check(kStream);
        EXPECT_EQ(new_lengths[0].numbers(), new_lengths[1].numbers());
        EXPECT_TRUE(found.values() == expected.values());

        cuda::permute(values, lengths, batch, order,
                      TestMatrix(values.dtype(), rows + 1, values.cols()), new_lengths[0], kStream);
        EXPECT_TRUE(refuses("the lengths add up to", [] { cuda::check(kStream); }));
    });
}

TEST(Cuda, RegroupsLikeTheCpu) {
    for_seeds(10, [](Random& random) {
        const TestMatrix input = bell_matrix(random, random.float_type(), random.between(0, 9), 24);
        std::vector<jagged::Columns> blocks;
        Index width = 0;
        for (auto n = random.pick<Index>({3, 100}); n > 0; --n)
            width += blocks
                         .emplace_back(jagged::Columns{random.between(-1, 0), random.between(0, 16),
                                                       random.between(0, 8)})
                         .count;
        const TestMatrix found = bell_matrix(random, input.dtype(), input.rows(), width);
        const TestMatrix expected = copy_of(found);
        const ConstMatrix source = input;
        cuda::regroup(&source, 1, blocks.data(), std::ssize(blocks), &found.view(), 1, kStream);
        jagged::regroup(&source, 1, blocks.data(), std::ssize(blocks), &expected.view(), 1);
        EXPECT_TRUE(found.values() == expected.values());
    });
}

TEST(Cuda, CompilesOnlyWhatTheCacheLacks) {
    namespace fs = std::filesystem;
    const char* cache = std::getenv("PESTLE_CACHE_DIR");
    ASSERT_NE(cache, nullptr);
    EXPECT_NE(cuda::compile_kernels(86), "");
    EXPECT_EQ(cuda::compile_kernels(86), "");
    for (const fs::directory_entry& file : fs::directory_iterator(fs::path(cache) / "kernels")) {
        if (file.path().filename().string().starts_with("ScanJob-1")) fs::resize_file(file, 20);
    }
    EXPECT_EQ(cuda::compile_kernels(86), "ScanJob 1 for sm_86:\n");
}

TEST(Cuda, RunsFromC) {
    float rows[] = {1, 2, 3, 4};
    const std::int64_t ids[] = {1, 0, 1};
    const std::int64_t offsets[] = {0, 3};
    float sums[2] = {};
    const pestle_table_view table{pestle_dense(rows, PESTLE_UINT8, 2, 8), {PESTLE_ROWS_FLOAT32, 2}};
    const auto look_up = [&](int device) {
        const pestle_stream stream{nullptr, device};
        return pestle_cuda_lookup_bags(&table, 1, {ids, PESTLE_INT64, 3},
                                       {offsets, PESTLE_INT64, 2},
                                       pestle_dense(sums, PESTLE_FLOAT32, 1, 2), nullptr, &stream);
    };
    EXPECT_EQ(look_up(0), PESTLE_OK);
    EXPECT_EQ(pestle_cuda_check(nullptr), PESTLE_OK);
    EXPECT_EQ(std::pair(sums[0], sums[1]), std::pair(7.0F, 10.0F));
    EXPECT_EQ(look_up(1), PESTLE_INVALID_ARGUMENT);
}

}  // namespace
}  // namespace pestle::test
