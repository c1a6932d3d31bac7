// Short-time Fourier transforms and spectrograms. Each row of a matrix of samples is one signal.
#pragma once

#include <cstdint>

#include "pestle/array.hpp"
#include "pestle/export.h"
#include "pestle/fft.hpp"
#include "pestle/runtime.hpp"

namespace pestle::audio {

/// What comes before and after a signal, for half a frame. With `none`, frames are not centred.
enum class Padding : std::uint8_t { reflect, zeros, none };

struct Framing {
    std::int64_t length = 400;
    std::int64_t hop = 160;
    /// One row of floats, which is centred in the frame if it is shorter. Empty for ones.
    ConstMatrix window{};
    Padding padding = Padding::reflect;
    bool is_normalized = false;  ///< Whether spectra are divided by the square root of the length.
};

PESTLE_EXPORT std::int64_t count_frames(const Framing& framing, std::int64_t samples);

/// `spectra` is complex and [signals, length / 2 + 1, frames], with any strides.
PESTLE_EXPORT void stft(const ConstMatrix& samples, const Framing& framing,
                        const fft::Tensor& spectra, Executor* executor = nullptr);

/// The inverse, for any number of samples. One that no window covers is zero.
PESTLE_EXPORT void istft(const fft::ConstTensor& spectra, const Framing& framing,
                         const Matrix& samples, Executor* executor = nullptr);

struct Features {
    bool is_power = true;  ///< Otherwise magnitudes.
    /// bands x (length / 2 + 1) floats that weigh the frequencies. Empty to keep them all.
    ConstMatrix filters{};
    /// If not 0, each value becomes log_scale * ln(the greater of it and `floor`).
    float log_scale = 0;
    float floor = 1e-10F;
};

/// From samples to features in one pass. `out` is float32 and [signals, bands, frames], with any
/// strides.
PESTLE_EXPORT void spectrogram(const ConstMatrix& samples, const Framing& framing,
                               const Features& features, const fft::Tensor& out,
                               Executor* executor = nullptr);

struct MelOptions {
    double sample_rate = 16000;
    std::int64_t frame_length = 400;
    double low = 0;
    double high = 0;            ///< In hertz; 0 for half the sample rate.
    bool is_htk = false;        ///< Otherwise Slaney's scale, which is linear below 1000 Hz.
    bool has_unit_area = true;  ///< Otherwise each peak is 1.
};

/// Writes a triangle into each row of `filters`, which has frame_length / 2 + 1 columns.
PESTLE_EXPORT void mel_filters(const MelOptions& options, const Matrix& filters);

}  // namespace pestle::audio
