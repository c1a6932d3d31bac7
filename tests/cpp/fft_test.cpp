#include <cmath>
#include <complex>
#include <numbers>
#include <thread>

#include "pestle/pestle.h"
#include "support/harness.hpp"
#include "support/test_indices.hpp"

namespace pestle::test {
namespace {

using Line = std::vector<std::complex<double>>;

/// Some elements of the transform, by its definition.
Line by_definition(const Line& x, bool inverse, const Numbers& wanted) {
    const Index length = std::ssize(x);
    Line roots(x.size());
    for (Index n = 0; n < length; ++n)
        roots.data()[n] = std::polar(1.0, (inverse ? 2 : -2) * std::numbers::pi *
                                              static_cast<double>(n) / static_cast<double>(length));
    Line y;
    for (const Index k : wanted) {
        y.emplace_back();
        for (Index n = 0; n < length; ++n) y.back() += x.data()[n] * roots.data()[n * k % length];
    }
    return y;
}

/// Lines between guard pages, as the rows or the columns of a matrix.
struct TestLines {
    TestLines(Random& random, DType dtype, bool is_complex, Index count, Index length,
              bool is_transposed)
        : parts(is_complex ? 2 : 1),
          by_column(is_transposed),
          values(
              dtype, by_column ? length : count, parts * (by_column ? count : length),
              [&](Index, Index) { return random.bell(); },
              random.pick({Order::dense, Order::unaligned})),
          shape{count, length},
          strides{by_column ? 1 : length, by_column ? count : 1} {}

    [[nodiscard]] fft::Tensor view() const {
        return {values.view().data, values.dtype(), parts == 2, shape, strides};
    }
    [[nodiscard]] std::complex<double> at(Index line, Index k) const {
        if (k >= shape[1]) return 0;
        const auto part = [&](Index n) {
            return by_column ? values(k, parts * line + n) : values(line, parts * k + n);
        };
        return {part(0), parts == 2 ? part(1) : 0};
    }

