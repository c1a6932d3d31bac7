// Transforms and audio front ends on the GPU, against the CPU's.
#include <algorithm>
#include <numeric>

#include "cuda_harness.hpp"

namespace pestle::test {
namespace {

using Sizes = std::vector<Index>;

Sizes any_permutation(Random& random, Index count) {
    Sizes order(static_cast<std::size_t>(count));
    std::iota(order.begin(), order.end(), 0);
    for (Index n = random.one_in(2) ? 0 : count - 1; n > 0; --n)
        std::swap(order.data()[n], order.data()[random.between(0, n)]);
    return order;
}

/// Bell-shaped numbers, with the axes in any order and sometimes with gaps.
struct TestTensor {
    TestTensor(Random& random, DType dtype, bool has_parts, const Sizes& sizes)
        : is_complex(has_parts), shape(sizes), strides(sizes), numbers(dtype, 0, 0) {
        Index elements = random.pick({1, 1, 1, 2});
        for (const Index position : any_permutation(random, std::ssize(shape))) {
            const Index axis = std::ssize(shape) - 1 - position;
            strides.data()[axis] =
                std::exchange(elements, elements * std::max<Index>(shape.data()[axis], 1));
        }
        numbers = {dtype, 1, elements * (is_complex ? 2 : 1),
                   [&](Index, Index) { return random.bell(); }};
    }

    operator fft::Tensor() const {
        return {numbers.view().data, numbers.dtype(), is_complex, shape, strides};
    }
    operator fft::ConstTensor() const { return fft::Tensor(*this); }

    [[nodiscard]] TestTensor copy() const {
        TestTensor twin = *this;
        twin.numbers = copy_of(numbers);
        return twin;
    }

    bool is_complex;
    Sizes shape;
    Sizes strides;
    TestMatrix numbers;
};

void expect_same(const TestMatrix& found, const TestMatrix& expected, double tolerance = 2e-5) {
    for (Index n = 0; n < found.rows() * found.cols(); ++n) {
        const double value = expected(n / found.cols(), n % found.cols());
        ASSERT_NEAR(found(n / found.cols(), n % found.cols()), value,
                    (found.dtype() == DType::float64 ? 1e-11 : tolerance) * (1 + std::abs(value)))
            << n;
    }
}

TEST(CudaSignal, TransformsAnyAxes) {
    for_seeds(600, [](Random& random) {
        const DType dtype = random.pick({DType::float32, DType::float64});
        Sizes shape(static_cast<std::size_t>(random.between(1, 5)));
        for (Index& size : shape)
            size = random.one_in(40) ? 0 : random.between(1, shape.size() > 3 ? 3 : 6);
        Sizes axes = any_permutation(random, std::ssize(shape));
        axes.erase(axes.begin(), axes.begin() + random.between(0, std::ssize(axes) - 1));
        Sizes new_shape = shape;
        for (const Index axis : axes) {
            if (shape.data()[axis] == 0 || random.one_in(4))
                new_shape.data()[axis] = random.between(1, 5);
        }
        fft::Options options{axes, random.one_in(2), static_cast<fft::Norm>(random.between(0, 2))};
        const Index kind = random.between(0, 3);
        Index& last = new_shape.data()[axes.back()];
        if (kind == 0) options.real_length = std::exchange(last, last / 2 + 1);
        const TestTensor x(random, dtype, kind >= 2, shape);
        const bool is_in_place = kind == 2 && shape == new_shape && random.one_in(2);
        const TestTensor y = is_in_place ? x : TestTensor(random, dtype, kind != 3, new_shape);
        const TestTensor original = x.copy();
        const TestTensor expected = y.copy();
        cuda::transform(x, y, options, kStream);
        fft::transform(original, expected, options);
        expect_same(y.numbers, expected.numbers);
        ASSERT_TRUE(is_in_place || x.numbers.values() == original.numbers.values());
    });
}

TEST(CudaSignal, FramesAsTheCpuDoes) {
    for_seeds(60, [](Random& random) {
        const DType dtype = random.pick({DType::float32, DType::float32, DType::float64});
        const Index length = random.between(1, 40);
        const TestMatrix window(dtype, 1, random.between(1, length),
                                [&](Index, Index) { return 2 + random.uniform(); });
        const audio::Framing framing{length, random.between(1, length + 2),
                                     random.one_in(4) ? ConstMatrix() : ConstMatrix(window),
                                     static_cast<audio::Padding>(random.between(0, 2)),
                                     random.one_in(2)};
        const TestMatrix samples =
            bell_matrix(random, dtype, random.between(0, 2), length / 2 + random.between(1, 60));
        const Index frames = audio::count_frames(framing, samples.cols());
        const TestTensor spectra(random, dtype, true, {samples.rows(), length / 2 + 1, frames});
        const TestTensor expected = spectra.copy();
        cuda::stft(samples, framing, spectra, kStream);
        audio::stft(samples, framing, expected);
        expect_same(spectra.numbers, expected.numbers);

        const TestMatrix restored =
            bell_matrix(random, dtype, samples.rows(), random.between(0, 90));
        const TestMatrix expected_samples = copy_of(restored);
        cuda::istft(spectra, framing, restored, kStream);
        audio::istft(spectra, framing, expected_samples);
        expect_same(restored, expected_samples);
        if (dtype != DType::float32) return;

        const TestMatrix filters(any_gpu_floats(random), random.between(1, 5), length / 2 + 1,
                                 [&](Index, Index) { return 1 + random.uniform(); });
        const audio::Features features{random.one_in(2),
                                       random.one_in(3) ? ConstMatrix() : ConstMatrix(filters),
                                       random.pick({0.0F, 0.5F}), 0.1F};
        const TestTensor levels(
            random, dtype, false,
            {samples.rows(), features.filters.empty() ? filters.cols() : filters.rows(), frames});
        const TestTensor expected_levels = levels.copy();
        cuda::spectrogram(samples, framing, features, levels, kStream);
        audio::spectrogram(samples, framing, features, expected_levels);
        expect_same(levels.numbers, expected_levels.numbers, 1e-4);
    });
}

}  // namespace
}  // namespace pestle::test
