#include "fft/strided.hpp"

#include <cmath>
#include <cstdlib>
#include <utility>

namespace pestle::fft {

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): only the first `axes` are ever read.
Strided::Strided(const Check& check, const char* name, const ConstTensor& given)
    : data(static_cast<std::byte*>(const_cast<void*>(given.data))),
      dtype(given.dtype),
      is_complex(given.is_complex),
      axes(static_cast<int>(given.shape.size)) {
    check.type(name, dtype, dtype == DType::float32 || dtype == DType::float64,
               "float32 or float64");
    check.that(
        given.shape.size >= 1 && given.shape.size <= kMostAxes && given.shape.data != nullptr, name,
        " has ", given.shape.size, " axes; expected 1 to ", kMostAxes);
    const bool is_dense = given.strides.size == 0;
    check.that(is_dense || (given.strides.size == axes && given.strides.data != nullptr), name,
               " has ", given.strides.size, " strides; expected none or ", axes);
    double elements = 1;
    double reach = 0;
    for (int axis = 0; axis < axes; ++axis) {
        shape[axis] = given.shape.data[axis];
        check.that(shape[axis] >= 0, name, " has the size ", shape[axis], "; expected at least 0");
        is_empty |= shape[axis] == 0;
        elements *= static_cast<double>(greater(shape[axis], 1));
        const Index stride = is_dense || shape[axis] <= 1 ? 0 : given.strides.data[axis];
        reach += std::abs(static_cast<double>(stride)) * static_cast<double>(shape[axis]);
        check.that(elements <= kMaxElements && reach <= kMaxElements, name,
                   " is too large; expected it to span at most 2^48 elements");
        strides[axis] = stride * element_bytes();
    }
    if (is_dense) make_dense();
    end = element_bytes();
    for (int axis = 0; axis < axes; ++axis)
        (strides[axis] > 0 ? end : begin) += strides[axis] * (shape[axis] - 1);
    check.that(data != nullptr || is_empty, name, " is null; expected an address");
}

Index Strided::make_dense() {
    Index bytes = element_bytes();
    for (int axis = axes - 1; axis >= 0; --axis)
        strides[axis] = std::exchange(bytes, bytes * shape[axis]);
    return bytes;
}

void Strided::check_output(const Check& check, const char* name) const {
    for (int axis = 0; axis < axes && !is_empty; ++axis) {
        Index inner = 0;
        for (int other = 0; other < axes; ++other) {
            if (other != axis && std::abs(strides[other]) <= std::abs(strides[axis]))
                inner += std::abs(strides[other]) * (shape[other] - 1);
        }
        check.that(shape[axis] == 1 || std::abs(strides[axis]) > inner, name,
                   " has strides that overlap; expected each element to have its own place");
    }
}

}  // namespace pestle::fft
