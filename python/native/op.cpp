// Calling an operator that pestle.compile_op has built.
#include "pestle/op.h"

#include <nanobind/stl/vector.h>

#include <deque>
#include <mutex>
#include <string>
#include <vector>

#include "array.hpp"
#include "runtime/parallel.hpp"

namespace pestle::python {
namespace {

struct Host : pestle_op_call {
    Executor* executor;
    mutable std::once_flag failed;
    mutable std::optional<std::string> error;
};

void parallel_for(const pestle_op_call* call, Index count, double ns_each, pestle_op_range body,
                  void* context) {
    constexpr Index kTasksPerWorker = 4;
    if (count <= 0) return;
    const Team team(static_cast<const Host*>(call)->executor,
                    ns_each > 0 ? ns_each * static_cast<double>(count) : 0);
    const Index length = team.size() == 1 ? count : ceil_div(count, kTasksPerWorker * team.size());
    team.for_each(ceil_div(count, length), [&](Index task, int /*worker*/) {
        body(context, task * length, lesser((task + 1) * length, count));
    });
}

void fail(const pestle_op_call* call, const char* message) {
    const auto& host = *static_cast<const Host*>(call);
    std::call_once(host.failed, [&] { host.error = message; });
}

pestle_op_array describe(Array& array) {
    const Matrix all = array.flat();
    return {all.data, array.shape().data(), all.cols, array.axes(),
            static_cast<std::int32_t>(array.dtype())};
}

/// `wanted` has a (shape, dtype) for each output. They are of the kind of the input `like`.
nb::list call_op(std::uintptr_t address, const nb::tuple& arguments, std::size_t like,
                 const nb::list& wanted) {
    std::deque<Array> arrays;
    std::vector<pestle_op_array> described;
    for (const nb::handle argument : arguments)
        described.push_back(describe(arrays.emplace_back(argument, "an input")));
    nb::list results;
    for (const nb::handle output : wanted) {
        Array& array = arrays.emplace_back(arrays.at(like).make(
            nb::cast<std::vector<Index>>(output[0]), static_cast<DType>(nb::cast<int>(output[1]))));
        const pestle_op_array& own = described.emplace_back(describe(array));
        std::fill_n(static_cast<std::byte*>(own.data), own.size * size_of(array.dtype()),
                    std::byte{0});
        results.append(array.object());
    }

    const auto inputs = static_cast<Index>(arguments.size());
    const Host host{{described.data(), inputs, described.data() + inputs,
                     std::ssize(described) - inputs, parallel_for, fail},
                    arrays.at(like).executor()};
    {
        const nb::gil_scoped_release release;
        // NOLINTNEXTLINE(performance-no-int-to-ptr): ctypes gives the function as a number.
        reinterpret_cast<void (*)(const pestle_op_call*)>(address)(&host);
    }
    if (host.error) throw nb::value_error(host.error->c_str());
    return results;
}

}  // namespace

void bind_op(nb::module_& module) {
    module.def("call_op", call_op);
}

}  // namespace pestle::python
