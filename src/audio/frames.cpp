// From samples to spectra and features. Frames go into the lanes straight from the signal, and stay
// there until they are results.
#include "audio/frames.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <vector>

#include "fft/axis.hpp"
#include "quantize/dense.hpp"

namespace pestle::audio {
namespace {

using fft::Axis;
using fft::Groups;
using fft::Lines;

/// Finds the spectra of runs of frames, and leaves them in lanes.
class Analysis {
public:
    Analysis(const KernelTable& table, const ConstMatrix& samples, const Framing& framing,
             Index frames, DType dtype, Executor* executor)
        : framing_(framing),
          frames_(frames),
          spec_{&table.fft[dtype == DType::float64 ? 1 : 0], size_of(dtype), framing.length, false},
          samples_(samples, dtype, executor),
          axis_(spec_, fft::Kind::to_spectrum, frames, false, true),
          at_once_(greater(axis_.lines_at_once(), spec_.kernels->lanes)),
          window_(framing.length * spec_.size),
          executor_(executor) {
        write_window(framing, dtype, window_.as());
    }

    /// Calls `body(results, lines, memory)` for each run, with the lines of `out` that it is for
    /// and `group_bytes` of memory for each group.
    template <class Body>
    void run(const fft::Strided& out, Index group_bytes, const Body& body) const {
        const Index groups = at_once_ / spec_.kernels->lanes;
        Arrangement parts;
        parts.add(axis_.work_bytes(1));
        const Index staged =
            parts.add(lesser(at_once_, frames_) * row_bytes() * (axis_.uses_lanes() ? 1 : 2));
        const Index loaded = parts.add(axis_.uses_lanes() ? 0 : row_bytes() * spec_.kernels->lanes);
        const Index own = parts.add(groups * group_bytes);
        const Index runs = ceil_div(frames_, at_once_);
        const Team team(executor_,
                        1.5 * axis_.ns_per_line() * static_cast<double>(frames_ * samples_.rows));
        const WorkerScratch memory(team.size(), parts.size());
        team.for_each(runs * samples_.rows, [&](Index task, int worker) {
            std::byte* work = memory.of(worker);
            const Index signal = task / runs;
            const Index first = task % runs * at_once_;
            const Index count = lesser(at_once_, frames_ - first);
            const Lines frames = find_frames(signal, first, count, work + staged);
            Axis::Results results = axis_.uses_lanes()
                                        ? axis_.run_in_lanes(frames, window_.as(), work)
                                        : run_by_lines(frames, work, work + staged, work + loaded);
            if (framing_.is_normalized)
                results.scale /= std::sqrt(static_cast<double>(framing_.length));
            body(results,
                 Lines{out.data + signal * out.strides[0] + first * out.strides[2], count,
                       out.strides[2], out.shape[1], out.strides[1], out.is_complex},
                 work + own);
        });
    }

private:
    /// Room for a frame or its spectrum.
    [[nodiscard]] Index row_bytes() const { return (framing_.length + 2) * spec_.size; }

    /// The frames where they are, or copies in `staged` if they reach into the padding.
    Lines find_frames(Index signal, Index first, Index count, std::byte* staged) const {
        const Index size = spec_.size;
        const Index length = framing_.length;
        const Index start = first * framing_.hop - margin_of(framing_);
        const Index samples = samples_.cols;
        const std::byte* row = samples_.row(signal);
        if (start >= 0 && start + (count - 1) * framing_.hop + length <= samples)
            return {const_cast<std::byte*>(row) + start * size,
                    count,
                    framing_.hop * size,
                    length,
                    size,
                    false};
        for (Index frame = 0; frame < count; ++frame) {
            std::byte* target = staged + frame * row_bytes();
            for (Index n = 0, at = start + frame * framing_.hop, run = 1; n < length;
                 n += run, at += run) {
                run = is_below(at, samples) ? lesser(length - n, samples - at) : 1;
                if (is_below(at, samples) || framing_.padding == Padding::reflect) {
                    std::copy_n(row + (at < samples ? std::abs(at) : 2 * (samples - 1) - at) * size,
                                run * size, target + n * size);
                } else {
                    std::fill_n(target + n * size, size, std::byte{0});
                }
            }
        }
        return {staged, count, row_bytes(), length, size, false};
    }

