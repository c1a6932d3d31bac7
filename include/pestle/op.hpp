// Writing an operator for pestle.compile_op. It links nothing.
//
//     PESTLE_OP(forward) {
//         const auto x = call.input<float>(0);
//         const auto y = call.output<float>(0);
//         for (std::int64_t i = 0; i < x.size; ++i) y[i] = 2 * x[i];
//     }
#pragma once

#include <cstdint>
#include <cstdio>
#include <exception>

#include "pestle/array.hpp"
#include "pestle/op.h"

namespace pestle::op {

template <class T>
struct Array {
    T* data;
    const std::int64_t* shape;
    std::int64_t size;
    int axes;

    T& operator[](std::int64_t position) const { return data[position]; }
};

class Call {
public:
    explicit Call(const pestle_op_call& raw) : raw_(raw) {}

    /// For any number of arguments, or types that C++ lacks.
    [[nodiscard]] const pestle_op_call& raw() const { return raw_; }

    /// These two fail unless the array exists, has type T and, if given, so many axes.
    template <class T>
    [[nodiscard]] Array<const T> input(std::int64_t number, int axes = -1) const {
        return view<const T>("input", raw_.inputs, raw_.input_count, number, axes);
    }
    template <class T>
    [[nodiscard]] Array<T> output(std::int64_t number, int axes = -1) const {
        return view<T>("output", raw_.outputs, raw_.output_count, number, axes);
    }

    /// Ends the call with a ValueError unless `condition` holds. So does any exception.
    void require(bool condition, const char* message) const {
        if (condition) return;
        raw_.fail(&raw_, message);
        throw Reported();
    }

    /// Calls `body(begin, end)` on ranges that cover 0 to `count`. An element takes about
    /// `ns_each`.
    template <class Body>
    void parallel_for(std::int64_t count, double ns_each, const Body& body) const {
        auto guarded = [&](std::int64_t begin, std::int64_t end) {
            guard([&] { body(begin, end); });
        };
        const auto run = [](void* context, std::int64_t begin, std::int64_t end) {
            (*static_cast<decltype(guarded)*>(context))(begin, end);
        };
        raw_.parallel_for(&raw_, count, ns_each, run, &guarded);
    }

    template <class Body>
    void guard(const Body& body) const noexcept {
        try {
            body();
        } catch (const std::exception& error) {
            raw_.fail(&raw_, error.what());
        } catch (...) {
            raw_.fail(&raw_, "the operator threw");  // Only the first message counts.
        }
    }

private:
    struct Reported : std::exception {};

    template <class T>
    Array<T> view(const char* kind, const pestle_op_array* arrays, std::int64_t count,
                  std::int64_t number, int axes) const {
        const auto expect = [&](bool condition, const char* problem) {
            if (condition) return;
            char message[96];
            std::snprintf(message, sizeof message, "%s %d %s", kind, static_cast<int>(number),
                          problem);
            require(false, message);
        };
        expect(number >= 0 && number < count, "is missing");
        const pestle_op_array& array = arrays[number];
        expect(array.dtype == static_cast<int>(dtype_of<T>()),
               "has another type than the operator expects");
        expect(axes < 0 || axes == array.axes,
               "has another number of axes than the operator expects");
        return {static_cast<T*>(array.data), array.shape, array.size, array.axes};
    }

    const pestle_op_call& raw_;
};

}  // namespace pestle::op

#ifdef _WIN32
#define PESTLE_OP_EXPORT extern "C" __declspec(dllexport)
#else
#define PESTLE_OP_EXPORT extern "C"
#endif

/// Starts the definition of `forward` or `backward`, whose argument is `call`.
#define PESTLE_OP(name)                                                 \
    static void pestle_op_body_##name(const pestle::op::Call& call);    \
    PESTLE_OP_EXPORT void pestle_op_##name(const pestle_op_call* raw) { \
        const pestle::op::Call call(*raw);                              \
        call.guard([&] { pestle_op_body_##name(call); });               \
    }                                                                   \
    static void pestle_op_body_##name([[maybe_unused]] const pestle::op::Call& call)
