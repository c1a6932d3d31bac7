#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "pestle/pestle.h"
#include "support/harness.hpp"

namespace pestle::test {
namespace {

using Layer = std::unique_ptr<pestle_linear, void (*)(pestle_linear*)>;

pestle_matrix in_c(const Matrix& m) {
    return {m.data, static_cast<pestle_dtype>(m.dtype), m.rows, m.cols, m.row_stride, m.col_stride};
}

::testing::AssertionResult fails(pestle_status status, const std::string& text) {
    if (status == PESTLE_INVALID_ARGUMENT &&
        std::string(pestle_last_error()).find(text) != std::string::npos) {
        return ::testing::AssertionSuccess();
    }
    return ::testing::AssertionFailure() << "status " << status << ": " << pestle_last_error();
}

TEST(CInterface, ConstantsAreThoseOfCpp) {
    std::string names;
    for (const int dtype :
         {PESTLE_FLOAT32, PESTLE_FLOAT64, PESTLE_FLOAT16, PESTLE_BFLOAT16, PESTLE_FLOAT8_E4M3FN,
          PESTLE_FLOAT8_E5M2, PESTLE_UINT8, PESTLE_INT8, PESTLE_INT32}) {
        names.append(name_of(static_cast<DType>(dtype))).append(" ");
    }
    for (const int format : {PESTLE_FORMAT_FLOAT32, PESTLE_FORMAT_FLOAT16, PESTLE_FORMAT_BFLOAT16,
                             PESTLE_FORMAT_INT8}) {
        names.append(name_of(static_cast<Format>(format))).append(" ");
    }
    for (const int activation :
         {PESTLE_NO_ACTIVATION, PESTLE_RELU, PESTLE_GELU, PESTLE_GELU_TANH, PESTLE_SILU}) {
        names.append(name_of(static_cast<Activation>(activation))).append(" ");
    }
    EXPECT_EQ(names,
              "float32 float64 float16 bfloat16 float8_e4m3fn float8_e5m2 uint8 int8 int32 "
              "float32 float16 bfloat16 int8 none relu gelu gelu_tanh silu ");
}

TEST(CInterface, ReportsTheRuntime) {
    const char* name = nullptr;
    int threads = 0;
    char cpu[4];
    ASSERT_EQ(pestle_isa(&name) | pestle_num_threads(&threads) | pestle_cpu_name(cpu, sizeof cpu),
              PESTLE_OK);
    EXPECT_STREQ(name, isa());
    EXPECT_EQ(threads, num_threads());
    EXPECT_EQ(cpu, cpu_name().substr(0, 3));
    EXPECT_STREQ(pestle_version(), version());
    EXPECT_EQ(pestle_set_isa(name) | pestle_set_num_threads(threads), PESTLE_OK);
}

TEST(CInterface, QuantizesAndConverts) {
    const float x[] = {-1, 0, 1.55F, 2};
    float low = 0;
    float high = 0;
    pestle_params params{};
    ASSERT_EQ(pestle_min_max(pestle_dense(x, PESTLE_FLOAT32, 1, 3), 0, 0, &low, &high, nullptr),
              PESTLE_OK);
    ASSERT_EQ(pestle_choose_params(low, high, PESTLE_UINT8, 0, &params), PESTLE_OK);
    const pestle_quantization quantization{&params.scale, &params.zero_point, 0, 0};
    const TestMatrix codes(DType::uint8, 2, 2);
    const TestMatrix coarse(DType::int8, 2, 2);
    const TestMatrix real(DType::float32, 2, 2);
    const TestMatrix half(DType::float16, 2, 2);
    ASSERT_EQ(
        pestle_quantize(pestle_dense(x, PESTLE_FLOAT32, 2, 2), quantization, in_c(codes), nullptr),
        PESTLE_OK);
    ASSERT_EQ(pestle_requantize(in_c(codes), quantization, {0.5F, 1}, in_c(coarse), nullptr),
              PESTLE_OK);
    ASSERT_EQ(pestle_dequantize(in_c(codes), quantization, in_c(real), nullptr), PESTLE_OK);
    ASSERT_EQ(pestle_convert(pestle_transposed(in_c(real)), in_c(half), nullptr), PESTLE_OK);
    EXPECT_EQ(codes.values(), (std::vector<double>{0, 100, 255, 255}));
    EXPECT_EQ(coarse.values(), (std::vector<double>{-1, 1, 4, 4}));
    EXPECT_NEAR(half(0, 1), 1.55, 1e-3);
}

TEST(CInterface, MultipliesABatch) {
    const std::uint8_t a[] = {1, 2, 3, 4};
    const std::int8_t b[] = {10, -20};
    const TestMatrix c(DType::int32, 2, 1);
    const pestle_matmul_options options{
        .a_zero_point = 1, .batch_count = 2, .a_batch_stride = 2, .c_batch_stride = 1};
    const pestle_matrix column = pestle_dense(b, PESTLE_INT8, 2, 1);
    ASSERT_EQ(pestle_matmul_int8(pestle_dense(a, PESTLE_UINT8, 1, 2), column,
                                 in_c(c.view().block(0, 0, 1, 1)), &options, nullptr),
              PESTLE_OK);
    EXPECT_EQ(c.values(), (std::vector<double>{-20, -40}));
    ASSERT_EQ(
        pestle_matmul_int8(pestle_dense(a, PESTLE_UINT8, 2, 2), column, in_c(c), nullptr, nullptr),
        PESTLE_OK);
    EXPECT_EQ(c.values(), (std::vector<double>{-30, -50}));
}

TEST(CInterface, ALayerRunsOnTheHostsExecutorAndRebuildsFromItsCodes) {
    Random random(1);
    const auto weight = TestMatrix::random(random, DType::float32, 200, 300);
    const auto x = TestMatrix::random(random, DType::float32, 40, 300);
    const std::vector<float> bias(200, 3);
    const TestMatrix expected(DType::float32, 40, 200);
    Linear(weight, bias.data(), Format::int8, Activation::silu)(x, expected);

    pestle_linear* made = nullptr;
    ASSERT_EQ(pestle_linear_create(in_c(weight), nullptr, PESTLE_FORMAT_INT8, PESTLE_NO_ACTIVATION,
                                   nullptr, &made),
              PESTLE_OK);
    const Layer original(made, pestle_linear_destroy);
    pestle_linear_info info{};
    ASSERT_EQ(pestle_linear_describe(made, &info), PESTLE_OK);
    const TestMatrix codes(DType::int8, info.outputs, info.inputs);
    const TestMatrix real(DType::float32, info.outputs, info.inputs);
    ASSERT_EQ(pestle_linear_unpack(made, in_c(codes)) | pestle_linear_dequantize(made, in_c(real)),
              PESTLE_OK);
    EXPECT_NEAR(real(5, 7), weight(5, 7), 0.02);
    ASSERT_EQ(pestle_linear_from_codes(in_c(codes), info.params, bias.data(), PESTLE_SILU,
                                       pestle_serial_executor(), &made),
              PESTLE_OK);
    const Layer rebuilt(made, pestle_linear_destroy);

    OneByOneExecutor threads(3);
    const pestle_executor host{[](void* context, int workers, pestle_work work, void* job) {
                                   static_cast<OneByOneExecutor*>(context)->run(workers, work, job);
                               },
                               &threads, 3, 0};
    const TestMatrix y(DType::float32, 40, 200);
    ASSERT_EQ(pestle_linear_run(made, in_c(x), in_c(y), nullptr, &host), PESTLE_OK);
    EXPECT_EQ(y.values(), expected.values());
    EXPECT_EQ(threads.runs, 1);
}

TEST(CInterface, PassesOnEveryOption) {
    const std::int8_t code = 3;
    const std::uint8_t x = 12;
    const std::int32_t bias = 4;
    const float residual = 7;
    pestle_linear* made = nullptr;
    ASSERT_EQ(pestle_linear_from_codes(pestle_dense(&code, PESTLE_INT8, 1, 1), {}, nullptr,
                                       PESTLE_RELU, nullptr, &made),
              PESTLE_OK);
    const Layer layer(made, pestle_linear_destroy);
    const pestle_linear_options options{pestle_dense(&bias, PESTLE_INT32, 1, 1),
                                        pestle_dense(&residual, PESTLE_FLOAT32, 1, 1),
                                        {0.5F, 2},
                                        {2, 100}};
    const TestMatrix y(DType::uint8, 1, 1);
    ASSERT_EQ(
        pestle_linear_run(made, pestle_dense(&x, PESTLE_UINT8, 1, 1), in_c(y), &options, nullptr),
        PESTLE_OK);
    EXPECT_EQ(y(0, 0), 100 + (((12 - 2) * 3 + 4) * 0.5 + 7) / 2);
}

TEST(CInterface, ErrorsAreStatusesWithAMessageForEachThread) {
    const float one = 1;
    const pestle_matrix weight = pestle_dense(&one, PESTLE_FLOAT32, 1, 1);
    pestle_linear* layer = nullptr;
    EXPECT_TRUE(fails(pestle_linear_create(weight, nullptr, 256, 0, nullptr, &layer), "format"));
    EXPECT_TRUE(fails(pestle_linear_create(weight, nullptr, 0, -1, nullptr, &layer), "activation"));
    EXPECT_TRUE(
        fails(pestle_linear_create(weight, nullptr, 0, 0, nullptr, nullptr), "layer is NULL"));
    EXPECT_EQ(layer, nullptr);
    EXPECT_TRUE(
        fails(pestle_convert(pestle_dense(&one, 99, 1, 1), weight, nullptr), "unknown type"));
    EXPECT_TRUE(
        fails(pestle_linear_run(nullptr, weight, weight, nullptr, nullptr), "layer is NULL"));
    std::thread([] { EXPECT_TRUE(fails(pestle_set_isa(nullptr), "name is NULL")); }).join();
    EXPECT_TRUE(fails(PESTLE_INVALID_ARGUMENT, "layer is NULL"));
}

TEST(CInterface, LooksUpAndUpdatesTables) {
    const float weights[] = {1, 1, 5, 5, 9, 9};
    const pestle_matrix matrix = pestle_dense(weights, PESTLE_FLOAT32, 3, 2);
    pestle_row_spec spec{};
    pestle_table* table = nullptr;
    pestle_table_view views[2] = {};
    ASSERT_EQ(pestle_choose_row_spec(matrix, PESTLE_ROWS_INT4, nullptr, &spec), PESTLE_OK);
    ASSERT_EQ(pestle_table_create(matrix, spec, nullptr, &table), PESTLE_OK);
    ASSERT_EQ(pestle_table_describe(table, views), PESTLE_OK);
    const std::int64_t padding = 0;
    views[1] = {pestle_dense(weights, PESTLE_UINT8, 3, 8),
                {PESTLE_ROWS_FLOAT32, 2},
                {},
                &padding,
                "wrapped"};

    const std::int32_t ids[] = {0, 2, 0, 1, 3};
    const std::int64_t offsets[] = {0, 2, 4};
    std::vector<float> out(4);
    const pestle_lookup_options mean{.pooling = PESTLE_MEAN};
    const auto look_up = [&](const std::int32_t* first) {
        return pestle_lookup_bags(views, 2, pestle_int32s(first, 4), pestle_int64s(offsets, 3),
                                  pestle_dense(out.data(), PESTLE_FLOAT32, 1, 4), &mean, nullptr);
    };
    EXPECT_EQ(look_up(ids + 1), PESTLE_INVALID_ARGUMENT);
    EXPECT_NE(std::string(pestle_last_error()).find("\"wrapped\" has the id 3"), std::string::npos);
    ASSERT_EQ(pestle_update_rows(views, pestle_int32s(ids, 1),
                                 pestle_dense(weights + 2, PESTLE_FLOAT32, 1, 2), nullptr),
              PESTLE_OK);
    ASSERT_EQ(look_up(ids), PESTLE_OK);
    EXPECT_EQ(out, (std::vector<float>{7, 7, 5, 5}));
    ASSERT_EQ(pestle_lookup_rows(views, 1, pestle_int32s(ids, 2), {},
                                 pestle_dense(out.data(), PESTLE_FLOAT32, 2, 2), nullptr, nullptr),
              PESTLE_OK);
    EXPECT_EQ(out, (std::vector<float>{5, 5, 9, 9}));
    pestle_table_destroy(table);
}

TEST(CInterface, RunsJaggedOperators) {
    const float values[] = {5, 3, 7, 1};
    const std::int32_t lengths[] = {1, 3};
    const std::int32_t picks[] = {1, 0};
    std::int32_t offsets[3];
    std::int32_t plan_numbers[5];
    const pestle_plan plan{pestle_int32s(plan_numbers, 2), pestle_int32s(plan_numbers + 2, 3)};
    std::int64_t rows = 0;
    std::vector<float> picked(4);
    std::vector<float> padded(6);
    const auto column = [](const float* data, std::int64_t size) {
        return pestle_dense(data, PESTLE_FLOAT32, size, 1);
    };
    ASSERT_EQ(
        pestle_jagged_cumsum(pestle_int32s(lengths, 2), pestle_int32s(offsets, 3), PESTLE_COMPLETE),
        PESTLE_OK);
    ASSERT_EQ(pestle_jagged_plan_select(pestle_int32s(offsets, 3), 4, pestle_int32s(picks, 2), plan,
                                        &rows),
              PESTLE_OK);
    ASSERT_EQ(pestle_jagged_gather(column(values, 4), plan.starts, plan.offsets,
                                   column(picked.data(), rows), nullptr),
              PESTLE_OK);
    ASSERT_EQ(pestle_jagged_to_padded(column(picked.data(), 4), plan.offsets,
                                      column(padded.data(), 6), {}, nullptr),
              PESTLE_OK);
    EXPECT_EQ(padded, (std::vector<float>{3, 7, 1, 5, 0, 0}));

    const pestle_matrix in = pestle_dense(values, PESTLE_FLOAT32, 1, 4);
    const pestle_matrix out = pestle_dense(picked.data(), PESTLE_FLOAT32, 1, 4);
    const pestle_columns blocks[] = {{0, 2, 2}, {-1, 0, 1}, {0, 0, 1}};
    ASSERT_EQ(pestle_jagged_regroup(&in, 1, blocks, 3, &out, 1, nullptr), PESTLE_OK);
    EXPECT_EQ(picked, (std::vector<float>{7, 1, 0, 5}));
}

TEST(CInterface, RunsATransformer) {
    // Queries and keys of zero make each token attend evenly, and the feed-forward part adds
    // nothing.
    const float merged[] = {0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 1};
    pestle_linear* layers[3] = {};
    const pestle_matrix matrices[] = {pestle_dense(merged, PESTLE_FLOAT32, 6, 2),
                                      pestle_dense(merged + 8, PESTLE_FLOAT32, 2, 2),
                                      pestle_dense(merged, PESTLE_FLOAT32, 2, 2)};
    for (int i = 0; i < 3; ++i) {
        ASSERT_EQ(pestle_linear_create(matrices[i], nullptr, PESTLE_FORMAT_FLOAT32,
                                       PESTLE_NO_ACTIVATION, nullptr, layers + i),
                  PESTLE_OK);
    }
    const pestle_norm norm{.kind = PESTLE_RMS_NORM};
    const pestle_block block{
        {layers[0], layers[1], 1}, norm, {layers[1], layers[2], PESTLE_RELU}, norm, 1};
    std::vector<float> x{2, 2, 7, 7, -4, 4};
    const std::uint8_t mask[] = {1, 0, 1};
    const pestle_transformer_options options{.mask = pestle_dense(mask, PESTLE_UINT8, 1, 3),
                                             .causal = 1};
    const pestle_matrix tokens = pestle_dense(x.data(), PESTLE_FLOAT32, 3, 2);
    ASSERT_EQ(pestle_transformer(&block, 1, tokens, tokens, &options, nullptr), PESTLE_OK);
    EXPECT_EQ(x, (std::vector<float>{3, 3, 0, 0, -4, 5}));
    std::vector<float> y(6);
    ASSERT_EQ(pestle_feed_forward({layers[1], layers[1], PESTLE_RELU}, tokens,
                                  pestle_dense(y.data(), PESTLE_FLOAT32, 3, 2), nullptr),
              PESTLE_OK);
    EXPECT_EQ(y, (std::vector<float>{3, 3, 0, 0, 0, 5}));
    for (pestle_linear* layer : layers) pestle_linear_destroy(layer);
}

TEST(CInterface, PacksGroups) {
    const std::uint8_t codes[] = {0, 15};
    const float scale = 0.5F;
    pestle_linear* layer = nullptr;
    ASSERT_EQ(pestle_linear_from_groups(pestle_dense(codes, PESTLE_UINT8, 1, 2),
                                        {4, 32, pestle_dense(&scale, PESTLE_FLOAT32, 1, 1)},
                                        nullptr, PESTLE_NO_ACTIVATION, nullptr, &layer),
              PESTLE_OK);
    std::vector<float> weight(2);
    const pestle_matrix matrix = pestle_dense(weight.data(), PESTLE_FLOAT32, 1, 2);
    ASSERT_EQ(pestle_linear_dequantize(layer, matrix), PESTLE_OK);
    EXPECT_EQ(weight, (std::vector<float>{-4, 3.5}));
    pestle_linear_destroy(layer);

    ASSERT_EQ(
        pestle_linear_create_int4(matrix, nullptr, 64, 1, PESTLE_NO_ACTIVATION, nullptr, &layer),
        PESTLE_OK);
    pestle_linear_info info{};
    ASSERT_EQ(pestle_linear_describe(layer, &info), PESTLE_OK);
    EXPECT_EQ(info.group_size, 64);
    pestle_linear_destroy(layer);
}

}  // namespace
}  // namespace pestle::test
