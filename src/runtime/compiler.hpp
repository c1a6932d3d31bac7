// Every compiler-specific spelling in the library.
//
// Defining PESTLE_STANDARD_CXX selects MSVC's branch under any compiler, so that it can be tested
// where MSVC does not run.
#pragma once

#include <cstdint>

#ifdef __CUDACC_RTC__
#define PESTLE_STANDARD_CXX 1
#define PESTLE_INLINE __forceinline__
#define PESTLE_INLINE_LAMBDA
#define PESTLE_NOINLINE __noinline__
#define PESTLE_END_THREAD() asm volatile("exit;")
#elif defined(_MSC_VER) && !defined(__clang__)
#define PESTLE_STANDARD_CXX 1
#define PESTLE_INLINE __forceinline
#define PESTLE_INLINE_LAMBDA [[msvc::forceinline]]
#define PESTLE_NOINLINE __declspec(noinline)
#elif defined(PESTLE_FREE_INLINING)
#define PESTLE_INLINE inline
#define PESTLE_INLINE_LAMBDA
#define PESTLE_NOINLINE [[gnu::noinline]]
#else
#define PESTLE_INLINE [[gnu::always_inline]] inline
#define PESTLE_INLINE_LAMBDA __attribute__((always_inline))
#define PESTLE_NOINLINE [[gnu::noinline]]
#endif

#if defined(__x86_64__) || (defined(_M_X64) && !defined(_M_ARM64EC))
#define PESTLE_X86 1
#elif defined(__aarch64__) || defined(_M_ARM64)
#define PESTLE_ARM64 1
#endif

// PESTLE_ACCUMULATE(instruction, intrinsic, sum, a, b) is `sum = intrinsic(sum, a, b)` for an x86
// instruction that adds into its first operand. GCC copies such an accumulator out and back on each
// use (bug 94663), which halves the speed of a tile; naming the instruction prevents it.
// PESTLE_ADD_TO is the same for `sum = intrinsic(sum, a)`.
#if defined(__GNUC__) && !defined(__clang__) && !defined(PESTLE_STANDARD_CXX)
#define PESTLE_ACCUMULATE(instruction, intrinsic, sum, a, b) \
    __asm__(instruction " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#define PESTLE_ADD_TO(instruction, intrinsic, sum, a) \
    __asm__(instruction " %1, %0, %0" : "+v"(sum) : "v"(a))
#else
#define PESTLE_ADD_TO(instruction, intrinsic, sum, a) (sum) = intrinsic(sum, a)
#define PESTLE_ACCUMULATE(instruction, intrinsic, sum, a, b) (sum) = intrinsic(sum, a, b)
#endif

// PESTLE_WIDEN_HALVES sets `floats` to `otherwise`, which converts the `bytes` of float16 values at
// `source`. GCC would load them first, and from a register the instruction has
// half the throughput.
#if defined(__GNUC__) && !defined(__clang__) && !defined(PESTLE_STANDARD_CXX)
#define PESTLE_WIDEN_HALVES(floats, source, bytes, otherwise) \
    __asm__("vcvtph2ps %1, %0" : "=v"(floats) : "m"(*static_cast<const char(*)[bytes]>(source)))
#else
#define PESTLE_WIDEN_HALVES(floats, source, bytes, otherwise) (floats) = (otherwise)
#endif

// Fixes an x86 vector in a register at this point. It stops the optimizer from reordering a tile's
// integer additions, which would need more registers than there are.
#if defined(PESTLE_STANDARD_CXX) || !defined(PESTLE_X86)
#define PESTLE_PIN(vector) static_cast<void>(vector)
#else
#define PESTLE_PIN(vector) __asm__("" : "+v"(vector))
#endif

// Makes the optimizer forget what it has read through a pointer, rather than spill registers to
// keep it.
#ifdef PESTLE_STANDARD_CXX
#define PESTLE_RELOAD(pointer) static_cast<void>(pointer)
#else
#define PESTLE_RELOAD(pointer) __asm__("" : "+r"(pointer))
#endif

#ifdef PESTLE_X86
#include <xmmintrin.h>
#endif
#ifdef _MSC_VER
#include <intrin.h>
#elif defined(PESTLE_X86)
#include <cpuid.h>
#endif

#if defined(_MSC_VER) || defined(PESTLE_STANDARD_CXX)
#define PESTLE_CPUID(words, leaf, subleaf) __cpuidex(words, leaf, subleaf)
#else
#define PESTLE_CPUID(words, leaf, subleaf) \
    __cpuid_count(leaf, subleaf, (words)[0], (words)[1], (words)[2], (words)[3])
#endif

namespace pestle {

/// Hints that the line `offset` bytes from `address`, which need not be mapped, is about to be
/// used.
PESTLE_INLINE void prefetch(std::uintptr_t address, std::int64_t offset = 0) {
    address += static_cast<std::uintptr_t>(offset);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not leave its array.
    [[maybe_unused]] const auto* line = reinterpret_cast<const char*>(address);
#ifdef PESTLE_X86
    _mm_prefetch(line, _MM_HINT_T0);
#elif defined(_MSC_VER)
    __prefetch(line);
#elif !defined(PESTLE_STANDARD_CXX)
    __builtin_prefetch(line);
#endif
}

PESTLE_INLINE void prefetch(const void* address, std::int64_t offset = 0) {
    prefetch(reinterpret_cast<std::uintptr_t>(address), offset);
}

/// One turn of a spin loop.
PESTLE_INLINE void spin_pause() {
#ifdef PESTLE_X86
    _mm_pause();
#elif defined(_MSC_VER)
    __yield();
#elif defined(PESTLE_ARM64) && !defined(PESTLE_STANDARD_CXX)
    __asm__ volatile("yield");
#endif
}

}  // namespace pestle

#ifdef __CUDACC_RTC__
// Sets the float `value` to the float16 that has `bits`, in one instruction.
#define PESTLE_WIDEN_HALF(value, bits) asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits))
#endif
