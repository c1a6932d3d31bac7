// Sparse weights times dense rows, with a row in each lane. Compiled once for each instruction set.
#include "conv/dots.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle::PESTLE_ISA {
namespace {

/// As those of conv/dots.hpp.
struct FloatWords {
    PESTLE_INLINE static I32 start(I32 /*sums*/, I32 /*negative_sums*/,
                                   std::int32_t /*zero_point*/) {
        return splat(0);
    }
    PESTLE_INLINE static I32 input(I32 bits) { return bits; }
    PESTLE_INLINE static F32 weights(I32 bits) { return as_float(bits); }
    PESTLE_INLINE static I32 add(I32 sum, I32 input, F32 weights) {
        return as_bits(multiply_add(as_float(input), weights, as_float(sum)));
    }
};

template <class Dot, int kVectors>
PESTLE_INLINE void multiply_rows(const SparseJob& job, Index first) {
    const std::byte* panel = job.panel + 4 * first;
    for (Index output = 0; output < job.outputs; ++output) {
        I32 sums[kVectors];
        std::byte* target = job.sums + output * job.stride + 4 * first;
        if (job.weight_sums != nullptr) {
            const I32 start = Dot::start(splat(job.weight_sums[2 * output]),
                                         splat(job.weight_sums[2 * output + 1]), job.zero_point);
            unroll<kVectors>([&](int v) PESTLE_INLINE_LAMBDA { sums[v] = start; });
        } else {
            unroll<kVectors>([&](Index v) PESTLE_INLINE_LAMBDA {
                sums[v] = load_i32(target + v * kVectorBytes);
            });
        }
        for (Index entry = job.starts[output], end = job.starts[output + 1]; entry < end; ++entry) {
            const std::byte* inputs = panel + job.stride * job.positions[entry];
            const auto weights = Dot::weights(broadcast<std::int32_t>(job.units + entry));
            unroll<kVectors>([&](Index v) PESTLE_INLINE_LAMBDA {
                sums[v] =
                    Dot::add(sums[v], Dot::input(load_i32(inputs + v * kVectorBytes)), weights);
            });
        }
        unroll<kVectors>([&](Index v)
                             PESTLE_INLINE_LAMBDA { store(target + v * kVectorBytes, sums[v]); });
    }
}

template <class Dot,
          int kVectors = static_cast<int>(lesser(kRegisters >= 16 ? 8 : 2, kSparseRows / kLanes))>
PESTLE_INLINE void multiply_from(const SparseJob& job, Index first) {
    for (; job.rows - first > Index{kVectors} / 2 * kLanes; first += Index{kVectors} * kLanes)
        multiply_rows<Dot, kVectors>(job, first);
    if constexpr (kVectors > 1) multiply_from<Dot, kVectors / 2>(job, first);
}

template <class Dot>
void multiply(const SparseJob& given) {
    const SparseJob job = given;  // A copy that the stores cannot alias.
    multiply_from<Dot>(job, 0);
}

}  // namespace

void install_sparse_kernels(KernelTable& table) {
    table.conv.multiply_sparse_floats = multiply<FloatWords>;
    table.conv.multiply_sparse_codes[0] = multiply<AnyWords>;
    table.conv.multiply_sparse_codes[1] = multiply<BoundedWords>;
}

}  // namespace pestle::PESTLE_ISA
