// Compiling and launching users' operators for a GPU.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <deque>
#include <map>

#include "cuda.hpp"
#include "cuda/operator_job.hpp"
#include "cuda/queue.hpp"

namespace pestle::python {
namespace {

using cuda::OperatorJob;

OperatorJob::Array describe(Array& array, int device) {
    if (array.axes() > OperatorJob::kMostAxes)
        raise_value_error("an array has {} axes; expected at most {} on a GPU", array.axes(),
                          OperatorJob::kMostAxes);
    const Matrix all = array.flat();
    OperatorJob::Array own{
        .size = all.cols, .axes = array.axes(), .dtype = static_cast<int>(array.dtype())};
    std::ranges::copy(array.shape(), own.shape);
    if (array.axes() == 0 && !array.is_on_gpu()) {
        std::memcpy(&own.value, all.data, static_cast<std::size_t>(size_of(all.dtype)));
    } else {
        array.expect_device(device);
        own.data = all.data;
    }
    return own;
}

/// `image_for` takes a compute capability, and returns the binary.
class GpuKernel {
public:
    GpuKernel(nb::callable image_for, std::string name)
        : image_for_(std::move(image_for)), name_(std::move(name)) {}

    /// As `call_op`.
    nb::list run(const nb::tuple& arguments, const nb::list& wanted) {
        if (arguments.size() + wanted.size() > OperatorJob::kMostArrays)
            raise_value_error("there are {} arrays; expected at most {} on a GPU",
                              arguments.size() + wanted.size(), OperatorJob::kMostArrays);
        std::deque<Array> arrays;
        for (const nb::handle argument : arguments)
            arrays.emplace_back(argument, "an input", Reach::any);
        const auto found = std::ranges::find_if(arrays, &Array::is_on_gpu);
        if (found == arrays.end())
            raise_value_error("no input is on a GPU; expected CUDA tensors for CUDA source");
        const Array& like = *found;
        nb::list results;
        for (const nb::handle output : wanted) {
            results.append(
                arrays
                    .emplace_back(like.make(nb::cast<std::vector<Index>>(output[0]),
                                            static_cast<DType>(nb::cast<int>(output[1]))))
                    .object());
        }

        Gpu gpu(like);
        const cuda::Queue queue(gpu);
        OperatorJob job{queue.faults(), static_cast<int>(arguments.size()),
                        static_cast<int>(wanted.size())};
        Index threads = 1;
        for (int n = 0; Array & array : arrays) {
            const OperatorJob::Array& own = job.arrays[n] = describe(array, like.device());
            if (n++ >= job.input_count) queue.clear(own.data, own.size * size_of(array.dtype()));
            threads = greater(threads, own.size);
        }
        void*& function = functions_[like.device()];
        if (function == nullptr) {
            const auto image = nb::cast<nb::bytes>(image_for_(queue.capability()));
            function = queue.load_function({image.c_str(), image.size()}, name_.c_str());
        }
        queue.launch_function(function, &job, {threads});
        return results;
    }

private:
    nb::callable image_for_;
    std::string name_;
    std::map<int, void*> functions_;
};

}  // namespace

void bind_cuda_op(nb::module_& module) {
    module.def("describe_nvrtc", cuda::describe_compiler);
    module.def("first_capability", [] { return cuda::find_card(0).capability; });
    module.def("compile_cuda",
               [](const nb::bytes& source, int capability, const std::vector<std::string>& flags) {
                   std::string report;
                   const std::string image = cuda::compile(
                       {source.c_str(), source.size()}, "operator.cu", capability, flags, report);
                   return nb::bytes(image.data(), image.size());
               });
    nb::class_<GpuKernel>(module, "GpuKernel")
        .def(nb::init<nb::callable, std::string>())
        .def("run", &GpuKernel::run);
}

}  // namespace pestle::python
