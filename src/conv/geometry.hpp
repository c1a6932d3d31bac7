// Which input pixels each output pixel reads.
//
// A transposed convolution is several ordinary ones, each with the taps that reach one remainder of
// the output's position by the stride. So there is one kind of phase, and no product with an
// inserted zero.
#pragma once

#include <array>
#include <vector>

#include "pestle/conv.hpp"
#include "runtime/checks.hpp"

namespace pestle {

/// Along one axis, output first + q * out_step reads the inputs q * in_step + offset + t * gap.
struct AxisPhase {
    Index first;
    Index out_step;
    Index in_step;
    Index offset;
    Index gap;
    std::vector<Index> taps;  ///< The position in the window of each t.

    [[nodiscard]] Index count() const { return std::ssize(taps); }
    [[nodiscard]] Index outputs(Index size) const {
        return size > first ? ceil_div(size - first, out_step) : 0;
    }
    [[nodiscard]] Index input(Index q, Index tap = 0) const {
        return q * in_step + offset + tap * gap;
    }
};

using Phase = std::array<AxisPhase, 3>;

void check_window(const Check& check, const Window& window);
std::vector<Phase> phases_of(const Window& window);

/// The images of one call.
struct Images {
    /// Checks the shapes.
    Images(const Check& check, const ConstMatrix& x, const Sizes& sizes, const Window& window,
           const ConstMatrix& y);

    /// The first row of `x` in a line, or -1 for padding.
    [[nodiscard]] Index input_row(Index image, Index depth, Index height) const {
        return is_below(depth, in[0]) && is_below(height, in[1])
                   ? ((image * in[0] + depth) * in[1] + height) * in[2]
                   : -1;
    }

    Sizes in;
    Sizes out;
    Index count;
};

/// One phase's outputs, as lines along the width.
class Grid {
public:
    struct Line {
        Index image;
        Index depth;
        Index height;
    };

    Grid(const Images& images, const Phase& phase)
        : images_(images),
          phase_(phase),
          sizes_{phase[0].outputs(images.out[0]), phase[1].outputs(images.out[1]),
                 phase[2].outputs(images.out[2])} {}

    [[nodiscard]] Index lines() const { return images_.count * sizes_[0] * sizes_[1]; }
    [[nodiscard]] Index width() const { return sizes_[2]; }
    [[nodiscard]] Line line(Index number) const {
        return {number / sizes_[1] / sizes_[0], number / sizes_[1] % sizes_[0], number % sizes_[1]};
    }

    /// The row of `y` for one position of a line.
    [[nodiscard]] Index output_row(const Line& line, Index q) const {
        const auto at = [&](std::size_t axis, Index position) {
            return phase_[axis].first + position * phase_[axis].out_step;
        };
        return ((line.image * images_.out[0] + at(0, line.depth)) * images_.out[1] +
                at(1, line.height)) *
                   images_.out[2] +
               at(2, q);
    }

    /// Calls `body(line, q, count, done)` for the parts of lines in some consecutive outputs.
    template <class Body>
    void for_each_run(Index first, Index count, const Body& body) const {
        for (Index done = 0, number = first / width(), q = first % width(); done < count;
             ++number, q = 0) {
            const Index length = lesser(width() - q, count - done);
            body(line(number), q, length, done);
            done += length;
        }
    }

    /// Calls `body(tap, row)` for the taps in depth and height, with the first row of `x` that each
    /// reads, or -1 for padding.
    template <class Body>
    void for_each_input(const Line& line, const Body& body) const {
        for (Index i = 0, tap = 0; i < phase_[0].count(); ++i) {
            for (Index j = 0; j < phase_[1].count(); ++j, ++tap) {
                body(tap, images_.input_row(line.image, phase_[0].input(line.depth, i),
                                            phase_[1].input(line.height, j)));
            }
        }
    }

private:
    const Images& images_;
    const Phase& phase_;
    Sizes sizes_;
};

}  // namespace pestle
