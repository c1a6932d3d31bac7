// Transforms of one dense complex line at a time. This is what a back end provides.
#pragma once

#include "fft/plans.hpp"
#include "runtime/parallel.hpp"

namespace pestle::fft {

class LinePlan : public Plan {
public:
    /// The memory that `run` needs with so many workers.
    [[nodiscard]] virtual Index work_bytes(int workers) const = 0;

    /// `out` may be `in`. Does not throw.
    virtual void run(const std::byte* in, std::byte* out, double scale, std::byte* memory,
                     const Team& team) const = 0;
};

/// Vectorizes within the line.
std::shared_ptr<const LinePlan> builtin_line_plan(const Spec& spec);

/// How many groups of `bytes` to move at once: enough for long runs of memory, and few enough for a
/// cache.
Index groups_at_once(Index bytes, bool is_strided);

}  // namespace pestle::fft
