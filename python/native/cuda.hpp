// Calls on tensors that are on a GPU.
#pragma once

#include <vector>

#include "array.hpp"

namespace pestle::python {

/// PyTorch's current stream on an array's device, and its allocator. Calls keep the interpreter.
class Gpu final : private cuda::Allocator {
public:
    explicit Gpu(const Array& like) : like_(like) {}

    operator cuda::Stream();

private:
    void* allocate(Index bytes) override;

    const Array& like_;
    std::vector<nb::object> kept_;
};

}  // namespace pestle::python
