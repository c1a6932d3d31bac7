// FBGEMM, called as PyTorch calls it, but with its buffers made once and the full 8-bit range.
#include <fbgemm/Fbgemm.h>
#include <fbgemm/FbgemmFP16.h>
#include <fbgemm/QuantUtils.h>
#include <omp.h>

#include <numeric>

#include "contestant.hpp"

namespace pestle::bench {
namespace {

constexpr auto kPlain = fbgemm::matrix_op_t::NoTranspose;
constexpr auto kTransposed = fbgemm::matrix_op_t::Transpose;
constexpr auto kPerColumn = fbgemm::QuantizationGranularity::OUT_CHANNEL;

class Fbgemm : public Contestant {
public:
    explicit Fbgemm(const LinearJob& job)
        : job_(job),
          m_(static_cast<int>(job.m)),
          n_(static_cast<int>(job.n)),
          k_(static_cast<int>(job.k)),
          y_(static_cast<std::size_t>(job.m * job.n)) {}

    [[nodiscard]] double error() const override {
        return job_.error({y_.data(), job_.is_static ? DType::uint8 : DType::float32, m_, n_});
    }

protected:
    template <class Body>
    void on_threads(const Body& body) const {
        if (job_.threads == 1) return body(0);
#pragma omp parallel num_threads(job_.threads)
        body(omp_get_thread_num());
    }

    const LinearJob& job_;
    int m_, n_, k_;
    Array<float> y_;
};

class FbgemmInt8 final : public Fbgemm {
public:
    explicit FbgemmInt8(const LinearJob& job)
        : Fbgemm(job),
          weights_(job.copies,
                   [&] {
                       return std::make_unique<Weights>(kTransposed, k_, n_,
                                                        job.weight_codes.data(), k_);
                   }),
          zero_points_(job.bias.size()),
          sums_(y_.size()),
          buffers_(static_cast<std::size_t>(job.threads)) {
        for (Index column = 0; column < job.n; ++column) {
            const std::int8_t* codes = job.weight_codes.data() + column * job.k;
            column_sums_.push_back(std::accumulate(codes, codes + job.k, 0));
            sum_scales_.push_back(job.x_scale * job.weight_scales.data()[column]);
            multipliers_.push_back(sum_scales_.back() / job.y_scale);
        }
    }

    void run(Index count) override {
        while (count-- > 0) {
            Weights& weights = *weights_.next();
            if (job_.is_static) {
                on_threads([&](int thread) { requantized(weights, thread); });
                continue;
            }
            float low = 0;
            float high = 0;
            fbgemm::FindMinMax(job_.x.data(), &low, &high, job_.m * job_.k);
            const auto params = fbgemm::ChooseQuantizationParams(low, high, 0, 255);
            on_threads([&](int thread) { dynamic(weights, params, thread); });
        }
    }

private:
    using Weights = fbgemm::PackBMatrix<std::int8_t>;
    using Quantizer = fbgemm::PackAWithQuantRowOffset<std::uint8_t>;

    struct Buffers {
        Array<std::uint8_t> rows =
            Array<std::uint8_t>(static_cast<std::size_t>(Quantizer::packedBufferSize()));
        Array<std::int32_t> row_sums =
            Array<std::int32_t>(static_cast<std::size_t>(Quantizer::rowOffsetBufferSize()));
    };

    void requantized(Weights& weights, int thread) {
        fbgemm::PackAMatrix<std::uint8_t> rows(kPlain, m_, k_, job_.x_codes.data(), k_,
                                               buffers_.data()[thread].rows.data());
        fbgemm::DoNothing<> nothing;
        const fbgemm::ReQuantizeOutput<false, kPerColumn, float> output(
            nothing, multipliers_.data(), 0, 0, zero_points_.data(), nullptr, column_sums_.data(),
            job_.bias.data(), static_cast<std::uint32_t>(n_), 1, sum_scales_.data());
        fbgemm::fbgemmPacked(rows, weights, reinterpret_cast<std::uint8_t*>(y_.data()),
                             sums_.data(), static_cast<std::uint32_t>(n_), output, thread,
                             job_.threads);
    }

    void dynamic(Weights& weights, fbgemm::TensorQuantizationParams params, int thread) {
        Buffers& buffers = buffers_.data()[thread];
        Quantizer rows(kPlain, m_, k_, job_.x.data(), k_, buffers.rows.data(), params.scale,
                       params.zero_point, 1, buffers.row_sums.data());
        fbgemm::DoNothing<float, float> nothing;
        const fbgemm::ReQuantizeForFloat<false, kPerColumn> output(
            nothing, params.scale, job_.weight_scales.data(), params.zero_point,
            zero_points_.data(), rows.getRowOffsetBuffer(), column_sums_.data(), job_.bias.data(),
            static_cast<std::uint32_t>(n_));
        fbgemm::fbgemmPacked(rows, weights, y_.data(), reinterpret_cast<std::int32_t*>(y_.data()),
                             static_cast<std::uint32_t>(n_), output, thread, job_.threads);
    }

    Rotation<std::unique_ptr<Weights>> weights_;
    Array<std::int32_t> zero_points_, column_sums_, sums_;
    Array<float> sum_scales_, multipliers_;
    std::vector<Buffers> buffers_;
};

/// Its float16 product has no bias, and is timed without one.
class FbgemmFloat16 final : public Fbgemm {
public:
    explicit FbgemmFloat16(const LinearJob& job)
        : Fbgemm(job), unbiased_(job), weights_(job.copies, [&] {
              return std::make_unique<fbgemm::PackedGemmMatrixFP16>(kTransposed, k_, n_, 1.0F,
                                                                    job.weight.data());
          }) {
        std::ranges::fill(unbiased_.bias, 0.0F);
    }

    void run(Index count) override {
        while (count-- > 0) {
            const auto& weights = *weights_.next();
            on_threads([&](int thread) {
                fbgemm::cblas_gemm_compute(kPlain, m_, job_.x.data(), weights, 0, y_.data(), thread,
                                           job_.threads);
            });
        }
    }

    [[nodiscard]] double error() const override { return unbiased_.error({y_.data(), m_, n_}); }

private:
    LinearJob unbiased_;
    Rotation<std::unique_ptr<fbgemm::PackedGemmMatrixFP16>> weights_;
};

const bool entered = enter("FBGEMM", [](const LinearJob& job) -> std::unique_ptr<Contestant> {
    if (job.format == Format::int8) return std::make_unique<FbgemmInt8>(job);
    if (job.format == Format::float16) return std::make_unique<FbgemmFloat16>(job);
    return nullptr;
});

}  // namespace
}  // namespace pestle::bench
