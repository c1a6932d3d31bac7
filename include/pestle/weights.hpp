// The weights of a linear layer, packed for the kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "pestle/array.hpp"
#include "pestle/export.h"
#include "pestle/runtime.hpp"

namespace pestle {

enum class Format : std::uint8_t {
    float32,
    float16,   ///< Half-precision weights; inputs and sums stay float32.
    bfloat16,  ///< Weights and inputs are rounded to bfloat16; sums stay float32.
    int8,      ///< 8-bit weights and inputs; sums are exact.
};

PESTLE_EXPORT const char* name_of(Format format) noexcept;
PESTLE_EXPORT Format parse_format(std::string_view name);

/// The type of one stored weight.
PESTLE_EXPORT DType dtype_of(Format format) noexcept;

/// What turns N x K int8 or uint8 codes into real weights:
///
///     weight[n, k] = scales[n] * (codes[n, k] - zero_points[n]) * input_scales[k]
///                    + shares[n] * common[k]
///
/// A null pointer leaves its term out; `shares` and `common` come together. The last three are the
/// balance, which Pestle adds to weights that one scale for each output would describe poorly.
struct CodeParams {
    const float* scales = nullptr;
    const std::int32_t* zero_points = nullptr;
    const float* input_scales = nullptr;
    const float* shares = nullptr;
    const float* common = nullptr;
};

/// An immutable N x K weight matrix (N outputs, K inputs) in one pointer-free buffer. Copies share
/// the buffer, and any number of threads may use it at once. For K x N data, pass `transposed()`.
class PackedWeights {
public:
    /// Packs float weights. `int8` picks one scale for each output, and a balance when that makes
    /// the codes more precise. `float16` refuses a weight beyond 65504.
    PESTLE_EXPORT PackedWeights(const ConstMatrix& weight, Format format,
                                Executor* executor = nullptr);

    /// Packs existing codes without loss.
    PESTLE_EXPORT static PackedWeights from_codes(const ConstMatrix& codes,
                                                  const CodeParams& params,
                                                  Executor* executor = nullptr);

    /// Uses the bytes of `data()`, or an 8-byte aligned copy of them, in place. The caller keeps
    /// them alive.
    PESTLE_EXPORT static PackedWeights view(const void* data, std::size_t size);

    [[nodiscard]] const void* data() const noexcept { return data_; }
    [[nodiscard]] PESTLE_EXPORT std::size_t size() const noexcept;
    [[nodiscard]] PESTLE_EXPORT Format format() const noexcept;
    [[nodiscard]] PESTLE_EXPORT std::int64_t outputs() const noexcept;
    [[nodiscard]] PESTLE_EXPORT std::int64_t inputs() const noexcept;

    /// Pointers into the buffer that go with the int8 codes of `unpack`. All null for float
    /// formats.
    [[nodiscard]] PESTLE_EXPORT CodeParams params() const noexcept;

    /// Writes the stored values to the N x K matrix `values`, whose type is dtype_of(format()).
    PESTLE_EXPORT void unpack(const Matrix& values) const;

    /// Writes the real weights to the N x K float matrix `weight`.
    PESTLE_EXPORT void dequantize(const Matrix& weight) const;

private:
    PackedWeights(const void* data, std::shared_ptr<const void> owner) noexcept;

    const void* data_;
    std::shared_ptr<const void> owner_;
};

}  // namespace pestle
