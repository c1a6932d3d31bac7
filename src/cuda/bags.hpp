// Reading ids and offsets that nobody has checked. Whatever is bad is reported, and then has no
// rows.
#pragma once

#include "cuda/device.hpp"

namespace pestle::cuda {

struct Span {
    Index begin;
    Index end;
};

/// The ids of `count` bags from `first` on.
PESTLE_INLINE Span find_ids(const Bags& bags, Index first, Index count = 1) {
    const Index ids = bags.ids.size;
    if (bags.offsets.size == 0) return {0, ids};
    const Span span{get(bags.offsets, first), get(bags.offsets, first + count)};
    const bool has_bad_begin = !is_below(span.begin, first == 0 ? 1 : ids + 1);
    const bool is_last = first + count + 1 == bags.offsets.size;
    if (!has_bad_begin && span.end >= (is_last ? ids : span.begin) && span.end <= ids) return span;
    report(bags.faults, {Fault::Kind::offset, 0, has_bad_begin ? first : first + count,
                         has_bad_begin ? span.begin : span.end, ids});
    return {0, 0};
}

/// The row of the id at `position`, or a stand-in.
PESTLE_INLINE Index find_row(const Bags& bags, const Part& part, Index position) {
    if (bags.ids.data == nullptr) return position;
    const Index id = get(bags.ids, position);
    if (part.has_padding && id == part.padding_id) return kPaddingId;
    const Index limit = part.remap.size != 0 ? part.remap.size : part.rows;
    const bool is_known = is_below(id, limit);
    const Index row = is_known && part.remap.size != 0 ? get(part.remap, id) : id;
    if (is_known && is_below(row, part.rows)) return row;
    if (row != kPrunedId || !(is_known || bags.allow_pruned))
        report(bags.faults, {is_known ? Fault::Kind::remapped : Fault::Kind::id, part.number,
                             position, row, is_known ? part.rows : limit});
    return kPrunedId;
}

/// The same for the first ids of a span, with padding past its end. They are all on their way from
/// memory before any is looked at.
template <int kCount>
PESTLE_INLINE void find_rows(const Bags& bags, const Part& part, Span span, Index (&rows)[kCount]) {
    bool are_rows = part.remap.size == 0 && !part.has_padding;
    unroll<kCount>([&](int n) PESTLE_INLINE_LAMBDA {
        rows[n] = get(bags.ids, lesser(span.begin + n, span.end - 1));
    });
    unroll<kCount>([&](int n) PESTLE_INLINE_LAMBDA { are_rows &= is_below(rows[n], part.rows); });
    unroll<kCount>([&](int n) PESTLE_INLINE_LAMBDA {
        if (span.begin + n >= span.end) {
            rows[n] = kPaddingId;
        } else if (!are_rows) {
            rows[n] = find_row(bags, part, span.begin + n);
        }
    });
}

}  // namespace pestle::cuda
