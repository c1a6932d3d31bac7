#include "array.hpp"

#include <algorithm>
#include <memory>
#include <string_view>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "torch_bridge.hpp"

namespace pestle::python {
namespace {

/// What NumPy's array interface protocol puts in `__array_struct__`.
struct ArrayInterface {
    static constexpr int kNativeByteOrder = 0x200;

    int two;
    int axes;
    char kind;
    int item_size;
    int flags;
    const Py_intptr_t* shape;
    const Py_intptr_t* strides;
    void* data;
};

/// The references are never dropped, because the interpreter may be gone before static destructors.
struct NumPy {
    nb::handle array_type = nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
    nb::handle empty = nb::object(nb::module_::import_("numpy").attr("empty")).release();
    nb::handle interface_name = PyUnicode_InternFromString("__array_struct__");
    std::array<nb::handle, kDTypes> dtypes{};
    std::array<nb::handle, 2> complex_dtypes{
        nb::module_::import_("numpy").attr("dtype")("complex64").release(),
        nb::module_::import_("numpy").attr("dtype")("complex128").release()};
};

NumPy* numpy = nullptr;

std::optional<DType> numpy_dtype(nb::handle array, const ArrayInterface& interface) {
    const int size = interface.item_size;
    if (interface.kind == 'f' && size == 4) return DType::float32;
    if (interface.kind == 'f' && size == 8) return DType::float64;
    if (interface.kind == 'c' && size <= 16) return size == 8 ? DType::float32 : DType::float64;
    if (interface.kind == 'f' && size == 2) return DType::float16;
    if (interface.kind == 'u' && size == 1) return DType::uint8;
    if (interface.kind == 'i' && size == 1) return DType::int8;
    if (interface.kind == 'i' && size == 4) return DType::int32;
    if (interface.kind == 'i' && size == 8) return DType::int64;
    const nb::str name(nb::object(array.attr("dtype").attr("name")));
    for (const DType dtype : {DType::bfloat16, DType::float8_e4m3fn, DType::float8_e5m2}) {
        if (std::string_view(name.c_str()) == name_of(dtype)) return dtype;
    }
    return std::nullopt;
}

bool describe_numpy(nb::handle array, Geometry& geometry) {
    const auto capsule = nb::cast<nb::capsule>(nb::getattr(array, numpy->interface_name));
    const auto& interface = *static_cast<const ArrayInterface*>(capsule.data());
    const std::optional<DType> dtype = numpy_dtype(array, interface);
    if (!dtype || (interface.flags & ArrayInterface::kNativeByteOrder) == 0) return false;
    geometry.data = interface.data;
    geometry.dtype = *dtype;
    geometry.is_complex = interface.kind == 'c';
    geometry.axes = interface.axes;
    for (std::size_t axis = 0; axis < static_cast<std::size_t>(interface.axes); ++axis) {
        if (interface.strides[axis] % interface.item_size != 0) return false;
        geometry.shape[axis] = interface.shape[axis];
        geometry.strides[axis] = interface.strides[axis] / interface.item_size;
    }
    return true;
}

nb::object make_numpy(std::span<const Index> shape, DType dtype) {
    nb::handle& type = numpy->dtypes.at(static_cast<std::size_t>(dtype));
    if (!type.is_valid()) type = helper("numpy_dtype")(name_of(dtype)).release();
    return numpy->empty(as_tuple(shape), type);
}

/// A large tensor often comes fresh from the system, and its page faults can cost as much as the
/// product that fills it. NumPy gives the same advice for its own arrays.
void advise_huge_pages([[maybe_unused]] const Geometry& dense) {
#ifdef MADV_HUGEPAGE
    constexpr std::size_t kHugePage = std::size_t{2} << 20;
    if (dense.axes == 0) return;
    auto bytes =
        static_cast<std::size_t>(dense.shape[0] * dense.strides[0] * pestle::size_of(dense.dtype) *
                                 (dense.is_complex ? 2 : 1));
    void* first = dense.data;
    if (bytes >= 2 * kHugePage && std::align(kHugePage, kHugePage, first, bytes) != nullptr) {
        madvise(first, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
    }
#endif
}

struct Axis {
    Index size = 1;
    Index stride = 1;
};

/// The axes from `begin` to `end` as one, if their strides allow it.
std::optional<Axis> merge(const Geometry& geometry, int begin, int end) {
    Axis merged;
    for (int axis = end - 1; axis >= begin; --axis) {
        const Index size = geometry.shape.data()[axis];
        const Index stride = geometry.strides.data()[axis];
        if (size == 1) continue;
        if (merged.size == 1) merged.stride = stride;
        if (merged.size * size != 0 && stride != merged.size * merged.stride) return std::nullopt;
        merged.size *= size;
    }
    return merged;
}

}  // namespace

void start_arrays() {
    static NumPy instance;
    numpy = &instance;
}

nb::object helper(const char* name) {
    return nb::module_::import_("pestle._arrays").attr(name);
}

nb::object as_tuple(std::span<const Index> sizes) {
    nb::object tuple = nb::steal(PyTuple_New(static_cast<Py_ssize_t>(sizes.size())));
    if (!tuple.is_valid()) nb::raise_python_error();
    Py_ssize_t position = 0;
    for (const Index size : sizes)
        PyTuple_SetItem(tuple.ptr(), position++, nb::cast(size).release().ptr());
    return tuple;
}

Shape::Shape(std::initializer_list<std::span<const Index>> parts) {
    for (const std::span<const Index> part : parts) {
        if (axes_ + part.size() > kMaxAxes)
            raise_value_error("the result has over {} axes", kMaxAxes);
        std::ranges::copy(part, sizes_.data() + axes_);
        axes_ += part.size();
    }
}

Array::Array(nb::handle object, const char* name, const char* converter, Reach reach)
    : object_(nb::borrow(object)), name_(name), reach_(reach) {
    if (!describe() || is_complex()) replace_with(converter);
}

Array Array::of_indices(nb::handle object, const char* name, Reach reach) {
    Array array(object, name, "indices", reach);
    if (!is_index(array.dtype())) array.replace_with("indices");
    return array;
}

std::optional<Array> Array::if_signal(nb::handle object, bool needs_complex, Reach reach) {
    Array array(object);
    array.reach_ = reach;
    if (array.describe() && (array.dtype() == DType::float32 || array.dtype() == DType::float64) &&
        (array.is_complex() ? !array.is_tensor_ || !is_conjugated(object) : !needs_complex))
        return array;
    return std::nullopt;
}

Array Array::of_signal(nb::handle object, bool needs_complex) {
    if (std::optional<Array> array = if_signal(object, needs_complex, Reach::any))
        return *std::move(array);
    nb::object converted = helper("signal")(object, needs_complex);
    const bool is_tensor = !converted.type().is(numpy->array_type);
    return {std::move(converted), is_tensor, "x", Reach::any, true};
}

Array Array::make_signal(std::span<const Index> shape, DType dtype, bool is_complex) const {
    const bool is_alike = dtype == geometry_.dtype && is_complex == geometry_.is_complex;
    Array array(is_tensor_   ? make_tensor(object_, shape,
                                         is_alike ? std::nullopt : std::optional(dtype), is_complex)
                : is_complex ? numpy->empty(as_tuple(shape),
                                            numpy->complex_dtypes[dtype == DType::float64 ? 1 : 0])
                             : make_numpy(shape, dtype),
                is_tensor_, "the result", reach_, is_complex);
    if (is_tensor_ && !is_on_gpu()) advise_huge_pages(array.geometry_);
    return array;
}

Array::Array(nb::object object, bool is_tensor, const char* name, Reach reach, bool may_be_complex)
    : object_(std::move(object)), name_(name), is_tensor_(is_tensor), reach_(reach) {
    if (!(is_tensor ? describe_tensor(object_, geometry_, reach)
                    : describe_numpy(object_, geometry_)) ||
        (is_complex() && !may_be_complex)) {
        helper("refuse")(object_, name);
    }
}

bool Array::describe() {
    is_tensor_ = !object_.type().is(numpy->array_type);
    if (!is_tensor_) return describe_numpy(object_, geometry_);
    return is_plain_tensor(object_) && describe_tensor(object_, geometry_, reach_);
}

void Array::replace_with(const char* converter) {
    nb::object converted = helper(converter)(object_, name_);
    const bool is_tensor = !converted.type().is(numpy->array_type);
    *this = Array(std::move(converted), is_tensor, name_, reach_);
}

Array Array::make_plain(std::span<const Index> shape, DType dtype) {
    return {make_numpy(shape, dtype), false, "the result", Reach::host};
}

Array Array::make(std::span<const Index> shape, DType dtype) const {
    return make_signal(shape, dtype, false);
}

Array Array::beside(nb::handle object, const char* name) const {
    Array array(object, name, reach());
    array.expect_device(device());
    return array;
}

nb::object Array::fetch(nb::handle object, bool takes_type) const {
    return is_on_gpu() && !object.is_none() ? helper("fetch")(object, object_, takes_type)
                                            : nb::borrow(object);
}

void Array::expect_device(int device) const {
    const auto text = [](int own) {
        return own < 0 ? nb::str("the CPU") : nb::str("cuda:{}").format(own);
    };
    if (geometry_.device != device)
        raise_value_error("{} is on {}; expected it on {}, with the rest", name_,
                          text(geometry_.device), text(device));
}

Executor* Array::executor() const {
    return is_tensor_ ? &torch_executor() : nullptr;
}

Matrix Array::matrix(int column_axes) {
    const int split = std::max(axes() - column_axes, 0);
    for (;; replace_with("dense")) {
        const std::optional<Axis> rows = merge(geometry_, 0, split);
        const std::optional<Axis> columns = merge(geometry_, split, axes());
        if (!rows || !columns ||
            (is_on_gpu() && columns->stride != 1 && rows->size * columns->size > 0))
            continue;
        return {geometry_.data,
                dtype(),
                rows->size,
                columns->size,
                rows->size == 1 ? columns->size : rows->stride,
                columns->stride};
    }
}

Matrix Array::rows(int row_axes) {
    if (axes() < row_axes)
        raise_value_error("{} has shape {}; expected at least {} axes", name_, as_tuple(shape()),
                          row_axes);
    return matrix(axes() - row_axes);
}

Matrix Array::dense_rows() {
    if (const Matrix view = matrix(); view.col_stride == 1) return view;
    replace_with("dense");
    return matrix();
}

Indices Array::indices() {
    const Matrix row = matrix(kMaxAxes);
    if (row.col_stride != 1 && row.cols > 0) replace_with("dense");
    return {geometry_.data, dtype(), row.cols};
}

Indices Array::flat_indices() {
    if (axes() != 1)
        raise_value_error("{} has shape {}; expected one axis", name_, as_tuple(shape()));
    return indices();
}

Matrix Array::first_of_stack(Index& stride) const {
    if (axes() != 2 && axes() != 3) raise_value_error("{} has {} axes; expected 2", name_, axes());
    const auto last = static_cast<std::size_t>(axes() - 1);
    stride = axes() == 3 ? geometry_.strides[0] : 0;
    return {geometry_.data,
            dtype(),
            geometry_.shape[last - 1],
            geometry_.shape[last],
            geometry_.strides[last - 1],
            geometry_.strides[last]};
}

Matrix Array::flat() {
    const Index count = matrix(kMaxAxes).cols;
    return {dense(dtype(), count), dtype(), 1, count};
}

void* Array::dense(DType dtype, Index count) {
    const Matrix row = matrix(kMaxAxes);
    if (row.dtype != dtype || row.cols != count) {
        raise_value_error("{} has {} values of type {}; expected {} of type {}", name_, row.cols,
                          name_of(row.dtype), count, name_of(dtype));
    }
    const auto misalignment = reinterpret_cast<std::intptr_t>(row.data) % pestle::size_of(dtype);
    if (row.col_stride != 1 || misalignment != 0) replace_with("dense");
    return geometry_.data;
}

}  // namespace pestle::python
