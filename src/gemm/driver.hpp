// The one GEMM driver.
//
// A task is a block of rows times a range of columns. For each block of K, a worker prepares those
// rows of the input, which then stay in its second-level cache while strips of weights stream past.
// Tasks share nothing, so there is no barrier, and no sum depends on how they are dealt out.
#pragma once

#include <span>

#include "gemm/gemm.hpp"
#include "gemm/input_rows.hpp"
#include "gemm/strip_runner.hpp"
#include "runtime/parallel.hpp"

namespace pestle {

/// About how long one core takes for `rows` rows times weights with this layout.
double estimate_ns(const KernelTable& table, const Layout& weights, Index rows);

/// How a product is cut up. It also serves any other with the same shapes, types and strides.
class GemmPlan {
public:
    explicit GemmPlan(const Gemm& gemm, int workers = 1, double serial_ns = 0, Index parts = 1);

    [[nodiscard]] Index tasks() const { return row_blocks_ * parts_ * column_ranges_; }
    [[nodiscard]] Index worker_bytes() const { return worker_bytes_; }

    /// Runs the tasks of one worker. Returns false if a NaN met 8-bit output.
    bool work(const Gemm* parts, Claims& claims, std::byte* memory) const;

private:
    Index parts_;
    Index row_blocks_;
    Index block_rows_;  ///< The first blocks have this many, and the others one fewer.
    Index strip_columns_;
    Index strips_;
    Index column_ranges_ = 1;
    InputPlan input_;
    bool keeps_all_blocks_;  ///< Whether prepared rows outlast a task, for the next range's sake.
    Index carry_columns_;
    Index staging_offset_;
    Index runner_offset_;
    Index worker_bytes_;
};

/// Returns false if a NaN met 8-bit output.
bool multiply(const Gemm& gemm, Executor* executor);

/// Products of one input, with float outputs of one type and stride. If their weights have the same
/// shape and balance they run as one, and each row is prepared only once.
void multiply(std::span<const Gemm> parts, Executor* executor);

}  // namespace pestle
