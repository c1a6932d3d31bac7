// What happens to pixels before and after their products. Compiled once for each instruction set.
#include "quantize/code_writer.hpp"
#include "runtime/kernel_table.hpp"
#include "simd/math.hpp"

namespace pestle::PESTLE_ISA {
namespace {

enum class Residual : std::uint8_t { none, codes, floats };

template <class Count>
PESTLE_INLINE F32 residual_of(const FinishRule& rule, const std::byte* codes, Count count) {
    const std::int32_t flip = rule.residual_type == DType::int8 ? 128 : 0;
    const I32 unsigned_codes = widen<1>(load_elements<1>(codes, count)) ^ splat(flip);
    return to_float(unsigned_codes - splat(rule.residual_zero_point + flip)) *
           splat(rule.residual_scale);
}

/// The usual case between two layers, for `kVectors` whole vectors from `column` on. Nothing can be
/// NaN, and the terms of the columns stay in registers.
template <int kVectors, bool kHasResidual>
PESTLE_INLINE void requantize_columns(const FinishRule& rule, const Finish& job, Index column) {
    const std::int32_t shift = rule.out_type == DType::int8 ? 128 : 0;
    const I32 offset = pack_offset(rule.zero_point + shift);
    const I32 floor =
        rule.activation == Activation::relu ? offset | shift_left<8>(offset) : splat(0);
    const I32 flip = splat(shift != 0 ? kByteSigns : 0);
    const F32 ceiling = min(splat(rule.ceiling), splat(0x1p16F));
    F32 scales[kVectors];
    F32 shifts[kVectors];
    unroll<kVectors>([&](Index v) PESTLE_INLINE_LAMBDA {
        scales[v] = load_f32(job.scales + column + v * kLanes);
        shifts[v] = load_f32(job.shifts + column + v * kLanes);
    });
    for (Index row = 0; row < job.rows; ++row) {
        I32 parts[4] = {offset, offset, offset, offset};
        unroll<kVectors>([&](Index v) PESTLE_INLINE_LAMBDA {
            const Index own = column + v * kLanes;
            const F32 real =
                to_float(load_i32(job.sums + row * job.sums_stride + 4 * own)) * scales[v] +
                shifts[v];
            parts[v] = round_to_int(min(
                kHasResidual
                    ? real +
                          residual_of(rule, job.residual + row * job.residual_stride + own, Whole{})
                    : real,
                ceiling));
        });
        const I32 codes =
            max_u8(pack_u8(parts[0], parts[1], parts[2], parts[3], offset), floor) ^ flip;
        store_bytes<kVectors * kLanes>(job.out + row * job.out_stride + column, codes);
    }
}

/// Returns how many columns it has done.
template <bool kHasResidual>
PESTLE_NOINLINE Index requantize(const FinishRule& given_rule, const Finish& given) {
    const FinishRule rule = given_rule;  // Copies that the stores cannot alias.
    const Finish job = given;
    Index column = 0;
    for (; column + kVectorBytes <= job.columns; column += kVectorBytes)
        requantize_columns<4, kHasResidual>(rule, job, column);
    if (column + kVectorBytes / 2 <= job.columns) {
        requantize_columns<2, kHasResidual>(rule, job, column);
        column += kVectorBytes / 2;
    }
    if (column + kLanes > job.columns) return column;
    requantize_columns<1, kHasResidual>(rule, job, column);
    return column + kLanes;
}

template <Residual kResidual>
PESTLE_NOINLINE bool finish_as(const FinishRule& given_rule, const Finish& given, Index first) {
    const FinishRule rule = given_rule;  // Copies that the stores below cannot alias.
    const Finish job = given;
    const F32 floor = splat(rule.activation == Activation::relu ? 0.0F : -0x1p16F);
    const F32 ceiling =
        splat(rule.out_type == DType::float32 || rule.ceiling < 0x1p16F ? rule.ceiling : 0x1p16F);
    I32 greatest = splat(0);

    for (Index row = 0; row < job.rows; ++row) {
        const std::byte* sums = job.sums + row * job.sums_stride;
        std::byte* out = job.out + row * job.out_stride;
        const auto value = [&](Index column, [[maybe_unused]] auto count) PESTLE_INLINE_LAMBDA {
            const I32 bits = load_i32(sums + 4 * column);
            F32 real = (rule.has_float_sums ? as_float(bits) : to_float(bits)) *
                           load_f32(job.scales + column) +
                       load_f32(job.shifts + column);
            if constexpr (kResidual == Residual::floats) {
                real = real + load_floats(job.residual + row * job.residual_stride, column, count) *
                                  splat(rule.residual_scale);
            } else if constexpr (kResidual == Residual::codes) {
                real = real +
                       residual_of(rule, job.residual + row * job.residual_stride + column, count);
            }
            if (rule.activation > Activation::relu) {
                if (rule.activation == Activation::gelu) real = gelu(real);
                if (rule.activation == Activation::gelu_tanh) real = gelu_tanh(real);
                if (rule.activation == Activation::silu) real = silu(real);
                real = real * splat(rule.output_factor);
            }
            return real;
        };
        if (rule.out_type == DType::float32) {
            for_each_vector(first, job.columns, [&](Index column, auto count) PESTLE_INLINE_LAMBDA {
                const F32 real = value(column, count);
                store_floats(out, column,
                             min(ceiling, rule.activation == Activation::relu ? relu(real) : real),
                             count);
            });
            continue;
        }
        const bool is_signed = rule.out_type == DType::int8;
        write_codes(out + first, job.columns - first, rule.zero_point + (is_signed ? 128 : 0),
                    splat(is_signed ? kByteSigns : 0),
                    [&](Index column, auto count) PESTLE_INLINE_LAMBDA {
                        const F32 real = value(first + column, count);
                        greatest = max(greatest, fill_rest(magnitude_bits(real), count, splat(0)));
                        return round_to_int(min(max(real, floor), ceiling));
                    });
    }
    return lanes_of(greatest > splat(kInfinityBits)) == 0;
}

bool finish(const FinishRule& rule, const Finish& job) {
    if (rule.out_type == DType::int32) {
        for (Index row = 0; row < job.rows; ++row)
            std::memcpy(job.out + row * job.out_stride, job.sums + row * job.sums_stride,
                        static_cast<std::size_t>(4 * job.columns));
        return true;
    }
    const bool has_floats = rule.has_float_sums || rule.out_type == DType::float32 ||
                            (job.residual != nullptr && rule.residual_type == DType::float32);
    Index done = 0;
    if (!has_floats && rule.activation <= Activation::relu && rule.ceiling >= 0)
        done = job.residual != nullptr ? requantize<true>(rule, job) : requantize<false>(rule, job);
    if (done == job.columns) return true;
    if (job.residual == nullptr) return finish_as<Residual::none>(rule, job, done);
    return rule.residual_type == DType::float32 ? finish_as<Residual::floats>(rule, job, done)
                                                : finish_as<Residual::codes>(rule, job, done);
}

/// Copies in pieces of the greatest size that fits, of which the last two may overlap.
template <std::size_t kPiece = kVectorBytes>
PESTLE_INLINE void copy_in_pieces(const Runs runs) {
    if constexpr (kPiece > 1) {
        if (runs.bytes < Index{kPiece}) return copy_in_pieces<kPiece / 2>(runs);
    }
    const Index last = runs.bytes - Index{kPiece};
    for (Index run = 0; run < runs.count; ++run) {
        const auto copy = [&](Index offset) PESTLE_INLINE_LAMBDA {
            const std::byte* source = runs.source + run * runs.source_stride + offset;
            std::byte* target = runs.target + run * runs.target_stride + offset;
            if constexpr (kPiece == kVectorBytes) return store(target, load_i32(source));
            std::memcpy(target, source, kPiece);
        };
        copy(0);
        for (Index offset = kPiece; kPiece == kVectorBytes && offset < last;
             offset += Index{kPiece})
            copy(offset);
        copy(last);
    }
}

void copy_runs(const Runs& runs) {
    copy_in_pieces(runs);
}

void take_greatest(const std::byte* const* pixels, Index count, Index bytes, std::int32_t flip,
                   std::byte* target) {
    for (Index first = 0; first < bytes; first += kVectorBytes) {
        const Index taken = lesser(kVectorBytes, bytes - first);
        I32 greatest = splat(0);
        for (Index n = 0; n < count; ++n)
            greatest = max_u8(greatest, load_first(pixels[n] + first, taken) ^ splat(flip));
        store_first(target + first, greatest ^ splat(flip), taken);
    }
}

void multiply_wrapping(const std::uint64_t* a, const std::uint64_t* b, Index depth,
                       std::uint64_t* c) {
    // Plain loops, which compilers give whatever 64-bit multiplier the instruction set has.
    std::uint64_t sums[4][16];
    std::memcpy(sums, c, sizeof sums);
    for (Index k = 0; k < depth; ++k) {
        unroll<4>([&](Index row) PESTLE_INLINE_LAMBDA {
            for (Index column = 0; column < 16; ++column)
                sums[row][column] += a[row * depth + k] * b[16 * k + column];
        });
    }
    std::memcpy(c, sums, sizeof sums);
}

}  // namespace

void install_pixel_kernels(KernelTable& table) {
    ConvKernels& kernels = table.conv;
    kernels.finish = finish;
    kernels.copy_runs = copy_runs;
    kernels.take_greatest = take_greatest;
    kernels.multiply_wrapping = multiply_wrapping;
}

}  // namespace pestle::PESTLE_ISA
