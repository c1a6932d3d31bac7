// The fronts of short-time transforms on the GPU. All frames are cut, and then transformed at once.
#include "audio/frames.hpp"
#include "cuda/blas.hpp"
#include "cuda/fft.hpp"
#include "cuda/primitives.hpp"
#include "cuda/signal_jobs.hpp"

namespace pestle::cuda {
namespace {

constexpr Index kFrequencyAxis = 1;

/// The frames of some signals, in temporary memory.
class Frames {
public:
    /// `spectra` gives the type and the number of frames.
    Frames(const Check& check, const ConstMatrix& samples, const audio::Framing& framing,
           const fft::Strided& spectra)
        : job_{static_cast<std::byte*>(const_cast<void*>(samples.data)),
               samples.row_stride * size_of(samples.dtype),
               samples.rows,
               samples.cols,
               nullptr,
               spectra.shape[2],
               framing.length,
               framing.hop,
               audio::margin_of(framing),
               framing.padding == audio::Padding::reflect,
               framing.window.data,
               framing.window.cols},
          dtype_(spectra.dtype),
          norm_(framing.is_normalized ? fft::Norm::ortho : fft::Norm::backward) {
        check_alignment(check, "an array", spectra);
        for (const auto& [name, matrix] :
             {std::pair{"samples", samples}, {"the window", framing.window}}) {
            if (!is_given(matrix)) continue;
            check_placement(check, name, matrix);
            check.type(name, matrix.dtype, matrix.dtype == dtype_, name_of(dtype_));
        }
    }

    void analyse(Queue& queue, const fft::Tensor& spectra) {
        allocate(queue);
        queue.launch(job_, {job_.signals * job_.frame_count * job_.length},
                     variant(FramingJob::kCut));
        transform(queue, {tensor(), spectra, {{kFrequencyAxis}, false, norm_, job_.length}});
    }

    void synthesize(Queue& queue, const fft::ConstTensor& spectra) {
        allocate(queue);
        transform(queue, {spectra, tensor(), {{kFrequencyAxis}, true, norm_}});
        queue.launch(job_, {job_.signals * job_.sample_count}, variant(FramingJob::kOverlap));
    }

private:
    void allocate(Queue& queue) {
        job_.frames = queue.allocate(dtype_, job_.signals * job_.frame_count, job_.length).data;
    }
    [[nodiscard]] int variant(FramingJob::Direction direction) const {
        return 2 * direction + (dtype_ == DType::float64 ? 1 : 0);
    }
    [[nodiscard]] fft::Tensor tensor() const {
        return {job_.frames, dtype_, false, {shape_, 3}, {strides_, 3}};
    }

    FramingJob job_;
    DType dtype_;
    fft::Norm norm_;
    Index shape_[3] = {job_.signals, job_.length, job_.frame_count};
    Index strides_[3] = {job_.frame_count * job_.length, 1, job_.length};
};

}  // namespace

void stft(const ConstMatrix& samples, const audio::Framing& framing, const fft::Tensor& spectra,
          const Stream& stream) {
    constexpr Check check("stft");
    Frames frames(
        check, samples, framing,
        audio::check_analysis(check, samples, framing, spectra, true, framing.length / 2 + 1));
    Queue queue(stream);
    frames.analyse(queue, spectra);
}

void istft(const fft::ConstTensor& spectra, const audio::Framing& framing, const Matrix& samples,
           const Stream& stream) {
    constexpr Check check("istft");
    audio::check_framing(check, framing);
    check.output("samples", samples);
    Frames frames(
        check, samples, framing,
        audio::check_frames(check, "spectra", spectra, true, samples.rows, framing.length / 2 + 1));
    Queue queue(stream);
    frames.synthesize(queue, spectra);
}

void spectrogram(const ConstMatrix& samples, const audio::Framing& framing,
                 const audio::Features& features, const fft::Tensor& out, const Stream& stream) {
    constexpr Check check("spectrogram");
    const fft::Strided target = audio::check_spectrogram(check, samples, framing, features, out);
    Frames frames(check, samples, framing, target);
    float_rows(check, "the filters", features.filters);
    Queue queue(stream);
    if (target.is_empty) return;

    const Index frequencies = framing.length / 2 + 1;
    const Index count = target.shape[2];
    const Index lines = samples.rows * count;
    auto* spectra = queue.allocate<float>(2 * lines * frequencies);
    frames.analyse(queue, {spectra,
                           DType::float32,
                           true,
                           {samples.rows, frequencies, count},
                           {count * frequencies, 1, frequencies}});
    Matrix levels = queue.allocate(DType::float32, lines, frequencies);
    queue.launch(
        FeatureJob{
            spectra, levels.at(0, 0), {samples.rows, frequencies, count}, {}, features.is_power},
        {lines * frequencies}, FeatureJob::kLevels);
    if (is_given(features.filters)) {
        const Matrix bands = queue.allocate(DType::float32, lines, features.filters.rows);
        Multiplier{queue}(levels, as_operand(queue, features.filters, DType::float32).transposed(),
                          bands);
        levels = bands;
    }
    queue.launch(FeatureJob{static_cast<const float*>(levels.data),
                            target.data,
                            {samples.rows, levels.cols, count},
                            {target.strides[0], target.strides[1], target.strides[2]},
                            false,
                            features.log_scale,
                            features.floor},
                 {lines * levels.cols}, FeatureJob::kFeatures);
}

}  // namespace pestle::cuda
