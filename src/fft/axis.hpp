// The transform of many lines of one length, whatever their kind and strides.
//
// Short or strided lines go side by side into the lanes. Long dense ones, and those with a large
// prime factor, go one by one to a LinePlan. An even number of reals is taken as half as many
// complex numbers.
#pragma once

#include "fft/line.hpp"

namespace pestle::fft {

enum class Kind : std::uint8_t { complex, to_spectrum, from_spectrum };

class Axis {
public:
    /// For about `lines` lines in each call of `run`.
    Axis(const Spec& spec, Kind kind, Index lines, bool is_strided, bool prefers_lanes = false);

    [[nodiscard]] bool uses_lanes() const { return lanes_ != nullptr; }
    [[nodiscard]] Index lines_at_once() const {
        return uses_lanes() ? groups_ * spec_.kernels->lanes : 1;
    }
    [[nodiscard]] double ns_per_line() const;
    [[nodiscard]] Index work_bytes(int workers) const;

    /// Takes at most `lines_at_once`. `in` may have fewer elements than the transform, but no more.
    /// `team` shares each line, if they go one by one. Does not throw.
    void run(const Lines& in, const Lines& out, double scale, std::byte* memory,
             const Team& team) const;

    /// Results that are still in lanes, and lack a factor.
    struct Results {
        Groups groups;
        const std::int32_t* order;
        double scale;
    };

    /// The first half of `run`, if it uses lanes. `window`, if given, weighs the numbers of `in`.
    Results run_in_lanes(const Lines& in, const void* window, std::byte* memory) const;

private:
    void run_line(const Lines& in, const Lines& out, double scale, std::byte* memory,
                  const Team& team) const;
    [[nodiscard]] Index line_bytes() const {
        return round_up(2 * spec_.size * (core_ + 1), kCacheLine);
    }

    Spec spec_;
    Kind kind_;
    Index core_;  ///< The length of the complex transform.
    std::shared_ptr<const RealPlan> real_;
    std::shared_ptr<const LanePlan> lanes_;
    std::shared_ptr<const LinePlan> line_;
    Index group_bytes_;
    Index groups_ = 1;
};

}  // namespace pestle::fft
