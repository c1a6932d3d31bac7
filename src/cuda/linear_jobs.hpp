// The arguments of the kernels of linear layers.
#pragma once

#include "cuda/jobs.hpp"
#include "gemm/outliers.hpp"

namespace pestle::cuda {

enum class Coding : std::uint8_t { float32, float16, bfloat16, float8, int8, groups8, groups4 };
inline constexpr int kCodings = 7;

/// cuBLASLt wants 8-bit factors in blocks of so many.
inline constexpr Index kByteBlock = 16;

/// The weights that a thread reads at once.
PESTLE_INLINE constexpr int values_in_piece(Coding coding) {
    return coding == Coding::float32 ? 4 : coding <= Coding::bfloat16 ? 8 : 16;
}

/// What the kernels of one call share. The arrays from `scales` on are optional.
struct LinearCall {
    Index rows;
    Index outputs;
    Index inputs;
    FloatRows x;
    FloatRows y;
    const std::byte* values;
    Index stride;
    int activation;
    int group_shift;

    const float* scales;
    const std::int32_t* zero_points;
    const float* input_scales;
    const float* shares;
    const float* common;
    FloatRows group_scales;
    const std::byte* group_zero_points;
    Index group_zero_points_stride;
    FloatRows bias;
    FloatRows residual;
};

/// The whole layer, straight from the codes. A warp has one vector of outputs, and a layer of
/// threads has one row or kRows. The variant is has_several_rows * kCodings + coding.
struct FewRowsJob {
    PESTLE_JOB_OF(FewRowsJob, linear_kernels, 2 * kCodings, 3);
    static constexpr int kRows = 4;

    LinearCall call;
};

/// Writes the real weights. The variant is the coding, or kCodings to pad 8-bit values as they are.
struct ExpandJob {
    PESTLE_JOB(ExpandJob, linear_kernels, kCodings + 1);

    LinearCall call;
    FloatRows target;
};

/// What turns the products of a row's codes into those of its values.
struct InputTerms {
    float scale;
    float projection;  ///< On the weights' common vector.
    std::int32_t zero_point;
    std::int32_t sum;  ///< Of code - zero_point.
    std::int32_t outlier_count;
    Outlier outliers[kMaxOutliers];
};

/// A warp for each row. The variant is whether the codes are float8. After int8 ones comes a row of
/// ones, whose products are the sums of the weights.
struct InputCodesJob {
    PESTLE_JOB(InputCodesJob, input_kernels, 2);

    LinearCall call;
    std::byte* codes;
    InputTerms* terms;
};

/// From cuBLASLt's sums to `y`. Their rows are padded to whole blocks.
struct FinishJob {
    enum Factors : std::uint8_t { kInt8, kFloat8, kReal };
    PESTLE_JOB(FinishJob, linear_kernels, 3);

    LinearCall call;
    const std::byte* sums;
    const InputTerms* terms;
};

}  // namespace pestle::cuda
