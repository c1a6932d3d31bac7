// Row encoders, with the same bytes as the CPU's.
#pragma once

#include "cuda/device.hpp"
#include "embedding/row_rules.hpp"
#include "quantize/bounds.hpp"

namespace pestle::cuda {

/// Returns false, in some thread, if the format cannot hold a value.
template <class Element>
PESTLE_INLINE bool encode_floats(const EncodeJob& job, const std::byte* source, std::byte* row) {
    const Index width = job.plan.width;
    const FloatRule<Element> rule(job.plan);
    I32 largest = splat(0);
    along_row(width, [&](Index column) PESTLE_INLINE_LAMBDA {
        const I32 codes =
            rule.encode(load_columns(source, job.values.type, column, width), largest);
        store_piece(row + column * Element::kSize, piece_of<kLanes * Element::kSize>(codes),
                    (width - column) * Element::kSize);
    });
    return rule.holds(largest);
}

template <int kBits>
PESTLE_INLINE bool encode_scaled(const EncodeJob& job, const std::byte* source, std::byte* row) {
    const RowPlan& plan = job.plan;
    Bounds bounds{splat(INT32_MAX), splat(INT32_MIN)};
    along_row(plan.width, [&](Index column) PESTLE_INLINE_LAMBDA {
        bounds.take(load_columns(source, job.values.type, column, plan.width), plan.width - column);
    });
    const std::int32_t low = fold_warp(first_lane(min_of_lanes(bounds.low)),
                                       [](std::int32_t a, std::int32_t b)
                                           PESTLE_INLINE_LAMBDA { return a < b ? a : b; });
    const std::int32_t high = fold_warp(first_lane(max_of_lanes(bounds.high)),
                                        [](std::int32_t a, std::int32_t b)
                                            PESTLE_INLINE_LAMBDA { return a > b ? a : b; });
    const ScaleRule rule = choose_rule<kBits>(
        {as_float(order_key(splat(low))), as_float(order_key(splat(high)))}, job.layout);

    along_row(plan.width, [&](Index column) PESTLE_INLINE_LAMBDA {
        const I32 codes =
            fill_rest(round_code<kBits>(load_columns(source, job.values.type, column, plan.width),
                                        rule.origin, rule.inverse),
                      plan.width - column, splat(0));
        I32 fields = splat(0);
        unroll<kLanes>([&](int n) PESTLE_INLINE_LAMBDA {
            fields.lane[0] |= max(codes, splat(0)).lane[n] << (kBits * n);
        });
        store_piece(row + plan.codes + column * kBits / 8, piece_of<kLanes * kBits / 8>(fields),
                    ceil_div((plan.width - column) * kBits, 8));
    });
    if (lane() == 0 && plan.codec == RowCodec::int8) {
        store_piece(row + plan.scaling, piece_of<4>(as_bits(rule.scale)));
        store_piece(row + plan.scaling + 4, piece_of<4>(as_bits(rule.bias)));
    } else if (lane() == 0) {
        store_piece(row + plan.scaling, piece_of<4>(half_scaling(rule)));
    }
    return are_finite(rule.scale, rule.bias);
}

template <int kVariant>
PESTLE_INLINE void perform(const EncodeJob& job) {
    constexpr auto kCodec = static_cast<RowCodec>(kVariant);
    using Codec = decltype(codec_for<kCodec>({}));
    share<kWarpThreads>(0, job.rows, [&](Index number) PESTLE_INLINE_LAMBDA {
        const std::byte* source = job.values.first + number * job.values.stride;
        std::byte* row = job.bytes + number * job.stride;
        // The padding that some layouts have before the scale, and any after the row.
        for (Index n = job.plan.codes + ceil_div(job.plan.width * Codec::kBits, 8) + lane();
             n < job.padded_bytes; n += kWarpThreads) {
            if (n < job.plan.scaling || n >= job.plan.bytes) row[n] = std::byte{};
        }
        bool is_held = false;
        if constexpr (kIsScaled<Codec>) {
            is_held = encode_scaled<Codec::kBits>(job, source, row);
        } else if constexpr (kCodec == RowCodec::float8) {
            is_held = job.plan.exponent_bits == 4 ? encode_floats<Float8E4M3>(job, source, row)
                                                  : encode_floats<Float8E5M2>(job, source, row);
        } else {
            is_held =
                with_element(kCodec, [&]<class Element>(Element /*type*/) PESTLE_INLINE_LAMBDA {
                    return encode_floats<Element>(job, source, row);
                });
        }
        if (!is_held) report(job.faults, {Fault::Kind::row, 0, number});
    });
}

}  // namespace pestle::cuda
