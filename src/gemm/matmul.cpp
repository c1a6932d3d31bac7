#include "pestle/matmul.hpp"

#include <cmath>

#include "gemm/driver.hpp"
#include "gemm/packing.hpp"
#include "runtime/checks.hpp"
#include "runtime/memory.hpp"

namespace pestle {
namespace {

constexpr Check kCheck("matmul_int8");

/// One zero point for all rows or columns, or one for each.
struct ZeroPoints {
    const std::int32_t* values;
    Index stride;
    Index count;

    ZeroPoints(const std::int32_t& shared, const std::int32_t* each, Index length)
        : values(each != nullptr ? each : &shared),
          stride(each != nullptr ? 1 : 0),
          count(each != nullptr ? length : 1) {}

    /// Checks them, and returns the greatest possible |code - zero point|.
    [[nodiscard]] Index reach(const char* name, DType codes) const {
        kCheck.zero_points(name, values, count, codes);
        Index greatest = 1;
        for (Index i = 0; i < count; ++i) greatest = greater(greatest, reach_of(codes, values[i]));
        return greatest;
    }
};

void check_arguments(const ConstMatrix& a, const ConstMatrix& b, const Matrix& c,
                     const Batch& batch) {
    kCheck.input("a", a);
    kCheck.input("b", b);
    kCheck.output("c", c);
    kCheck.codes("a", a.dtype);
    kCheck.codes("b", b.dtype);
    kCheck.type("c", c.dtype, c.dtype == DType::int32, "int32");
    kCheck.that(a.cols == b.rows, "a has ", a.cols, " columns and b has ", b.rows,
                " rows; expected the same number");
    kCheck.shape("c", c, a.rows, b.cols);
    kCheck.that(b.cols <= kMaxSide, "b has ", b.cols, " columns; expected at most ", kMaxSide);
    kCheck.disjoint("a", a, c);
    kCheck.disjoint("b", b, c);
    for (const Index stride : {a.empty() ? 0 : batch.a_stride, b.empty() ? 0 : batch.b_stride,
                               c.empty() ? 0 : batch.c_stride}) {
        const double span =
            std::abs(static_cast<double>(batch.count) * static_cast<double>(stride));
        kCheck.that(batch.count >= 0 && span <= kMaxElements, "the batch has ", batch.count,
                    " products with a stride of ", stride, "; expected 0 to 2^48 elements");
    }
    kCheck.that(batch.count <= 1 || batch.c_stride != 0 || c.empty(),
                "the batch's c_stride is 0; expected an output for each product");
}

template <class Void>
MatrixView<Void> shifted(MatrixView<Void> matrix, Index elements) {
    if (matrix.empty()) return matrix;
    matrix.data = matrix.at(0, 0) + elements * size_of(matrix.dtype);
    return matrix;
}

/// The whole job, in pieces: one product of the batch times one range of the columns of `b`.
class Pieces {
public:
    Pieces(const ConstMatrix& a, const ConstMatrix& b, const Matrix& c,
           const MatmulOptions& options)
        : table_(kernels()),
          a_(a),
          b_(b.transposed()),
          c_(c),
          given_(options),
          b_zero_points_(options.b_zero_point, options.b_zero_points, b.cols),
          extras_{needs_zero_points(b_zero_points_.values, b_zero_points_.count, b.dtype)},
          width_(b.cols) {
        options_.input.zero_point = options.a_zero_point;
        // With few rows, packing is most of the work, and a range is multiplied while it is in
        // cache.
        constexpr Index kFewRows = 192;
        constexpr Index kRangeBytes = Index{256} << 10;
        if (a.rows <= kFewRows) {
            width_ = lesser(width_, round_up(kRangeBytes / greater(a.cols, 1), kPanelColumns));
        }
    }

    void run() const {
        const Index ranges = ceil_div(c_.cols, width_);
        const Index count = ranges * given_.batch.count;
        const Layout widest = layout(0);
        const double piece_ns = estimate_ns(table_, widest, a_.rows + kRowsPerPacking);
        const Team team(given_.executor, static_cast<double>(count) * piece_ns);
        if (count % team.size() == 0 || count >= Index{4} * team.size()) {
            run_apart(team, count, widest);
        } else {
            run_together(count, widest);
        }
    }

private:
    /// Packing takes about as long as multiplying this many rows.
    static constexpr Index kRowsPerPacking = 8;

