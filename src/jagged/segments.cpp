#include "jagged/segments.hpp"

#include "jagged/index_types.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle {
namespace {

Index checked_size(const Check& check, const char* name, ConstIndices values) {
    check.indices(name, values);
    return values.size;
}

}  // namespace

void sum_lengths(const Check& check, ConstIndices lengths, void* sums) {
    if (kernels().jagged.cumsum(lengths, sums)) return;
    for (Index i = 0; i < lengths.size; ++i) {
        const Index length = lengths[i];
        check.that(length >= 0, "lengths has the value ", length, " at position ", i,
                   "; expected at least 0");
    }
    check.refuse("the lengths add up to more than ", name_of(lengths.dtype),
                 " holds; expected at most ", largest_index(lengths.dtype));
}

Segments::Segments(const Check& check, ConstIndices offsets)
    : count_(checked_size(check, "offsets", offsets) - 1),
      memory_(offsets.size * Index{sizeof(Index)}) {
    check.that(count_ >= 0, "offsets is empty; expected one more value than there are segments");
    kernels().jagged.widen(offsets, offsets_);
    length_bits_ = kernels().jagged.step_bits(offsets_, offsets.size);
}

Segments::Segments(const Check& check, Lengths lengths, Index total)
    : count_(checked_size(check, "lengths", lengths.values)),
      memory_((count_ + 1) * Index{sizeof(Index)}) {
    offsets_[0] = 0;
    if (lengths.values.dtype == DType::int64) {
        sum_lengths(check, lengths.values, offsets_ + 1);
    } else {
        const Scratch narrow(4 * count_);
        sum_lengths(check, lengths.values, narrow.as());
        kernels().jagged.widen({narrow.as(), DType::int32, count_}, offsets_ + 1);
    }
    check.that(this->total() == total, "the lengths add up to ", this->total(), "; expected ",
               total, ", the number of values");
}

Index Segments::longest() const {
    Index longest = 0;
    for (Index segment = 0; segment < count_; ++segment)
        longest = greater(longest, length(segment));
    return longest;
}

Index Segments::cut(Index first, Index count, Index overhead, Index part, Index parts) const {
    if (part == 0 || part == parts) return part == 0 ? first : first + count;
    const auto cost_before = [&](Index segment) {
        return offsets_[segment] - offsets_[first] + (segment - first) * overhead;
    };
    const Index wanted = part * ceil_div(cost_before(first + count), parts);
    Index low = first;
    for (Index high = first + count; low < high;) {
        const Index middle = (low + high) / 2;
        if (cost_before(middle) < wanted) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

Index Segments::first_flaw(Index total) const {
    if (offsets_[0] != 0) return 0;
    if (offsets_[count_] == total && length_bits_ >= 0) return -1;
    Index position = lesser(1, count_);
    while (position < count_ && offsets_[position] >= offsets_[position - 1] &&
           offsets_[position] <= total)
        ++position;
    return position;
}

void Segments::refuse(const Check& check, const std::string& owner, Index flaw, Index total) const {
    std::string expected = "0";
    if (flaw == count_ && (flaw > 0 || offsets_[0] == 0)) {
        expected = std::to_string(total) + ", the number of values, as the last offset";
    } else if (flaw > 0) {
        expected = std::to_string(offsets_[flaw - 1]) + " to " + std::to_string(total);
    }
    check.refuse(owner, " has the offset ", offsets_[flaw], " at position ", flaw, "; expected ",
                 expected);
}

}  // namespace pestle
