// The ways to run one phase of a convolution.
#pragma once

#include <memory>

#include "conv/epilogue.hpp"
#include "conv/geometry.hpp"

namespace pestle {

/// One phase's codes, as [output][tap in depth and height][tap in width][input of the group].
struct PhaseWeights {
    const Phase& phase;
    Index groups;
    Index inputs;   ///< Of a group.
    Index outputs;  ///< Of a group.
    std::vector<std::int8_t> codes;

    [[nodiscard]] Index taps() const {
        return phase[0].count() * phase[1].count() * phase[2].count();
    }
    [[nodiscard]] std::int8_t at(Index output, Index tap, Index input) const {
        return codes.data()[(output * taps() + tap) * inputs + input];
    }
};

struct ConvCall {
    /// Lists `count` pixels of the line that starts at `row`, which is -1 for padding, and returns
    /// the end.
    const std::byte** list_pixels(Index row, Index first, Index step, Index count,
                                  const std::byte** pixels) const {
        const Index width = row < 0 ? 0 : images.in[2];
        const Index channels = x.rows.cols;
        const std::byte* const start = x.row(0);
        const std::byte* const padding = x.padding();
        for (Index n = 0, at = first; n < count; ++n, at += step)
            pixels[n] = is_below(at, width) ? start + (row + at) * channels : padding;
        return pixels + count;
    }

    const Images& images;
    const InputCodes& x;
    const Finisher& finisher;
    Executor* executor;
};

class Method {
public:
    virtual ~Method() = default;
    virtual void run(const ConvCall& call) const = 0;
};

/// Feeds windows to the GEMM driver, a few at a time.
std::unique_ptr<const Method> through_gemm(const PhaseWeights& weights);

/// Returns a method that takes Winograd's way where that is faster, and otherwise `direct`.
std::unique_ptr<const Method> with_winograd(const PhaseWeights& weights,
                                            std::unique_ptr<const Method> direct);

/// For groups with few inputs. Null if they are too many.
std::unique_ptr<const Method> through_lanes(const PhaseWeights& weights);

}  // namespace pestle
