// The extension behind the pestle package. Its functions are private and take positional arguments.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "array.hpp"
#include "torch_bridge.hpp"

NB_MODULE(_native, module) {
    using namespace pestle;
    python::start_arrays();
    module.attr("version") = version();
    module.def("cpu_name", cpu_name, "Return the processor's own name for itself.");
    module.def("isa", isa, "Return the instruction set in use. PESTLE_ISA and set_isa lower it.");
    module.def("supported_isas", supported_isas,
               "Return the instruction sets that this CPU runs, the best last.");
    module.def("set_isa", set_isa, nanobind::arg("name"),
               "Use the best instruction set that is not above this one.");
    module.def("num_threads", num_threads, "Return the most threads that a call uses.");
    module.def(
        "set_num_threads",
        [](int count) {
            set_num_threads(count);
            python::limit_torch_threads();
        },
        nanobind::arg("count"),
        "Limit the threads of a call. Calls on tensors also keep to PyTorch's limit.");

    nanobind::list dtypes;
    for (int i = 0; i < python::kDTypes; ++i) dtypes.append(name_of(static_cast<DType>(i)));
    module.attr("dtypes") = dtypes;

    python::bind_conv(module);
    python::bind_cuda(module);
    python::bind_cuda_linear(module);
    python::bind_cuda_op(module);
    python::bind_embedding(module);
    python::bind_fft(module);
    python::bind_jagged(module);
    python::bind_jagged_indices(module);
    python::bind_linear(module);
    python::bind_op(module);
    python::bind_quantize(module);
    python::bind_recurrent(module);
    python::bind_torch(module);
    python::bind_training(module);
    python::bind_transformer(module);
}
