// Writing a GPU operator for pestle.compile_op. Only NVRTC compiles this file.
//
//     PESTLE_OP(forward) {
//         const auto x = call.input<float>(0);
//         const auto y = call.output<float>(0);
//         call.for_each(x.size, [&](std::int64_t i) { y[i] = 2 * x[i]; });
//     }
//
// The body is a kernel. It runs in blocks of 128, with a thread for each element of the largest
// array, up to 2^27.
#pragma once

#include <cstdint>

#include "cuda/device.hpp"
#include "cuda/operator_job.hpp"

namespace pestle::op {

template <class T>
struct GpuArray {
    T* data;
    const std::int64_t* shape;
    std::int64_t size;
    int axes;

    T& operator[](std::int64_t position) const { return data[position]; }
};

class GpuCall {
public:
    explicit GpuCall(const cuda::OperatorJob& job) : job_(job) {}

    /// These two fail unless the array exists, has type T and, if given, so many axes. T is float,
    /// double, or an integer of the types that Pestle has. std::uint16_t has the bits of either
    /// 16-bit float.
    template <class T>
    [[nodiscard]] GpuArray<const T> input(int number, int axes = -1) const {
        require(is_below(number, job_.input_count), "an input is missing");
        return view<const T>(job_.arrays[number], axes);
    }
    template <class T>
    [[nodiscard]] GpuArray<T> output(int number, int axes = -1) const {
        require(is_below(number, job_.output_count), "an output is missing");
        return view<T>(job_.arrays[job_.input_count + number], axes);
    }

    /// Unless `condition` holds, ends this thread, and makes a later call raise ValueError.
    void require(bool condition, const char* message) const {
        if (condition) return;
        cuda::report(job_.faults, {cuda::Fault::Kind::operation}, message);
        PESTLE_END_THREAD();
    }

    /// Shares the calls `body(0)` to `body(count - 1)` among the threads.
    template <class Body>
    void for_each(std::int64_t count, const Body& body) const {
        cuda::share(0, count, body);
    }

private:
    /// By the numbers of pestle::DType.
    template <class T>
    static bool has_type(int dtype) {
        constexpr bool kFits[] = {std::is_same_v<T, const float>,
                                  std::is_same_v<T, const double>,
                                  std::is_same_v<T, const std::uint16_t>,
                                  std::is_same_v<T, const std::uint16_t>,
                                  false,
                                  false,
                                  std::is_same_v<T, const std::uint8_t>,
                                  std::is_same_v<T, const std::int8_t>,
                                  std::is_same_v<T, const std::int32_t>,
                                  std::is_same_v<T, const std::int64_t>};
        return kFits[dtype];
    }

    template <class T>
    [[nodiscard]] GpuArray<T> view(const cuda::OperatorJob::Array& array, int axes) const {
        require(has_type<const T>(array.dtype),
                "an array has another type than the operator expects");
        require(axes < 0 || axes == array.axes,
                "an array has another number of axes than the operator expects");
        void* data = array.data != nullptr ? array.data : const_cast<Index*>(&array.value);
        return {static_cast<T*>(data), array.shape, array.size, array.axes};
    }

    const cuda::OperatorJob& job_;
};

}  // namespace pestle::op

/// Starts the definition of `forward` or `backward`, whose argument is `call`.
#define PESTLE_OP(name)                                              \
    static void pestle_body_##name(const pestle::op::GpuCall& call); \
    extern "C" __global__ void pestle_op_##name(                     \
        const __grid_constant__ pestle::cuda::OperatorJob job) {     \
        pestle_body_##name(pestle::op::GpuCall(job));                \
    }                                                                \
    static void pestle_body_##name([[maybe_unused]] const pestle::op::GpuCall& call)
