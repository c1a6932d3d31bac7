// The one micro-kernel: kRows x kVectors sums that stay in registers for a whole block of K.
//
// A Dot says how to multiply:
//     Sum, kUnitBytes, kRowStepBytes, kRowDType     the types and sizes of one step
//     kPhases                                       how many products make up a step
//     kRows, kVectors                               the largest tile that the registers hold
//     kTallest                                      the most rows of a tile half as wide
//     weights(address, phase), input(address, phase), accumulate(sum, input, weights)
//     lead(strip, a, ahead, sums)                   how many steps it has done in some faster way
// An Ends says how sums begin and end:
//     start(strip, row, sums), finish(strip, row, sums), kOutput
// or, with kHasOwnLoop, has a `run` for sums that end several times in a block.
#pragma once

#include "gemm/kernels.hpp"
#include "simd/math.hpp"
#include "simd/simd.hpp"

namespace pestle::PESTLE_ISA {

/// The tile for a Dot that needs a register for each vector of weights and two to spare.
struct DefaultTile {
    static constexpr int kRows = kRegisters >= 16 ? 6 : 4;
    static constexpr int kVectors = kRegisters >= 32 ? 4 : 2;
    static constexpr int kTallest = kRegisters >= 32 && kLanes == 16 ? kMaxTileRows : kRows;

