#include "c/boundary.hpp"

using namespace pestle;
using namespace pestle::c;

namespace {

fft::Tensor as_tensor(const pestle_tensor& tensor) {
    return {const_cast<void*>(tensor.data), as_enum<DType>(tensor.dtype), tensor.is_complex != 0,
            fft::Integers(tensor.shape, tensor.axes),
            fft::Integers(tensor.strides, tensor.strides != nullptr ? tensor.axes : 0)};
}

audio::Framing as_framing(const pestle_framing& framing) {
    return {framing.length, framing.hop, as_matrix(framing.window),
            as_enum<audio::Padding>(framing.padding), framing.normalized != 0};
}

fft::Options as_options(const pestle_fft_options* given, Executor* executor) {
    if (given == nullptr) return {.executor = executor};
    return {fft::Integers(given->axes, given->axis_count), given->inverse != 0,
            as_enum<fft::Norm>(given->norm), given->real_length, executor};
}

audio::Features as_features(const pestle_audio_features& features) {
    return {features.magnitudes == 0, as_matrix(features.filters), features.log_scale,
            features.floor};
}

}  // namespace

pestle_status pestle_fft(pestle_tensor x, pestle_tensor y, const pestle_fft_options* options,
                         const pestle_executor* executor) {
    return guard([&] {
        fft::transform(as_tensor(x), as_tensor(y),
                       as_options(options, HostExecutor(executor).get()));
    });
}

const char* pestle_fft_backend(void) {
    return fft::backend();
}

pestle_status pestle_fft_set_backend(const char* name) {
    return guard([&] { fft::set_backend(&required("pestle_fft_set_backend", "name", name)); });
}

pestle_status pestle_fft_disable_backend(const char* name, int disabled) {
    return guard([&] {
        fft::disable_backend(&required("pestle_fft_disable_backend", "name", name), disabled != 0);
    });
}

pestle_status pestle_count_frames(pestle_framing framing, int64_t samples, int64_t* frames) {
    return guard([&] {
        required("pestle_count_frames", "frames", frames) =
            audio::count_frames(as_framing(framing), samples);
    });
}

pestle_status pestle_stft(pestle_matrix samples, pestle_framing framing, pestle_tensor spectra,
                          const pestle_executor* executor) {
    return guard([&] {
        audio::stft(as_matrix(samples), as_framing(framing), as_tensor(spectra),
                    HostExecutor(executor).get());
    });
}

pestle_status pestle_istft(pestle_tensor spectra, pestle_framing framing, pestle_matrix samples,
                           const pestle_executor* executor) {
    return guard([&] {
        audio::istft(as_tensor(spectra), as_framing(framing), as_matrix(samples),
                     HostExecutor(executor).get());
    });
}

pestle_status pestle_spectrogram(pestle_matrix samples, pestle_framing framing,
                                 pestle_audio_features features, pestle_tensor out,
                                 const pestle_executor* executor) {
    return guard([&] {
        audio::spectrogram(as_matrix(samples), as_framing(framing), as_features(features),
                           as_tensor(out), HostExecutor(executor).get());
    });
}

pestle_status pestle_mel_filters(pestle_mel_options options, pestle_matrix filters) {
    return guard([&] {
        audio::mel_filters({options.sample_rate, options.frame_length, options.low, options.high,
                            options.htk != 0, options.unit_peak == 0},
                           as_matrix(filters));
    });
}

pestle_status pestle_cuda_fft(pestle_tensor x, pestle_tensor y, const pestle_fft_options* options,
                              const pestle_stream* stream) {
    return guard([&] {
        cuda::transform(as_tensor(x), as_tensor(y), as_options(options, nullptr),
                        as_stream(stream));
    });
}

pestle_status pestle_cuda_stft(pestle_matrix samples, pestle_framing framing, pestle_tensor spectra,
                               const pestle_stream* stream) {
    return guard([&] {
        cuda::stft(as_matrix(samples), as_framing(framing), as_tensor(spectra), as_stream(stream));
    });
}

pestle_status pestle_cuda_istft(pestle_tensor spectra, pestle_framing framing,
                                pestle_matrix samples, const pestle_stream* stream) {
    return guard([&] {
        cuda::istft(as_tensor(spectra), as_framing(framing), as_matrix(samples), as_stream(stream));
    });
}

pestle_status pestle_cuda_spectrogram(pestle_matrix samples, pestle_framing framing,
                                      pestle_audio_features features, pestle_tensor out,
                                      const pestle_stream* stream) {
    return guard([&] {
        cuda::spectrogram(as_matrix(samples), as_framing(framing), as_features(features),
                          as_tensor(out), as_stream(stream));
    });
}
