// Lookups. A thread has one vector of columns of one bag, so the threads of a bag read each row as
// one run, and a sum goes in the order of the ids.
#pragma once

#include "cuda/bags.hpp"

namespace pestle::cuda {

/// One vector of columns of each row of a table. `kIsAligned` promises whole, aligned pieces.
template <RowCodec kCodec, bool kIsAligned>
class Columns {
public:
    using Codec = decltype(codec_for<kCodec>({}));
    static constexpr int kBytes = kLanes * Codec::kBits / 8;
    static constexpr int kScalingWords = kCodec == RowCodec::int8 ? 2 : 1;

    struct Bytes {
        Piece<kBytes> codes;
        Piece<4 * kScalingWords> scaling;
    };

    PESTLE_INLINE Columns(const Part& part, Index column)
        : codec_(codec_for<kCodec>(
              {.exponent_bits = part.exponent_bits, .exponent_bias = part.exponent_bias})),
          part_(part),
          offset_(part.codes + column * Codec::kBits / 8),
          bytes_(ceil_div((part.width - column) * Codec::kBits, 8)) {}

    /// Apart from `decode`, so that several rows can be on their way at once.
    [[nodiscard]] PESTLE_INLINE Bytes fetch(Index row) const {
        Bytes bytes{};
        if (row < 0) return bytes;
        const std::byte* first = part_.table + row * part_.stride;
        bytes.codes = kIsAligned ? load_aligned<kBytes>(first + offset_)
                                 : load_some<kBytes>(first + offset_, bytes_);
        unroll<kIsScaled<Codec> ? kScalingWords : 0>([&](Index n) PESTLE_INLINE_LAMBDA {
            const std::byte* word = first + part_.scaling + 4 * n;
            bytes.scaling.words[n] =
                (kIsAligned ? load_aligned<4>(word) : load_some<4>(word, 4)).words[0];
        });
        return bytes;
    }

    [[nodiscard]] PESTLE_INLINE F32 decode(const Bytes& bytes) const {
        return codec_.settle(
            RowReader<Codec>(codec_, bytes.scaling.bytes())(bytes.codes.bytes(), Whole{}));
    }

private:
    Codec codec_;
    const Part& part_;
    Index offset_;
    Index bytes_;
};

template <bool kTakesMaxima, class Columns>
PESTLE_INLINE F32 pool(const Bags& bags, const Part& part, Index bag, const Columns& columns) {
    constexpr int kRowsAtOnce = 4;
    const bool is_positional = bags.positional_weights >= 0;
    Span span = find_ids(bags, bag);
    if (is_positional && span.end - span.begin > bags.positional_weights) {
        report(bags.faults, {Fault::Kind::long_bag, part.number, bag, span.end - span.begin,
                             bags.positional_weights});
        span.end = span.begin;
    }
    F32 result = splat(0.0F);
    Index counted = 0;
    for (Index first = span.begin; first < span.end; first += kRowsAtOnce) {
        Index rows[kRowsAtOnce];
        typename Columns::Bytes bytes[kRowsAtOnce];
        find_rows(bags, part, {first, span.end}, rows);
        unroll<kRowsAtOnce>([&](int n) PESTLE_INLINE_LAMBDA { bytes[n] = columns.fetch(rows[n]); });
        unroll<kRowsAtOnce>([&](int n) PESTLE_INLINE_LAMBDA {
            if (rows[n] >= 0) {
                // NOLINTNEXTLINE(misc-const-correctness): sums scale it.
                F32 values = columns.decode(bytes[n]);
                if constexpr (kTakesMaxima) {
                    result = counted == 0 ? values
                                          : as_float(select(is_nan(result), as_bits(result),
                                                            as_bits(max(result, values))));
                } else {
                    if (bags.weights.first != nullptr) {
                        const std::byte* weights =
                            bags.weights.first + part.feature * bags.weights.stride;
                        values = values *
                                 splat(load_float(weights, bags.weights.type,
                                                  first + n - (is_positional ? span.begin : 0)));
                    }
                    result = result + values;
                }
            }
            counted += rows[n] >= (kTakesMaxima ? 0 : kPrunedId) ? 1 : 0;
        });
    }
    return bags.is_mean && counted > 0 ? result * splat(1 / static_cast<float>(counted)) : result;
}

template <int kVariant>
PESTLE_INLINE void perform(const LookupJob& job) {
    constexpr int kMode = kVariant / kRowCodecs / 2;
    const Bags& bags = job.bags;
    const Part& part = job.parts[layer()];
    Span span{0, part.bags};
    if constexpr (kMode == LookupJob::kRows) {
        share(0, part.bags,
              [&](Index bag) PESTLE_INLINE_LAMBDA { find_ids(bags, part.first_bag + bag); });
        span = find_ids(bags, part.first_bag, part.bags);
    }
    share_matrix(span.end - span.begin, ceil_div(part.width, kLanes),
                 [&](Index number, Index vector) PESTLE_INLINE_LAMBDA {
                     const Index row = span.begin + number;
                     const Columns<static_cast<RowCodec>(kVariant % kRowCodecs),
                                   kVariant / kRowCodecs % 2 != 0>
                         columns(part, kLanes * vector);
                     F32 values;
                     if constexpr (kMode == LookupJob::kRows) {
                         values = columns.decode(columns.fetch(find_row(bags, part, row)));
                     } else {
                         values = pool < kMode ==
                                  LookupJob::kMaxima > (bags, part, part.first_bag + row, columns);
                     }
                     store_columns(part.floats + row * part.floats_stride, bags.floats_type,
                                   kLanes * vector, part.width, values);
                 });
}

}  // namespace pestle::cuda