    /// For lengths and back ends that do not work on lanes, which then only apply the window.
    Axis::Results run_by_lines(const Lines& frames, std::byte* work, std::byte* staged,
                               std::byte* loaded) const {
        const fft::Kernels& kernels = *spec_.kernels;
        const Groups group{loaded, 1, 0};
        Lines windowed{staged, frames.count, row_bytes(), frames.length, spec_.size, false};
        const Lines spectra{staged + frames.count * row_bytes(),
                            frames.count,
                            row_bytes(),
                            frames.length / 2 + 1,
                            2 * spec_.size,
                            true};
        kernels.load(frames, frames.length, group);
        kernels.weigh(loaded, window_.as(), frames.length);
        kernels.store(group, nullptr, 1, windowed);
        for (Lines spectrum = spectra; windowed.count > 0;
             --windowed.count, windowed.first += row_bytes(), spectrum.first += row_bytes())
            axis_.run(windowed, spectrum, 1, work, Team());
        kernels.load(spectra, 2 * spectra.length, group);
        return {group, nullptr, 1};
    }

    const Framing& framing_;
    Index frames_;
    fft::Spec spec_;
    DenseInput samples_;
    Axis axis_;
    Index at_once_;
    Scratch window_;
    Executor* executor_;
};

/// The run of weights in each row of `filters` that are not zero.
std::vector<fft::Band> find_bands(const DenseInput& filters) {
    std::vector<fft::Band> bands;
    bands.reserve(static_cast<std::size_t>(filters.rows));
    for (Index row = 0; row < filters.rows; ++row) {
        Index first = 0;
        Index end = filters.cols;
        while (first < end && element<float>(filters.row(row), first) == 0) ++first;
        while (first < end && element<float>(filters.row(row), end - 1) == 0) --end;
        bands.push_back({first, end - first, row * filters.cols + first});
    }
    return bands;
}

}  // namespace

void check_framing(const Check& check, const Framing& framing) {
    check.that(framing.length >= 1 && framing.length <= fft::kMostLength && framing.hop >= 1 &&
                   framing.hop <= fft::kMostLength,
               "the frame length is ", framing.length, " and the hop ", framing.hop,
               "; expected 1 to 2^29 for both");
    check.that(framing.padding <= Padding::none, "the padding is unknown");
    if (const ConstMatrix& window = framing.window; is_given(window)) {
        check.input("the window", window);
        check.floats("the window", window.dtype);
        check.that(window.rows == 1 && window.cols >= 1 && window.cols <= framing.length,
                   "the window is ", window.rows, " x ", window.cols, "; expected one row of 1 to ",
                   framing.length);
    }
}

void write_window(const Framing& framing, DType dtype, void* target) {
    const float one = 1;
    const ConstMatrix window = framing.window.empty()
                                   ? ConstMatrix(&one, DType::float32, 1, framing.length, 0, 0)
                                   : framing.window;
    const Matrix whole(target, dtype, 1, framing.length);
    std::fill_n(whole.at(0, 0), framing.length * size_of(dtype), std::byte{0});
    copy_block(kernels().quantize, window,
               whole.block(0, (framing.length - window.cols) / 2, 1, window.cols));
}

fft::Strided check_frames(const Check& check, const char* name, const fft::ConstTensor& given,
                          bool is_complex, Index signals, Index rows) {
    const fft::Strided array(check, name, given);
    check.that(array.axes == 3 && array.shape[0] == signals && array.shape[1] == rows &&
                   array.is_complex == is_complex,
               name, " has another shape or type; expected ", is_complex ? "complex [" : "real [",
               signals, ", ", rows, ", frames]");
    return array;
}

fft::Strided check_analysis(const Check& check, const ConstMatrix& samples, const Framing& framing,
                            const fft::Tensor& given, bool is_complex, Index rows) {
    check.input("samples", samples);
    check.floats("samples", samples.dtype);
    const Index frames = count_frames(framing, samples.cols);
    const fft::Strided out =
        check_frames(check, "the output", given, is_complex, samples.rows, rows);
    out.check_output(check, "the output");
    check.that(out.shape[2] == frames, "the output has ", out.shape[2], " frames; expected ",
               frames);
    return out;
}

fft::Strided check_spectrogram(const Check& check, const ConstMatrix& samples,
                               const Framing& framing, const Features& features,
                               const fft::Tensor& out) {
    const Index frequencies = framing.length / 2 + 1;
    const Index rows = is_given(features.filters) ? features.filters.rows : frequencies;
    const fft::Strided target = check_analysis(check, samples, framing, out, false, rows);
    check.type("the output", target.dtype, target.dtype == DType::float32, "float32");
    check.that(features.log_scale == 0 || (features.floor >= FLT_MIN && features.floor <= FLT_MAX),
               "the floor is ", features.floor, "; expected a normal float above 0");
    if (is_given(features.filters)) {
        check.input("the filters", features.filters);
        check.floats("the filters", features.filters.dtype);
        check.shape("the filters", features.filters, rows, frequencies);
    }
    return target;
}

Index count_frames(const Framing& framing, Index samples) {
    constexpr Check check("framing");
    check_framing(check, framing);
    const Index margin = margin_of(framing);
    const Index fewest = framing.padding == Padding::reflect ? margin + 1 : 0;
    check.that(samples >= fewest && samples <= kMaxElements, "there are ", samples,
               " samples; expected at least ", fewest, " for this padding");
    return samples + 2 * margin < framing.length
               ? 0
               : 1 + (samples + 2 * margin - framing.length) / framing.hop;
}

void stft(const ConstMatrix& samples, const Framing& framing, const fft::Tensor& spectra,
          Executor* executor) {
    constexpr Check check("stft");
    const fft::Strided out =
        check_analysis(check, samples, framing, spectra, true, framing.length / 2 + 1);
    if (out.is_empty) return;
    const KernelTable& table = kernels();
    Analysis(table, samples, framing, out.shape[2], out.dtype, executor)
        .run(out, 0, [&](const Axis::Results& results, const Lines& lines, std::byte* /*memory*/) {
            table.fft[out.dtype == DType::float64 ? 1 : 0].store(results.groups, results.order,
                                                                 results.scale, lines);
        });
}

void spectrogram(const ConstMatrix& samples, const Framing& framing, const Features& features,
                 const fft::Tensor& out, Executor* executor) {
    constexpr Check check("spectrogram");
    const fft::Strided target = check_spectrogram(check, samples, framing, features, out);
    const Index frequencies = framing.length / 2 + 1;
    const Index rows = target.shape[1];
    if (target.is_empty) return;

    const KernelTable& table = kernels();
    const DenseInput filters(features.filters, DType::float32, executor);
    const std::vector<fft::Band> bands = find_bands(filters);
    const Index vector_bytes = Index{4} * table.fft[0].lanes;
    const Index group_bytes = (rows + frequencies) * vector_bytes;
    Analysis(table, samples, framing, target.shape[2], DType::float32, executor)
        .run(
            target, group_bytes,
            [&](const Axis::Results& results, const Lines& lines, std::byte* memory) {
                for (Index group = 0; group < results.groups.count; ++group) {
                    std::byte* own = memory + group * group_bytes;
                    table.features({results.groups.first + group * results.groups.stride,
                                    results.order, frequencies, static_cast<float>(results.scale),
                                    features.is_power, bands.empty() ? nullptr : bands.data(), rows,
                                    static_cast<const float*>(filters.data), features.log_scale,
                                    features.floor, own + rows * vector_bytes, own});
                }
                table.fft[0].store({memory, results.groups.count, group_bytes}, nullptr, 1, lines);
            });
}

}  // namespace pestle::audio
