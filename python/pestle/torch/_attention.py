"""Giving the input projection of an encoder layer's attention a module of its own."""

from torch import Tensor, nn


class SelfAttention(nn.MultiheadAttention):
    """nn.MultiheadAttention whose `in_proj_weight` is the weight of its child `in_proj`."""

    in_proj: nn.Module

    @property
    def in_proj_weight(self) -> Tensor:  # type: ignore[override]
        weight = self.in_proj.weight
        assert isinstance(weight, Tensor)
        return weight

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        # PyTorch's fused path would make float weights, and so would a product with strided input.
        swaps = self.batch_first and query.dim() == 3
        first = (query.transpose(0, 1) if swaps else query).contiguous()
        others = [first if x is query else x.transpose(0, 1) if swaps else x for x in (key, value)]
        output, weights = nn.functional.multi_head_attention_forward(
            first,
            others[0],
            others[1],
            self.embed_dim,
            self.num_heads,
            self.in_proj_weight,
            self.in_proj_bias,
            self.bias_k,
            self.bias_v,
            self.add_zero_attn,
            self.dropout,
            self.out_proj.weight,
            self.out_proj.bias,
            self.training,
            key_padding_mask,
            need_weights,
            attn_mask,
            average_attn_weights=average_attn_weights,
            is_causal=is_causal,
        )
        return output.transpose(0, 1) if swaps else output, weights


def self_attentions(model: nn.Module) -> dict[str, nn.MultiheadAttention]:
    """Return by name the plain attentions whose three inputs are always the same."""
    return {
        f"{name}.self_attn".removeprefix("."): layer.self_attn
        for name, layer in model.named_modules()
        if type(layer) is nn.TransformerEncoderLayer
        and type(layer.self_attn) is nn.MultiheadAttention
        and type(layer.self_attn._parameters.get("in_proj_weight")) is nn.Parameter
    }


def projection_of(attention: nn.MultiheadAttention) -> nn.Linear:
    """Return a layer with the attention's own input weight, and no bias."""
    layer = nn.Linear(attention.embed_dim, 3 * attention.embed_dim, bias=False, device="meta")
    layer.weight = attention.in_proj_weight
    return layer.train(attention.training)


def adopt_projection(attention: nn.MultiheadAttention, layer: nn.Module) -> None:
    del attention._parameters["in_proj_weight"]
    attention.__class__ = SelfAttention
    attention.in_proj = layer
