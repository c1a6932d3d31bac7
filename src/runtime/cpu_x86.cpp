#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string>

#include <immintrin.h>

#include "pestle/runtime.hpp"
#include "runtime/compiler.hpp"
#include "runtime/cpu.hpp"

namespace pestle {
namespace {

struct Registers {
    std::uint32_t eax, ebx, ecx, edx;
};

Registers cpuid(std::uint32_t leaf, std::uint32_t subleaf = 0) {
    std::array<int, 4> words{};
    PESTLE_CPUID(words.data(), static_cast<int>(leaf), static_cast<int>(subleaf));
    return std::bit_cast<Registers>(words);
}

template <class... Positions>
constexpr bool has_bits(std::uint64_t word, Positions... positions) {
    return (((word >> positions) & 1) && ...);
}

}  // namespace

CpuFeatures detect_cpu_features() {
    CpuFeatures cpu;
    // Leaf 1: FMA, OSXSAVE (without which XGETBV faults), AVX and F16C.
    if (cpuid(0).eax < 7 || !has_bits(cpuid(1).ecx, 12, 27, 28, 29)) return cpu;
    const auto saved_by_os = static_cast<std::uint64_t>(_xgetbv(0));
    const Registers leaf7 = cpuid(7);
    const Registers leaf7_1 = leaf7.eax >= 1 ? cpuid(7, 1) : Registers{};

    cpu.avx2 = has_bits(saved_by_os, 1, 2) && has_bits(leaf7.ebx, 5);
    cpu.avxvnni = cpu.avx2 && has_bits(leaf7_1.eax, 4);
    cpu.avx512 = cpu.avx2 && has_bits(saved_by_os, 5, 6, 7) && has_bits(leaf7.ebx, 16, 17, 30, 31);
    cpu.avx512vnni = cpu.avx512 && has_bits(leaf7.ecx, 11);
    cpu.avx512bf16 = cpu.avx512vnni && has_bits(leaf7_1.eax, 5);
    constexpr std::uint32_t kAuthenticAmd = 0x68747541;  // "Auth"
    cpu.avx512zen = cpu.avx512bf16 && cpuid(0).ebx == kAuthenticAmd;
    return cpu;
}

std::string cpu_name() {
    constexpr std::uint32_t kBrandLeaf = 0x80000002;
    const std::array brand{cpuid(kBrandLeaf), cpuid(kBrandLeaf + 1), cpuid(kBrandLeaf + 2)};
    std::array<char, sizeof brand + 1> text{};
    std::memcpy(text.data(), brand.data(), sizeof brand);
    std::string name = text.data();
    name.erase(name.find_last_not_of(' ') + 1);
    return name.erase(0, name.find_first_not_of(' '));
}

}  // namespace pestle
