import gc
import warnings
import weakref

import pytest
import torch
from torch import nn

import pestle.torch
from pestle.torch import Linear


def error(actual, expected):
    return float((actual - expected).detach().norm() / expected.detach().norm())


@pytest.mark.parametrize(
    ("format", "tolerance"),
    [("int8", 0.02), ("bfloat16", 0.01), ("float16", 1e-3), ("float32", 1e-6)],
)
def test_returns_a_new_model_close_to_the_old(model, x, format, tolerance):
    expected = model(x)
    quantized = pestle.torch.quantize(model, format)
    assert [type(layer) for layer in quantized] == [Linear, nn.LayerNorm, nn.GELU, Linear]
    assert error(quantized(x), expected) < tolerance
    assert torch.equal(model(x), expected)
    assert not set(model.parameters()) & set(quantized.parameters())


def test_keeps_no_float_weight():
    layer = nn.Linear(256, 256)
    weight = weakref.ref(layer.weight)
    quantized = pestle.torch.quantize(layer)
    del layer
    gc.collect()
    assert weight() is None
    assert sum(t.nbytes for t in (*quantized.parameters(), *quantized.buffers())) < 1.1 * 256 * 256


def test_only_backward_is_an_error(quantized, x):
    with torch.inference_mode():
        expected = quantized(x)
    with torch.no_grad():
        assert torch.equal(quantized(x), expected)
    y = quantized(x)
    assert torch.equal(y, expected)
    with pytest.raises(RuntimeError, match="no backward pass"):
        y.relu_().sum().backward()


def test_converts_under_inference_mode(model, quantized, x):
    with torch.inference_mode():
        assert torch.equal(pestle.torch.quantize(model)(x), quantized(x))


def test_skips_by_name_pattern_and_class(model):
    def kept(skip):
        layers = pestle.torch.quantize(nn.ModuleDict({"body": model}), skip=skip).named_modules()
        return [name for name, layer in layers if isinstance(layer, nn.Linear)]

    assert kept("body.3") == kept(["*.3"]) == ["body.3"]
    assert kept(["body"]) == kept([nn.Sequential]) == ["body.0", "body.3"]
    with pytest.raises(ValueError, match="'head'"):
        kept(["head"])


def test_tied_weights():
    model = nn.Sequential(nn.Embedding(40, 40), nn.Linear(40, 40), nn.Linear(40, 40))
    model[1].weight = model[2].weight = model[0].weight
    model.append(model[1])
    quantized = pestle.torch.quantize(model)
    assert quantized[1] is quantized[3]
    assert quantized[1].packed is quantized[2].packed
    assert error(quantized(torch.arange(40)), model(torch.arange(40))) < 0.03


def test_layers_that_do_more_stay_right(x):
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    class Initialized(nn.Linear):
        def reset_parameters(self):
            nn.init.normal_(self.weight)
            nn.init.ones_(self.bias)

    normed = nn.utils.parametrizations.weight_norm(nn.Linear(48, 48))
    model = nn.Sequential(Doubled(48, 48), normed, Initialized(48, 48))
    model[2].register_forward_hook(lambda module, inputs, output: -output)
    quantized = pestle.torch.quantize(model)
    assert [isinstance(layer, Linear) for layer in quantized] == [False, False, True]
    assert error(quantized(x), model(x)) < 0.02


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_parents_that_read_weights_run_the_kernels(x, mode):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(48, 4, 64, batch_first=True), 2).eval()
    quantized = pestle.torch.quantize(model)
    quantized.layers[0].register_forward_hook(lambda *_: None)  # Keeps the layers apart.
    padding = torch.arange(5).expand(3, 5) > 3
    expected = model(x, src_key_padding_mask=padding)
    with mode(), warnings.catch_warnings():
        warnings.simplefilter("error")  # Running on a float copy warns.
        assert 1e-4 < error(quantized(x, src_key_padding_mask=padding), expected) < 0.02


def test_the_weight_multiplies_but_does_not_change(model, quantized, x):
    layer = quantized[0]
    assert (layer.weight.shape, layer.weight.dtype) == (model[0].weight.shape, torch.float32)
    assert torch.equal(nn.functional.linear(x, layer.weight, layer.bias), layer(x))
    torch.testing.assert_close(x @ layer.weight.T + layer.bias, layer(x))
    with pytest.warns(UserWarning, match="float copy"):
        assert error(layer.weight * 1, model[0].weight) < 0.01
    with pytest.raises(RuntimeError, match="change the float model"):
        layer.weight.zero_()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_follows_a_change_of_type(model, quantized, x, dtype):
    y = quantized.to(dtype)(x.to(dtype))
    assert y.dtype == quantized[0].weight.dtype == dtype
    assert error(y, model(x)) < 0.03


def test_reads_the_live_bias(quantized, x):
    before = quantized[0](x)
    quantized[0].bias.data += 1
    torch.testing.assert_close(quantized[0](x), before + 1)


def test_names_what_is_wrong(model, quantized, x):
    for call, message in [
        (lambda: quantized(x[..., 1:]), "47 features; expected 48"),
        (lambda: quantized(x.int()), "expected a float type"),
        (lambda: quantized.to("meta"), "cannot move to meta"),
        (lambda: pestle.torch.quantize(nn.ReLU(), "int3"), "one of float32"),
        (lambda: pestle.torch.quantize(model.to("meta")), "layer '0': weight is on device meta"),
        (lambda: pestle.torch.quantize(model.state_dict()), "expected a torch.nn.Module"),
    ]:
        with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
            call()
