// NumPy arrays and PyTorch tensors, read in place and made without linking either library.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "pestle/pestle.hpp"

namespace pestle::python {

namespace nb = nanobind;
using Index = std::int64_t;

inline constexpr int kMaxAxes = 64;

inline constexpr int kDTypes = static_cast<int>(DType::int32) + 1;

/// Finds NumPy, while the extension is being imported.
void start_arrays();

nb::object as_tuple(std::span<const Index> sizes);

/// An attribute of pestle._arrays, which does in Python whatever is rare.
nb::object helper(const char* name);

template <class... Arguments>
[[noreturn]] void raise_value_error(const char* format, Arguments&&... arguments) {
    throw nb::value_error(nb::str(format).format(std::forward<Arguments>(arguments)...).c_str());
}

/// Where an array's elements are. Strides count elements.
struct Geometry {
    void* data;
    DType dtype;
    int axes;
    std::array<Index, kMaxAxes> shape;
    std::array<Index, kMaxAxes> strides;
};

class Array {
public:
    /// Views `object`, or a copy if it is not a plain array or tensor. `name` is for messages.
    Array(nb::handle object, const char* name);

    /// Views a tensor that the caller knows to be plain.
    static Array of_tensor(nb::handle tensor, const char* name) {
        return {nb::borrow(tensor), true, name};
    }

    /// A new dense array of the same kind as this one.
    [[nodiscard]] Array make(std::span<const Index> shape, DType dtype) const;

    [[nodiscard]] const nb::object& object() const { return object_; }
    [[nodiscard]] bool is_tensor() const { return is_tensor_; }
    [[nodiscard]] DType dtype() const { return geometry_.dtype; }
    [[nodiscard]] int axes() const { return geometry_.axes; }
    [[nodiscard]] std::span<const Index> shape() const {
        return {geometry_.shape.data(), static_cast<std::size_t>(geometry_.axes)};
    }

    /// PyTorch's threads for a tensor, and Pestle's own otherwise.
    [[nodiscard]] Executor* executor() const;

    /// The last `column_axes` axes as columns, and the others as rows. Makes this a dense copy if
    /// its strides do not allow that.
    Matrix matrix(int column_axes = 1);

    /// One matrix of a stack that has two or three axes, and the stride between the matrices.
    [[nodiscard]] Matrix first_of_stack(Index& stride) const;

    /// The elements of an array that must hold `count` of type T.
    template <class T>
    T* elements(Index count) {
        return static_cast<T*>(dense(dtype_of<T>(), count));
    }

private:
    Array(nb::object object, bool is_tensor, const char* name);

    bool describe();
    void replace_with(const char* converter);
    void* dense(DType dtype, Index count);

    nb::object object_;
    const char* name_;
    bool is_tensor_ = false;
    Geometry geometry_;
};

/// An argument that may be None.
class OptionalArray : public std::optional<Array> {
public:
    OptionalArray(nb::handle object, const char* name) {
        if (!object.is_none()) emplace(object, name);
    }

    ConstMatrix matrix() { return has_value() ? ConstMatrix(value().matrix()) : ConstMatrix(); }

    template <class T>
    const T* elements(Index count) {
        return has_value() ? value().elements<T>(count) : nullptr;
    }
};

/// Calls `body`, and lets other Python threads run meanwhile unless `operations` are so few that
/// getting the interpreter back could take longer.
template <class Body>
decltype(auto) compute(double operations, const Body& body) {
    constexpr double kFewOperations = 1e5;
    std::optional<nb::gil_scoped_release> release;
    if (operations > kFewOperations) release.emplace();
    return body();
}

inline double size_of(const ConstMatrix& matrix) {
    return static_cast<double>(matrix.rows) * static_cast<double>(matrix.cols);
}

void bind_linear(nb::module_& module);
void bind_quantize(nb::module_& module);

}  // namespace pestle::python
