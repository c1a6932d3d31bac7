// Compiled once for each instruction set.
#include "probes.hpp"

#include "simd/simd.hpp"

namespace pestle::PESTLE_ISA {
namespace {

constexpr int kSums = kRegisters >= 32 ? 24 : 12;

/// `step(sum, a, b)` does `depth` multiply-adds in each lane.
template <class Sum, class Step>
PESTLE_INLINE std::int32_t repeat(Index count, Index depth, const void* operands,
                                  const Step& step) {
    const I32 a = load_i32(operands);
    const I32 b = a ^ splat(kSignBit);
    decltype(splat(Sum{})) sums[kSums];
    unroll<kSums>([&](int i) PESTLE_INLINE_LAMBDA { sums[i] = splat(static_cast<Sum>(i)); });
    for (; count > 0; count -= depth * kLanes * kSums) {
        unroll<kSums>([&](int i) PESTLE_INLINE_LAMBDA { sums[i] = step(sums[i], a, b); });
    }
    unroll<kSums - 1>([&](int i) PESTLE_INLINE_LAMBDA { sums[0] = sums[0] + sums[i + 1]; });
    return first_lane(sum_of_lanes(sums[0])) != 0;
}

std::int32_t multiply(Format format, Index count, const void* operands) {
    if (format == Format::int8) {
        return repeat<std::int32_t>(
            count, 4, operands, [](I32 sum, [[maybe_unused]] I32 a, I32 b) PESTLE_INLINE_LAMBDA {
#if defined(PESTLE_HAS_DOT_U8S8)
                return dot_u8s8(sum, a, b);
#elif defined(PESTLE_HAS_DOT_S8S8)
            return dot_s8s8(sum, a, b);
#else
            // The sequence that saturates. Its product depends on the sum, or it would be done once.
            return dot_small_u8s8(sum, sum, b);
#endif
            });
    }
#ifdef PESTLE_HAS_DOT_BF16
    if (format == Format::bfloat16) {
        return repeat<float>(count, 2, operands, [](F32 sum, I32 a, I32 b) PESTLE_INLINE_LAMBDA {
            return dot_bf16(sum, a, b);
        });
    }
#endif
    return repeat<float>(count, 1, operands, [](F32 sum, I32 a, I32 b) PESTLE_INLINE_LAMBDA {
        return multiply_add(as_float(a), as_float(b), sum);
    });
}

std::int32_t read(const std::byte* first, Index bytes) {
    // Several streams at once keep more requests in flight than one does.
    constexpr int kStreams = 4;
    const Index length = bytes / kCacheLine / kStreams * kCacheLine;
    I32 seen[kStreams] = {};
    for (Index at = 0; at < length; at += kVectorBytes) {
        unroll<kStreams>([&](int i) PESTLE_INLINE_LAMBDA {
            seen[i] = seen[i] ^ load_i32(first + i * length + at);
        });
    }
    return first_lane(sum_of_lanes(seen[0] ^ seen[1] ^ seen[2] ^ seen[3]));
}

}  // namespace

bench::Probes probes() {
    return {multiply, read};
}

}  // namespace pestle::PESTLE_ISA
