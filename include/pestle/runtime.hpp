// Instruction sets and threads.
//
// Throughout Pestle, a bad argument throws std::invalid_argument and a failed allocation throws
// std::bad_alloc.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "pestle/export.h"

namespace pestle {

PESTLE_EXPORT const char* version() noexcept;

/// The processor's own name for itself.
PESTLE_EXPORT std::string cpu_name();

/// The instruction set in use: the best that this CPU runs, unless PESTLE_ISA or set_isa lowers it.
PESTLE_EXPORT const char* isa();

/// The instruction sets that this CPU and operating system run, from "portable" up to the best.
PESTLE_EXPORT std::vector<std::string> supported_isas();

/// Makes later calls use the best supported instruction set that is not above `name`.
/// Packed weights stay valid.
PESTLE_EXPORT void set_isa(std::string_view name);

/// The size of the default pool, the calling thread included: PESTLE_NUM_THREADS, or else the CPUs
/// that the affinity mask and the container's quota allow.
PESTLE_EXPORT int num_threads();
PESTLE_EXPORT void set_num_threads(int count);

/// The source of threads for a call. Implement it to run Pestle on a host's pool.
class Executor {
public:
    using Work = void (*)(void* context, int worker);

    virtual ~Executor() = default;

    /// The most workers that are worth asking for.
    [[nodiscard]] virtual int concurrency() const = 0;

    /// Calls `work(context, w)` once for each w in [0, workers), and returns when all have ended.
    /// The calls may run in any order, on any threads, even one after another. They never throw.
    virtual void run(int workers, Work work, void* context) = 0;

    /// Roughly what `run` costs with nothing to do. Jobs not worth it stay on the calling thread.
    [[nodiscard]] virtual double overhead_ns() const { return 2000; }
};

/// Pestle's own pool, which is what a null Executor pointer means.
PESTLE_EXPORT Executor& default_executor() noexcept;

/// Runs everything on the calling thread.
PESTLE_EXPORT Executor& serial_executor() noexcept;

}  // namespace pestle
