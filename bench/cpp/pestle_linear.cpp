#include "contestant.hpp"

namespace pestle::bench {
namespace {

class PestleLinear final : public Contestant {
public:
    explicit PestleLinear(const LinearJob& job)
        : job_(job),
          weights_(job.copies,
                   [&] {
                       return job.is_static
                                  ? PackedWeights::from_codes(
                                        {job.weight_codes.data(), job.n, job.k},
                                        {job.weight_scales.data()})
                                  : PackedWeights({job.weight.data(), job.n, job.k}, job.format);
                   }),
          output_(static_cast<std::size_t>(job.m * job.n)),
          x_(job.x.data(), job.m, job.k),
          y_(output_.data(), job.is_static ? DType::uint8 : DType::float32, job.m, job.n),
          options_{.bias = {job.bias.data(), 1, job.n},
                   .input = {job.x_scale},
                   .output = {job.y_scale}} {
        if (job.is_static) x_ = {job.x_codes.data(), job.m, job.k};
        if (job.format == Format::bfloat16) {
            halves_.resize(job.x.size());
            const Matrix rounded(halves_.data(), DType::bfloat16, job.m, job.k);
            convert(x_, rounded);
            x_ = rounded;
        }
    }

    void run(Index count) override {
        while (count-- > 0) linear(x_, weights_.next(), y_, options_);
    }

    [[nodiscard]] double error() const override { return job_.error(y_); }

private:
    const LinearJob& job_;
    Rotation<PackedWeights> weights_;
    Array<std::uint16_t> halves_;
    Array<float> output_;
    ConstMatrix x_;
    Matrix y_;
    LinearOptions options_;
};

const bool entered = enter("Pestle", [](const LinearJob& job) -> std::unique_ptr<Contestant> {
    return std::make_unique<PestleLinear>(job);
});

}  // namespace
}  // namespace pestle::bench
