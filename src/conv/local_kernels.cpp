// Depthwise and small-group convolution. Compiled once for each instruction set.
//
// With few inputs to a group, a GEMM tile would be mostly zeros. Here each lane has an output and a
// word of inputs of its own. A row of taps stays in registers, and each word serves all outputs
// that it reaches.
#include "conv/dots.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle::PESTLE_ISA {
namespace {

/// The sums of one vector of outputs, and the way through their weights.
template <class Dot, int kTaps, int kStride, int kPixels>
class Sums {
public:
    static constexpr int kSpan = (kPixels - 1) * kStride + kTaps;

    PESTLE_INLINE Sums(const LocalTile& tile, Index output)
        : next_(tile.weights + (output & -kLocalBlock) / kLocalBlock * tile.block_bytes +
                4 * (output & (kLocalBlock - 1))) {
        const I32 all = take();
        const I32 start = Dot::start(all, take(), tile.zero_point);
        unroll<kPixels>([&](int pixel) PESTLE_INLINE_LAMBDA { sums_[pixel] = start; });
    }

    PESTLE_INLINE I32 take() {
        next_ += kLocalBytes;
        return load_i32(next_ - kLocalBytes);
    }

    template <class Words>
    PESTLE_INLINE void add_row(const Words& words_of_column) {
        // Tap by tap where the weights of a whole row would not leave room for the sums.
        constexpr int kAtOnce =
            kTaps * sizeof(Dot::weights(I32{})) / sizeof(I32) + kPixels + 3 <= kRegisters ? kTaps
                                                                                          : 1;
        unroll<kTaps / kAtOnce>([&](int first) PESTLE_INLINE_LAMBDA {
            decltype(Dot::weights(I32{})) weights[kAtOnce];
            unroll<kAtOnce>([&](int tap)
                                PESTLE_INLINE_LAMBDA { weights[tap] = Dot::weights(take()); });
            unroll<kSpan - kTaps + kAtOnce>([&](int column) PESTLE_INLINE_LAMBDA {
                if (column % kStride >= kAtOnce) return;
                const I32 input = Dot::input(words_of_column(first + column));
                unroll<kAtOnce>([&](int tap) PESTLE_INLINE_LAMBDA {
                    const int pixel = (column - tap) / kStride;
                    if (column >= tap && (column - tap) % kStride == 0 && pixel < kPixels)
                        sums_[pixel] = Dot::add(sums_[pixel], input, weights[tap]);
                });
            });
        });
    }

    PESTLE_INLINE void write(const LocalTile& tile, Index output) const {
        unroll<kPixels>([&](Index pixel) PESTLE_INLINE_LAMBDA {
            store(tile.sums + pixel * tile.sums_stride + 4 * output, sums_[pixel]);
        });
    }

private:
    const std::byte* next_;
    I32 sums_[kPixels];
};

template <class Sums>
void multiply_picked(const LocalTile& given) {
    const LocalTile tile = given;  // A copy that the stores cannot alias.
    for (Index output = 0; output < tile.outputs; output += kLanes) {
        Sums sums(tile, output);
        for (Index plane = 0; plane < tile.planes; ++plane) {
            const I32 places = sums.take();
            const Index window = tile.windows[output / kLocalBlock * tile.planes + plane];
            for (Index row = 0; row < tile.rows; ++row) {
                sums.add_row([&, pixels = tile.pixels + row * Sums::kSpan](Index column)
                                 PESTLE_INLINE_LAMBDA {
                                     return pick_bytes(pixels[column] + window, places);
                                 });
            }
        }
        sums.write(tile, output);
    }
}

/// Writes four vectors of words for each column of each four rows, from channel `first` on.
template <class Count>
PESTLE_NOINLINE void stack_rows(const std::byte* const* pixels, Index rows, Index span, Index first,
                                Count count, Index ahead, std::byte* target) {
    // Hardware prefetchers do not follow so many short streams.
    const bool fetches = first % kCacheLine < kVectorBytes;
    for (Index row = 0; row < rows; row += 4) {
        for (Index n = row * span; n < (row + 1) * span; ++n, target += Index{4} * kVectorBytes) {
            I32 words[4];
            unroll<4>([&](Index i) PESTLE_INLINE_LAMBDA {
                if constexpr (std::is_same_v<Count, Whole>) {
                    words[i] = load_i32(pixels[n + i * span] + first);
                } else {
                    words[i] = load_first(pixels[n + i * span] + first, count);
                }
            });
            if (fetches)
                unroll<4>([&](Index i) PESTLE_INLINE_LAMBDA {
                    prefetch(pixels[n + i * span] + first, ahead);
                });
            interleave_bytes(words);
            unroll<4>([&](Index i)
                          PESTLE_INLINE_LAMBDA { store(target + i * kVectorBytes, words[i]); });
        }
    }
}

template <class Sums>
void multiply_stacked(const LocalTile& given) {
    constexpr Index kColumnBytes = Index{4} * kVectorBytes;
    const LocalTile tile = given;
    for (Index first = 0; first < tile.outputs; first += kVectorBytes) {
        // The last channels are stacked with some before them, if that keeps vectors whole.
        const Index end = lesser(first + kVectorBytes, tile.outputs);
        const Index begin = end >= kVectorBytes && end % kLanes == 0 ? end - kVectorBytes : first;
        if (end - begin == kVectorBytes) {
            stack_rows(tile.pixels, tile.rows, Sums::kSpan, begin, Whole{}, tile.ahead, tile.spare);
        } else {
            stack_rows(tile.pixels, tile.rows, Sums::kSpan, begin, end - begin, tile.ahead,
                       tile.spare);
        }
        for (Index output = first; output < end; output += kLanes) {
            Sums sums(tile, output);
            const std::byte* words = tile.spare + 4 * (output - begin);
            for (Index row = 0; row < tile.rows; row += 4, words += Sums::kSpan * kColumnBytes) {
                sums.add_row([&](Index column) PESTLE_INLINE_LAMBDA {
                    return load_i32(words + column * kColumnBytes);
                });
            }
            sums.write(tile, output);
        }
    }
}

template <int kTaps, int kStride, int kPixels>
LocalKernel find_for_tile(const LocalShape& shape) {
    using AnySums = Sums<AnyWords, kTaps, kStride, kPixels>;
    if constexpr (kTaps <= kMostPickedTaps) {
        if (!shape.is_stacked)
            return shape.is_bounded ? multiply_picked<Sums<BoundedWords, kTaps, kStride, kPixels>>
                                    : multiply_picked<AnySums>;
    }
    return multiply_stacked<AnySums>;
}

template <int kTaps, int kStride>
LocalKernel find_for_row(const LocalShape& shape) {
    return shape.pixels == kMostLocalPixels
               ? find_for_tile<kTaps, kStride, kMostLocalPixels>(shape)
               : find_for_tile<kTaps, kStride, kMostLocalPixels - 1>(shape);
}

LocalKernel find_local_kernel(const LocalShape& shape) {
    if (shape.taps == 3)
        return shape.stride == 1 ? find_for_row<3, 1>(shape) : find_for_row<3, 2>(shape);
    if (shape.taps == 5)
        return shape.stride == 1 ? find_for_row<5, 1>(shape) : find_for_row<5, 2>(shape);
    return find_for_row<1, 1>(shape);
}

}  // namespace

void install_local_kernels(KernelTable& table) {
    table.conv.find_local_kernel = find_local_kernel;
}

}  // namespace pestle::PESTLE_ISA
