// The little of the standard library that kernels use. NVRTC gets this in place of each such
// header.
#ifndef PESTLE_CUDA_STANDARD_HPP
#define PESTLE_CUDA_STANDARD_HPP

#define FLT_MIN 0x1p-126F
#define INT32_MAX 0x7FFFFFFF
#define INT32_MIN (-INT32_MAX - 1)
#define INT64_MAX 0x7FFFFFFFFFFFFFFFLL
#define UINT64_MAX 0xFFFFFFFFFFFFFFFFULL

namespace std {

using int8_t = signed char;
using int32_t = int;
using int64_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long long;
using uintptr_t = unsigned long long;
using size_t = decltype(sizeof 0);
enum class byte : unsigned char {};

using ::memcpy;
using ::sqrt;

namespace numbers {
template <class T>
inline constexpr T sqrt2_v = 1.4142135623730951;
template <class T>
inline constexpr T ln2_v = 0.6931471805599453;
template <class T>
inline constexpr T log2e_v = 1.4426950408889634;
}  // namespace numbers

template <class A, class B>
inline constexpr bool is_same_v = false;
template <class A>
inline constexpr bool is_same_v<A, A> = true;

template <bool kCondition, class Then, class Else>
struct conditional {
    using type = Then;
};
template <class Then, class Else>
struct conditional<false, Then, Else> {
    using type = Else;
};
template <bool kCondition, class Then, class Else>
using conditional_t = typename conditional<kCondition, Then, Else>::type;

template <class Array>
struct remove_extent;
template <class T, size_t kCount>
struct remove_extent<T[kCount]> {
    using type = T;
};
template <class Array>
using remove_extent_t = typename remove_extent<Array>::type;

template <class T, T... kValues>
struct integer_sequence {};
template <class T, T kCount, T... kValues>
struct counting : counting<T, kCount - 1, kCount - 1, kValues...> {};
template <int... kValues>
struct counting<int, 0, kValues...> {
    using type = integer_sequence<int, kValues...>;
};
template <class T, T kCount>
using make_integer_sequence = typename counting<T, kCount>::type;

}  // namespace std

#endif
