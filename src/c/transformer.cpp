#include "c/boundary.hpp"

using namespace pestle;
using namespace pestle::c;

namespace {

Projection as_projection(const char* name, const pestle_linear* layer) {
    const Linear& own = required("pestle_transformer", name, layer);
    return {own.weights(), own.options().bias};
}

std::optional<Projection> if_given(const pestle_linear* layer) {
    return layer != nullptr ? std::optional(as_projection("a layer", layer)) : std::nullopt;
}

FeedForward as_feed_forward(const pestle_feed_forward_part& part) {
    return {as_projection("up", part.up), as_projection("down", part.down),
            as_enum<Activation>(part.activation), if_given(part.gate)};
}

Norm as_norm(const pestle_norm& norm) {
    return {as_matrix(norm.weight), as_matrix(norm.bias), norm.epsilon,
            as_enum<NormKind>(norm.kind)};
}

Block as_block(const pestle_block& block) {
    const pestle_attention& attention = block.attention;
    return {{as_projection("query", attention.query), as_projection("output", attention.output),
             attention.heads, if_given(attention.key), if_given(attention.value),
             attention.scale != 0 ? std::optional(attention.scale) : std::nullopt},
            as_norm(block.attention_norm),
            as_feed_forward(block.feed_forward),
            as_norm(block.feed_forward_norm),
            block.norm_first != 0};
}

}  // namespace

pestle_status pestle_transformer(const pestle_block* blocks, int64_t count, pestle_matrix x,
                                 pestle_matrix y, const pestle_transformer_options* options,
                                 const pestle_executor* executor) {
    return guard([&] {
        const pestle_transformer_options given =
            options != nullptr ? *options : pestle_transformer_options{};
        transformer(
            convert_all<Block>("pestle_transformer", "blocks", blocks, count, as_block).data(),
            count, as_matrix(x), as_matrix(y),
            {as_indices(given.offsets), as_matrix(given.mask), given.causal != 0,
             HostExecutor(executor).get()});
    });
}

pestle_status pestle_feed_forward(pestle_feed_forward_part part, pestle_matrix x, pestle_matrix y,
                                  const pestle_executor* executor) {
    return guard([&] {
        feed_forward(as_feed_forward(part), as_matrix(x), as_matrix(y),
                     HostExecutor(executor).get());
    });
}