    struct Piece {
        ConstMatrix a;
        ConstMatrix b;
        Matrix c;
        Index column;
    };

    [[nodiscard]] Layout layout(Index column) const {
        return Layout::plan(Format::int8, lesser(width_, c_.cols - column), a_.cols, extras_);
    }

    /// Neighbouring pieces have the same range, and so the same `b` if the batch shares it.
    [[nodiscard]] Piece piece(Index number) const {
        const Batch& batch = given_.batch;
        const Index product = number % batch.count;
        const Index column = number / batch.count * width_;
        const Index width = lesser(width_, c_.cols - column);
        return {shifted(a_, product * batch.a_stride),
                shifted(b_, product * batch.b_stride).block(column, 0, width, b_.cols),
                shifted(c_, product * batch.c_stride).block(0, column, c_.rows, width), column};
    }

    /// Calls `pack(packed, b)` unless the buffer already holds it, and `multiply(gemm)`, for each
    /// piece.
    template <class Pack, class Multiply>
    void for_each_piece(Claims& claims, std::byte* buffer, const Pack& pack,
                        const Multiply& multiply) const {
        Layout* packed = nullptr;
        Piece previous{};
        for (Index number = claims.next(); number >= 0; number = claims.next()) {
            const Piece part = piece(number);
            if (packed == nullptr || part.b.data != previous.b.data ||
                part.column != previous.column) {
                packed = &start_packing(layout(part.column), buffer);
                const Index stride = b_zero_points_.stride;
                pack_zero_points(*packed, b_zero_points_.values + part.column * stride, stride,
                                 b_.dtype);
                pack(*packed, part.b);
            }
            multiply(gemm(part, *packed));
            previous = part;
        }
    }

    [[nodiscard]] Gemm gemm(const Piece& part, const Layout& packed) const {
        return {table_, part.a, packed, part.c, options_, INT32_MAX, given_.a_zero_points};
    }

    /// Each worker takes whole pieces.
    void run_apart(const Team& team, Index count, const Layout& widest) const {
        // The first and last pieces have the two widths that there are.
        const Index plan_bytes = greater(
            GemmPlan(gemm(piece(0), widest)).worker_bytes(),
            GemmPlan(gemm(piece(count - 1), layout(piece(count - 1).column))).worker_bytes());
        const WorkerScratch memory(team.size(), widest.size + plan_bytes);
        team.run(count, [&](Claims& claims) {
            std::byte* buffer = memory.of(claims.worker());
            for_each_piece(
                claims, buffer,
                [&](Layout& packed, const ConstMatrix& b) {
                    pack_all(table_, packed, b, &serial_executor());
                },
                [&](const Gemm& product) {
                    const GemmPlan plan(product);
                    Claims all(plan.tasks());
                    plan.work(&product, all, buffer + widest.size);
                });
        });
    }

    /// All workers share each piece.
    void run_together(Index count, const Layout& widest) const {
        const Scratch memory(widest.size);
        Claims all(count);
        for_each_piece(
            all, memory.as(),
            [&](Layout& packed, const ConstMatrix& b) {
                pack_all(table_, packed, b, given_.executor);
            },
            [&](const Gemm& product) { multiply(product, given_.executor); });
    }

    const KernelTable& table_;
    ConstMatrix a_;
    ConstMatrix b_;  ///< N x K.
    Matrix c_;
    const MatmulOptions& given_;
    LinearOptions options_;
    ZeroPoints b_zero_points_;
    Extras extras_;
    Index width_;
};

}  // namespace

void matmul_int8(const ConstMatrix& a, const ConstMatrix& b, const Matrix& c,
                 const MatmulOptions& options) {
    check_arguments(a, b, c, options.batch);
    const ZeroPoints of_a(options.a_zero_point, options.a_zero_points, a.rows);
    const ZeroPoints of_b(options.b_zero_point, options.b_zero_points, b.cols);
    const Index longest = INT32_MAX / (of_a.reach("a zero point of a", a.dtype) *
                                       of_b.reach("a zero point of b", b.dtype));
    if (c.empty() || options.batch.count == 0) return;
    kCheck.that(a.cols <= longest, "K is ", a.cols,
                ", so a sum could overflow int32; expected at most ", longest);
    Pieces(a, b, c, options).run();
}

}  // namespace pestle