    template <class Sums>
    PESTLE_INLINE static Index lead(const Strip& /*strip*/, const std::byte* /*a*/,
                                    std::uintptr_t& /*ahead*/, Sums& /*sums*/) {
        return 0;
    }
};

template <int kRows, int kVectors, class Body>
PESTLE_INLINE void for_each_sum(const Body& body) {
    unroll<kRows * kVectors>([&](int n) PESTLE_INLINE_LAMBDA { body(n / kVectors, n % kVectors); });
}

/// Writes one row of a strip from `kCount` vectors, of which only the last may be partly used.
template <int kCount>
PESTLE_INLINE void store_row(std::byte* target, const I32 (&vectors)[kCount], Index bytes) {
    constexpr Index kLast = kCount - 1;
    unroll<kLast>([&](Index j)
                      PESTLE_INLINE_LAMBDA { store(target + j * kVectorBytes, vectors[j]); });
    store_first(target + kLast * kVectorBytes, vectors[kLast], bytes - kLast * kVectorBytes);
}

/// Ends a tile with `value(i, j, addend)` as float32, through ReLU if the strip asks for it.
template <int kRows, int kVectors, class Value>
PESTLE_INLINE void store_float_tile(const Strip& strip, Index row, const Value& value) {
    const auto [addend, addend_stride] = strip.addend;
    const Index out_stride = strip.out_stride;
    const Index bytes = 4 * strip.columns;
    const bool rectify = strip.relu;
    std::byte* out = strip.out + row * out_stride;
    const float* terms = addend + row * addend_stride;
    unroll<kRows>([&, stride = addend_stride](int i) PESTLE_INLINE_LAMBDA {
        I32 line[kVectors];
        unroll<kVectors>([&](int j) PESTLE_INLINE_LAMBDA {
            line[j] = as_bits(value(i, j, load_f32(terms + Index{j} * kLanes)));
        });
        if (rectify) {
            unroll<kVectors>(
                [&](int j) PESTLE_INLINE_LAMBDA { line[j] = as_bits(relu(as_float(line[j]))); });
        }
        store_row(out, line, bytes);
        out += out_stride;
        terms += stride;
    });
}

/// Prefetches at least `bytes` bytes, or `kLines` lines if that is less. Needless prefetches take
/// load slots from low tiles.
template <Index kLines>
PESTLE_INLINE void prefetch_lines(std::uintptr_t address, std::uintptr_t bytes) {
    prefetch(address);
    if (kLines == 1 || bytes <= kCacheLine) return;
    prefetch(address, kCacheLine);
    if (kLines == 2 || bytes <= 2 * kCacheLine) return;
    prefetch(address, 2 * kCacheLine);
    prefetch(address, 3 * kCacheLine);
}

/// The prefetches of one step that reads `kBytes` at `b`.
template <Index kBytes>
PESTLE_INLINE void prefetch_weights(const std::byte* b, std::uintptr_t& ahead,
                                    std::uintptr_t ahead_step) {
    prefetch_lines<ceil_div(kBytes, kCacheLine)>(ahead, ahead_step);
    ahead += ahead_step;
    // Hardware prefetchers are slow to follow a strip that skips most of each step.
    if constexpr (kLanes < 16 && kBytes <= kCacheLine) prefetch(b, 2048);
}

template <class Dot, int kRows, int kVectors>
PESTLE_INLINE void multiply_step(const std::byte* a, Index a_stride, const std::byte* b, int phase,
                                 typename Dot::Sum (&sums)[kRows][kVectors]) {
    const auto load = [&](Index j) PESTLE_INLINE_LAMBDA {
        return Dot::weights(b + j * kLanes * Dot::kUnitBytes, phase);
    };
    // A single row has no need to hold its weights, and a wide tile has no room: it reads them
    // anew.
    constexpr bool kHoldsWeights =
        kRows > 1 && ((kRows + 1) * kVectors < kRegisters || kRegisters < 16);
    decltype(load(0)) weights[kVectors];
    if constexpr (kHoldsWeights)
        unroll<kVectors>([&](int j) PESTLE_INLINE_LAMBDA { weights[j] = load(j); });
    unroll<kRows>([&](int i) PESTLE_INLINE_LAMBDA {
        if constexpr (!kHoldsWeights && kRows > 1) PESTLE_RELOAD(b);
        const auto input = Dot::input(a + i * a_stride, phase);
        unroll<kVectors>([&](int j) PESTLE_INLINE_LAMBDA {
            if constexpr (!kHoldsWeights) weights[j] = load(j);
            sums[i][j] = Dot::accumulate(sums[i][j], input, weights[j]);
        });
    });
}

template <class Dot, class Ends, int kRows, int kVectors>
void run_tiles(const Strip& strip) {
    const Index a_stride = strip.a_stride;
    const Index step_stride = strip.step_stride;
    const std::byte* const end = strip.b + strip.steps * step_stride;
    const auto ahead_step = static_cast<std::uintptr_t>(strip.ahead_step);
    std::uintptr_t ahead = strip.ahead;

    for (Index row = 0; row < strip.rows; row += kRows) {
        typename Dot::Sum sums[kRows][kVectors];
        Ends::start(strip, row, sums);
        const std::byte* a = strip.a + row * a_stride;
        const Index done = Dot::lead(strip, a, ahead, sums);
        a += done * Dot::kRowStepBytes;
        for (const std::byte* b = strip.b + done * step_stride; b != end;
             b += step_stride, a += Dot::kRowStepBytes) {
            prefetch_weights<Index{kVectors} * kLanes * Dot::kUnitBytes>(b, ahead, ahead_step);
            unroll<Dot::kPhases>([&](int phase) PESTLE_INLINE_LAMBDA {
                multiply_step<Dot>(a, a_stride, b, phase, sums);
            });
        }
        Ends::finish(strip, row, sums);
    }
}

/// The most vectors in a tile of `rows` rows. Eight sums hide the latency of two multipliers.
template <class Dot>
PESTLE_INLINE constexpr int widest_tile(int rows) {
    if (kRegisters < 16) return Dot::kVectors;
    if (rows == 1) return static_cast<int>(lesser(kMaxTileVectors, kPanelColumns / kLanes));
    if (rows == 2) return 4;
    return rows <= Dot::kRows ? Dot::kVectors : Dot::kVectors / 2;
}

template <class Dot, class Ends, int kRows = Dot::kTallest, int kVectors = widest_tile<Dot>(kRows)>
void install_tiles(Product& product) {
    Product::Tile& tile = product.tiles[static_cast<int>(Ends::kOutput)][kRows - 1][kVectors - 1];
    if constexpr (requires { Ends::kHasOwnLoop; }) {
        tile = Ends::template run<kRows, kVectors>;
    } else {
        tile = run_tiles<Dot, Ends, kRows, kVectors>;
    }
    if constexpr (kVectors > 1) {
        install_tiles<Dot, Ends, kRows, kVectors - 1>(product);
    } else if constexpr (kRows > 1) {
        install_tiles<Dot, Ends, kRows - 1>(product);
    }
}

template <class Dot, class... Ends>
void install_product(Product& product) {
    product.tile_rows = Dot::kRows;
    product.tallest_tile = Dot::kTallest;
    product.lanes = kLanes;
    for (int rows = 1; rows <= Dot::kTallest; ++rows) {
        product.tile_vectors[rows - 1] = widest_tile<Dot>(rows);
    }
    product.row_dtype = Dot::kRowDType;
    product.row_step_bytes = Dot::kRowStepBytes;
    (install_tiles<Dot, Ends>(product), ...);
}

/// The Ends of every Dot with float sums.
struct FloatEnds {
    static constexpr TileOutput kOutput = TileOutput::floats;

    template <int kRows, int kVectors>
    PESTLE_INLINE static void start(const Strip& /*strip*/, Index /*row*/,
                                    F32 (&sums)[kRows][kVectors]) {
        for_each_sum<kRows, kVectors>([&](int i, int j)
                                          PESTLE_INLINE_LAMBDA { sums[i][j] = splat(0.0F); });
    }

    template <int kRows, int kVectors>
    PESTLE_INLINE static void finish(const Strip& strip, Index row,
                                     const F32 (&sums)[kRows][kVectors]) {
        store_float_tile<kRows, kVectors>(strip, row,
                                          [&](int i, int j, F32 addend)
                                              PESTLE_INLINE_LAMBDA { return sums[i][j] + addend; });
    }
};

/// What the Dots that multiply float32 inputs with one instruction have in common.
struct FloatDot : DefaultTile {
    using Sum = F32;
    static constexpr DType kRowDType = DType::float32;

    PESTLE_INLINE static F32 input(const std::byte* address, Index phase) {
        return broadcast<float>(address + 4 * phase);
    }
    PESTLE_INLINE static F32 accumulate(F32 sum, F32 input, F32 weights) {
        return multiply_add(input, weights, sum);
    }
};

}  // namespace pestle::PESTLE_ISA
