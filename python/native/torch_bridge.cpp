#include "torch_bridge.hpp"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdlib>
#include <vector>

namespace pestle::python {
namespace {

/// The start of DLPack's C exchange table, in version 1.
struct ExchangeApi {
    std::uint32_t major;
    std::uint32_t minor;
    const void* previous;
    void (*unused[3])();
    int (*view)(void* tensor, nb::dlpack::dltensor* out);
    int (*current_stream)(std::int32_t device_type, std::int32_t device, void** stream);
};

/// The references are never dropped, because the interpreter may be gone before static destructors.
struct Torch {
    using Range = void (*)(std::int64_t begin, std::int64_t end, void* context);

    nb::handle tensor_type, parameter_type, is_grad_enabled, forbid_backward;
    nb::handle new_empty, is_neg, is_conj, requires_grad, dtype_keyword;
    std::array<nb::handle, kDTypes> dtypes;
    std::array<nb::handle, 2> complex_dtypes;
    std::vector<nb::handle> interceptions;
    const ExchangeApi* exchange = nullptr;
    std::int32_t gpu_type = nb::device::cuda::value;
    std::int32_t (*parallel_for)(std::int64_t, std::int64_t, std::int64_t, Range, void*) = nullptr;
    std::int32_t (*get_num_threads)(std::uint32_t*) = nullptr;
} torch;

/// GNU OpenMP hangs in a forked child, which therefore uses Pestle's own pool.
std::atomic<bool> is_forked_child = false;

/// Pestle's default count does not limit PyTorch's threads: OpenMP may have pinned the calling
/// thread, which then appears to have one CPU.
std::atomic<bool> has_thread_limit = false;

class TorchExecutor final : public Executor {
public:
    [[nodiscard]] int concurrency() const override {
        std::uint32_t threads = 1;
        torch.get_num_threads(&threads);
        return std::min(static_cast<int>(threads),
                        has_thread_limit || is_forked_child ? num_threads() : INT_MAX);
    }

    [[nodiscard]] double overhead_ns() const override { return 1500; }

