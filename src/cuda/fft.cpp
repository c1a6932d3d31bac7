// The front of transforms on the GPU.
//
// cuFFT takes up to three axes at a time, as the last ones of a dense array. An array that is not
// so already is rearranged, and padding, scaling and conjugating happen on the way.
#include "cuda/fft.hpp"

#include <algorithm>
#include <numeric>

#include "cuda/signal_jobs.hpp"

namespace pestle::cuda {
namespace {

using fft::Kind;
using fft::Strided;

/// An array's axes from the innermost in memory.
using Order = std::vector<int>;

/// Gives an array the strides of a dense one, and returns its size in bytes.
Index make_dense(Strided& array, const Order& order) {
    Index bytes = array.element_bytes();
    for (const int axis : order)
        array.strides[axis] = std::exchange(bytes, bytes * array.shape[axis]);
    array.is_empty = false;
    return bytes;
}

/// Whether cuFFT can take `given` for `wanted`. It aligns even real arrays as complex ones.
bool can_serve(const Strided& given, const Strided& wanted) {
    bool is_alike = !given.is_empty && given.is_complex == wanted.is_complex &&
                    reinterpret_cast<std::intptr_t>(given.data) % (2 * size_of(given.dtype)) == 0;
    for (int axis = 0; axis < given.axes; ++axis)
        is_alike = is_alike && given.shape[axis] == wanted.shape[axis] &&
                   (given.shape[axis] == 1 || given.strides[axis] == wanted.strides[axis]);
    return is_alike;
}

class Transformer {
public:
    Transformer(Queue& queue, const fft::Problem& problem)
        : queue_(queue),
          problem_(problem),
          current_(problem.in),
          scale_(problem.scale),
          order_(static_cast<std::size_t>(problem.in.axes)) {}

    void run() {
        constexpr Index kMostAtOnce = 3;
        // cuFFT's way back to real numbers is defined only for real ends, so it is a step of its
        // own.
        const bool ends_real = problem_.kind == Kind::from_spectrum;
        Kind kind = ends_real ? Kind::complex : problem_.kind;
        for (Index end = problem_.count - (ends_real ? 1 : 0); end > 0; end -= kMostAtOnce)
            step(greater(end - kMostAtOnce, 0), end, std::exchange(kind, Kind::complex),
                 !ends_real && end <= kMostAtOnce);
        if (ends_real) step(problem_.count - 1, problem_.count, Kind::from_spectrum, true);
        if (current_.data != problem_.out.data || scale_ != 1 || conjugates_) move_to(problem_.out);
    }

private:
    void step(Index first, Index end, Kind kind, bool is_last) {
        const std::span axes(problem_.axes + first, problem_.axes + end);
        const std::span lengths(problem_.lengths + first, problem_.lengths + end);
        std::iota(order_.rbegin(), order_.rend(), 0);
        std::erase_if(order_, [&](int axis) { return std::ranges::count(axes, axis) != 0; });
        Index batch = 1;
        for (const int axis : order_) batch *= current_.shape[axis];
        order_.insert(order_.begin(), axes.rbegin(), axes.rend());

        const auto dense = [&](bool is_complex, bool is_halved) {
            Strided array = current_;
            array.is_complex = is_complex;
            for (std::size_t n = 0; n < axes.size(); ++n) array.shape[axes[n]] = lengths[n];
            if (is_halved) array.shape[axes.back()] = lengths.back() / 2 + 1;
            return array;
        };
        Strided input = dense(kind != Kind::to_spectrum, kind == Kind::from_spectrum);
        const Index input_bytes = make_dense(input, order_);
        // Real transforms go only one way, and conjugating the spectrum gives the other.
        if (kind == Kind::from_spectrum) conjugates_ = !problem_.is_inverse;
        if (kind == Kind::from_spectrum || conjugates_ || !can_serve(current_, input)) {
            input.data = queue_.allocate<std::byte>(input_bytes);
            move_to(input, kind == Kind::from_spectrum ? lengths.back() : 0);
        }

        Strided output = dense(kind != Kind::from_spectrum, kind == Kind::to_spectrum);
        const Index output_bytes = make_dense(output, order_);
        if (is_last && can_serve(problem_.out, output)) {
            output.data = problem_.out.data;
        } else if (kind != Kind::complex || input.data == problem_.in.data) {
            output.data = queue_.allocate<std::byte>(output_bytes);
        }
        run_cufft(queue_, kind, input.dtype, lengths, batch, problem_.is_inverse, input.data,
                  output.data);
        current_ = output;
        conjugates_ = kind == Kind::to_spectrum && problem_.is_inverse;
    }

    /// Applies the scale and any conjugation that is due.
    void move_to(const Strided& target, Index real_length = 0) {
        RearrangeJob job{current_.is_empty ? nullptr : current_.data,
                         target.data,
                         current_.is_complex,
                         target.is_complex,
                         scale_,
                         conjugates_ ? -scale_ : scale_,
                         real_length,
                         1};
        for (const int axis : order_) {
            const RearrangeJob::Axis own{target.shape[axis], current_.shape[axis],
                                         current_.strides[axis], target.strides[axis]};
            if (job.axis_count > 0 && own.size == 1) continue;
            job.elements *= own.size;
            RearrangeJob::Axis& inner = job.axes[greater(job.axis_count - 1, 0)];
            if (job.axis_count > (real_length != 0 ? 1 : 0) && inner.source_size >= inner.size &&
                own.source_stride == inner.size * inner.source_stride &&
                own.target_stride == inner.size * inner.target_stride) {
                inner.source_size = inner.size * lesser(own.source_size, own.size);
                inner.size *= own.size;
            } else {
                job.axes[job.axis_count++] = own;
            }
        }
        queue_.launch(job, {job.elements}, target.dtype == DType::float64 ? 1 : 0);
        current_ = target;
        scale_ = 1;
        conjugates_ = false;
    }

    Queue& queue_;
    const fft::Problem& problem_;
    Strided current_;
    double scale_;
    bool conjugates_ = false;
    Order order_;
};

}  // namespace

void check_alignment(const Check& check, const char* name, const Strided& array) {
    check.that(reinterpret_cast<std::intptr_t>(array.data) % size_of(array.dtype) == 0, name,
               " is not aligned; expected aligned elements on a GPU");
}

void transform(Queue& queue, const fft::Problem& problem) {
    if (!problem.out.is_empty) Transformer(queue, problem).run();
}

void transform(const fft::ConstTensor& x, const fft::Tensor& y, const fft::Options& options,
               const Stream& stream) {
    constexpr Check check("fft");
    const fft::Problem problem(x, y, options);
    problem.check_places(x.data, y.data);
    check_alignment(check, "x", problem.in);
    check_alignment(check, "y", problem.out);
    Queue queue(stream);
    transform(queue, problem);
}

}  // namespace pestle::cuda
