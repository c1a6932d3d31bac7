import copy
import inspect
import pickle

import pytest
import torch
from torch import nn

import pestle.torch
from pestle import _native

pytestmark = pytest.mark.filterwarnings("error:.*float copy of a quantized weight")

PADDING = torch.tensor([[0, 0, 0, 0, 0], [0, 0, 0, 1, 1], [0, 1, 0, 0, 1]]).bool()
CAUSAL = nn.Transformer.generate_square_subsequent_mask(5)


def encoder(**options):
    layer = nn.TransformerEncoderLayer(48, 4, 64, **{"batch_first": True} | options)
    model = nn.TransformerEncoder(layer, 3, nn.LayerNorm(48), enable_nested_tensor=False)
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return model.eval()


@pytest.fixture
def calls(monkeypatch):
    """Has the number of blocks in each call of the fused stack."""
    counts, run = [], _native.transformer
    monkeypatch.setattr(
        _native, "transformer", lambda *args: counts.append(len(args[1])) or run(*args)
    )
    return counts


@pytest.mark.parametrize(
    "options",
    [{}, {"norm_first": True, "activation": "gelu"}, {"batch_first": False, "bias": False}],
)
@pytest.mark.parametrize(
    "masks",
    [
        {},
        {"src_key_padding_mask": PADDING},
        {"mask": CAUSAL},
        {"mask": CAUSAL != 0, "src_key_padding_mask": PADDING},
    ],
)
def test_the_stack_is_one_call_and_matches(x, calls, options, masks):
    model = encoder(**options)
    fused = pestle.torch.quantize(model, "float32")
    tokens = ~masks.get("src_key_padding_mask", torch.zeros_like(PADDING))
    if not options.get("batch_first", True):
        x, tokens = x.transpose(0, 1), tokens.T
    calls.clear()
    torch.testing.assert_close(
        fused(x, **masks)[tokens], model(x, **masks)[tokens], atol=2e-5, rtol=0
    )
    assert calls == [3]


@pytest.mark.parametrize(
    "mask", [torch.randn(5, 5), CAUSAL.T, torch.arange(5).expand(5, 5) == 2, torch.randn(12, 5, 5)]
)
def test_other_masks_go_layer_by_layer(x, calls, mask):
    model = encoder()
    fused = pestle.torch.quantize(model, "float32")
    calls.clear()
    torch.testing.assert_close(fused(x, mask), model(x, mask), atol=2e-5, rtol=0)
    assert calls == []


def test_hooks_and_training_go_layer_by_layer(x, calls):
    fused = pestle.torch.quantize(encoder())
    expected, seen = fused(x), []
    calls.clear()
    with fused.layers[1].linear2.register_forward_hook(lambda *args: seen.append(1)):
        torch.testing.assert_close(fused(x), expected, atol=0.03, rtol=0)
    assert not torch.allclose(fused.train()(x), expected, atol=0.03)
    assert (seen, calls) == ([1], [])
    assert torch.equal(fused.eval()(x), expected)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.layers.__delitem__(1),
        lambda model: model.layers.append(model.layers[0]),
        lambda model: setattr(model, "layers", model.layers[:1]),
        lambda model: setattr(model.layers[0], "norm1", nn.GroupNorm(1, 5).eval()),
        lambda model: setattr(model.layers[2].linear1, "forward", lambda x: x.new_ones(3, 5, 64)),
        lambda model: model.layers[1].norm2.weight.data.mul_(2),
        lambda model: setattr(model.layers[1].linear2, "bias", nn.Parameter(torch.arange(48.0))),
    ],
)
def test_follows_changes(x, change):
    model = encoder()
    fused = pestle.torch.quantize(model, "float32")
    for each in (model, fused):
        each(x)
        change(each)
    torch.testing.assert_close(fused(x), model(x), atol=2e-5, rtol=0)


def test_what_is_not_recognised_is_right_and_reported(x):
    model = encoder(activation=torch.tanh)
    quantized = pestle.torch.quantize(model, "float32")
    torch.testing.assert_close(quantized(x), model(x), atol=2e-5, rtol=0)
    assert pestle.torch.report(quantized)[0].kind.startswith("not fused: its activation")
    assert "linear1 is not quantized" in str(
        pestle.torch.report(pestle.torch.quantize(encoder(), skip="*.linear1"))
    )


def test_a_block_that_computes_something_else_fails_its_check(x, monkeypatch):
    monkeypatch.setattr(
        nn.TransformerEncoderLayer, "_ff_block", lambda self, x: self.linear2(self.linear1(x))
    )
    assert "differs from it" in pestle.torch.report(pestle.torch.quantize(encoder()))[0].kind


def test_report():
    entries = {
        entry.name: entry
        for entry in pestle.torch.report(pestle.torch.quantize(encoder(), "int4", group_size=32))
    }
    assert entries[""].kind == "fused stack"
    assert entries["layers.0.self_attn.in_proj"].kind == "int4 Linear"
    assert 0.03 < entries["layers.0.linear2"].error < 0.12
    assert entries["norm"][1:] == ("float32 LayerNorm, unchanged", 384, None)


@pytest.mark.parametrize("format", ["int8", "int7", "int4"])
def test_storing(x, calls, tmp_path, format):
    fused = pestle.torch.quantize(encoder(), format)
    pestle.torch.save(fused, tmp_path / "model")
    with torch.device("meta"):
        empty = encoder()
    twins = [
        pestle.torch.load(model, tmp_path / "model")
        for model in (empty, encoder(), pestle.torch.quantize(encoder()))
    ]
    for twin in (*twins, copy.deepcopy(fused), pickle.loads(pickle.dumps(fused))):
        assert torch.equal(twin(x), fused(x))
        assert calls[-2:] == [3, 3]
        assert pestle.torch.report(twin) == pestle.torch.report(fused)


@torch.no_grad()
def test_graphs_and_signature(x):
    model = encoder()
    fused = pestle.torch.quantize(model, "float32")
    assert inspect.signature(fused.forward) == inspect.signature(model.forward)
    torch.testing.assert_close(
        torch.compile(fused, fullgraph=True, backend="aot_eager")(x), model(x), atol=2e-5, rtol=0
    )


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no TorchScript")
@torch.no_grad()
def test_torchscript_traces_the_layers(x):
    model = encoder()
    traced = torch.jit.trace(pestle.torch.quantize(model, "float32"), x, check_trace=False)
    torch.testing.assert_close(traced(-x), model(-x), atol=2e-5, rtol=0)


def test_backward_raises(x):
    with pytest.raises(RuntimeError, match="no backward"):
        pestle.torch.quantize(encoder())(x.requires_grad_()).sum().backward()
