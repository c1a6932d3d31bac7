// PyTorch's tensors and threads, reached through what pestle._torch_bridge hands over at run time.
#pragma once

#include "array.hpp"

namespace pestle::python {

/// Whether `object` is exactly a torch.Tensor or Parameter.
bool has_plain_type(nb::handle object);

/// Whether also its memory holds its values, and nothing is recording or transforming operations.
bool is_plain_tensor(nb::handle object);

/// Whether a tensor's memory holds the conjugates of its values.
bool is_conjugated(nb::handle tensor);

/// Whether autograd is following a tensor.
bool needs_gradient(nb::handle tensor);

/// Returns false for a device or type that the kernels do not take.
bool describe_tensor(nb::handle tensor, Geometry& geometry, Reach reach);

/// PyTorch's current stream on a GPU.
void* current_stream(int device);

/// Without `dtype`, it has that of `like`.
nb::object make_tensor(nb::handle like, std::span<const Index> shape, std::optional<DType> dtype,
                       bool is_complex);

/// `result`, made to raise in a backward pass if autograd is following one of the tensors `inputs`.
/// Without that, gradients would silently lack this operation's part.
nb::object without_backward(const Array& result, std::initializer_list<nb::handle> inputs);

Executor& torch_executor();

/// Makes it keep to `num_threads()` as well as to PyTorch's count.
void limit_torch_threads();

void bind_torch(nb::module_& module);

}  // namespace pestle::python
