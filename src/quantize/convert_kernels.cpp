// Conversions between float types, and transposes. Compiled once for each instruction set.
#include "quantize/float_codecs.hpp"
#include "runtime/kernel_table.hpp"
#include "simd/simd.hpp"

namespace pestle::PESTLE_ISA {
namespace {

template <class Codec>
void decode(const void* source, void* target, Index count) {
    const auto* codes = static_cast<const std::byte*>(source);
    for_each_vector(0, count, [&](Index i, auto lanes) PESTLE_INLINE_LAMBDA {
        store_floats(target, i, load_decoded<Codec>(codes + i * Codec::kSize, lanes), lanes);
    });
}

template <class Codec>
void encode(const void* source, void* target, Index count) {
    auto* codes = static_cast<std::byte*>(target);
    for_each_vector(0, count, [&](Index i, auto lanes) PESTLE_INLINE_LAMBDA {
        const I32 raw = Codec::encode(load_floats(source, i, lanes));
        store_elements<Codec::kSize>(codes + i * Codec::kSize, raw, lanes);
    });
}

/// Between built-in types, which compilers vectorize unaided.
template <class From, class To>
void cast(const void* source, void* target, Index count) {
    for (Index i = 0; i < count; ++i) {
        set_element(target, i, static_cast<To>(element<From>(source, i)));
    }
}

/// The rows of a block that one square of 32-bit lanes can hold.
template <int kSize>
constexpr int kBlockRows = kVectorBytes / kSize;

/// Transposes up to kBlockRows x kLanes elements. Narrow elements from neighbouring rows are first
/// joined into lanes, which then move as one.
template <int kSize, bool kWhole>
PESTLE_INLINE void transpose_block(const std::byte* source, Index source_stride, std::byte* target,
                                   Index target_stride, Index rows, Index cols) {
    constexpr int kPerLane = 4 / kSize;
    I32 square[kLanes];
    for (int i = 0; i < kLanes; ++i) {
        I32 parts[kPerLane];
        unroll<kPerLane>([&](int part) PESTLE_INLINE_LAMBDA {
            const Index row = i * kPerLane + part;
            const std::byte* first =
                source + (kWhole ? row : lesser(row, rows - 1)) * source_stride;
            parts[part] = widen<kSize>(kWhole ? load_elements<kSize>(first, Whole{})
                                              : load_elements<kSize>(first, cols));
        });
        square[i] = interleave(parts);
    }
    transpose(square);
    for (int i = 0; i < (kWhole ? kLanes : cols); ++i) {
        store_first(target + i * target_stride, square[i], kWhole ? kVectorBytes : rows * kSize);
    }
}

template <int kSize>
void transpose_matrix(const std::byte* source, Index source_stride, std::byte* target,
                      Index target_stride, Index rows, Index cols) {
    for (Index col = 0; col < cols; col += kLanes) {
        for (Index row = 0; row < rows; row += kBlockRows<kSize>) {
            const std::byte* from = source + row * source_stride + col * kSize;
            std::byte* to = target + col * target_stride + row * kSize;
            const Index height = lesser(kBlockRows<kSize>, rows - row);
            const Index width = lesser(kLanes, cols - col);
            if (height == kBlockRows<kSize> && width == kLanes) {
                transpose_block<kSize, true>(from, source_stride, to, target_stride, height, width);
            } else {
                transpose_block<kSize, false>(from, source_stride, to, target_stride, height,
                                              width);
            }
        }
    }
}

}  // namespace

void install_convert_kernels(KernelTable& table) {
    QuantizeKernels& kernels = table.quantize;
    const auto set = [&](DType dtype, QuantizeKernels::Convert to, QuantizeKernels::Convert from) {
        kernels.to_float32[static_cast<int>(dtype)] = to;
        kernels.from_float32[static_cast<int>(dtype)] = from;
    };
    set(DType::float32, cast<float, float>, cast<float, float>);
    set(DType::float64, cast<double, float>, cast<float, double>);
    set(DType::float16, decode<Float16>, encode<Float16>);
    set(DType::bfloat16, decode<BFloat16>, encode<BFloat16>);
    set(DType::float8_e4m3fn, decode<Float8E4M3>, encode<Float8E4M3>);
    set(DType::float8_e5m2, decode<Float8E5M2>, encode<Float8E5M2>);
    kernels.transpose[0] = transpose_matrix<1>;
    kernels.transpose[1] = transpose_matrix<2>;
    kernels.transpose[2] = transpose_matrix<4>;
}

}  // namespace pestle::PESTLE_ISA
