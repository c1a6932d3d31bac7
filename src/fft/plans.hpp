// Tables of roots of unity, and the plans of transforms on lanes.
#pragma once

#include <complex>
#include <vector>

#include "fft/plan_cache.hpp"

namespace pestle::fft {

/// The longest transform.
inline constexpr Index kMostLength = Index{1} << 29;

/// e^(-2 pi i power / spec.length), or its conjugate for an inverse.
std::complex<double> root_of(const Spec& spec, Index power);

/// Whether no prime factor of `length` is above `limit`.
bool is_smooth(Index length, Index limit);

/// Numbers in a transform's precision.
class Table {
public:
    Table(const Spec& spec, Index numbers);

    void set_number(Index index, double value);
    void set(Index index, std::complex<double> value) {
        set_number(2 * index, value.real());
        set_number(2 * index + 1, value.imag());
    }

    /// The address of a complex number.
    [[nodiscard]] std::byte* at(Index index = 0) const { return memory_.get() + 2 * index * size_; }
    [[nodiscard]] Index bytes() const { return bytes_; }

private:
    Index size_;
    Index bytes_;
    std::shared_ptr<std::byte> memory_;
};

/// For a length with no prime factor above kLargestRadix.
class LanePlan final : public Plan {
public:
    explicit LanePlan(const Spec& spec);

    [[nodiscard]] Passes passes() const {
        return {length_, passes_.data(), passes_.data() + passes_.size(), order_.data()};
    }
    [[nodiscard]] Index bytes() const override { return table_.bytes() + 4 * std::ssize(order_); }

private:
    Index length_;
    std::vector<Pass> passes_;
    Table table_;
    std::vector<std::int32_t> order_;
};

/// The roots of an Untangling, for an even length.
class RealPlan final : public Plan {
public:
    explicit RealPlan(const Spec& spec);

    [[nodiscard]] Untangling untangling(bool to_spectrum) const {
        return {half_, roots_.at(), to_spectrum};
    }
    [[nodiscard]] Index bytes() const override { return roots_.bytes(); }

private:
    Index half_;
    Table roots_;
};

}  // namespace pestle::fft
