// Fourier transforms of dense arrays by Pestle, FFTW and MKL, for bench/transforms.py.
#include <fftw3.h>

#include <chrono>
#include <functional>
#include <memory>
#include <string_view>

#include "pestle/fft.hpp"

// MKL's headers are a package of their own.
extern "C" {
long DftiCreateDescriptor_s_1d(void**, int, long);
long DftiCreateDescriptor_d_1d(void**, int, long);
long DftiCreateDescriptor_s_md(void**, int, long, long*);
long DftiCreateDescriptor_d_md(void**, int, long, long*);
long DftiSetValue(void*, int, ...);
long DftiCommitDescriptor(void*);
long DftiComputeForward(void*, void*, ...);
long DftiFreeDescriptor(void**);
}

namespace {

using Call = std::function<void()>;

/// `rows` transforms of `length`, or one of both if `is_2d`.
struct Job {
    void* x;
    void* y;
    int rows;
    int length;
    int is_2d;
    int is_real;
    int is_double;
    int threads;

    [[nodiscard]] int outputs() const { return is_real != 0 ? length / 2 + 1 : length; }
};

Call with_pestle(const Job& job) {
    pestle::set_num_threads(job.threads);
    const auto dtype = job.is_double != 0 ? pestle::DType::float64 : pestle::DType::float32;
    const std::int64_t axes[] = {0, 1};
    const pestle::fft::Transform transform(
        {job.x, dtype, job.is_real == 0, {job.rows, job.length}},
        {job.y, dtype, true, {job.rows, job.outputs()}},
        {.axes = pestle::fft::Integers(axes, job.is_2d != 0 ? 2 : 0),
         .real_length = job.is_real != 0 ? job.length : 0});
    return [job, transform] { transform(job.x, job.y); };
}

template <class T>
Call with_fftw(const Job& job, auto start, auto set_threads, auto limit, auto plan_complex,
               auto plan_real, auto execute, auto destroy) {
    constexpr double kPlanningSeconds = 2;
    start();
    set_threads(job.threads);
    limit(kPlanningSeconds);
    const int sizes[] = {job.rows, job.length};
    const auto make = [&](auto planner, auto* x, auto... flags) {
        return planner(1 + job.is_2d, sizes + 1 - job.is_2d, job.is_2d != 0 ? 1 : job.rows, x,
                       nullptr, 1, job.length, static_cast<T(*)[2]>(job.y), nullptr, 1,
                       job.outputs(), flags...);
    };
    auto* made = job.is_real != 0
                     ? make(plan_real, static_cast<T*>(job.x), FFTW_MEASURE)
                     : make(plan_complex, static_cast<T(*)[2]>(job.x), FFTW_FORWARD, FFTW_MEASURE);
    return [execute, plan = std::shared_ptr<std::remove_pointer_t<decltype(made)>>(made, destroy)] {
        execute(plan.get());
    };
}

Call with_mkl(const Job& job) {
    enum Setting : std::uint8_t {
        kTransforms = 7,
        kHalfStorage = 10,
        kPlacement = 11,
        kOutputStrides = 13,
        kInputDistance = 14,
        kOutputDistance = 15,
        kThreads = 27,
        kComplex = 32,
        kReal = 33,
        kComplexStorage = 39,
        kNotInPlace = 44,
    };
    void* made = nullptr;
    const int domain = job.is_real != 0 ? kReal : kComplex;
    if (job.is_2d != 0) {
        long sizes[] = {job.rows, job.length};
        long strides[] = {0, job.outputs(), 1};
        (job.is_double != 0 ? DftiCreateDescriptor_d_md : DftiCreateDescriptor_s_md)(&made, domain,
                                                                                     2, sizes);
        DftiSetValue(made, kOutputStrides, strides);
    } else {
        (job.is_double != 0 ? DftiCreateDescriptor_d_1d : DftiCreateDescriptor_s_1d)(&made, domain,
                                                                                     job.length);
        DftiSetValue(made, kTransforms, long{job.rows});
        DftiSetValue(made, kInputDistance, long{job.length});
        DftiSetValue(made, kOutputDistance, long{job.outputs()});
    }
    DftiSetValue(made, kHalfStorage, int{kComplexStorage});
    DftiSetValue(made, kPlacement, int{kNotInPlace});
    DftiSetValue(made, kThreads, long{job.threads});
    DftiCommitDescriptor(made);
    return [job, descriptor = std::shared_ptr<void>(made, [](void* own) {
                     DftiFreeDescriptor(&own);
                 })] { DftiComputeForward(descriptor.get(), job.x, job.y); };
}

}  // namespace

extern "C" {

/// Planning may overwrite both arrays.
[[gnu::visibility("default")]] void* new_transform(const char* name, void* x, void* y, int rows,
                                                   int length, int is_2d, int is_real,
                                                   int is_double, int threads) {
    const Job job{x, y, rows, length, is_2d, is_real, is_double, threads};
    if (std::string_view(name) != "FFTW")
        return new Call(std::string_view(name) == "MKL" ? with_mkl(job) : with_pestle(job));
    return new Call(is_double != 0
                        ? with_fftw<double>(job, fftw_init_threads, fftw_plan_with_nthreads,
                                            fftw_set_timelimit, fftw_plan_many_dft,
                                            fftw_plan_many_dft_r2c, fftw_execute, fftw_destroy_plan)
                        : with_fftw<float>(job, fftwf_init_threads, fftwf_plan_with_nthreads,
                                           fftwf_set_timelimit, fftwf_plan_many_dft,
                                           fftwf_plan_many_dft_r2c, fftwf_execute,
                                           fftwf_destroy_plan));
}

[[gnu::visibility("default")]] double run_transform(const void* call, int count) {
    const auto start = std::chrono::steady_clock::now();
    while (count-- > 0) (*static_cast<const Call*>(call))();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

[[gnu::visibility("default")]] void delete_transform(const void* call) {
    delete static_cast<const Call*>(call);
}
}
