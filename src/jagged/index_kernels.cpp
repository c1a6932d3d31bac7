// Loops over offsets and lengths. Compiled once for each instruction set. The vocabulary has no
// 64-bit lanes, so most are plain loops in the forms that compilers vectorize.
#include <type_traits>

#include "jagged/index_types.hpp"
#include "runtime/kernel_table.hpp"
#include "simd/simd.hpp"

namespace pestle::PESTLE_ISA {
namespace {

using Word = std::uint64_t;

void widen_indices(ConstIndices values, Index* wide) {
    with_index_type(values, [&, count = values.size](auto given) PESTLE_INLINE_LAMBDA {
        for (Index i = 0; i < count; ++i) wide[i] = given[i];
    });
}

Index step_bits(const Index* values, Index count) {
    Index signs = values[0];
    Word steps = 0;
    for (Index i = 1; i < count; ++i) {
        signs |= values[i];
        steps |= static_cast<Word>(values[i]) - static_cast<Word>(values[i - 1]);
    }
    return signs < 0 ? signs : static_cast<Index>(steps);
}

/// Turns `sums` into running sums across the lanes, and `totals`, which starts as a copy, into the
/// sum of all lanes.
template <int kDistance = 1>
PESTLE_INLINE void scan(I32& sums, I32& totals) {
    const I32 others = swap_lanes<kDistance>(totals);
    sums = sums + (others & (splat(0) - min(lane_numbers() & splat(kDistance), splat(1))));
    totals = totals + others;
    if constexpr (2 * kDistance < kLanes) scan<2 * kDistance>(sums, totals);
}

/// The first sum of lengths that overflows is negative, so one test of the signs finds both faults.
bool cumsum(ConstIndices lengths, void* sums) {
    if (lengths.dtype == DType::int64) {
        Word sum = 0;
        Word signs = 0;
        const auto step = [&](Index i) PESTLE_INLINE_LAMBDA {
            const auto length = element<Word>(lengths.data, i);
            sum += length;
            signs |= length | sum;
            set_element(sums, i, sum);
        };
        Index i = 0;
        for (; i + 4 <= lengths.size; i += 4)
            unroll<4>([&](int j) PESTLE_INLINE_LAMBDA { step(i + j); });
        for (; i < lengths.size; ++i) step(i);
        return signs >> 63 == 0;
    }
    I32 carry = splat(0);
    I32 signs = splat(0);
    for_each_vector(0, lengths.size, [&](Index i, auto count) PESTLE_INLINE_LAMBDA {
        const I32 given = as_bits(load_floats(lengths.data, i, count));
        I32 running = given;
        I32 totals = given;
        scan(running, totals);
        running = running + carry;
        carry = carry + totals;
        signs = signs | given | running;
        store_floats(sums, i, as_float(running), count);
    });
    return lanes_of(splat(0) > signs) == 0;
}

/// Short segments write a fixed number of values, which the next segments overwrite. That saves a
/// mispredicted branch each.
void ranges(const SegmentRun& given, const Index* starts, Indices out) {
    const SegmentRun run = given;
    with_index_type(out, [&](auto array) PESTLE_INLINE_LAMBDA {
        using Value = std::make_unsigned_t<typename decltype(array)::Type>;
        constexpr Index kChunk = 128 / sizeof(Value);
        const Index limit = run.offsets[run.end];
        for (Index segment = run.begin; segment < run.end; ++segment) {
            const Index end = run.offsets[segment + 1];
            auto value = static_cast<Value>(starts != nullptr ? starts[segment] : 0);
            Index i = run.offsets[segment];
            if (end + kChunk <= limit) {
                do {
                    for (Value j = 0; j < Value{kChunk}; ++j)
                        set_element<Value>(array.data, i + static_cast<Index>(j), value + j);
                    value += Value{kChunk};
                } while ((i += kChunk) < end);
            }
            for (; i < end; ++i) set_element(array.data, i, value++);
        }
    });
}

}  // namespace

void install_index_kernels(KernelTable& table) {
    table.jagged.widen = widen_indices;
    table.jagged.step_bits = step_bits;
    table.jagged.cumsum = cumsum;
    table.jagged.ranges = ranges;
}

}  // namespace pestle::PESTLE_ISA
