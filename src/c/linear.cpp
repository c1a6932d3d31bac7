#include "c/boundary.hpp"

using namespace pestle;
using namespace pestle::c;

namespace {

CodeParams as_params(const pestle_code_params& params) {
    return {params.scales, params.zero_points, params.input_scales, params.shares, params.common};
}

GroupParams as_groups(const pestle_group_params& groups) {
    return {groups.bits, groups.size, as_matrix(groups.scales), as_matrix(groups.zero_points)};
}

}  // namespace

pestle_status pestle_matmul_int8(pestle_matrix a, pestle_matrix b, pestle_matrix c,
                                 const pestle_matmul_options* options,
                                 const pestle_executor* executor) {
    return guard([&] {
        const pestle_matmul_options given = options != nullptr ? *options : pestle_matmul_options{};
        const Batch batch{given.batch_count != 0 ? given.batch_count : 1, given.a_batch_stride,
                          given.b_batch_stride, given.c_batch_stride};
        matmul_int8(as_matrix(a), as_matrix(b), as_matrix(c),
                    {given.a_zero_point, given.b_zero_point, given.a_zero_points,
                     given.b_zero_points, batch, HostExecutor(executor).get()});
    });
}

pestle_status pestle_linear_create(pestle_matrix weight, const float* bias, pestle_format format,
                                   pestle_activation activation, const pestle_executor* executor,
                                   pestle_linear** layer) {
    return create("pestle_linear_create", "layer", layer, [&] {
        return Linear(
            PackedWeights(as_matrix(weight), as_enum<Format>(format), HostExecutor(executor).get()),
            bias, as_enum<Activation>(activation));
    });
}

pestle_status pestle_linear_from_codes(pestle_matrix codes, pestle_code_params params,
                                       const float* bias, pestle_activation activation,
                                       const pestle_executor* executor, pestle_linear** layer) {
    return create("pestle_linear_from_codes", "layer", layer, [&] {
        const PackedWeights weights = PackedWeights::from_codes(as_matrix(codes), as_params(params),
                                                                HostExecutor(executor).get());
        return Linear(weights, bias, as_enum<Activation>(activation));
    });
}

pestle_status pestle_linear_create_int4(pestle_matrix weight, const float* bias, int64_t group_size,
                                        int has_zero_points, pestle_activation activation,
                                        const pestle_executor* executor, pestle_linear** layer) {
    return create("pestle_linear_create_int4", "layer", layer, [&] {
        const PackedWeights weights(as_matrix(weight), Grouping{group_size, has_zero_points != 0},
                                    HostExecutor(executor).get());
        return Linear(weights, bias, as_enum<Activation>(activation));
    });
}

pestle_status pestle_linear_from_groups(pestle_matrix codes, pestle_group_params groups,
                                        const float* bias, pestle_activation activation,
                                        const pestle_executor* executor, pestle_linear** layer) {
    return create("pestle_linear_from_groups", "layer", layer, [&] {
        return Linear(PackedWeights::from_groups(as_matrix(codes), as_groups(groups), {},
                                                 HostExecutor(executor).get()),
                      bias, as_enum<Activation>(activation));
    });
}

pestle_status pestle_linear_unpack_groups(const pestle_linear* layer, pestle_matrix scales,
                                          pestle_matrix zero_points) {
    return guard([&] {
        required("pestle_linear_unpack_groups", "layer", layer)
            .weights()
            .unpack_groups(as_matrix(scales), as_matrix(zero_points));
    });
}

void pestle_linear_destroy(pestle_linear* layer) {
    delete layer;
}

pestle_status pestle_linear_run(const pestle_linear* layer, pestle_matrix x, pestle_matrix y,
                                const pestle_linear_options* options,
                                const pestle_executor* executor) {
    return guard([&] {
        const Linear& own = required("pestle_linear_run", "layer", layer);
        const pestle_linear_options given = options != nullptr ? *options : pestle_linear_options{};
        HostExecutor host(executor);
        LinearOptions call = own.options();
        if (given.bias.data != nullptr) call.bias = as_matrix(given.bias);
        call.residual = as_matrix(given.residual);
        call.input = {given.input.scale, given.input.zero_point};
        call.output = {given.output.scale, given.output.zero_point};
        call.executor = host.get();
        linear(as_matrix(x), own.weights(), as_matrix(y), call);
    });
}

pestle_status pestle_linear_describe(const pestle_linear* layer, pestle_linear_info* info) {
    return guard([&] {
        const PackedWeights& weights = required("pestle_linear_describe", "layer", layer).weights();
        const CodeParams params = weights.params();
        required("pestle_linear_describe", "info", info) = {
            weights.outputs(),
            weights.inputs(),
            static_cast<pestle_format>(weights.format()),
            {params.scales, params.zero_points, params.input_scales, params.shares, params.common},
            weights.grouping().size};
    });
}

pestle_status pestle_linear_unpack(const pestle_linear* layer, pestle_matrix values) {
    return guard([&] {
        required("pestle_linear_unpack", "layer", layer).weights().unpack(as_matrix(values));
    });
}

pestle_status pestle_linear_dequantize(const pestle_linear* layer, pestle_matrix weight) {
    return guard([&] {
        required("pestle_linear_dequantize", "layer", layer)
            .weights()
            .dequantize(as_matrix(weight));
    });
}

pestle_status pestle_cuda_linear(pestle_matrix x, const pestle_cuda_weights* weights,
                                 pestle_matrix y, pestle_activation activation,
                                 const pestle_linear_options* options,
                                 const pestle_stream* stream) {
    return guard([&] {
        const auto& [values, params, groups] = required("pestle_cuda_linear", "weights", weights);
        const pestle_linear_options given = options != nullptr ? *options : pestle_linear_options{};
        cuda::linear(
            as_matrix(x), {as_matrix(values), as_params(params), as_groups(groups)}, as_matrix(y),
            {as_matrix(given.bias), as_matrix(given.residual), as_enum<Activation>(activation)},
            as_stream(stream));
    });
}
