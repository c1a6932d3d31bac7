// What surrounds an optimizer's rule, on the CPU and the GPU.
#pragma once

#include "quantize/float_codecs.hpp"
#include "training/rules.hpp"

namespace pestle::PESTLE_ISA {

PESTLE_INLINE F32 positive_or(F32 test, F32 value, F32 otherwise) {
    return as_float(select(as_bits(test) > splat(0), as_bits(value), as_bits(otherwise)));
}

PESTLE_INLINE rules::StepTerms<F32> spread_terms(const rules::StepTerms<float>& terms) {
    return {splat(terms.one),
            splat(terms.rate),
            splat(terms.epsilon),
            splat(terms.keep),
            splat(terms.inner_decay),
            splat(terms.trust),
            {splat(terms.beta[0]), splat(terms.beta[1])},
            {splat(terms.beta_complement[0]), splat(terms.beta_complement[1])},
            {splat(terms.correction[0]), splat(terms.correction[1])}};
}

/// The factor that keeps a row with this sum of squares within `max_norm`.
PESTLE_INLINE F32 limit_norm(F32 squares, float max_norm) {
    const F32 norm = square_root(squares);
    return first_lane(norm) > max_norm ? splat(max_norm) / norm : splat(1.0F);
}

/// The key of `noise` for the sum of a table's seed and a row's number.
PESTLE_INLINE I32 rounding_key(std::uint64_t seed) {
    return splat(static_cast<std::int32_t>(mix_bits(seed)));
}

/// Moves each value to one of its two neighbours in `Codec`, with no bias.
template <class Codec>
PESTLE_INLINE F32 round_at_random(F32 value, I32 random) {
    constexpr bool kIsHalf = std::is_same_v<Codec, Float16>;
    constexpr int kDropped = kIsHalf ? 13 : 16;
    const I32 magnitude = magnitude_bits(value);
    // float16's subnormals are as far apart as the numbers just above them.
    const I32 least_normal = as_bits(splat(0x1p-14F));
    const F32 lift =
        as_float(kIsHalf ? select(least_normal > magnitude, least_normal, splat(0)) : splat(0));
    const I32 lifted = min(as_bits(as_float(magnitude) + lift), splat(0x7FC00000));
    const I32 rounded = (lifted + shift_right<32 - kDropped>(random)) & splat(-(1 << kDropped));
    return as_float(as_bits(as_float(rounded) - lift) | (as_bits(value) ^ magnitude));
}

}  // namespace pestle::PESTLE_ISA
