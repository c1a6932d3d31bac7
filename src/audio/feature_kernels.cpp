// From spectra to features, with a frame in each lane. Compiled once for each instruction set.
#include "fft/complex.hpp"
#include "runtime/kernel_table.hpp"
#include "simd/math.hpp"

namespace pestle::PESTLE_ISA {
namespace {

void make_features(const fft::FeatureJob& given) {
    const fft::FeatureJob job = given;  // A copy that the stores below cannot alias.
    std::byte* levels = job.bands != nullptr ? job.levels : job.out;
    for (Index k = 0; k < job.frequencies; ++k) {
        const auto [re, im] =
            Complex<float>::load(job.spectra +
                                 (job.order != nullptr ? job.order[k] : k) * kElementBytes) *
            splat(job.scale);
        const F32 power = multiply_add(re, re, im * im);
        store(levels + k * kVectorBytes, job.is_power ? power : square_root(power));
    }
    for (Index number = 0; job.bands != nullptr && number < job.band_count; ++number) {
        const auto [first, count, weights] = job.bands[number];
        F32 sum = splat(0.0F);
        for (Index k = 0; k < count; ++k)
            sum = multiply_add(load_f32(levels + (first + k) * kVectorBytes),
                               broadcast<float>(job.weights + weights + k), sum);
        store(job.out + number * kVectorBytes, sum);
    }
    for (Index number = 0; job.log_scale != 0 && number < job.band_count; ++number) {
        std::byte* value = job.out + number * kVectorBytes;
        store(value, splat(job.log_scale) * logarithm(max(splat(job.floor), load_f32(value))));
    }
}

}  // namespace

void install_feature_kernels(KernelTable& table) {
    table.features = make_features;
}

}  // namespace pestle::PESTLE_ISA
