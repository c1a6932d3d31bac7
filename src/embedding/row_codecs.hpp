// How each format's rows are read.
//
// A codec's `load` turns the bytes of kLanes columns into floats, as cheaply as it can: they may be
// out of order, and each lane may be scaled by its own `unit`. Pooling commutes with both, so
// `settle` undoes them only once for each bag.
#pragma once

#include <type_traits>

#include "embedding/row_plan.hpp"
#include "quantize/float_codecs.hpp"
#include "simd/partial.hpp"
#include "simd/simd.hpp"

namespace pestle::PESTLE_ISA {

/// 2^exponent, for a normal float.
PESTLE_INLINE F32 power_of_two(int exponent) {
    return as_float(splat((exponent + 127) << 23));
}

/// The low kLanes fields at `source`, of which `count` have to exist.
template <int kBits, class Count>
PESTLE_INLINE F32 load_fields(const std::byte* source, Count count) {
    if constexpr (std::is_same_v<Count, Whole>) {
        std::uint64_t word = 0;
        std::memcpy(&word, source, kLanes * kBits / 8);
        return spread_fields<kBits>(word);
    } else {
        return spread_fields<kBits>(load_short<8>(source, ceil_div(count * kBits, 8)));
    }
}

/// A row's scale in every lane, and its bias in the lanes that `all_biases` looks at.
struct Scaling {
    F32 scale;
    F32 bias;
};

struct NoScaling {};

struct SingleScaling {
    PESTLE_INLINE static Scaling load(const std::byte* source) {
        return {pinned(broadcast<float>(source)), pinned(broadcast<float>(source + 4))};
    }
    PESTLE_INLINE static F32 all_biases(F32 bias) { return bias; }
};

/// One conversion serves both numbers, and the bias stays in the odd lanes.
struct HalfScaling {
    PESTLE_INLINE static Scaling load(const std::byte* source) {
        const F32 pairs = widen_f16(as_bits(pinned(broadcast<float>(source))));
        return {even_lanes(pairs), pairs};
    }
    PESTLE_INLINE static F32 all_biases(F32 bias) {
        return even_lanes(as_float(swap_lanes<1>(as_bits(bias))));
    }
};

struct Float32 {
    static constexpr int kSize = 4;
    PESTLE_INLINE static F32 decode(I32 raw) { return as_float(raw); }
    PESTLE_INLINE static I32 encode(F32 value) { return as_bits(value); }
};

struct Byte {
    static constexpr int kSize = 1;
    PESTLE_INLINE static F32 decode(I32 raw) { return to_float(widen_u8(raw)); }
};

/// Elements of whole bytes, which load as they are.
template <class Element, class RowScaling = NoScaling>
struct PlainRows {
    using Scaler = RowScaling;
    static constexpr int kBits = 8 * Element::kSize;

    PESTLE_INLINE explicit PlainRows(const RowPlan& /*plan*/) {}

    template <class Count>
    PESTLE_INLINE F32 load(const std::byte* source, Count count) const {
        return load_decoded<Element>(source, count);
    }
    PESTLE_INLINE static F32 times_unit(F32 value) { return value; }
    PESTLE_INLINE static F32 settle(F32 value) { return value; }
    PESTLE_INLINE static F32 settle(F32 value, F32 bias) { return value + bias; }
};

/// An 8-bit float's fields, moved to their places in a float16, give its value times a constant.
class Float8Rows {
public:
    using Scaler = NoScaling;
    static constexpr int kBits = 8;

    PESTLE_INLINE explicit Float8Rows(const RowPlan& plan)
        : shift_(3 + plan.exponent_bits),
          fields_(splat(static_cast<std::int32_t>((0x8000U | 0x7FU << shift_) * 0x10001U))),
          factor_(power_of_two(15 - plan.exponent_bias)) {}

    template <class Count>
    PESTLE_INLINE F32 load(const std::byte* source, Count count) const {
        const I32 halves = widen_s8_to_s16(load_elements<1>(source, count));
        return widen_f16(shift_left(halves, shift_) & fields_);
    }
    [[nodiscard]] PESTLE_INLINE F32 settle(F32 value) const { return value * factor_; }

private:
    int shift_;
    I32 fields_;
    F32 factor_;
};

/// Codes of 4 or 2 bits.
template <int kFieldBits>
class FieldRows {
public:
    using Scaler = HalfScaling;
    static constexpr int kBits = kFieldBits;

    PESTLE_INLINE FieldRows()
        : unit_(spread_fields<kBits>(UINT64_MAX / ((1U << kBits) - 1))),
          inverse_(splat(1.0F) / unit_) {}
    PESTLE_INLINE explicit FieldRows(const RowPlan& /*plan*/) : FieldRows() {}

    template <class Count>
    PESTLE_INLINE F32 load(const std::byte* source, Count count) const {
        return load_fields<kBits>(source, count);
    }
    [[nodiscard]] PESTLE_INLINE F32 times_unit(F32 value) const { return value * unit_; }
    [[nodiscard]] PESTLE_INLINE F32 settle(F32 value) const {
        return order_fields<kBits>(value * inverse_);
    }
    [[nodiscard]] PESTLE_INLINE F32 settle(F32 value, F32 bias) const {
        return order_fields<kBits>(multiply_add(value, inverse_, bias));
    }

private:
    F32 unit_;
    F32 inverse_;
};

template <RowCodec kCodec>
PESTLE_INLINE auto codec_for(const RowPlan& plan) {
    // clang-format off
    if constexpr (kCodec == RowCodec::float32) return PlainRows<Float32>(plan);
    if constexpr (kCodec == RowCodec::float16) return PlainRows<Float16>(plan);
    if constexpr (kCodec == RowCodec::bfloat16) return PlainRows<BFloat16>(plan);
    if constexpr (kCodec == RowCodec::float8) return Float8Rows(plan);
    if constexpr (kCodec == RowCodec::int8) return PlainRows<Byte, SingleScaling>(plan);
    if constexpr (kCodec == RowCodec::int8_half) return PlainRows<Byte, HalfScaling>(plan);
    if constexpr (kCodec == RowCodec::int4) return FieldRows<4>(plan);
    if constexpr (kCodec == RowCodec::int2) return FieldRows<2>(plan);
    // clang-format on
}

template <class Codec>
inline constexpr bool kIsScaled = !std::is_same_v<typename Codec::Scaler, NoScaling>;

/// One row's values, not yet settled.
template <class Codec>
class RowReader {
public:
    PESTLE_INLINE RowReader(const Codec& codec, const std::byte* scaling) : codec_(codec) {
        if constexpr (kIsScaled<Codec>) {
            scaling_ = Codec::Scaler::load(scaling);
            scaling_.bias = codec.times_unit(Codec::Scaler::all_biases(scaling_.bias));
        }
    }

    template <class Count>
    PESTLE_INLINE F32 operator()(const std::byte* codes, Count count) const {
        const F32 loaded = codec_.load(codes, count);
        if constexpr (kIsScaled<Codec>) return multiply_add(scaling_.scale, loaded, scaling_.bias);
        return loaded;
    }

private:
    const Codec& codec_;
    Scaling scaling_{};
};

}  // namespace pestle::PESTLE_ISA
