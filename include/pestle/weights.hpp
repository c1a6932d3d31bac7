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
    float16,      ///< Half-precision weights; inputs and sums stay float32.
    bfloat16,     ///< Weights and inputs are rounded to bfloat16; sums stay float32.
    int8,         ///< 8-bit weights and inputs; sums are exact.
    int7,         ///< 7-bit weights and inputs, which some CPUs multiply faster.
    int4,         ///< 4-bit weights with a scale for each group of inputs, and 8-bit inputs.
    int8_groups,  ///< The same with 8-bit weights. Only `from_groups` makes these.
};

PESTLE_EXPORT const char* name_of(Format format) noexcept;
PESTLE_EXPORT Format parse_format(std::string_view name);

/// The type of one weight in `unpack`.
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

/// Each `size` inputs of an output have a scale of their own, and perhaps a zero point.
struct Grouping {
    std::int64_t size = 128;  ///< 32, 64, 128 or 256.
    bool has_zero_points = false;
};

/// What turns N x K uint8 codes of 4 or 8 bits into the codes of `CodeParams`:
///
///     scales[n, k / size] * (codes[n, k] - zero_points[n, k / size])
struct GroupParams {
    int bits = 4;
    std::int64_t size = 128;
    ConstMatrix scales{};       ///< Of any float type.
    ConstMatrix zero_points{};  ///< uint8. If empty, each is 8 or 128.
};

/// An immutable N x K weight matrix (N outputs, K inputs) in one pointer-free buffer. Copies share
/// the buffer, and any number of threads may use it at once. For K x N data, pass `transposed()`.
class PackedWeights {
public:
    /// Packs float weights. The integer formats pick their scales, and a balance when that makes
    /// the codes more precise. `float16` refuses a weight beyond 65504.
    PESTLE_EXPORT PackedWeights(const ConstMatrix& weight, Format format,
                                Executor* executor = nullptr);

    /// Packs float weights as int4, with the scales that give each group the least squared error.
    PESTLE_EXPORT PackedWeights(const ConstMatrix& weight, Grouping grouping,
                                Executor* executor = nullptr);

    /// Packs existing codes without loss. For `int7` they are int8 from -63 to 63, with no zero
    /// points.
    PESTLE_EXPORT static PackedWeights from_codes(const ConstMatrix& codes,
                                                  const CodeParams& params,
                                                  Executor* executor = nullptr,
                                                  Format format = Format::int8);

    /// Packs existing grouped codes without loss. `params` has no zero points.
    PESTLE_EXPORT static PackedWeights from_groups(const ConstMatrix& codes,
                                                   const GroupParams& groups,
                                                   const CodeParams& params = {},
                                                   Executor* executor = nullptr);

    /// Uses the bytes of `data()`, or an 8-byte aligned copy of them, in place. The caller keeps
    /// them alive.
    PESTLE_EXPORT static PackedWeights view(const void* data, std::size_t size);

    [[nodiscard]] const void* data() const noexcept { return data_; }
    [[nodiscard]] PESTLE_EXPORT std::size_t size() const noexcept;
    [[nodiscard]] PESTLE_EXPORT Format format() const noexcept;
    [[nodiscard]] PESTLE_EXPORT std::int64_t outputs() const noexcept;
    [[nodiscard]] PESTLE_EXPORT std::int64_t inputs() const noexcept;

    /// Pointers into the buffer that go with the codes of `unpack`. All null for float
    /// formats.
    [[nodiscard]] PESTLE_EXPORT CodeParams params() const noexcept;

    /// Writes the stored values to the N x K matrix `values`, whose type is dtype_of(format()).
    PESTLE_EXPORT void unpack(const Matrix& values) const;

    /// Has a size of 0 unless the format has groups.
    [[nodiscard]] PESTLE_EXPORT Grouping grouping() const noexcept;

    /// float16 if that holds every group's scale, and otherwise float32.
    [[nodiscard]] PESTLE_EXPORT DType group_scale_type() const noexcept;

    /// Writes each group's scale and, unless `zero_points` is empty, its zero point.
    PESTLE_EXPORT void unpack_groups(const Matrix& scales, const Matrix& zero_points) const;

    /// Writes the real weights to the N x K float matrix `weight`.
    PESTLE_EXPORT void dequantize(const Matrix& weight) const;

private:
    PackedWeights(const void* data, std::shared_ptr<const void> owner) noexcept;

    PackedWeights(const ConstMatrix& weight, Format format, Grouping grouping, Executor* executor);

    const void* data_;
    std::shared_ptr<const void> owner_;
};

}  // namespace pestle
