#include "reference.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>

namespace pestle::test {
namespace {

struct SmallFloat {
    int bits;
    int mantissa_bits;
    std::uint32_t largest;
    bool has_infinity;
};

SmallFloat describe(DType dtype) {
    switch (dtype) {
        case DType::float16: return {16, 10, 0x7BFF, true};
        case DType::bfloat16: return {16, 7, 0x7F7F, true};
        case DType::float8_e4m3fn: return {8, 3, 0x7E, false};
        default: return {8, 2, 0x7B, true};
    }
}

/// What a magnitude would mean if no code were special.
double value_of(const SmallFloat& type, std::uint32_t magnitude) {
    const int bias = (1 << (type.bits - type.mantissa_bits - 2)) - 1;
    const int exponent = static_cast<int>(magnitude >> type.mantissa_bits);
    const double fraction = std::ldexp(magnitude % (1U << type.mantissa_bits), -type.mantissa_bits);
    return exponent == 0 ? std::ldexp(fraction, 1 - bias)
                         : std::ldexp(1 + fraction, exponent - bias);
}

template <class T>
T load(const std::byte* address) {
    T value;
    std::memcpy(&value, address, sizeof value);
    return value;
}

template <class T, class From>
void save(std::byte* address, From from) {
    const auto value = static_cast<T>(from);
    std::memcpy(address, &value, sizeof value);
}

}  // namespace

double decode(DType dtype, std::uint32_t bits) {
    const SmallFloat type = describe(dtype);
    const std::uint32_t sign = 1U << (type.bits - 1);
    const std::uint32_t magnitude = bits % sign;
    double value = value_of(type, magnitude);
    if (magnitude > type.largest) {
        value = type.has_infinity && magnitude == type.largest + 1 ? HUGE_VAL : std::nan("");
    }
    return bits >= sign ? -value : value;
}

std::uint32_t encode(DType dtype, double value) {
    const SmallFloat type = describe(dtype);
    const std::uint32_t sign = std::signbit(value) ? 1U << (type.bits - 1) : 0;
    if (std::isnan(value)) return sign | ((1U << (type.bits - 1)) - 1);
    if (std::isinf(value)) return sign | (type.largest + 1);
    const double size = std::abs(value);
    std::uint32_t low = 0;
    std::uint32_t high = type.largest + (type.bits == 8 ? 0 : 1);  // 8-bit types saturate.
    while (high - low > 1) {
        const std::uint32_t middle = (low + high) / 2;
        (value_of(type, middle) <= size ? low : high) = middle;
    }
    const double tie = (value_of(type, low) + value_of(type, high)) / 2;
    return sign | (size < tie || (size == tie && low % 2 == 0) ? low : high);
}

double read(DType dtype, const std::byte* address) {
    switch (dtype) {
        case DType::float32: return load<float>(address);
        case DType::float64: return load<double>(address);
        case DType::uint8: return load<std::uint8_t>(address);
        case DType::int8: return load<std::int8_t>(address);
        case DType::int32: return load<std::int32_t>(address);
        case DType::int64: return static_cast<double>(load<std::int64_t>(address));
        case DType::float16:
        case DType::bfloat16: return decode(dtype, load<std::uint16_t>(address));
        default: return decode(dtype, load<std::uint8_t>(address));
    }
}

void write(DType dtype, std::byte* address, double value) {
    switch (dtype) {
        case DType::float32: return save<float>(address, value);
        case DType::float64: return save<double>(address, value);
        case DType::uint8: return save<std::uint8_t>(address, value);
        case DType::int8: return save<std::int8_t>(address, value);
        case DType::int32: return save<std::int32_t>(address, value);
        case DType::int64: return save<std::int64_t>(address, value);
        case DType::float16:
        case DType::bfloat16: return save<std::uint16_t>(address, encode(dtype, value));
        default: return save<std::uint8_t>(address, encode(dtype, value));
    }
}

double round_to(DType dtype, double value) {
    std::array<std::byte, 8> bytes{};
    write(dtype, bytes.data(), value);
    return read(dtype, bytes.data());
}

double precision_of(DType dtype) {
    return size_of(dtype) >= 4 ? 0x1p-23 : std::ldexp(1, -describe(dtype).mantissa_bits);
}

double clamp_to(DType codes, double value) {
    return codes == DType::int8 ? std::clamp(value, -128.0, 127.0) : std::clamp(value, 0.0, 255.0);
}

double activate(Activation activation, double value) {
    const double cubic = std::sqrt(2 / std::numbers::pi) * value * (1 + 0.044715 * value * value);
    switch (activation) {
        case Activation::relu: return std::max(value, 0.0);
        case Activation::gelu: return value * std::erfc(-value / std::numbers::sqrt2) / 2;
        case Activation::gelu_tanh: return value * (1 + std::tanh(cubic)) / 2;
        case Activation::silu: return value / (1 + std::exp(-value));
        default: return value;
    }
}

}  // namespace pestle::test
