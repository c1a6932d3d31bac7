// What the transforms to frames and back share.
#pragma once

#include "fft/strided.hpp"
#include "pestle/audio.hpp"

namespace pestle::audio {

void check_framing(const Check& check, const Framing& framing);

/// The samples of padding before the first one.
inline Index margin_of(const Framing& framing) {
    return framing.padding == Padding::none ? 0 : framing.length / 2;
}

/// Writes the window as `framing.length` numbers of type `dtype`.
void write_window(const Framing& framing, DType dtype, void* target);

/// Checks an array that is [signals, rows, any number of frames].
fft::Strided check_frames(const Check& check, const char* name, const fft::ConstTensor& given,
                          bool is_complex, Index signals, Index rows);

/// These two check a call, and return its output.
fft::Strided check_analysis(const Check& check, const ConstMatrix& samples, const Framing& framing,
                            const fft::Tensor& given, bool is_complex, Index rows);
fft::Strided check_spectrogram(const Check& check, const ConstMatrix& samples,
                               const Framing& framing, const Features& features,
                               const fft::Tensor& out);

}  // namespace pestle::audio
