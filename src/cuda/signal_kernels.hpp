// What comes before and after cuFFT: padding, transposing, scaling, framing and features.
#pragma once

#include "cuda/device.hpp"
#include "cuda/signal_jobs.hpp"
#include "simd/math.hpp"

namespace pestle::cuda {

template <int kIsDouble>
using Real = std::conditional_t<kIsDouble != 0, double, float>;

template <int kIsDouble>
PESTLE_INLINE void perform(const RearrangeJob& job) {
    using T = Real<kIsDouble>;
    share(0, job.elements, [&](Index number) PESTLE_INLINE_LAMBDA {
        Index source = 0;
        Index target = 0;
        bool is_given = job.source != nullptr;
        bool is_real = !job.is_source_complex;
        for (int n = 0; n < job.axis_count; ++n) {
            const RearrangeJob::Axis& axis = job.axes[n];
            const Index outer = n + 1 < job.axis_count ? number / axis.size : 0;
            const Index position = number - outer * axis.size;
            number = outer;
            source += position * axis.source_stride;
            target += position * axis.target_stride;
            is_given = is_given && position < axis.source_size;
            if (n == 0 && job.real_length != 0)
                is_real = is_real || position == 0 || 2 * position == job.real_length;
        }
        const T* from = is_given ? reinterpret_cast<const T*>(job.source + source) : nullptr;
        const T real = is_given ? from[0] * static_cast<T>(job.scale) : 0;
        const T imaginary =
            is_given && !is_real ? from[1] * static_cast<T>(job.imaginary_scale) : 0;
        T* to = reinterpret_cast<T*>(job.target + target);
        to[0] = real;
        if (job.is_target_complex) to[1] = imaginary;
    });
}

template <int kVariant>
PESTLE_INLINE void perform(const FramingJob& job) {
    using T = Real<kVariant % 2>;
    T* const frames = static_cast<T*>(job.frames);
    const auto signal = [&](Index number) PESTLE_INLINE_LAMBDA {
        return reinterpret_cast<T*>(job.samples + number * job.stride);
    };
    const auto weight = [&](Index n) PESTLE_INLINE_LAMBDA {
        const Index position = n - (job.length - job.window_length) / 2;
        return job.window == nullptr                   ? T{1}
               : is_below(position, job.window_length) ? static_cast<const T*>(job.window)[position]
                                                       : T{0};
    };
    if constexpr (kVariant / 2 == FramingJob::kCut) {
        share_matrix(job.signals * job.frame_count, job.length,
                     [&](Index frame, Index n) PESTLE_INLINE_LAMBDA {
                         Index at = frame % job.frame_count * job.hop - job.margin + n;
                         if (job.reflects)
                             at = at < 0 ? -at : lesser(at, 2 * (job.sample_count - 1) - at);
                         frames[frame * job.length + n] =
                             is_below(at, job.sample_count)
                                 ? signal(frame / job.frame_count)[at] * weight(n)
                                 : 0;
                     });
    } else {
        // Below this sum of squared weights, dividing would only magnify rounding errors.
        const auto higher = [](T a, T b) PESTLE_INLINE_LAMBDA { return a > b ? a : b; };
        T least = 0;
        for (Index n = lane(); n < job.length; n += kWarpThreads)
            least = higher(least, static_cast<T>(1e-11) * weight(n) * weight(n));
        least = fold_warp(least, higher);
        share_matrix(
            job.signals, job.sample_count, [&](Index number, Index sample) PESTLE_INLINE_LAMBDA {
                const Index at = sample + job.margin;
                T sum = 0;
                T squares = 0;
                for (Index frame = at < job.length ? 0 : (at - job.length) / job.hop + 1;
                     frame < job.frame_count && frame * job.hop <= at; ++frame) {
                    const Index n = at - frame * job.hop;
                    sum += weight(n) * frames[(number * job.frame_count + frame) * job.length + n];
                    squares += weight(n) * weight(n);
                }
                signal(number)[sample] = squares > least ? sum / squares : 0;
            });
    }
}

template <int kStage>
PESTLE_INLINE void perform(const FeatureJob& job) {
    const Index rows = job.shape[1];
    const Index frames = job.shape[2];
    if constexpr (kStage == FeatureJob::kLevels) {
        share(0, job.shape[0] * frames * rows, [&](Index n) PESTLE_INLINE_LAMBDA {
            const float power = job.source[2 * n] * job.source[2 * n] +
                                job.source[2 * n + 1] * job.source[2 * n + 1];
            reinterpret_cast<float*>(job.target)[n] = job.is_power ? power : std::sqrt(power);
        });
    } else {
        share_matrix(job.shape[0] * rows, frames,
                     [&](Index line, Index frame) PESTLE_INLINE_LAMBDA {
                         const Index signal = line / rows;
                         const Index row = line % rows;
                         F32 value = splat(job.source[(signal * frames + frame) * rows + row]);
                         if (job.log_scale != 0)
                             value = splat(job.log_scale) * logarithm(max(splat(job.floor), value));
                         *reinterpret_cast<float*>(job.target + signal * job.strides[0] +
                                                   row * job.strides[1] + frame * job.strides[2]) =
                             value.lane[0];
                     });
    }
}

}  // namespace pestle::cuda
