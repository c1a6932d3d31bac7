// Products of int64 matrices, modulo 2^64.
#include <algorithm>
#include <cstring>

#include "pestle/matmul.hpp"
#include "quantize/copy.hpp"
#include "runtime/checks.hpp"
#include "runtime/kernel_table.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace pestle {

void matmul_int64(const ConstMatrix& a, const ConstMatrix& b, const Matrix& c, Executor* executor) {
    constexpr Check check("matmul_int64");
    check.output("c", c);
    for (const ConstMatrix& matrix : {a, b, ConstMatrix(c)}) {
        check.input("a matrix", matrix);
        check.type("a matrix", matrix.dtype, matrix.dtype == DType::int64, "int64");
    }
    check.shape("b", b, a.cols, b.cols);
    check.shape("c", c, a.rows, b.cols);
    check.disjoint("a", a, c);
    check.disjoint("b", b, c);

    // A task is a square of the output, which is kept as tiles while the blocks of K pass.
    constexpr Index kSide = 64;
    constexpr Index kDepth = 128;
    constexpr Index kRows = 4;
    constexpr Index kColumns = 16;
    constexpr Index kWords = kSide * (kSide + 2 * kDepth);
    const KernelTable& table = kernels();
    const Team team(executor,
                    0.2 * static_cast<double>(c.rows * c.cols) * static_cast<double>(a.cols));
    const WorkerScratch memory(team.size(), 8 * kWords);
    const Index across = ceil_div(c.cols, kSide);
    team.for_each(ceil_div(c.rows, kSide) * across, [&](Index task, int worker) {
        const Index row = task / across * kSide;
        const Index column = task % across * kSide;
        const Index rows = lesser(kSide, c.rows - row);
        const Index columns = lesser(kSide, c.cols - column);
        auto* const sums = memory.of<std::uint64_t>(worker);
        std::uint64_t* const left = sums + kSide * kSide;
        std::uint64_t* const right = left + kSide * kDepth;
        std::fill_n(sums, kSide * kSide, 0);
        for (Index k = 0; k < a.cols; k += kDepth) {
            const Index depth = lesser(kDepth, a.cols - k);
            copy_block(table.quantize, a.block(row, k, rows, depth),
                       {left, DType::int64, rows, depth});
            for (Index j = 0; j < columns; j += kColumns) {
                const Index count = lesser(kColumns, columns - j);
                copy_block(table.quantize, b.block(k, column + j, depth, count),
                           {right, DType::int64, depth, count, kColumns});
                for (Index i = 0; i < rows; i += kRows)
                    table.conv.multiply_wrapping(left + i * depth, right, depth,
                                                 sums + j * kSide + i * kColumns);
            }
        }
        for (Index j = 0; j < columns; j += kColumns) {
            const Matrix part = c.block(row, column + j, rows, lesser(kColumns, columns - j));
            copy_block(table.quantize, {sums + j * kSide, DType::int64, rows, part.cols, kColumns},
                       part);
        }
    });
}

}  // namespace pestle
