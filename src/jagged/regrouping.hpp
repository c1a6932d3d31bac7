// The checks of `regroup`, on the CPU and the GPU.
#pragma once

#include <span>
#include <vector>

#include "jagged/operands.hpp"
#include "pestle/jagged.hpp"

namespace pestle::jagged {

/// Returns the first block of each output, and the number of blocks.
inline std::vector<Index> check_regrouping(const Check& check, const ConstMatrix* inputs,
                                           Index input_count, const Columns* blocks,
                                           Index block_count, const Matrix* outputs,
                                           Index output_count) {
    check.that(input_count >= 1 && inputs != nullptr && output_count >= 1 && outputs != nullptr &&
                   block_count >= 0 && (blocks != nullptr || block_count == 0),
               "an array is null or empty; expected at least one input and one output");
    for (const ConstMatrix& input : std::span(inputs, inputs + input_count)) {
        for (const Matrix& out : std::span(outputs, outputs + output_count)) {
            check_operands(check, {{"an input", input}}, out);
            check.shape("an input", input, out.rows, input.cols);
        }
    }
    for (Index i = 0; i < block_count; ++i) {
        const auto [input, first, count] = blocks[i];
        check.that(count >= 0 && count <= kMaxElements &&
                       (input == -1 || (is_below(input, input_count) && first >= 0 &&
                                        first <= inputs[input].cols - count)),
                   "block ", i, " has ", count, " columns from ", first, " of input ", input,
                   "; expected columns that exist");
    }
    std::vector<Index> firsts(static_cast<std::size_t>(output_count + 1));
    for (Index number = 0, block = 0; number < output_count; ++number) {
        Index filled = 0;
        for (; block < block_count && filled + blocks[block].count <= outputs[number].cols; ++block)
            filled += blocks[block].count;
        check.that(
            filled == outputs[number].cols && (number + 1 < output_count || block == block_count),
            "the blocks do not match the ", outputs[number].cols, " columns of output ", number,
            "; expected them to fill each output");
        firsts.data()[number + 1] = block;
    }
    return firsts;
}

}  // namespace pestle::jagged
