// A matrix product for each segment.
#include <cmath>

#include "gemm/unpacked.hpp"
#include "jagged/operands.hpp"
#include "pestle/jagged.hpp"

namespace pestle::jagged {
namespace {

/// c = a * b.
struct Operands {
    ConstMatrix a;
    ConstMatrix b;
    Matrix c;
};

/// The GEMM driver has no float64 tiles, so each row is a weighted sum of the rows of `b`.
void multiply_doubles(const Operands& product, Executor* executor) {
    const DenseInput a(product.a, DType::float64, executor);
    const DenseInput b(product.b, DType::float64, executor);
    const DenseOutput c(product.c, DType::float64, executor);
    const auto weigh = arithmetic_kernels(DType::float64).weigh;
    for (Index row = 0; row < c.rows; ++row)
        weigh({b.data, b.rows, b.cols, b.cols, a.row(row)}, c.row(row));
    c.finish();
}

void multiply_one(const KernelTable& table, const Operands& product, Executor* executor) {
    if (product.c.empty()) return;
    if (product.c.dtype == DType::float64) return multiply_doubles(product, executor);
    multiply_unpacked(table, product.a, product.b, product.c, Format::float32,
                      {.executor = executor});
}

/// Does `product_of(segment)` for each segment. A row of a segment takes `products`
/// multiplications.
template <class ProductOf>
void multiply_all(const Segments& segments, Index products, Executor* executor,
                  const ProductOf& product_of) {
    const KernelTable& table = kernels();
    const Segments::Cost cost{0.03 * static_cast<double>(products),
                              300 + 0.3 * static_cast<double>(products)};
    const Team team = segments.team(executor, cost);
    if (segments.count() < Index{4} * team.size()) {
        for (Index segment = 0; segment < segments.count(); ++segment)
            multiply_one(table, product_of(segment), executor);
        return;
    }
    team.for_each_allocating(segments.count(), [&](Index segment) {
        multiply_one(table, product_of(segment), &serial_executor());
    });
}

template <class Void>
MatrixView<Void> segment_of(const MatrixView<Void>& values, const Segments& segments,
                            Index segment) {
    return values.block(values.empty() ? 0 : segments.start(segment), 0, segments.length(segment),
                        values.cols);
}

void check_sides(const Check& check, Index a, Index b) {
    check.that(greater(a, b) <= kMaxSide, "a product has ", greater(a, b),
               " columns or terms; expected at most ", kMaxSide);
}

}  // namespace

void matmul(const ConstMatrix& values, ConstIndices offsets, const ConstMatrix& first, Index stride,
            const Matrix& out, Executor* executor) {
    constexpr Check check("matmul");
    const Segments segments(check, offsets, values.rows);
    if (segments.count() == 0) return check.shape("the output", out, 0, out.cols);
    check_operands(check, {{"values", values}, {"matrices", first}}, out);
    check.floats("values", values.dtype);
    check.shape("each matrix", first, values.cols, out.cols);
    check.shape("the output", out, values.rows, first.cols);
    check_sides(check, first.rows, first.cols);
    check.that(std::abs(static_cast<double>(stride) * static_cast<double>(segments.count())) <=
                   kMaxElements,
               "the matrices have a stride of ", stride,
               "; expected them to span at most 2^48 elements");
    multiply_all(segments, first.rows * first.cols, executor, [&](Index segment) {
        ConstMatrix matrix = first;
        if (!first.empty()) matrix.data = first.at(0, 0) + segment * stride * size_of(first.dtype);
        return Operands{segment_of(values, segments, segment), matrix,
                        segment_of(out, segments, segment)};
    });
}

void outer(const ConstMatrix& x, const ConstMatrix& y, ConstIndices offsets, const Matrix& out,
           Executor* executor) {
    constexpr Check check("outer");
    check_operands(check, {{"x", x}, {"y", y}}, out);
    check.floats("x", x.dtype);
    check.shape("y", y, x.rows, y.cols);
    const Segments segments(check, offsets, x.rows);
    check.that(padded_rows(check, out, segments, y.cols) == x.cols || segments.count() == 0,
               "the output has ", out.rows, " rows; expected ", x.cols, " for each segment");
    check_sides(check, segments.longest(), y.cols);
    if (out.empty()) return;
    multiply_all(segments, x.cols * y.cols, executor, [&](Index segment) {
        return Operands{segment_of(x, segments, segment).transposed(),
                        segment_of(y, segments, segment),
                        out.block(segment * x.cols, 0, x.cols, y.cols)};
    });
}

void weighted_sum(const ConstMatrix& values, ConstIndices offsets, const ConstMatrix& weights,
                  const Matrix& out, Executor* executor) {
    constexpr Check check("weighted_sum");
    check_operands(check, {{"values", values}, {"weights", weights}}, out);
    check.floats("values", values.dtype);
    const Segments segments(check, offsets, values.rows);
    const Index heads = padded_rows(check, out, segments, out.cols);
    check.shape("weights", weights, out.rows, weights.cols);
    if (out.empty()) return;
    check.shape("values", values, values.rows, heads * out.cols);

    const DType type = arithmetic_type(check, values.dtype);
    const DenseInput rows(values, type, executor);
    const DenseInput factors(weights, type, executor);
    const DenseOutput sums(out, type, executor);
    const auto weigh = arithmetic_kernels(type).weigh;
    const Segments::Cost cost{streaming_ns(rows.row_bytes()) / 2, 10 * static_cast<double>(heads)};
    segments.for_each_run(executor, cost, [&](const SegmentRun& run) {
        for (Index segment = run.begin; segment < run.end; ++segment) {
            const Index count = lesser(segments.length(segment), factors.cols);
            for (Index head = 0; head < heads; ++head) {
                const void* first =
                    count > 0 ? rows.at(segments.start(segment), head * sums.cols) : nullptr;
                weigh({first, count, sums.cols, rows.cols, factors.row(segment * heads + head)},
                      sums.row(segment * heads + head));
            }
        }
    });
    sums.finish();
}

}  // namespace pestle::jagged
