#include "c/boundary.hpp"

using namespace pestle;
using namespace pestle::c;

namespace {

Quantization as_quantization(const pestle_quantization& given) {
    return {given.scales, given.zero_points, {given.block_rows, given.block_cols}};
}

}  // namespace

pestle_status pestle_choose_params(float low, float high, pestle_dtype codes, uint32_t flags,
                                   pestle_params* params) {
    return guard([&] {
        Check("pestle_choose_params")
            .that(flags <= (PESTLE_SYMMETRIC | PESTLE_POWER_OF_TWO), "flags is ", flags,
                  "; expected 0 to 3");
        const auto [scale, zero_point] =
            choose_params(low, high, as_enum<DType>(codes),
                          {(flags & PESTLE_SYMMETRIC) != 0, (flags & PESTLE_POWER_OF_TWO) != 0});
        required("pestle_choose_params", "params", params) = {scale, zero_point};
    });
}

pestle_status pestle_min_max(pestle_matrix x, int64_t block_rows, int64_t block_cols, float* lows,
                             float* highs, const pestle_executor* executor) {
    return guard([&] {
        min_max(as_matrix(x), {block_rows, block_cols}, lows, highs, HostExecutor(executor).get());
    });
}

pestle_status pestle_quantize(pestle_matrix x, pestle_quantization quantization,
                              pestle_matrix codes, const pestle_executor* executor) {
    return guard([&] {
        quantize(as_matrix(x), as_quantization(quantization), as_matrix(codes),
                 HostExecutor(executor).get());
    });
}

pestle_status pestle_fake_quantize(pestle_matrix x, pestle_quantization quantization,
                                   pestle_dtype codes, pestle_matrix y,
                                   const pestle_executor* executor) {
    return guard([&] {
        fake_quantize(as_matrix(x), as_quantization(quantization), as_enum<DType>(codes),
                      as_matrix(y), HostExecutor(executor).get());
    });
}

pestle_status pestle_dequantize(pestle_matrix codes, pestle_quantization quantization,
                                pestle_matrix x, const pestle_executor* executor) {
    return guard([&] {
        dequantize(as_matrix(codes), as_quantization(quantization), as_matrix(x),
                   HostExecutor(executor).get());
    });
}

pestle_status pestle_requantize(pestle_matrix codes, pestle_quantization from, pestle_params to,
                                pestle_matrix out, const pestle_executor* executor) {
    return guard([&] {
        requantize(as_matrix(codes), as_quantization(from), {to.scale, to.zero_point},
                   as_matrix(out), HostExecutor(executor).get());
    });
}

pestle_status pestle_convert(pestle_matrix source, pestle_matrix target,
                             const pestle_executor* executor) {
    return guard(
        [&] { convert(as_matrix(source), as_matrix(target), HostExecutor(executor).get()); });
}
