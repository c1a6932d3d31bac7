// What every function of the C interface needs: its arguments as C++ ones, and errors as statuses.
#pragma once

#include <algorithm>
#include <exception>
#include <iterator>
#include <new>
#include <stdexcept>
#include <vector>

#include "pestle/pestle.h"
#include "pestle/pestle.hpp"
#include "runtime/checks.hpp"

struct pestle_linear : pestle::Linear {};

namespace pestle::c {

/// Keeps `message` for pestle_last_error, and returns `status`.
pestle_status report(pestle_status status, const char* message) noexcept;

template <class Body>
pestle_status guard(const Body& body) noexcept {
    try {
        body();
        return PESTLE_OK;
    } catch (const std::invalid_argument& error) {
        return report(PESTLE_INVALID_ARGUMENT, error.what());
    } catch (const std::bad_alloc&) {
        return report(PESTLE_OUT_OF_MEMORY, "out of memory");
    } catch (const std::exception& error) {
        return report(PESTLE_INTERNAL_ERROR, error.what());
    } catch (...) {
        return report(PESTLE_INTERNAL_ERROR, "the host's executor threw");
    }
}

template <class T>
T& required(const char* operation, const char* name, T* pointer) {
    if (pointer == nullptr) fail(operation, name, " is NULL; expected an address");
    return *pointer;
}

/// Values that do not fit become one that the C++ interface refuses as unknown.
template <class Enum>
constexpr Enum as_enum(std::int32_t value) {
    return static_cast<Enum>(value >= 0 && value < UINT8_MAX ? value : UINT8_MAX);
}

inline Matrix as_matrix(const pestle_matrix& matrix) {
    return {const_cast<void*>(matrix.data),
            as_enum<DType>(matrix.dtype),
            matrix.rows,
            matrix.cols,
            matrix.row_stride,
            matrix.col_stride};
}

inline Indices as_indices(const pestle_indices& indices) {
    const bool is_zeroed = indices.size == 0 && indices.dtype == 0;
    return {const_cast<void*>(indices.data),
            is_zeroed ? DType::int64 : as_enum<DType>(indices.dtype), indices.size};
}

inline cuda::Stream as_stream(const pestle_stream* stream) {
    return stream != nullptr ? cuda::Stream{stream->handle, stream->device} : cuda::Stream{};
}

/// The results of `convert` on an array of `count` structs.
template <class To, class From, class Convert>
std::vector<To> convert_all(const char* operation, const char* name, const From* first,
                            std::int64_t count, const Convert& convert) {
    Check(operation).that(count >= 0 && count <= INT32_MAX && (first != nullptr || count == 0),
                          name, " is NULL or has ", count, " elements; expected an array");
    std::vector<To> all;
    all.reserve(static_cast<std::size_t>(count));
    std::transform(first, first + count, std::back_inserter(all), convert);
    return all;
}

/// Sets `*object` to a new T made from the result of `make`, or to null on failure.
template <class T, class Make>
pestle_status create(const char* operation, const char* name, T** object, const Make& make) {
    return guard([&] {
        T*& result = required(operation, name, object);
        result = nullptr;
        result = new T{make()};
    });
}

class HostExecutor final : public Executor {
public:
    explicit HostExecutor(const pestle_executor* host) : host_(host) {
        if (host != nullptr && host->run == nullptr)
            fail("pestle_executor", "run is NULL; expected a function");
    }

    /// Null for the default pool.
    Executor* get() { return host_ != nullptr ? this : nullptr; }

    [[nodiscard]] int concurrency() const override { return host_->concurrency; }
    [[nodiscard]] double overhead_ns() const override {
        return host_->overhead_ns > 0 ? host_->overhead_ns : 0;
    }
    void run(int workers, Work work, void* context) override {
        host_->run(host_->context, workers, work, context);
    }

private:
    const pestle_executor* host_;
};

}  // namespace pestle::c
