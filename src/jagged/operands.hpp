// The arguments of the jagged operators, checked and in the dense form that their kernels take.
#pragma once

#include <initializer_list>

#include "jagged/segments.hpp"
#include "quantize/dense.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle::jagged {

struct Named {
    const char* name;
    ConstMatrix matrix;
};

/// Every input is valid, has the type of `out` and lies apart from it.
inline void check_operands(const Check& check, std::initializer_list<Named> inputs,
                           const ConstMatrix& out) {
    check.output("the output", out);
    for (const auto& [name, matrix] : inputs) {
        check.input(name, matrix);
        check.type(name, matrix.dtype, matrix.dtype == out.dtype, name_of(out.dtype));
        check.disjoint(name, matrix, out);
    }
}

/// `out` has `size` values of the type of `like`, and lies apart from it.
inline void check_index_output(const Check& check, const char* name, ConstIndices out, Index size,
                               ConstIndices like) {
    check.indices(name, out, size);
    check.type(name, out.dtype, out.dtype == like.dtype, name_of(like.dtype));
    check.disjoint("an input", like.row(), out.row());
}

/// The rows that a padded array has for each segment.
inline Index padded_rows(const Check& check, const ConstMatrix& padded, const Segments& segments,
                         Index width) {
    const Index rows = padded.rows / greater(segments.count(), 1);
    check.that(padded.rows == rows * segments.count() && padded.cols == width,
               "the padded array is ", padded.rows, " x ", padded.cols,
               "; expected the same number of rows for each of ", segments.count(),
               " segments, and ", width, " columns");
    return rows;
}

/// The type in which arithmetic on `dtype` is done.
inline DType arithmetic_type(const Check& check, DType dtype) {
    check.type("values", dtype, is_float(dtype) || is_index(dtype), "a float type, int32 or int64");
    return is_float(dtype) && dtype != DType::float64 ? DType::float32 : dtype;
}

inline const ArithmeticKernels& arithmetic_kernels(DType dtype) {
    const JaggedKernels& all = kernels().jagged;
    if (is_index(dtype)) return dtype == DType::int32 ? all.int32 : all.int64;
    return dtype == DType::float64 ? all.float64 : all.float32;
}

/// The time that one core takes to stream `bytes` from one place to another.
inline double streaming_ns(Index bytes) {
    return 0.04 * static_cast<double>(bytes);
}

/// The starts of the segments of a `Plan`, each of which is checked to lie within `rows` rows.
class Starts {
public:
    Starts(const Check& check, ConstIndices starts, const Segments& segments, Index rows)
        : memory_(segments.count() * Index{sizeof(Index)}) {
        check.indices("starts", starts, segments.count());
        kernels().jagged.widen(starts, memory_.as<Index>());
        // One of these is negative for a bad start, and the loop is one that compilers vectorize.
        std::uint64_t signs = 0;
        for (Index i = 0; i < starts.size; ++i) {
            const auto start = static_cast<std::uint64_t>(data()[i]);
            signs |= start | (static_cast<std::uint64_t>(rows - segments.length(i)) - start) |
                     (static_cast<std::uint64_t>(rows) - start);
        }
        for (Index i = 0; signs >> 63 != 0 && i < starts.size; ++i) {
            const Index last = rows - segments.length(i);
            check.that(data()[i] >= 0 && data()[i] <= last, "starts has the value ", data()[i],
                       " at position ", i, "; expected 0 to ", last);
        }
    }

    [[nodiscard]] const Index* data() const { return memory_.as<Index>(); }

private:
    Scratch memory_;
};

}  // namespace pestle::jagged
