// NumPy arrays and PyTorch tensors, read in place and made without linking either library.
#pragma once

#include <nanobind/nanobind.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "pestle/pestle.hpp"

namespace pestle::python {

namespace nb = nanobind;
using Index = std::int64_t;

inline constexpr int kMaxAxes = 64;

inline constexpr int kDTypes = static_cast<int>(DType::int64) + 1;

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
    bool is_complex;  ///< `dtype` is then that of each part.
    int device = -1;  ///< The number of a GPU, or -1 for the host.
    int axes;
    std::array<Index, kMaxAxes> shape;
    std::array<Index, kMaxAxes> strides;
};

/// The sizes of a new array, made of those of others.
class Shape {
public:
    Shape(std::initializer_list<std::span<const Index>> parts);

    operator std::span<const Index>() const { return {sizes_.data(), axes_}; }

private:
    std::array<Index, kMaxAxes> sizes_;
    std::size_t axes_ = 0;
};

/// Where an operation can take its arrays from.
enum class Reach : std::uint8_t { host, any };

class Array {
public:
    /// Views `object`, or a copy if it is not a plain array or tensor. `name` is for messages.
    Array(nb::handle object, const char* name, Reach reach = Reach::host)
        : Array(object, name, "plain", reach) {}

    /// Views a tensor that the caller knows to be plain.
    static Array of_tensor(nb::handle tensor, const char* name, Reach reach = Reach::host) {
        return {nb::borrow(tensor), true, name, reach};
    }

    /// Views consecutive int32 or int64 values, or a copy if `object` has other integers.
    static Array of_indices(nb::handle object, const char* name, Reach reach = Reach::host);

    /// Views real or complex numbers on any device in float32 or float64, or a copy in the nearest
    /// of those.
    static Array of_signal(nb::handle object, bool needs_complex);

    /// The same where it takes no copy.
    static std::optional<Array> if_signal(nb::handle object, bool needs_complex, Reach reach);

    /// A new NumPy array, which is quicker to make and to read than a tensor.
    static Array make_plain(std::span<const Index> shape, DType dtype);

    /// Views an argument that has to be on this one's device.
    [[nodiscard]] Array beside(nb::handle object, const char* name) const;

    /// If this is on a GPU, `object` as a tensor there, perhaps of this one's type. Otherwise, or
    /// for None, `object`.
    [[nodiscard]] nb::object fetch(nb::handle object, bool takes_type = false) const;

    /// A new dense array of the same kind as this one.
    [[nodiscard]] Array make(std::span<const Index> shape, DType dtype) const;

    [[nodiscard]] Array make_signal(std::span<const Index> shape, DType dtype,
                                    bool is_complex) const;

    [[nodiscard]] Array make_flat(Index size, DType dtype) const { return make({&size, 1}, dtype); }

    [[nodiscard]] const nb::object& object() const { return object_; }
    [[nodiscard]] bool is_tensor() const { return is_tensor_; }
    [[nodiscard]] int device() const { return geometry_.device; }
    [[nodiscard]] bool is_on_gpu() const { return device() >= 0; }
    /// That of the other arguments of a call.
    [[nodiscard]] Reach reach() const { return is_on_gpu() ? Reach::any : Reach::host; }
    /// Raises unless this is on `device`.
    void expect_device(int device) const;
    [[nodiscard]] DType dtype() const { return geometry_.dtype; }
    [[nodiscard]] bool is_complex() const { return geometry_.is_complex; }
    [[nodiscard]] int axes() const { return geometry_.axes; }
    [[nodiscard]] std::span<const Index> shape() const {
        return {geometry_.shape.data(), static_cast<std::size_t>(geometry_.axes)};
    }

    /// The shape with another size for the last axis, or for the first.
    [[nodiscard]] Shape with_columns(Index size) const {
        return {shape().first(shape().size() - (axes() > 0 ? 1 : 0)), {&size, 1}};
    }
    [[nodiscard]] Shape with_rows(Index size) const { return {{&size, 1}, shape().subspan(1)}; }

