// Element types and the non-owning views that every operation takes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "pestle/export.h"

namespace pestle {

enum class DType : std::uint8_t {
    float32,
    float64,
    float16,
    bfloat16,
    float8_e4m3fn,  ///< OCP E4M3: largest value 448, no infinity.
    float8_e5m2,    ///< OCP E5M2: largest value 57344.
    uint8,
    int8,
    int32,
    int64,
};

PESTLE_EXPORT const char* name_of(DType dtype) noexcept;

constexpr bool is_float(DType dtype) noexcept {
    return dtype <= DType::float8_e5m2;
}

/// Whether `dtype` is one of the two 8-bit integer types that hold quantized values.
constexpr bool is_code(DType dtype) noexcept {
    return dtype == DType::uint8 || dtype == DType::int8;
}

/// Whether `dtype` is one of the two types that hold ids, offsets and lengths.
constexpr bool is_index(DType dtype) noexcept {
    return dtype == DType::int32 || dtype == DType::int64;
}

constexpr std::int64_t size_of(DType dtype) noexcept {
    switch (dtype) {
        case DType::float64:
        case DType::int64: return 8;
        case DType::float32:
        case DType::int32: return 4;
        case DType::float16:
        case DType::bfloat16: return 2;
        default: return 1;
    }
}

template <class T>
constexpr DType dtype_of() noexcept {
    using U = std::remove_cv_t<T>;
    if constexpr (std::is_same_v<U, float>) {
        return DType::float32;
    } else if constexpr (std::is_same_v<U, double>) {
        return DType::float64;
    } else if constexpr (std::is_same_v<U, std::uint8_t>) {
        return DType::uint8;
    } else if constexpr (std::is_same_v<U, std::int8_t>) {
        return DType::int8;
    } else {
        static_assert(std::is_integral_v<U> && std::is_signed_v<U> && sizeof(U) >= 4,
                      "name the DType of this element type");
        return sizeof(U) == 4 ? DType::int32 : DType::int64;
    }
}

/// A matrix in the caller's memory. Strides count elements and may be negative, or zero in an
/// input. `data` needs no alignment.
template <class Void>
struct MatrixView {
    Void* data = nullptr;
    DType dtype = DType::float32;
    std::int64_t rows = 0;
    std::int64_t cols = 0;
    std::int64_t row_stride = 0;
    std::int64_t col_stride = 1;

    constexpr MatrixView() = default;

    constexpr MatrixView(Void* first, DType type, std::int64_t height, std::int64_t width,
                         std::int64_t row_step, std::int64_t col_step = 1)
        : data(first),
          dtype(type),
          rows(height),
          cols(width),
          row_stride(row_step),
          col_stride(col_step) {}

    /// A dense row-major matrix.
    constexpr MatrixView(Void* first, DType type, std::int64_t height, std::int64_t width)
        : MatrixView(first, type, height, width, width) {}

    /// A dense row-major matrix of a built-in type.
    template <class T>
    constexpr MatrixView(T* first, std::int64_t height, std::int64_t width)
        : MatrixView(first, dtype_of<T>(), height, width) {}

    /// A writable view converts to a read-only one.
    template <class Other, class = std::enable_if_t<std::is_convertible_v<Other*, Void*>>>
    constexpr MatrixView(const MatrixView<Other>& other)
        : MatrixView(other.data, other.dtype, other.rows, other.cols, other.row_stride,
                     other.col_stride) {}

    [[nodiscard]] constexpr bool empty() const noexcept { return rows == 0 || cols == 0; }

    [[nodiscard]] constexpr MatrixView transposed() const noexcept {
        return {data, dtype, cols, rows, col_stride, row_stride};
    }

    /// The address of one element.
    [[nodiscard]] auto* at(std::int64_t row, std::int64_t col) const noexcept {
        using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
        return static_cast<Byte*>(data) + (row * row_stride + col * col_stride) * size_of(dtype);
    }

    /// The `height` x `width` part that starts at (`row`, `col`).
    [[nodiscard]] MatrixView block(std::int64_t row, std::int64_t col, std::int64_t height,
                                   std::int64_t width) const noexcept {
        return {at(row, col), dtype, height, width, row_stride, col_stride};
    }
};

using Matrix = MatrixView<void>;
using ConstMatrix = MatrixView<const void>;

/// Consecutive int32 or int64 values in the caller's memory: ids, offsets or lengths. `data` needs
/// no alignment.
template <class Void>
struct IndexView {
    Void* data = nullptr;
    DType dtype = DType::int64;
    std::int64_t size = 0;

    constexpr IndexView() = default;

    constexpr IndexView(Void* first, DType type, std::int64_t count)
        : data(first), dtype(type), size(count) {}

    template <class T>
    constexpr IndexView(T* first, std::int64_t count) : IndexView(first, dtype_of<T>(), count) {}

    /// All of a std::vector, std::array or std::span.
    template <class Range, class = decltype(std::declval<Range&>().size())>
    constexpr IndexView(Range& range)
        : IndexView(range.data(), static_cast<std::int64_t>(range.size())) {}

    /// A writable view converts to a read-only one.
    template <class Other, class = std::enable_if_t<std::is_convertible_v<Other*, Void*>>>
    constexpr IndexView(const IndexView<Other>& other)
        : IndexView(other.data, other.dtype, other.size) {}

    /// The values as a matrix of one row.
    [[nodiscard]] constexpr MatrixView<Void> row() const noexcept { return {data, dtype, 1, size}; }

    [[nodiscard]] std::int64_t operator[](std::int64_t position) const noexcept {
        const auto read = [&](auto value) {
            std::memcpy(&value, row().at(0, position), sizeof value);
            return std::int64_t{value};
        };
        return dtype == DType::int32 ? read(std::int32_t{}) : read(std::int64_t{});
    }

    /// The `count` values from `first` on.
    [[nodiscard]] IndexView part(std::int64_t first, std::int64_t count) const noexcept {
        return {row().at(0, first), dtype, count};
    }
};

using Indices = IndexView<void>;
using ConstIndices = IndexView<const void>;

}  // namespace pestle