    void run(int workers, Work work, void* context) override {
        if (is_forked_child) return default_executor().run(workers, work, context);
        std::pair job{work, context};
        const auto range = [](std::int64_t begin, std::int64_t end, void* erased) {
            const auto [call, argument] = *static_cast<decltype(job)*>(erased);
            for (; begin < end; ++begin) call(argument, static_cast<int>(begin));
        };
        if (torch.parallel_for(0, workers, 1, range, &job) != 0)
            serial_executor().run(workers, work, context);
    }
};

bool is_true(const nb::object& value) {
    return !value.is_none() && !value.is(Py_False) && static_cast<bool>(nb::bool_(value));
}

std::optional<DType> dtype_from(nb::dlpack::dtype given) {
    using Code = nb::dlpack::dtype_code;
    constexpr std::array<Code, kDTypes> kCodes{
        Code::Float,       Code::Float, Code::Float, Code::Bfloat, Code::Float8_E4M3FN,
        Code::Float8_E5M2, Code::UInt,  Code::Int,   Code::Int,    Code::Int};
    for (std::size_t i = 0; i < kCodes.size(); ++i) {
        const auto dtype = static_cast<DType>(i);
        if (Code{given.code} == kCodes[i] && given.bits == 8 * pestle::size_of(dtype)) return dtype;
    }
    return std::nullopt;
}

void connect(nb::handle module, nb::handle forbid_backward, const nb::tuple& interceptions,
             const nb::capsule& exchange, std::uintptr_t parallel_for,
             std::uintptr_t get_num_threads) {
    const auto keep = [](nb::object object) { return object.release(); };
    torch.exchange = static_cast<const ExchangeApi*>(exchange.data());
    if (torch.exchange->major != 1 || torch.exchange->view == nullptr) {
        throw nb::import_error(
            "this PyTorch does not offer version 1 of DLPack's C exchange; upgrade Pestle");
    }
    // NOLINTBEGIN(performance-no-int-to-ptr): ctypes gives addresses as integers.
    torch.parallel_for = reinterpret_cast<decltype(torch.parallel_for)>(parallel_for);
    torch.get_num_threads = reinterpret_cast<decltype(torch.get_num_threads)>(get_num_threads);
    // NOLINTEND(performance-no-int-to-ptr)
    for (std::size_t i = 0; i < kDTypes; ++i)
        torch.dtypes[i] = keep(module.attr(name_of(static_cast<DType>(i))));
    torch.dtype_keyword = keep(nb::make_tuple(nb::steal(PyUnicode_InternFromString("dtype"))));
    torch.forbid_backward = forbid_backward.inc_ref();
    for (const nb::handle check : interceptions) torch.interceptions.push_back(check.inc_ref());
    torch.is_grad_enabled = keep(module.attr("is_grad_enabled"));
    torch.new_empty = keep(module.attr("Tensor").attr("new_empty"));
    torch.is_neg = keep(module.attr("Tensor").attr("is_neg"));
    torch.is_conj = keep(module.attr("Tensor").attr("is_conj"));
    torch.complex_dtypes = {keep(module.attr("complex64")), keep(module.attr("complex128"))};
    torch.requires_grad = PyUnicode_InternFromString("requires_grad");
    torch.parameter_type = keep(module.attr("nn").attr("Parameter"));
    torch.tensor_type = keep(module.attr("Tensor"));
}

}  // namespace

bool has_plain_type(nb::handle object) {
    return object.type().is(torch.tensor_type) || object.type().is(torch.parameter_type);
}

bool is_plain_tensor(nb::handle object) {
    return has_plain_type(object) &&
           std::ranges::none_of(torch.interceptions,
                                [](nb::handle check) { return is_true(check()); }) &&
           !is_true(torch.is_neg(object));
}

bool is_conjugated(nb::handle tensor) {
    return is_true(torch.is_conj(tensor));
}

bool needs_gradient(nb::handle tensor) {
    return is_true(nb::getattr(tensor, torch.requires_grad)) && is_true(torch.is_grad_enabled());
}

bool describe_tensor(nb::handle tensor, Geometry& geometry, Reach reach) {
    nb::dlpack::dltensor view;
    if (torch.exchange->view(tensor.ptr(), &view) != 0) {
        PyErr_Clear();
        return false;
    }
    geometry.is_complex =
        nb::dlpack::dtype_code{view.dtype.code} == nb::dlpack::dtype_code::Complex;
    if (geometry.is_complex)
        view.dtype = {std::uint8_t(nb::dlpack::dtype_code::Float),
                      std::uint8_t(view.dtype.bits / 2), 1};
    const std::optional<DType> dtype = dtype_from(view.dtype);
    const bool is_on_gpu = reach == Reach::any && view.device.device_type == torch.gpu_type;
    if (!dtype || (view.device.device_type != nb::device::cpu::value && !is_on_gpu) ||
        view.ndim > kMaxAxes)
        return false;
    geometry.device = is_on_gpu ? std::max(view.device.device_id, 0) : -1;
    geometry.data =
        view.data != nullptr ? static_cast<std::byte*>(view.data) + view.byte_offset : nullptr;
    geometry.dtype = *dtype;
    geometry.axes = view.ndim;
    std::copy_n(view.shape, view.ndim, geometry.shape.begin());
    std::copy_n(view.strides, view.ndim, geometry.strides.begin());
    return true;
}

void* current_stream(int device) {
    void* stream = nullptr;
    if (torch.exchange->current_stream(torch.gpu_type, device, &stream) != 0)
        nb::raise_python_error();
    return stream;
}

nb::object make_tensor(nb::handle like, std::span<const Index> shape, std::optional<DType> dtype,
                       bool is_complex) {
    // PyTorch parses separate sizes faster than a tuple of them.
    const nb::object sizes = as_tuple(shape);
    std::array<PyObject*, kMaxAxes + 2> arguments;
    std::size_t count = 0;
    arguments[count++] = like.ptr();
    for (const nb::handle size : nb::borrow<nb::tuple>(sizes)) arguments[count++] = size.ptr();
    if (shape.empty()) arguments[count++] = sizes.ptr();
    if (dtype) {
        const auto number = static_cast<std::size_t>(*dtype);
        arguments[count] =
            (is_complex ? torch.complex_dtypes.at(number) : torch.dtypes.at(number)).ptr();
    }
    PyObject* tensor = PyObject_Vectorcall(torch.new_empty.ptr(), arguments.data(), count,
                                           dtype ? torch.dtype_keyword.ptr() : nullptr);
    if (tensor == nullptr) nb::raise_python_error();
    return nb::steal(tensor);
}

nb::object without_backward(const Array& result, std::initializer_list<nb::handle> inputs) {
    nb::object guarded = result.object();
    if (!result.is_tensor() || !is_float(result.dtype()) || !is_true(torch.is_grad_enabled()))
        return guarded;
    for (const nb::handle input : inputs) {
        if (nb::isinstance(input, torch.tensor_type) &&
            is_true(nb::getattr(input, torch.requires_grad))) {
            guarded = torch.forbid_backward(guarded, input);
        }
    }
    return guarded;
}

Executor& torch_executor() {
    static TorchExecutor executor;
    return executor;
}

void limit_torch_threads() {
    has_thread_limit = true;
}

void bind_torch(nb::module_& module) {
    const char* limit = std::getenv("PESTLE_NUM_THREADS");
    has_thread_limit = limit != nullptr && *limit != '\0';
    module.def("connect_torch", connect);
    module.def("is_plain_tensor", is_plain_tensor, nb::arg().none());
    // For tests on a driver whose device memory is the host's.
    module.def("take_cpu_for_gpu", [](bool is_on) {
        torch.gpu_type = is_on ? nb::device::cpu::value : nb::device::cuda::value;
    });
    module.def("note_fork", [] { is_forked_child = true; });
}

}  // namespace pestle::python
