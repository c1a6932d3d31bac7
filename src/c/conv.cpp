#include <limits>

#include "c/boundary.hpp"

using namespace pestle;
using namespace pestle::c;

struct pestle_convolution : Convolution {};
struct pestle_sparse_linear : SparseLinear {};

namespace {

/// With `usual` in place of zeros.
Sizes as_sizes(const char* name, const std::int64_t* given, std::int64_t usual = 0) {
    Sizes sizes{};
    std::replace_copy(&required("pestle_window", name, given), given + 3, sizes.begin(),
                      std::int64_t{0}, usual);
    return sizes;
}

Window as_window(const pestle_window& window) {
    return {as_sizes("size", window.size, 1),          as_sizes("stride", window.stride, 1),
            as_sizes("dilation", window.dilation, 1),  as_sizes("padding", window.padding_before),
            as_sizes("padding", window.padding_after), window.transposed != 0};
}

Epilogue as_epilogue(const pestle_epilogue* optional, Executor* executor) {
    const pestle_epilogue given = optional != nullptr ? *optional : pestle_epilogue{};
    const auto params = [](const pestle_params& own) {
        return QuantParams{own.scale, own.zero_point};
    };
    return {params(given.input),
            params(given.output),
            as_matrix(given.factors),
            as_matrix(given.bias),
            as_matrix(given.residual),
            params(given.residual_params),
            as_enum<Activation>(given.activation),
            given.ceiling != 0 ? given.ceiling : std::numeric_limits<float>::infinity(),
            executor};
}

}  // namespace

pestle_status pestle_output_sizes(pestle_window window, const int64_t* input, int64_t* output) {
    return guard([&] {
        std::ranges::copy(output_sizes(as_window(window), as_sizes("input", input)),
                          &required("pestle_output_sizes", "output", output));
    });
}

pestle_status pestle_convolution_create(pestle_matrix weight, const float* scales,
                                        pestle_window window, int64_t groups,
                                        pestle_convolution** layer) {
    return create("pestle_convolution_create", "layer", layer, [&] {
        return Convolution(as_matrix(weight), as_window(window), groups, scales);
    });
}

pestle_status pestle_convolution_run(const pestle_convolution* layer, pestle_matrix x,
                                     const int64_t* sizes, pestle_matrix y,
                                     const pestle_epilogue* epilogue,
                                     const pestle_executor* executor) {
    return guard([&] {
        required("pestle_convolution_run", "layer", layer)(
            as_matrix(x), as_sizes("sizes", sizes), as_matrix(y),
            as_epilogue(epilogue, HostExecutor(executor).get()));
    });
}

void pestle_convolution_destroy(pestle_convolution* layer) {
    delete layer;
}

pestle_status pestle_max_pool(pestle_matrix x, const int64_t* sizes, pestle_window window,
                              pestle_matrix y, const pestle_executor* executor) {
    return guard([&] {
        max_pool(as_matrix(x), as_sizes("sizes", sizes), as_window(window), as_matrix(y),
                 HostExecutor(executor).get());
    });
}

pestle_status pestle_sparse_linear_create(pestle_matrix weight, const float* scales,
                                          pestle_format format, pestle_sparse_linear** layer) {
    return create("pestle_sparse_linear_create", "layer", layer,
                  [&] { return SparseLinear(as_matrix(weight), as_enum<Format>(format), scales); });
}

pestle_status pestle_sparse_linear_run(const pestle_sparse_linear* layer, pestle_matrix x,
                                       pestle_matrix y, const pestle_epilogue* epilogue,
                                       const pestle_executor* executor) {
    return guard([&] {
        required("pestle_sparse_linear_run", "layer", layer)(
            as_matrix(x), as_matrix(y), as_epilogue(epilogue, HostExecutor(executor).get()));
    });
}

void pestle_sparse_linear_destroy(pestle_sparse_linear* layer) {
    delete layer;
}

pestle_status pestle_matmul_int64(pestle_matrix a, pestle_matrix b, pestle_matrix c,
                                  const pestle_executor* executor) {
    return guard([&] {
        matmul_int64(as_matrix(a), as_matrix(b), as_matrix(c), HostExecutor(executor).get());
    });
}
