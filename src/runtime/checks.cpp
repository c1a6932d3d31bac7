#include "runtime/checks.hpp"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <cstdlib>
#include <string>
#include <utility>

namespace pestle {
namespace {

constexpr std::array kDTypeNames{"float32",     "float64", "float16", "bfloat16", "float8_e4m3fn",
                                 "float8_e5m2", "uint8",   "int8",    "int32",    "int64"};

/// The addresses that a non-empty matrix spans.
struct Extent {
    std::intptr_t begin;
    std::intptr_t end;
};

Extent extent_of(const ConstMatrix& matrix) {
    const Index size = size_of(matrix.dtype);
    const Index down = (matrix.rows - 1) * matrix.row_stride * size;
    const Index across = (matrix.cols - 1) * matrix.col_stride * size;
    const auto first = reinterpret_cast<std::intptr_t>(matrix.data);
    return {first + lesser(down, 0) + lesser(across, 0),
            first + greater(down, 0) + greater(across, 0) + size};
}

/// Whether two matrices are different column ranges of one wider array.
bool side_by_side(const ConstMatrix& a, const ConstMatrix& b) {
    const Index pitch = a.row_stride * size_of(a.dtype);
    if (pitch <= 0 || pitch != b.row_stride * size_of(b.dtype)) return false;
    const Extent row_a = extent_of(a.block(0, 0, 1, a.cols));
    const Extent row_b = extent_of(b.block(0, 0, 1, b.cols));
    const Index gap = ((row_b.begin - row_a.begin) % pitch + pitch) % pitch;
    return gap >= row_a.end - row_a.begin && gap + (row_b.end - row_b.begin) <= pitch;
}

}  // namespace

const char* name_of(DType dtype) noexcept {
    return dtype <= DType::int64 ? kDTypeNames[static_cast<std::size_t>(dtype)] : "unknown";
}

std::size_t find_name(const char* what, std::string_view name, std::span<const char* const> names) {
    const auto found = std::ranges::find(names, name);
    if (found != names.end()) return static_cast<std::size_t>(found - names.begin());
    std::string accepted;
    for (const char* known : names) accepted.append(accepted.empty() ? "" : ", ").append(known);
    fail(what, "\"", name, "\" is unknown; expected one of ", accepted);
}

void Check::input(const char* name, const ConstMatrix& matrix) const {
    that(matrix.dtype <= DType::int64, name, " has the unknown type ", int(matrix.dtype));
    const auto product_fits = [](Index a, Index b) {
        return std::abs(static_cast<double>(a) * static_cast<double>(b)) <= kMaxElements;
    };
    that(matrix.rows >= 0 && matrix.cols >= 0 &&
             product_fits(greater(matrix.rows, 1), greater(matrix.cols, 1)),
         name, " is ", matrix.rows, " x ", matrix.cols, "; expected 0 to 2^48 elements");
    if (matrix.empty()) return;
    that(matrix.data != nullptr, name, " is null; expected ", matrix.rows, " x ", matrix.cols,
         " elements");
    that(product_fits(matrix.rows, matrix.row_stride) &&
             product_fits(matrix.cols, matrix.col_stride),
         name, " has strides ", matrix.row_stride, " and ", matrix.col_stride,
         "; expected it to span at most 2^48 elements");
}

void Check::output(const char* name, const ConstMatrix& matrix) const {
    input(name, matrix);
    if (matrix.empty()) return;
    const Index down = std::abs(matrix.row_stride);
    const Index across = std::abs(matrix.col_stride);
    const bool rows_apart = matrix.rows == 1 || down > (matrix.cols - 1) * across;
    const bool cols_apart = matrix.cols == 1 || across > (matrix.rows - 1) * down;
    that((rows_apart && (across > 0 || matrix.cols == 1)) ||
             (cols_apart && (down > 0 || matrix.rows == 1)),
         name, " is ", matrix.rows, " x ", matrix.cols, " with strides ", matrix.row_stride,
         " and ", matrix.col_stride, "; expected an output whose elements do not overlap");
}

void Check::disjoint(const char* name, const ConstMatrix& input, const ConstMatrix& output) const {
    if (input.empty() || output.empty()) return;
    const Extent in = extent_of(input);
    const Extent out = extent_of(output);
    that(in.end <= out.begin || out.end <= in.begin || side_by_side(input, output) ||
             side_by_side(input.transposed(), output.transposed()),
         name, " overlaps the output; expected separate memory");
}

void Check::scales(const char* name, const float* values, Index count) const {
    that(values != nullptr || count == 0, name, " is null; expected ", count, " values");
    for (Index i = 0; i < count; ++i) {
        that(values[i] >= FLT_MIN && values[i] <= FLT_MAX, name, " is ", values[i],
             "; expected a finite value of at least ", FLT_MIN);
    }
}

void Check::zero_points(const char* name, const std::int32_t* values, Index count,
                        DType codes) const {
    if (values == nullptr) return;
    const auto [low, high] = range_of(codes);
    for (Index i = 0; i < count; ++i) {
        if (values[i] >= low && values[i] <= high) continue;
        fail(operation_, name, " is ", values[i], "; expected ", low, " to ", high, " for ",
             name_of(codes));
    }
}

}  // namespace pestle
