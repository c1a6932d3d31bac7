// Linear layers on the GPU, against their weights in float64 and against the CPU.
#include "cuda_harness.hpp"

namespace pestle::test {
namespace {

/// The plain arrays of packed weights.
struct Unpacked {
    explicit Unpacked(const PackedWeights& packed)
        : codes(dtype_of(packed.format()), packed.outputs(), packed.inputs()),
          nibbles(DType::uint8, packed.outputs(), (packed.inputs() + 1) / 2),
          scales(packed.group_scale_type(), packed.outputs(), count_groups(packed)),
          zero_points(DType::uint8, packed.outputs(), count_groups(packed)),
          weights{codes, packed.params()} {
        packed.unpack(codes);
        const auto [size, has_zero_points] = packed.grouping();
        if (size == 0) return;
        packed.unpack_groups(scales, zero_points);
        weights.groups = {packed.format() == Format::int4 ? 4 : 8, size, scales,
                          has_zero_points ? ConstMatrix(zero_points) : ConstMatrix()};
        if (packed.format() != Format::int4) return;
        for (Index n = 0; n < codes.rows(); ++n) {
            for (Index k = 0; k < codes.cols(); k += 2)
                nibbles.set(n, k / 2,
                            codes(n, k) + (k + 1 < codes.cols() ? 16 * codes(n, k + 1) : 0));
        }
        weights.values = nibbles;
    }

    static Index count_groups(const PackedWeights& packed) {
        const Index size = packed.grouping().size;
        return size != 0 ? (packed.inputs() + size - 1) / size : 0;
    }

    TestMatrix codes;
    TestMatrix nibbles;
    TestMatrix scales;
    TestMatrix zero_points;
    cuda::Weights weights;
};

Index any_side(Random& random, Index blocks) {
    return random.one_in(2) ? 16 * random.between(1, blocks) : random.between(1, 16 * blocks);
}

/// With a common vector and inputs of unlike size, which give it a balance.
TestMatrix any_weight(Random& random) {
    const bool is_balanced = random.one_in(2);
    return {DType::float32, any_side(random, 3), any_side(random, 40), [&](Index, Index k) {
                return 0.05 * (is_balanced
                                   ? (random.bell() + 1) * static_cast<double>(1 + k % 5) / 5
                                   : random.bell());
            }};
}

PackedWeights any_packed(Random& random) {
    const TestMatrix weight = any_weight(random);
    const Index groups = (weight.cols() + 31) / 32;
    switch (random.between(0, 3)) {
        case 0: return {weight, Grouping{random.pick({32, 128}), random.one_in(2)}};
        case 1:
            return PackedWeights::from_groups(
                TestMatrix::random(random, DType::uint8, weight.rows(), weight.cols()),
                {8, 32, TestMatrix(DType::float32, weight.rows(), groups, [&](Index, Index) {
                     return 1e-3 * random.bell();
                 })});
        default:
            return {weight, random.pick({Format::float32, Format::float16, Format::bfloat16,
                                         Format::int8, Format::int7})};
    }
}

TEST(CudaLinear, MultipliesByTheRealWeights) {
    for_seeds(80, [](Random& random) {
        const PackedWeights packed = any_packed(random);
        const bool quantizes = packed.format() == Format::int8 || packed.format() == Format::int7;
        const Index rows = random.between(0, cuda::kFewRows + (quantizes ? 0 : 6));
        const TestMatrix real(DType::float32, packed.outputs(), packed.inputs());
        packed.dequantize(real);
        const TestMatrix x = bell_matrix(random, any_gpu_floats(random), rows, packed.inputs());
        const TestMatrix bias = bell_matrix(random, any_gpu_floats(random), 1, packed.outputs());
        const TestMatrix y = bell_matrix(random, any_gpu_floats(random), rows, packed.outputs());
        const TestMatrix expected = copy_of(y);
        const auto activation = static_cast<Activation>(random.between(0, 4));
        cuda::linear(x, Unpacked(packed).weights, y, {bias, y, activation}, kStream);
        linear(x, PackedWeights(real, Format::float32), expected, {bias, expected, activation});
        expect_close(y, expected,
                     rows > cuda::kFewRows && x.dtype() != DType::float32 ? 2e-2 : 5e-5);
    });
}

TEST(CudaLinear, QuantizesRowsAsTheCpuDoes) {
    for_seeds(30, [](Random& random) {
        const TestMatrix weight = any_weight(random);
        const std::vector<float> scales(static_cast<std::size_t>(weight.rows()), 1e-3F);
        const std::vector<std::int32_t> zero_points(scales.size(), 100);
        const PackedWeights packed =
            random.one_in(3)
                ? PackedWeights::from_codes(
                      TestMatrix::random(random, DType::uint8, weight.rows(), weight.cols()),
                      {scales.data(), zero_points.data()})
                : PackedWeights(weight, Format::int8);
        const TestMatrix x(DType::float32, cuda::kFewRows + random.between(1, 3), weight.cols(),
                           [&](Index row, Index) {
                               return row == 0 ? 0
                                               : random.bell() * (random.one_in(30 * row) ? 40 : 1);
                           });
        x.set(2, 0, random.pick({1.0, double{NAN}, double{INFINITY}}));
        const TestMatrix y(DType::float32, x.rows(), weight.rows());
        const TestMatrix expected = copy_of(y);
        cuda::linear(x, Unpacked(packed).weights, y, {}, kStream);
        linear(x, packed, expected);
        for (Index n = 0; n < y.cols() && !std::isfinite(x(2, 0)); ++n) {
            ASSERT_FALSE(std::isfinite(y(2, n)));
            y.set(2, n, 0);
            expected.set(2, n, 0);
        }
        expect_close(y, expected, 1e-4);
    });
}

TEST(CudaLinear, MultipliesFloat8ThroughC) {
    for_seeds(20, [](Random& random) {
        const TestMatrix codes(DType::float8_e4m3fn, any_side(random, 2), any_side(random, 8),
                               [&](Index, Index) { return 50 * random.bell(); });
        const std::vector<float> scales(static_cast<std::size_t>(codes.rows()), 0.25F);
        // These values survive being scaled to a peak of 448.
        const TestMatrix x(DType::float32, random.between(1, 16), codes.cols(),
                           [&](Index, Index k) {
                               return k == 0 ? 7 : static_cast<double>(random.between(-7, 7));
                           });
        const TestMatrix y(DType::float32, x.rows(), codes.rows());
        const auto in_c = [](const Matrix& own) {
            return pestle_matrix{own.data,       static_cast<pestle_dtype>(own.dtype),
                                 own.rows,       own.cols,
                                 own.row_stride, own.col_stride};
        };
        const pestle_cuda_weights weights{in_c(codes), {scales.data()}};
        ASSERT_EQ(pestle_cuda_linear(in_c(x), &weights, in_c(y), {}, nullptr, nullptr), PESTLE_OK)
            << pestle_last_error();
        const std::vector<double> sums =
            multiply_rows(x.values(), x.rows(), codes.values(), codes.rows(), x.cols());
        expect_close(y,
                     {DType::float32, y.rows(), y.cols(),
                      [&](Index row, Index n) { return sums.data()[row * y.cols() + n] / 4; }},
                     1e-4);
    });
}

}  // namespace
}  // namespace pestle::test
