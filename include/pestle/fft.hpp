// Fourier transforms of any length, along any axes, in float32 and float64.
#pragma once

#include <complex>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "pestle/array.hpp"
#include "pestle/export.h"
#include "pestle/runtime.hpp"

namespace pestle::fft {

/// A list of sizes, strides or axes in the caller's memory.
struct Integers {
    const std::int64_t* data = nullptr;
    std::int64_t size = 0;

    constexpr Integers() = default;
    constexpr Integers(const std::int64_t* first, std::int64_t count) : data(first), size(count) {}
    /// A list in braces lasts only to the end of its statement.
    constexpr Integers(const std::initializer_list<std::int64_t>& all)
        : Integers(all.begin(), static_cast<std::int64_t>(all.size())) {}
    Integers(const std::vector<std::int64_t>& all)
        : Integers(all.data(), static_cast<std::int64_t>(all.size())) {}
};

/// An array of up to 64 axes in the caller's memory. `data` needs no alignment.
template <class Void>
struct TensorView {
    Void* data = nullptr;
    DType dtype = DType::float32;  ///< Or float64. For complex elements, that of each part.
    bool is_complex = false;
    Integers shape{};
    Integers strides{};  ///< In elements. Empty for a dense row-major array.

    constexpr TensorView() = default;
    constexpr TensorView(Void* first, DType type, bool has_parts, Integers sizes,
                         Integers steps = {})
        : data(first), dtype(type), is_complex(has_parts), shape(sizes), strides(steps) {}

    /// T is float or double.
    template <class T>
    constexpr TensorView(T* first, Integers sizes, Integers steps = {})
        : TensorView(first, dtype_of<T>(), false, sizes, steps) {}
    template <class T>
    constexpr TensorView(std::complex<T>* first, Integers sizes, Integers steps = {})
        : TensorView(first, dtype_of<T>(), true, sizes, steps) {}
    template <class T>
    constexpr TensorView(const std::complex<T>* first, Integers sizes, Integers steps = {})
        : TensorView(first, dtype_of<T>(), true, sizes, steps) {}

    template <class Other, class = std::enable_if_t<std::is_convertible_v<Other*, Void*>>>
    constexpr TensorView(const TensorView<Other>& other)
        : TensorView(other.data, other.dtype, other.is_complex, other.shape, other.strides) {}
};

using Tensor = TensorView<void>;
using ConstTensor = TensorView<const void>;

/// The direction that is divided by the length, or both by its square root.
enum class Norm : std::uint8_t { backward, ortho, forward };

struct Options {
    Integers axes{};  ///< Empty for the last one. Negative ones count from the end.
    bool inverse = false;
    Norm norm = Norm::backward;
    /// If not 0, `x` is real, the last of the axes has this length n, and `y` gets only the first
    /// n / 2 + 1 frequencies along it.
    std::int64_t real_length = 0;
    Executor* executor = nullptr;
};

/// Transforms `x` into `y`, which has the same precision. Along the axes, the lengths are those of
/// `y`, and `x` is trimmed or padded with zeros. For a real `y`, `x` holds the first n / 2 + 1
/// frequencies along the last of them. `y` may be the very same array as `x`, and otherwise lies
/// apart from it.
PESTLE_EXPORT void transform(const ConstTensor& x, const Tensor& y, const Options& options = {});

/// A transform that is checked and planned once, which saves about 100 ns a call. It keeps its back
/// end and instruction set. Any number of threads may call it at once.
class Transform {
public:
    /// The arrays give only types, shapes and strides.
    PESTLE_EXPORT Transform(const ConstTensor& x, const Tensor& y, const Options& options = {});

    /// Takes the addresses of arrays like those.
    PESTLE_EXPORT void operator()(const void* x, void* y) const;

private:
    struct Steps;
    std::shared_ptr<const Steps> steps_;
};

/// The least length from `least` up that has no prime factor above 5.
PESTLE_EXPORT std::int64_t next_fast_length(std::int64_t least);

struct BackendStatus {
    std::string name;
    bool is_available = false;
    std::string detail;  ///< Where it was found, or else what was looked for and how to install it.
};

/// "builtin" and "mkl". Asking loads the libraries of those that are not disabled.
PESTLE_EXPORT std::vector<BackendStatus> backends();

/// The back end of later transforms. It starts as "builtin".
PESTLE_EXPORT const char* backend() noexcept;
PESTLE_EXPORT void set_backend(std::string_view name);

/// A disabled back end is neither loaded nor used. "builtin" cannot be disabled.
PESTLE_EXPORT void disable_backend(std::string_view name, bool is_disabled = true);

/// Makes a folder, given in UTF-8, the first place to look for vendor libraries.
PESTLE_EXPORT void add_library_folder(std::string_view folder);

}  // namespace pestle::fft
