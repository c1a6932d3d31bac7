#include "cuda.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "torch_bridge.hpp"

namespace pestle::python {

Gpu::operator cuda::Stream() {
    [[maybe_unused]] static const bool has_folders = (helper("find_cuda")(), true);
    return {current_stream(like_.device()), like_.device(), this};
}

void* Gpu::allocate(Index bytes) {
    // PyTorch gives a freed block only to later work on the same stream.
    Array memory = like_.make_flat(bytes, DType::uint8);
    kept_.push_back(memory.object());
    return memory.matrix().data;
}

void bind_cuda(nb::module_& module) {
    module.def("add_cuda_folder", cuda::add_library_folder);
    module.def("compile_cuda_kernels", cuda::compile_kernels);
    module.def("check_cuda",
               [](nb::handle like) { cuda::check(Gpu({like, "the device", Reach::any})); });
    module.def(
        "is_on_gpu",
        [](nb::handle array) {
            Geometry geometry;
            return has_plain_type(array) && describe_tensor(array, geometry, Reach::any) &&
                   geometry.device >= 0;
        },
        nb::arg().none());
    module.def("cuda_components", [] {
        nb::list all;
        for (const auto& [name, is_available, detail] : cuda::components())
            all.append(nb::make_tuple(name, is_available, detail));
        return all;
    });
}

}  // namespace pestle::python
