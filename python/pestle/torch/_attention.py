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
        is_plain = (
            query is key is value
            and query.dim() == 3
            and self.bias_k is None
            and not self.add_zero_attn
        )
        if need_weights or not is_plain or (is_causal and attn_mask is None):
            return super().forward(
                query,
                key,
                value,
                key_padding_mask,
                need_weights,
                attn_mask,
                average_attn_weights,
                is_causal,
            )
        # PyTorch's own code would multiply by the weights in ways that make float copies of them.
        projected = self.in_proj(query if self.batch_first else query.transpose(0, 1))
        if self.in_proj_bias is not None:
            projected = projected + self.in_proj_bias
        mask = _additive(attn_mask, query)
        if mask is not None and mask.dim() == 3:
            mask = mask.unflatten(0, (-1, self.num_heads))
        if (padding := _additive(key_padding_mask, query)) is not None:
            mask = padding[:, None, None] + (0 if mask is None else mask)
        heads = projected.unflatten(-1, (3, self.num_heads, -1)).permute(2, 0, 3, 1, 4)
        dropout = self.dropout if self.training else 0.0
        attended = nn.functional.scaled_dot_product_attention(
            heads[0], heads[1], heads[2], mask, dropout
        )
        output = self.out_proj(attended.transpose(1, 2).flatten(2))
        return output if self.batch_first else output.transpose(0, 1), None


def _additive(mask: Tensor | None, like: Tensor) -> Tensor | None:
    if mask is None or mask.is_floating_point():
        return mask
    return like.new_zeros(mask.shape).masked_fill(mask, float("-inf"))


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
