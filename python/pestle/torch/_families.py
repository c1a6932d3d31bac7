"""The kinds of module that have a fused form. Strings are paths of attributes."""

from typing import NamedTuple

from torch import nn


class FeedForward(NamedTuple):
    up: str
    activation: str
    down: str
    gate: str | None = None
    is_inline: bool = False
    """Whether the module does more than this, and calls `up`, `activation` and `down` in a row."""


class Stack(NamedTuple):
    """A module that calls each of its `layers` in turn. The other paths start from a layer."""

    layers: str
    projections: tuple[str, ...]
    """Those of the queries, keys and values, or one for all three."""
    output: str
    heads: str
    attention_norm: str
    feed_forward: FeedForward
    feed_forward_norm: str
    norm_first: bool | str = False
    batch_first: bool | str = True
    causal: bool | str = False
    """Applies when there is no mask."""
    mask: str = "attention_mask"
    """The layers' argument that says which pairs of tokens attend."""
    padding: str | None = None
    """Their argument that marks padding, if `mask` does not."""


Family = Stack | FeedForward

_BERT = Stack(
    "layer",
    ("attention.self.query", "attention.self.key", "attention.self.value"),
    "attention.output.dense",
    "attention.self.num_attention_heads",
    "attention.output.LayerNorm",
    FeedForward("intermediate.dense", "intermediate.intermediate_act_fn", "output.dense"),
    "output.LayerNorm",
    causal="is_decoder",
)
_DISTILBERT = Stack(
    "layer",
    ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    "attention.out_lin",
    "attention.n_heads",
    "sa_layer_norm",
    FeedForward("ffn.lin1", "ffn.activation", "ffn.lin2"),
    "output_layer_norm",
)
_VIT = Stack(
    "layers",
    ("attention.q_proj", "attention.k_proj", "attention.v_proj"),
    "attention.o_proj",
    "attention.num_attention_heads",
    "layernorm_before",
    FeedForward("mlp.fc1", "mlp.activation_fn", "mlp.fc2"),
    "layernorm_after",
    norm_first=True,
)
_TORCH = Stack(
    "layers",
    ("self_attn.in_proj",),
    "self_attn.out_proj",
    "self_attn.num_heads",
    "norm1",
    FeedForward("linear1", "activation", "linear2"),
    "norm2",
    norm_first="norm_first",
    batch_first="self_attn.batch_first",
    mask="src_mask",
    padding="src_key_padding_mask",
)
_INLINE = FeedForward("fc1", "activation_fn", "fc2", is_inline=True)
_LLAMA = FeedForward("up_proj", "act_fn", "down_proj", "gate_proj")

_BY_CLASS: dict[str, Family] = {
    "torch.nn.modules.transformer.TransformerEncoder": _TORCH,
    "bert.BertEncoder": _BERT,
    "roberta.RobertaEncoder": _BERT,
    "xlm_roberta.XLMRobertaEncoder": _BERT,
    "distilbert.Transformer": _DISTILBERT,
    "vit.ViTModel": _VIT,
    "gpt2.GPT2MLP": FeedForward("c_fc", "act", "c_proj"),
    "t5.T5DenseActDense": FeedForward("wi", "act", "wo"),
    "t5.T5DenseGatedActDense": FeedForward("wi_1", "act", "wo", "wi_0"),
    "marian.MarianEncoderLayer": _INLINE,
    "marian.MarianDecoderLayer": _INLINE,
    "whisper.WhisperEncoderLayer": _INLINE,
    "whisper.WhisperDecoderLayer": _INLINE,
    "llama.LlamaMLP": _LLAMA,
    "mistral.MistralMLP": _LLAMA,
    "qwen2.Qwen2MLP": _LLAMA,
    "qwen3.Qwen3MLP": _LLAMA,
    "gemma.GemmaMLP": _LLAMA,
    "gemma2.Gemma2MLP": _LLAMA,
}
"""Hugging Face's classes go by their model's folder."""


def family_of(module: nn.Module) -> Family | None:
    cls = type(module)
    home = (
        cls.__module__.split(".")[2]
        if cls.__module__.startswith("transformers.models.")
        else cls.__module__
    )
    return _BY_CLASS.get(f"{home}.{cls.__name__}")


def merged_layers(module: nn.Module) -> list[list[nn.Module]]:
    """Return the sets of linear layers in `module` that run as one product when it is fused."""
    family = family_of(module)
    try:
        if isinstance(family, Stack):
            layers = module.get_submodule(family.layers).children()
            return [[layer.get_submodule(path) for path in family.projections] for layer in layers]
        if family is not None and family.gate is not None:
            return [[module.get_submodule(family.gate), module.get_submodule(family.up)]]
    except AttributeError:
        pass
    return []
