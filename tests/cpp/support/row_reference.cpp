#include "row_reference.hpp"

#include <algorithm>
#include <cmath>

#include "reference.hpp"

namespace pestle::test {
namespace {

DType float_type(RowFormat format) {
    return format == RowFormat::float32   ? DType::float32
           : format == RowFormat::float16 ? DType::float16
                                          : DType::bfloat16;
}

double float8_value(const RowSpec& spec, int code) {
    const int mantissa_bits = 7 - spec.exponent_bits;
    const int exponent = (code & 127) >> mantissa_bits;
    const int mantissa = code % (1 << mantissa_bits) + (exponent > 0 ? 1 << mantissa_bits : 0);
    return std::ldexp(code >= 128 ? -mantissa : mantissa,
                      std::max(exponent, 1) - spec.exponent_bias - mantissa_bits);
}

std::uint8_t float8_code(const RowSpec& spec, float value) {
    int code = 0;
    const auto rounds_up = [&] {
        const double tie = (float8_value(spec, code) + float8_value(spec, code + 1)) / 2;
        return std::abs(value) > tie || (std::abs(value) == tie && code % 2 == 1);
    };
    while (rounds_up()) ++code;
    return static_cast<std::uint8_t>(code + (std::signbit(value) ? 128 : 0));
}

struct Parts {
    explicit Parts(const RowSpec& spec)
        : bits(spec.format == RowFormat::int8   ? 8
               : spec.format == RowFormat::int4 ? 4
                                                : 2),
          number(bits == 8 &&
                         (spec.layout == RowLayout::fused || spec.layout == RowLayout::fused_cuda)
                     ? DType::float32
                     : DType::float16) {
        Index code_bytes = (spec.width * bits + 7) / 8;
        if (bits == 8 && spec.layout == RowLayout::fused_cuda)
            code_bytes = (code_bytes + 3) / 4 * 4;
        (spec.layout == RowLayout::table_batched ? codes : scale) =
            spec.layout == RowLayout::table_batched ? 4 : code_bytes;
        size = code_bytes + 2 * size_of(number);
    }

    int bits;
    DType number;
    Index codes = 0;
    Index scale = 0;
    Index size = 0;
};

float half(float value) {
    return static_cast<float>(round_to(DType::float16, value));
}

}  // namespace

RowSpec any_spec(Random& random) {
    const Index width = random.one_in(4) ? 8 * random.between(1, 20)
                                         : random.between(1, random.pick<Index>({17, 70, 300}));
    const auto exponent_bits = static_cast<std::int32_t>(random.between(4, 5));
    return {static_cast<RowFormat>(random.between(0, 6)), width,
            static_cast<RowLayout>(random.between(0, 3)), exponent_bits,
            static_cast<std::int32_t>(random.between(2, exponent_bits == 4 ? 9 : 25))};
}

Bytes encode_row(const RowSpec& spec, const std::vector<float>& values) {
    Bytes bytes;
    const auto put = [&](DType dtype, Index at, double value) {
        bytes.resize(std::max(bytes.size(), static_cast<std::size_t>(at + size_of(dtype))));
        write(dtype, reinterpret_cast<std::byte*>(bytes.data()) + at, value);
    };
    if (spec.format < RowFormat::int8) {
        for (const float value : values) {
            if (spec.format == RowFormat::float8) {
                bytes.push_back(float8_code(spec, value));
            } else {
                put(float_type(spec.format), std::ssize(bytes), value);
            }
        }
        return bytes;
    }

    const Parts parts(spec);
    const auto top = static_cast<float>((1 << parts.bits) - 1);
    auto [low, high] = std::ranges::minmax(values);
    float scale = (high - low) / top;
    float inverse = top / (high - low + (spec.layout == RowLayout::fused_cuda ? 1e-20F : 1e-8F));
    if (parts.bits < 8 || spec.layout == RowLayout::fused_half) {
        low = half(low);
        scale = half((high - low) / top);
        if (scale == 0) scale = 1;
        inverse = 1 / scale;
    }
    bytes.resize(static_cast<std::size_t>(parts.size));
    for (Index i = 0; i < spec.width; ++i) {
        const auto code = static_cast<int>(
            std::clamp(std::nearbyint((values.data()[i] - low) * inverse), 0.0F, top));
        bytes.data()[parts.codes + i * parts.bits / 8] |=
            static_cast<std::uint8_t>(code << i * parts.bits % 8);
    }
    put(parts.number, parts.scale, scale);
    put(parts.number, parts.scale + size_of(parts.number), low);
    return bytes;
}

std::vector<double> decode_row(const RowSpec& spec, const std::uint8_t* bytes) {
    const auto get = [&](DType dtype, Index at) {
        return read(dtype, reinterpret_cast<const std::byte*>(bytes) + at);
    };
    const Parts parts(spec);
    const bool is_scaled = spec.format >= RowFormat::int8;
    const double scale = is_scaled ? get(parts.number, parts.scale) : 0;
    const double bias = is_scaled ? get(parts.number, parts.scale + size_of(parts.number)) : 0;
    std::vector<double> values;
    for (Index i = 0; i < spec.width; ++i) {
        if (is_scaled) {
            values.push_back(scale *
                                 ((bytes[parts.codes + i * parts.bits / 8] >> i * parts.bits % 8) %
                                  (1 << parts.bits)) +
                             bias);
        } else if (spec.format == RowFormat::float8) {
            values.push_back(float8_value(spec, bytes[i]));
        } else {
            values.push_back(get(float_type(spec.format), i * size_of(float_type(spec.format))));
        }
    }
    return values;
}

}  // namespace pestle::test
