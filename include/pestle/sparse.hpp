// Linear layers whose weights are mostly zeros.
#pragma once

#include <cstdint>
#include <memory>

#include "pestle/conv.hpp"

namespace pestle {

/// float32 weights are kept as compressed rows, and int8 ones as rows of blocks of four inputs. A
/// dense copy serves the calls for which that is faster. Any number of threads may call one layer.
class SparseLinear {
public:
    /// `weight` is outputs x inputs, with its zeros. For `int8` it is as for a Convolution.
    PESTLE_EXPORT explicit SparseLinear(const ConstMatrix& weight, Format format = Format::float32,
                                        const float* scales = nullptr);

    /// float32 weights take float `x`. A zero weight may ignore an input that is not finite.
    PESTLE_EXPORT void operator()(const ConstMatrix& x, const Matrix& y,
                                  const Epilogue& epilogue = {}) const;

    /// Whether a call with so many rows takes the sparse kernel.
    [[nodiscard]] PESTLE_EXPORT bool is_sparse_for(std::int64_t rows) const;
    [[nodiscard]] PESTLE_EXPORT std::int64_t outputs() const noexcept;

private:
    struct State;
    std::shared_ptr<const State> state_;
};

}  // namespace pestle
