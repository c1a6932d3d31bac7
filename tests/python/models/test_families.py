"""Small random models of each family that has a fused form."""

import subprocess
import sys

import pytest
import torch
import transformers

import pestle.torch

pytestmark = pytest.mark.filterwarnings("error:.*float copy of a quantized weight")

SMALL = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 96,
    "vocab_size": 5000,
}
SEQ2SEQ = {
    "d_model": 64,
    "vocab_size": 99,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 1,
    **{
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in (("layers", 1), ("attention_heads", 4), ("ffn_dim", 96))
    },
}
T5 = {"d_model": 64, "d_ff": 96, "num_layers": 1, "vocab_size": 99}
IDS = torch.arange(3, 24).view(3, 7)
MASK = torch.tensor([[1] * 7, [1] * 4 + [0] * 3, [0] * 2 + [1] * 5])
TEXT = {"input_ids": IDS, "attention_mask": MASK}
BOTH = TEXT | {"decoder_input_ids": IDS}

# The kind of model, its configuration, its inputs and how many modules are fused.
FAMILIES = {
    "bert": ("bert", SMALL, TEXT, 1),
    "bert, eager": ("bert", SMALL | {"attn_implementation": "eager"}, TEXT, 1),
    "bert as a decoder": ("bert", SMALL | {"is_decoder": True, "use_cache": False}, TEXT, 1),
    "roberta": ("roberta", SMALL, TEXT, 1),
    "xlm-roberta": ("xlm-roberta", SMALL, TEXT, 1),
    "distilbert": (
        "distilbert",
        {"dim": 64, "n_layers": 2, "n_heads": 4, "hidden_dim": 96},
        TEXT,
        1,
    ),
    "vit": (
        "vit",
        SMALL | {"image_size": 32},
        {"pixel_values": torch.linspace(-1, 1, 3072).view(1, 3, 32, 32)},
        1,
    ),
    "gpt2": ("gpt2", {"n_embd": 64, "n_layer": 2, "n_head": 4, "vocab_size": 99}, TEXT, 2),
    "t5": ("t5", T5, BOTH, 2),
    "gated t5": ("t5", T5 | {"feed_forward_proj": "gated-gelu"}, BOTH, 2),
    "marian": ("marian", SEQ2SEQ, BOTH, 2),
    "whisper": (
        "whisper",
        SEQ2SEQ | {"max_source_positions": 8},
        {"input_features": torch.ones(3, 80, 16), "decoder_input_ids": IDS},
        2,
    ),
    **{
        kind: (kind, SMALL | {"num_key_value_heads": 2, "head_dim": 16}, TEXT, 2)
        for kind in ("llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2")
    },
}


def build(kind, options):
    torch.manual_seed(0)
    options = dict(options)
    implementation = {key: options.pop(key) for key in {"attn_implementation"} & set(options)}
    model = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(kind, **options), **implementation
    )
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model.eval()


@pytest.mark.parametrize(("kind", "options", "inputs", "count"), FAMILIES.values(), ids=FAMILIES)
@torch.no_grad()
def test_is_fused_and_matches(kind, options, inputs, count):
    model = build(kind, options)
    fused = pestle.torch.quantize(model, "float32")
    kinds = [entry.kind for entry in pestle.torch.report(fused) if "fused" in entry.kind]
    assert kinds in (["fused stack"] * count, ["fused feed-forward"] * count)
    actual, expected = (each(**inputs).last_hidden_state for each in (fused, model))
    tokens = MASK.bool() if inputs is TEXT else ...
    torch.testing.assert_close(actual[tokens], expected[tokens], atol=2e-4, rtol=0)
    if kinds == ["fused stack"] and inputs is TEXT:
        assert not actual[~tokens].any()


@pytest.mark.parametrize("family", ["bert, eager", "vit"])
@torch.no_grad()
def test_hidden_states_and_attention_maps(family):
    kind, options, inputs, _ = FAMILIES[family]
    model = build(kind, options | {"attn_implementation": "eager"})
    fused = pestle.torch.quantize(model, "float32")
    before = fused(**inputs).last_hidden_state
    for _ in range(2):
        actual, expected = (
            each(**inputs, output_hidden_states=True, output_attentions=True)
            for each in (fused, model)
        )
        torch.testing.assert_close(actual.to_tuple(), expected.to_tuple(), atol=2e-4, rtol=0)
    assert torch.equal(fused(**inputs).last_hidden_state, before)


@torch.no_grad()
def test_hidden_states_that_the_configuration_asks_for():
    kind, options, inputs, _ = FAMILIES["vit"]
    fused = pestle.torch.quantize(build(kind, options | {"output_hidden_states": True}))
    assert [len(fused(**inputs).hidden_states) for _ in range(2)] == [3, 3]


LOAD = """
import sys, torch, transformers, pestle.torch
with torch.device("meta"):
    model = transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(sys.argv[1]))
pestle.torch.load(model.eval(), sys.argv[1] + "/weights")
assert max(p.numel() for p in model.parameters()) <= 512 * 64
torch.save(model(torch.arange(7)[None]).last_hidden_state.detach(), sys.argv[1] + "/result")
"""


@pytest.mark.parametrize(("family", "format"), [("bert", "int8"), ("llama", "int4")])
def test_a_fresh_process_loads_without_float_weights(tmp_path, family, format):
    model = pestle.torch.quantize(build(*FAMILIES[family][:2]), format)
    model.config.save_pretrained(tmp_path)
    pestle.torch.save(model, tmp_path / "weights")
    subprocess.run([sys.executable, "-c", LOAD, tmp_path], check=True)
    assert torch.equal(
        torch.load(tmp_path / "result"), model(torch.arange(7)[None]).last_hidden_state
    )