    /// PyTorch's threads for a tensor, and Pestle's own otherwise.
    [[nodiscard]] Executor* executor() const;

    [[nodiscard]] fft::Tensor tensor() const {
        return {geometry_.data, dtype(), is_complex(),
                fft::Integers(geometry_.shape.data(), axes()),
                fft::Integers(geometry_.strides.data(), axes())};
    }

    /// The last `column_axes` axes as columns, and the others as rows. Makes this a dense copy if
    /// its strides do not allow that.
    Matrix matrix(int column_axes = 1);

    /// The first `row_axes` axes, which have to exist, as rows.
    Matrix rows(int row_axes = 1);

    /// The same with consecutive columns, as every matrix on a GPU has.
    Matrix dense_rows();

    /// All the elements as one dense, aligned row. Makes this a copy if need be.
    Matrix flat();

    /// All the elements, in order. Makes this a dense copy if need be.
    Indices indices();

    /// The same for an array that has to have one axis.
    Indices flat_indices();

    /// One matrix of a stack that has two or three axes, and the stride between the matrices.
    [[nodiscard]] Matrix first_of_stack(Index& stride) const;

    /// The elements of an array that must hold `count` of type T.
    template <class T>
    T* elements(Index count) {
        return static_cast<T*>(dense(dtype_of<T>(), count));
    }

private:
    Array(nb::object object, bool is_tensor, const char* name, Reach reach,
          bool may_be_complex = false);
    explicit Array(nb::handle object) : object_(nb::borrow(object)), name_("x") {}

    Array(nb::handle object, const char* name, const char* converter, Reach reach);

    bool describe();
    void replace_with(const char* converter);
    void* dense(DType dtype, Index count);

    nb::object object_;
    const char* name_;
    bool is_tensor_ = false;
    Reach reach_ = Reach::host;
    Geometry geometry_;
};

/// An argument that may be None.
class OptionalArray : public std::optional<Array> {
public:
    OptionalArray(nb::handle object, const char* name, Reach reach = Reach::host) {
        if (!object.is_none()) emplace(object, name, reach);
    }

    OptionalArray(nb::handle object, const char* name, const Array& neighbour) {
        if (!object.is_none()) emplace(neighbour.beside(object, name));
    }

    ConstMatrix matrix() { return has_value() ? ConstMatrix(value().matrix()) : ConstMatrix(); }

    template <class T>
    const T* elements(Index count) {
        return has_value() ? value().elements<T>(count) : nullptr;
    }
};

/// Indices that may be None.
class OptionalIndices {
public:
    OptionalIndices(nb::handle object, const char* name, Reach reach = Reach::host) {
        if (!object.is_none())
            view_ = array_.emplace(Array::of_indices(object, name, reach)).indices();
    }

    operator ConstIndices() const { return view_; }

private:
    std::optional<Array> array_;
    ConstIndices view_;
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

/// The number of rows that offsets claim. An operation goes on to refuse them if they are bad.
inline Index last_offset(ConstIndices offsets) {
    return offsets.size > 0 ? std::max<Index>(offsets[offsets.size - 1], 0) : 0;
}

void bind_conv(nb::module_& module);
void bind_cuda(nb::module_& module);
void bind_cuda_linear(nb::module_& module);
void bind_cuda_op(nb::module_& module);
void bind_embedding(nb::module_& module);
void bind_fft(nb::module_& module);
void bind_jagged(nb::module_& module);
void bind_jagged_indices(nb::module_& module);
void bind_linear(nb::module_& module);
void bind_op(nb::module_& module);
void bind_quantize(nb::module_& module);
void bind_recurrent(nb::module_& module);
void bind_training(nb::module_& module);
void bind_transformer(nb::module_& module);

}  // namespace pestle::python
