// The plans that recent transforms have used. Any number of threads may ask at once.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>

#include "runtime/kernel_table.hpp"

namespace pestle::fft {

/// The transform that a plan is for.
struct Spec {
    const Kernels* kernels;
    Index size;  ///< Of a real number, in bytes.
    Index length;
    bool is_inverse;

    [[nodiscard]] Spec with_length(Index other) const { return {kernels, size, other, is_inverse}; }
    [[nodiscard]] Index vector_bytes() const { return size * kernels->lanes; }

    bool operator==(const Spec&) const = default;
};

class Plan {
public:
    virtual ~Plan() = default;
    /// The memory that it keeps alive.
    [[nodiscard]] virtual Index bytes() const = 0;
};

using MakePlan = std::shared_ptr<const Plan> (*)(const Spec& spec);

/// Returns an earlier result of `make`, or a new one.
std::shared_ptr<const Plan> find_plan(MakePlan make, const Spec& spec);

template <class Kind>
std::shared_ptr<const Kind> plan_for(const Spec& spec) {
    constexpr MakePlan kMake = [](const Spec& wanted) -> std::shared_ptr<const Plan> {
        return std::make_shared<Kind>(wanted);
    };
    return std::static_pointer_cast<const Kind>(find_plan(kMake, spec));
}

}  // namespace pestle::fft
