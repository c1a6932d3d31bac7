// Quantizing, dequantizing and finding ranges. Compiled once for each instruction set.
// A group of one element is the per-column case, where the parameters are vectors themselves.
#include "quantize/bounds.hpp"
#include "quantize/code_writer.hpp"
#include "runtime/kernel_table.hpp"
#include "simd/simd.hpp"

namespace pestle::PESTLE_ISA {
namespace {

/// Calls `body(group, begin, end)` for each group of a run.
template <class Body>
PESTLE_INLINE void for_each_group(Index count, Index size, const Body& body) {
    for (Index group = 0, begin = 0; begin < count; ++group, begin += size) {
        body(group, begin, lesser(begin + size, count));
    }
}

template <class Count>
PESTLE_INLINE I32 load_zero_points(const GroupedRun& run, Index index, Count lanes) {
    return run.zero_points != nullptr ? load_elements<4>(run.zero_points + index, lanes) : splat(0);
}

PESTLE_INLINE std::int32_t zero_point_of(const GroupedRun& run, Index group) {
    return run.zero_points != nullptr ? run.zero_points[group] : 0;
}

bool quantize(const GroupedRun& given) {
    const GroupedRun run = given;  // A copy that the stores below cannot alias.
    // int8 codes are made as the uint8 codes 128 above them.
    const std::int32_t shift = run.codes == DType::int8 ? 128 : 0;
    const I32 flip = splat(shift != 0 ? kByteSigns : 0);
    I32 largest = splat(0);
    const auto load = [&](Index index, auto lanes) PESTLE_INLINE_LAMBDA {
        const F32 value = load_floats(run.source, index, lanes);
        largest = max(largest, magnitude_bits(value));
        return value;
    };
    if (run.group == 1) {
        write_codes(run.target, run.count, shift, flip,
                    [&](Index i, auto lanes) PESTLE_INLINE_LAMBDA {
                        const F32 inverse = splat(1.0F) / load_floats(run.scales, i, lanes);
                        const F32 value = max(load(i, lanes) * inverse, splat(-0x1p16F));
                        return round_saturating(value) + load_zero_points(run, i, lanes);
                    });
    } else {
        for_each_group(
            run.count, run.group, [&](Index group, Index begin, Index end) PESTLE_INLINE_LAMBDA {
                const F32 inverse = splat(1.0F / run.scales[group]);
                write_codes(static_cast<std::byte*>(run.target) + begin, end - begin,
                            zero_point_of(run, group) + shift, flip,
                            [&](Index i, auto lanes) PESTLE_INLINE_LAMBDA {
                                return round_saturating(load(begin + i, lanes) * inverse);
                            });
            });
    }
    return lanes_of(is_nan(as_float(largest))) == 0;
}

template <int kSize>
PESTLE_INLINE void dequantize_as(const GroupedRun run) {
    const I32 shift = splat(run.codes == DType::int8 ? 128 : 0);
    const auto write = [&](Index i, auto lanes, I32 zero_point, F32 scale) PESTLE_INLINE_LAMBDA {
        const auto* first = static_cast<const std::byte*>(run.source) + i * kSize;
        const I32 code = widen<kSize>(load_elements<kSize>(first, lanes)) ^ shift;
        store_floats(run.target, i, to_float(code - (zero_point + shift)) * scale, lanes);
    };
    if (run.group == 1) {
        for_each_vector(0, run.count, [&](Index i, auto lanes) PESTLE_INLINE_LAMBDA {
            write(i, lanes, load_zero_points(run, i, lanes), load_floats(run.scales, i, lanes));
        });
        return;
    }
    for_each_group(run.count, run.group,
                   [&](Index group, Index begin, Index end) PESTLE_INLINE_LAMBDA {
                       const I32 zero_point = splat(zero_point_of(run, group));
                       const F32 scale = splat(run.scales[group]);
                       for_each_vector(begin, end, [&](Index i, auto lanes) PESTLE_INLINE_LAMBDA {
                           write(i, lanes, zero_point, scale);
                       });
                   });
}

void dequantize(const GroupedRun& run) {
    if (run.codes == DType::int32) {
        dequantize_as<4>(run);
    } else {
        dequantize_as<1>(run);
    }
}

void widen_bounds(const void* values, Index count, Index size, std::int32_t* lows,
                  std::int32_t* highs) {
    if (size == 1) {
        for_each_vector(0, count, [&](Index i, auto lanes) PESTLE_INLINE_LAMBDA {
            const I32 key = order_key(load_floats(values, i, lanes));
            store_elements<4>(lows + i, min(key, load_elements<4>(lows + i, lanes)), lanes);
            store_elements<4>(highs + i, max(key, load_elements<4>(highs + i, lanes)), lanes);
        });
        return;
    }
    for_each_group(count, size, [&](Index group, Index begin, Index end) PESTLE_INLINE_LAMBDA {
        Bounds bounds{splat(lows[group]), splat(highs[group])};
        bounds.widen(values, begin, end);
        lows[group] = first_lane(min_of_lanes(bounds.low));
        highs[group] = first_lane(max_of_lanes(bounds.high));
    });
}

}  // namespace

void install_affine_kernels(KernelTable& table) {
    table.quantize.quantize = quantize;
    table.quantize.dequantize = dequantize;
    table.quantize.widen_bounds = widen_bounds;
}

}  // namespace pestle::PESTLE_ISA