    Index parts;
    bool by_column;
    TestMatrix values;
    Numbers shape;
    Numbers strides;
};

TEST(Fft, FollowsTheDefinition) {
    for_seeds(400, [](Random& random) {
        const Index length =
            random.one_in(2) ? random.between(1, 140)
                             : random.pick<Index>({8, 64, 256, 400, 514, 1009, 1024, 3000, 16384});
        const Index count =
            random.one_in(2) || length > 2000 ? random.between(1, 3) : random.between(4, 40);
        const DType dtype = random.pick({DType::float32, DType::float64});
        const Index kind = random.between(0, 3);
        const bool to_half = kind == 2;
        const bool from_half = kind == 3;
        const Index given = std::max<Index>(
            (from_half ? length / 2 + 1 : length) + random.pick<Index>({0, 0, -3, 2}), 1);
        const TestLines x(random, dtype, kind == 0 || from_half, count, given, random.one_in(3));
        const fft::Options options{
            {}, random.one_in(2), fft::Norm::ortho, to_half ? length : 0, any_executor(random)};
        Numbers wanted = any_numbers(random, 6, 0, to_half ? length / 2 : length - 1);
        wanted.insert(wanted.end(), {0, length / 2});
        std::vector<Line> expected;
        for (Index line = 0; line < count; ++line) {
            Line whole;
            for (Index k = 0; k < length; ++k)
                whole.push_back(from_half && 2 * k > length ? std::conj(x.at(line, length - k))
                                                            : x.at(line, k));
            expected.push_back(by_definition(whole, options.inverse, wanted));
        }
        on_every_isa([&] {
            const TestLines y(random, dtype, !from_half, count, to_half ? length / 2 + 1 : length,
                              random.one_in(3));
            fft::transform(x.view(), y.view(), options);
            for (Index n = 0; n < count * 8; ++n) {
                const auto value =
                    expected.data()[n / 8].data()[n % 8] / std::sqrt(static_cast<double>(length));
                ASSERT_LT(std::abs(y.at(n / 8, wanted.data()[n % 8]) -
                                   (from_half ? value.real() : value)),
                          dtype == DType::float32 ? 3e-6 : 1e-13)
                    << "kind " << kind << ", " << count << " x " << length;
            }
        });
    });
}

TEST(Fft, WorksInPlaceAndDoesNotDependOnTheThreads) {
    for (const Numbers& shape : {Numbers{1, 65536}, Numbers{1, 10007}, Numbers{150, 96}}) {
        Random random(0);
        std::vector<std::complex<float>> x(static_cast<std::size_t>(shape[0] * shape[1]));
        for (auto& value : x) value = std::complex(random.bell(), random.bell());
        const auto run = [&](Executor* executor, bool in_place) {
            auto y = x;
            const fft::Transform transform({x.data(), shape}, {y.data(), shape},
                                           {.axes = {0, 1}, .executor = executor});
            transform(in_place ? y.data() : x.data(), y.data());
            return y;
        };
        OneByOneExecutor five(5);
        const auto alone = run(&serial_executor(), false);
        EXPECT_TRUE(run(&five, true) == alone && run(nullptr, false) == alone);
        EXPECT_GT(five.runs, 0);
    }
}

TEST(Fft, ThreadsShareAndOverflowThePlanCache) {
    std::vector<std::thread> threads;
    for (const Index first : {1, 2, 3, 4}) {
        threads.emplace_back([first] {
            for (Index length = first; length < 400; length += 2) {
                std::vector<std::complex<double>> x(static_cast<std::size_t>(length), 1);
                fft::transform({x.data(), {length}}, {x.data(), {length}});
                EXPECT_NEAR(x[0].real(), static_cast<double>(length), 1e-9);
            }
        });
    }
    for (std::thread& thread : threads) thread.join();
}

TEST(Fft, NamesWhatIsWrong) {
    std::complex<float> x[8] = {};
    std::complex<float> y[8];
    EXPECT_TRUE(refuses("y overlaps x", [&] { fft::transform({x, {4}}, {x + 1, {4}}); }));
    EXPECT_TRUE(
        refuses("strides that overlap", [&] { fft::transform({x, {2, 4}}, {y, {2, 4}, {1, 1}}); }));
    EXPECT_TRUE(
        refuses("along axis 0; expected 2", [&] { fft::transform({x, {2, 4}}, {y, {1, 4}}); }));
    EXPECT_TRUE(
        refuses("an axis is -1", [&] { fft::transform({x, {2, 4}}, {y, {2, 4}}, {{1, -1}}); }));
    EXPECT_EQ(fft::next_fast_length(1001), 1024);
}

TEST(Audio, GoesToFramesAndBackFromC) {
    for_seeds(20, [](Random& random) {
        const pestle_framing framing{random.pick<Index>({9, 64, 400, 262}), random.between(4, 9)};
        const auto x = TestMatrix::random(random, DType::float32, 2, random.between(300, 500));
        const Matrix& m = x.view();
        const pestle_matrix samples{m.data, PESTLE_FLOAT32, m.rows,
                                    m.cols, m.row_stride,   m.col_stride};
        Index shape[] = {2, framing.length / 2 + 1, 0};
        ASSERT_EQ(pestle_count_frames(framing, x.cols(), shape + 2), PESTLE_OK);
        on_every_isa([&] {
            const TestMatrix spectra(DType::float32, 2 * shape[1] * shape[2], 2);
            const TestMatrix levels(DType::float32, spectra.rows(), 1);
            const TestMatrix back(DType::float32, 2, x.cols() - 4);
            const pestle_tensor complex{spectra.view().data, PESTLE_FLOAT32, 1, 3, shape};
            ASSERT_EQ(pestle_stft(samples, framing, complex, nullptr), PESTLE_OK);
            ASSERT_EQ(
                pestle_spectrogram(samples, framing, {.log_scale = 1, .floor = 1e-3F},
                                   {levels.view().data, PESTLE_FLOAT32, 0, 3, shape}, nullptr),
                PESTLE_OK);
            ASSERT_EQ(pestle_istft(complex, framing,
                                   pestle_dense(back.view().data, PESTLE_FLOAT32, 2, back.cols()),
                                   nullptr),
                      PESTLE_OK);
            for (Index n = 0; n < levels.rows(); n += 7)
                ASSERT_NEAR(
                    levels(n, 0),
                    std::log(std::max(1e-3, std::norm(std::complex(spectra(n, 0), spectra(n, 1))))),
                    2e-6);
            for (Index n = 0; n < 2 * back.cols(); ++n)
                ASSERT_NEAR(back(n % 2, n / 2), x(n % 2, n / 2), 1e-5);
        });
    });
}

}  // namespace
}  // namespace pestle::test
