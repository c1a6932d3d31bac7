"""Default settings on pretrained models, which these tests download from the Hugging Face hub."""

import copy
import math
from pathlib import Path

import gguf
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer

import pestle.torch

SENTENCES = (Path(__file__).parents[2] / "data/sentences.txt").read_text("utf-8").splitlines()

pytestmark = pytest.mark.filterwarnings("error:.*float copy of a quantized weight")


@pytest.fixture(autouse=True)
def _no_grad():
    with torch.no_grad():
        yield


def pretrained(kind, name):
    model = kind.from_pretrained(name).eval()
    return transformers.AutoTokenizer.from_pretrained(name), model, pestle.torch.quantize(model)


@pytest.fixture(scope="module")
def gpt2():
    return pretrained(transformers.AutoModelForCausalLM, "openai-community/gpt2")


@pytest.fixture(scope="module")
def t5():
    return pretrained(transformers.AutoModelForSeq2SeqLM, "google-t5/t5-small")


def test_minilm_embeddings():
    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    expected, actual = (m.encode(SENTENCES) for m in (model, pestle.torch.quantize(model)))
    cosine = (expected * actual).sum(axis=1).mean()
    print(f"mean cosine {cosine:.5f}")
    assert 0.995 <= cosine < 1 - 1e-6


def perplexity(tokenizer, model):
    windows = tokenizer(" ".join(SENTENCES), return_tensors="pt").input_ids.split(512, dim=1)
    return math.exp(sum(model(ids, labels=ids).loss for ids in windows) / len(windows))


def test_gpt2_perplexity(gpt2):
    tokenizer, *models = gpt2
    expected, actual = (perplexity(tokenizer, model) for model in models)
    print(f"perplexity {expected:.2f} in float, {actual / expected - 1:+.2%}")
    assert actual == pytest.approx(expected, rel=0.02)


def test_int4_perplexity_is_no_worse_than_q4_0(gpt2):
    tokenizer, model, _ = gpt2
    rounded = copy.deepcopy(model)
    for layer in rounded.transformer.h.modules():
        if isinstance(layer, transformers.pytorch_utils.Conv1D):
            data = gguf.quantize(
                layer.weight.T.contiguous().numpy(), gguf.GGMLQuantizationType.Q4_0
            )
            layer.weight.copy_(
                torch.from_numpy(gguf.dequantize(data, gguf.GGMLQuantizationType.Q4_0)).T
            )
    ours = pestle.torch.quantize(model, "int4", group_size=32, skip=["lm_head", torch.nn.Embedding])
    actual, theirs = (perplexity(tokenizer, each) for each in (ours, rounded))
    print(f"perplexity {actual:.2f} with int4 and {theirs:.2f} with Q4_0")
    assert actual <= theirs


def test_t5_next_tokens(t5):
    tokenizer, model, quantized = t5
    matches = []
    for first in range(0, len(SENTENCES), 50):
        prompts = [f"translate English to German: {text}" for text in SENTENCES[first : first + 50]]
        inputs = tokenizer(prompts, return_tensors="pt", padding=True)
        translation = model.generate(**inputs, max_new_tokens=60)
        logits = quantized(**inputs, decoder_input_ids=translation[:, :-1]).logits
        tokens = translation[:, 1:]
        matches.append((logits.argmax(-1) == tokens)[tokens != tokenizer.pad_token_id])
    agreement = torch.cat(matches).float().mean()
    print(f"agreement {agreement:.2%} over {sum(map(len, matches))} positions")
    assert agreement >= 0.98


def test_pipeline_and_generate(gpt2):
    tokenizer, *models = gpt2
    expected, actual = (
        transformers.pipeline("text-generation", model, tokenizer=tokenizer, device="cpu")(
            "One, two, three, four,", max_new_tokens=6, do_sample=False
        )
        for model in models
    )
    assert actual == expected


def test_t5_compiles_without_graph_breaks(t5):
    tokenizer, _, quantized = t5
    block = quantized.encoder.block[0].layer[1]
    hidden = quantized.shared(tokenizer(SENTENCES[0], return_tensors="pt").input_ids)
    compiled = torch.compile(block, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(hidden), block(hidden))


def test_save_pretrained_names_the_way_that_works(gpt2, tmp_path):
    _, model, quantized = gpt2
    with pytest.raises(RuntimeError, match=r"pestle\.torch\.save"):
        quantized.save_pretrained(tmp_path)
    pestle.torch.save(quantized, tmp_path / "gpt2")
    loaded = pestle.torch.load(type(model)(model.config).eval(), tmp_path / "gpt2")
    ids = torch.arange(9)[None]
    assert torch.equal(loaded(ids).logits, quantized(ids).logits)
