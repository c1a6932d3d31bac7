// From spectra back to samples. Each task finds a stretch of samples from all the frames that cover
// it.
#include <algorithm>
#include <cmath>
#include <vector>

#include "audio/frames.hpp"
#include "quantize/dense.hpp"
#include "runtime/parallel.hpp"

namespace pestle::audio {
namespace {

template <class T>
void synthesize(const fft::Strided& spectra, const Framing& framing, const DenseOutput& out,
                Executor* executor) {
    const Index length = framing.length;
    const Index hop = framing.hop;
    std::vector<T> window(static_cast<std::size_t>(length));
    write_window(framing, dtype_of<T>(), window.data());
    // Below this sum of squared weights, dividing would only magnify rounding errors.
    T least = 0;
    for (const T weight : window) least = std::max(least, static_cast<T>(1e-11) * weight * weight);
    // Frames at the ends of a stretch are transformed twice, so a stretch is many frames long.
    const Index stretch = greater(16 * length, Index{1} << 13);
    const Index stretches = ceil_div(out.cols, stretch);
    const Team team(executor, static_cast<double>(out.rows * spectra.shape[2] * length));

    team.for_each_allocating(out.rows * stretches, [&](Index task) {
        const Index signal = task / stretches;
        const Index begin = task % stretches * stretch + margin_of(framing);
        const Index end = lesser(begin + stretch, out.cols + margin_of(framing));
        const Index last = lesser(ceil_div(end, hop), spectra.shape[2]);
        const Index at_once =
            lesser(greater((Index{16} << 10) / length, 16), greater(spectra.shape[2], 1));
        const Scratch memory((2 * stretch + at_once * length) * Index{sizeof(T)});
        T* sums = memory.as<T>();
        T* squares = sums + stretch;
        T* frames = squares + stretch;
        std::fill_n(sums, 2 * stretch, T{0});

        for (Index first = begin < length ? 0 : (begin - length) / hop + 1; first < last;
             first += at_once) {
            const Index count = lesser(at_once, last - first);
            const Index size = spectra.element_bytes();
            fft::transform({spectra.data + signal * spectra.strides[0] + first * spectra.strides[2],
                            spectra.dtype,
                            true,
                            {count, spectra.shape[1]},
                            {spectra.strides[2] / size, spectra.strides[1] / size}},
                           {frames, {count, length}},
                           {.inverse = true,
                            .norm = framing.is_normalized ? fft::Norm::ortho : fft::Norm::backward,
                            .executor = &serial_executor()});
            for (Index frame = 0; frame < count; ++frame) {
                const Index start = (first + frame) * hop - begin;
                const T* weights = window.data();
                for (Index n = greater(-start, 0), stop = lesser(length, end - begin - start);
                     n < stop; ++n) {
                    sums[start + n] += weights[n] * frames[frame * length + n];
                    squares[start + n] += weights[n] * weights[n];
                }
            }
        }
        for (Index n = 0; n < end - begin; ++n) {
            const bool is_covered = squares[n] > least;
            set_element(out.row(signal), begin - margin_of(framing) + n,
                        (is_covered ? sums[n] : 0) / (is_covered ? squares[n] : 1));
        }
    });
}

}  // namespace

void istft(const fft::ConstTensor& spectra, const Framing& framing, const Matrix& samples,
           Executor* executor) {
    constexpr Check check("istft");
    check_framing(check, framing);
    check.output("samples", samples);
    check.floats("samples", samples.dtype);
    const fft::Strided frames =
        check_frames(check, "spectra", spectra, true, samples.rows, framing.length / 2 + 1);
    const DenseOutput out(samples, frames.dtype, executor);
    (frames.dtype == DType::float32 ? synthesize<float> : synthesize<double>)(frames, framing, out,
                                                                              executor);
    out.finish();
}

}  // namespace pestle::audio
