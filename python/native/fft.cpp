// Fourier transforms and audio front ends.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <climits>

#include "cuda.hpp"
#include "torch_bridge.hpp"

namespace pestle::python {
namespace {

enum class Kind : std::uint8_t { complex, to_spectrum, from_spectrum };

/// Keeps another executor to fewer workers.
class Limited final : public Executor {
public:
    Limited(Executor* inner, int most)
        : inner_(inner != nullptr ? *inner : default_executor()), most_(most) {}

    [[nodiscard]] int concurrency() const override { return std::min(most_, inner_.concurrency()); }
    [[nodiscard]] double overhead_ns() const override { return inner_.overhead_ns(); }
    void run(int workers, Work work, void* context) override { inner_.run(workers, work, context); }

private:
    Executor& inner_;
    int most_;
};

fft::Norm parse_norm(std::optional<std::string_view> name) {
    if (!name || *name == "backward") return fft::Norm::backward;
    if (*name != "ortho" && *name != "forward")
        raise_value_error("Invalid norm value {!r}; expected backward, ortho or forward", *name);
    return *name == "ortho" ? fft::Norm::ortho : fft::Norm::forward;
}

Index as_index(nb::handle number) {
    const Py_ssize_t value = PyNumber_AsSsize_t(number.ptr(), PyExc_ValueError);
    if (value == -1 && PyErr_Occurred() != nullptr) nb::raise_python_error();
    return value;
}

double count_elements(std::span<const Index> shape) {
    double count = 1;
    for (const Index size : shape) count *= static_cast<double>(size);
    return count;
}

/// `lengths` has a number or None for each of `axes`. Returns None for a tensor that autograd is
/// following.
nb::object transform(const Array& in, int kind_number, bool inverse, const nb::tuple& lengths,
                     const nb::tuple& axes, std::optional<std::string_view> norm, int workers) {
    const auto kind = static_cast<Kind>(kind_number);
    if (in.is_tensor() && needs_gradient(in.object())) return nb::none();
    if (kind == Kind::to_spectrum && in.is_complex())
        throw nb::type_error("x is complex; expected real numbers");
    if (axes.size() > kMaxAxes)
        raise_value_error("there are {} axes; expected at most {}", axes.size(), in.axes());

    std::array<Index, kMaxAxes> shape;
    std::array<Index, kMaxAxes> numbers;
    std::ranges::copy(in.shape(), shape.begin());
    Limited executor(in.executor(), workers);
    fft::Options options{fft::Integers(numbers.data(), static_cast<Index>(axes.size())), inverse,
                         parse_norm(norm), 0, &executor};
    for (std::size_t n = 0; n < axes.size(); ++n) {
        const Index axis = numbers[n] = as_index(axes[n]);
        if (axis < -in.axes() || axis >= in.axes())
            throw nb::index_error(nb::str("the axis is {}; expected one of the {} of x")
                                      .format(axis, in.axes())
                                      .c_str());
        Index& size = shape.data()[axis < 0 ? axis + in.axes() : axis];
        const bool is_last = n + 1 == axes.size();
        const Index usual = is_last && kind == Kind::from_spectrum ? 2 * (size - 1) : size;
        size = lengths[n].is_none() ? usual : as_index(lengths[n]);
        if (size < 1 || size > Index{1} << 29)
            raise_value_error("invalid number of data points ({}) specified; expected 1 to 2^29",
                              size);
        if (is_last && kind == Kind::to_spectrum)
            options.real_length = std::exchange(size, size / 2 + 1);
    }
    const Array out =
        in.make_signal({shape.data(), in.shape().size()}, in.dtype(), kind != Kind::from_spectrum);
    if (in.is_on_gpu()) {
        cuda::transform(in.tensor(), out.tensor(), options, Gpu(in));
    } else {
        compute(10 * count_elements(out.shape()),
                [&] { fft::transform(in.tensor(), out.tensor(), options); });
    }
    return out.object();
}

nb::object transform_any(nb::handle x, int kind, bool inverse, const nb::tuple& lengths,
                         const nb::tuple& axes, std::optional<std::string_view> norm, int workers) {
    return transform(Array::of_signal(x, static_cast<Kind>(kind) == Kind::from_spectrum), kind,
                     inverse, lengths, axes, norm, workers);
}

/// The quick way for a tensor. Returns None unless it can be read as it is.
nb::object transform_tensor(nb::handle x, int kind, bool inverse, const nb::tuple& lengths,
                            const nb::tuple& axes, std::optional<std::string_view> norm) {
    const std::optional<Array> in =
        Array::if_signal(x, static_cast<Kind>(kind) == Kind::from_spectrum, Reach::host);
    return in && in->is_tensor() ? transform(*in, kind, inverse, lengths, axes, norm, INT_MAX)
                                 : nb::none();
}

/// From (length, hop, window, padding, is_normalized).
struct Framing : audio::Framing {
    Framing(const nb::tuple& fields, const Array& in)
        : kept(in.fetch(fields[2], true), "the window", in) {
        static_cast<audio::Framing&>(*this) = {
            as_index(fields[0]), as_index(fields[1]), kept.matrix(),
            static_cast<audio::Padding>(nb::cast<int>(fields[3])), nb::cast<bool>(fields[4])};
    }

    OptionalArray kept;
};

/// Returns [..., frames, frequencies].
nb::object stft(nb::handle x, const nb::tuple& fields) {
    Array in = Array::of_signal(x, false);
    if (in.is_complex() || in.axes() == 0)
        throw nb::type_error("x is complex or has no axes; expected real samples");
    const Framing framing(fields, in);
    const ConstMatrix samples = in.matrix();
    const Index frames = audio::count_frames(framing, samples.cols);
    const Index frequencies = framing.length / 2 + 1;
    const Array out =
        in.make_signal(Shape{in.with_columns(frames), {&frequencies, 1}}, in.dtype(), true);
    const Index shape[] = {samples.rows, frequencies, frames};
    const Index strides[] = {frames * frequencies, 1, frequencies};
    const fft::Tensor spectra(out.tensor().data, in.dtype(), true, {shape, 3}, {strides, 3});
    if (in.is_on_gpu()) {
        cuda::stft(samples, framing, spectra, Gpu(in));
    } else {
        compute(10 * size_of(samples),
                [&] { audio::stft(samples, framing, spectra, in.executor()); });
    }
    return out.object();
}

/// `x` is [signals, frequencies, frames].
nb::object istft(nb::handle x, const nb::tuple& fields, Index length) {
    const Array in = Array::of_signal(x, true);
    const Framing framing(fields, in);
    Array out = in.make_signal(std::array{in.shape().front(), length}, in.dtype(), false);
    const Matrix samples = out.matrix();
    if (in.is_on_gpu()) {
        cuda::istft(in.tensor(), framing, samples, Gpu(in));
    } else {
        compute(10 * size_of(samples),
                [&] { audio::istft(in.tensor(), framing, samples, in.executor()); });
    }
    return out.object();
}

nb::object spectrogram(nb::handle x, const nb::tuple& fields, bool is_power, nb::handle filters,
                       float log_scale, float floor) {
    Array in(x, "the samples", Reach::any);
    if (in.is_on_gpu() && is_float(in.dtype()))
        in = in.beside(in.object().attr("float")(), "the samples");
    if (in.axes() == 0) raise_value_error("the samples have no axes; expected at least one");
    const Framing framing(fields, in);
    OptionalArray weights(in.fetch(filters), "the filters", in);
    const audio::Features features{is_power, weights.matrix(), log_scale, floor};
    const ConstMatrix samples = in.matrix();
    const Index frames = audio::count_frames(framing, samples.cols);
    const Index rows = weights ? features.filters.rows : framing.length / 2 + 1;
    const Array out = in.make(Shape{in.with_columns(rows), {&frames, 1}}, DType::float32);
    const Index shape[] = {samples.rows, rows, frames};
    const fft::Tensor target(out.tensor().data, DType::float32, false, {shape, 3});
    if (in.is_on_gpu()) {
        cuda::spectrogram(samples, framing, features, target, Gpu(in));
    } else {
        compute(10 * size_of(samples),
                [&] { audio::spectrogram(samples, framing, features, target, in.executor()); });
    }
    return without_backward(out, {x, fields[2], filters});
}

}  // namespace

void bind_fft(nb::module_& module) {
    const auto any = nb::arg().none();
    module.def("fft", transform_any, any, any, any, any, any, any, any);
    module.def("fft_tensor", transform_tensor, any, any, any, any, any, any);
    module.def("next_fast_length", fft::next_fast_length);
    module.def("fft_backend", fft::backend);
    module.def("set_fft_backend", fft::set_backend);
    module.def("disable_fft_backend", fft::disable_backend);
    module.def("add_library_folder", fft::add_library_folder);
    module.def("fft_backends", [] {
        nb::list all;
        for (const auto& [name, is_available, detail] : fft::backends())
            all.append(nb::make_tuple(name, is_available, detail));
        return all;
    });
    module.def("stft", stft);
    module.def("istft", istft);
    module.def("spectrogram", spectrogram, any, any, any, any, any, any);
    module.def("mel_filters", [](nb::handle out, double rate, Index length, double low, double high,
                                 bool is_htk, bool has_unit_area) {
        audio::mel_filters({rate, length, low, high, is_htk, has_unit_area},
                           Array(out, "filters").matrix());
    });
}

}  // namespace pestle::python
