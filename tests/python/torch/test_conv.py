import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import pestle.torch
from pestle import _native


def error(found, expected):
    assert found.shape == expected.shape
    return float((found - expected).detach().norm() / expected.detach().norm())


def quantize(model, *shape):
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            for values in (norm.weight, norm.bias, norm.running_mean):
                nn.init.normal_(values)
    return pestle.torch.quantize(model.eval(), calibration=[torch.randn(shape) for _ in range(8)])


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("conv", "shape"),
    [
        (lambda: nn.Conv1d(2, 4, 4, padding="same"), (9, 2, 16)),
        (lambda: nn.Conv2d(6, 12, (1, 3), 2, (1, 0), groups=6, bias=False), (2, 6, 9, 8)),
        (lambda: nn.Conv3d(4, 5, 2, dilation=2, padding=1), (2, 4, 5, 4, 6)),
        (lambda: nn.ConvTranspose2d(6, 4, 3, 2, 1, 1, groups=2), (2, 6, 5, 7)),
    ],
)
def test_each_kind_is_close_to_float(conv, shape):
    quantized, x = quantize(conv := conv(), *shape), torch.randn(shape)
    assert error(quantized(x), conv(x)) < 0.03
    assert error(quantized.weight, conv.weight) < 0.01
    assert quantized(x).is_contiguous()
    assert torch.equal(quantized(x[1]), quantized(x)[1])
    assert quantized(x[:0]).shape == conv(x[:0]).shape
    if conv.transposed:
        assert error(quantized(x, (9, 13)), conv(x, (9, 13))) < 0.03


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.main = nn.Sequential(
            *(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU6()),
            *(nn.Conv2d(outputs, outputs, 3, 1, 1, groups=outputs), nn.BatchNorm2d(outputs)),
        )
        self.side = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        y = self.main(x)
        y += self.side(x)
        return torch.relu(y)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        stem = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)
        self.body = nn.Sequential(*stem, Block(8, 8, 1), Block(8, 20, 2), Block(20, 20, 1))

    def forward(self, x):
        return self.body(x).view(x.size(0), -1)


def test_images_stay_in_8_bits(monkeypatch):
    quantized, x = quantize(model := Network(), 4, 3, 20, 20), torch.randn(2, 3, 20, 20)
    types, run = [], _native.Convolution.run
    monkeypatch.setattr(
        _native.Convolution, "run", lambda *all: types.append(all[1].dtype) or run(*all)
    )
    assert error(quantized(x), model(x)) < 0.03
    assert types == [torch.float32] + [torch.uint8] * 7
    assert pestle.torch.report(quantized)[0].kind == "8-bit between its convolutions"


def test_follows_hooks_and_changes():
    quantized, x = quantize(model := Network(), 4, 3, 20, 20), torch.randn(2, 3, 20, 20)
    seen = []
    with quantized.body[1].register_forward_hook(lambda *_: seen.append(1)), torch.no_grad():
        assert (error(quantized(x), model(x)) < 0.03, seen) == (True, [1])
        for own in (model, quantized):
            own.body[-1].main[-1].bias.add_(1)
    assert error(quantized(x), model(x)) < 0.03
    assert error(torch.compile(quantized, backend="eager")(x).detach(), model(x)) < 0.03


def test_can_be_stored(tmp_path):
    quantized, x = quantize(Network(), 4, 3, 20, 20), torch.randn(2, 3, 20, 20)
    assert {
        name: (*part.shape, part.dtype) for name, part in quantized.body[0].state_dict().items()
    } == {
        "weight_codes": (8, 3, 3, 3, torch.int8),
        "weight_scales": (8, torch.float32),
        "bias": (8, torch.float32),
        "input_params": (2, torch.float64),
    }
    pestle.torch.save(quantized, path := tmp_path / "model.safetensors")
    with torch.device("meta"):
        empty = Network().eval()
    loaded = [
        pestle.torch.load(own, path)
        for own in (empty, Network().eval(), quantize(Network(), 1, 3, 9, 9))
    ]
    for twin in (*loaded, pickle.loads(pickle.dumps(quantized)), copy.deepcopy(quantized)):
        assert torch.equal(twin(x), quantized(x))


class Custom(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.a, self.b = (nn.Conv2d(2, 2, (1, 2), (1, 2), 1, bias=False) for _ in range(2))
        self.function = function

    def forward(self, x):
        return self.function(self, x)


def in_place(self, x):
    own = x.clone()
    y = self.a(own)
    alias = own
    alias *= 3
    return (y + self.b(own)).relu()


def remembering(self, x):
    self.last = self.a(x)
    return self.last


@pytest.mark.parametrize(
    ("function", "is_traced"),
    [
        (lambda self, x: torch.relu(self.a(x) + self.b(x)), True),
        (lambda self, x: self.b(torch.relu(self.a(x) + x.mean((2, 3), keepdim=True) / 9)), True),
        (in_place, True),
        (remembering, False),
        (lambda self, x: self.a(x) if x.shape[2] > 2 else self.b(x), True),
        (lambda self, x: y if (y := self.a(x)).dim() == 4 else self.b(x), False),
        (lambda self, x: self.a(x) + 0 * torch.rand(()), False),
    ],
)
def test_any_forward_stays_right(function, is_traced):
    quantized = quantize(model := Custom(function), 4, 2, 8, 8)
    for height in range(1, 9):
        for width in range(1, 9):
            x = torch.randn(20, 2, height, width).clamp(-2, 2)
            assert error(quantized(x), model(x)) < 0.05
    assert ("not traced" not in pestle.torch.report(quantized)[0].kind) == is_traced


class Configurable(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.gain = Network(), 1

    def forward(self, images, has_mean=False):
        y = self.body(images) * self.gain
        return {"y": y, "mean": y.mean() if has_mean else None}


def test_follows_arguments_and_settings():
    quantized, x = quantize(Configurable(), 4, 3, 20, 20), torch.randn(2, 3, 20, 20)
    y = quantized(images=x)["y"]
    assert pestle.torch.report(quantized)[0].kind == "8-bit between its convolutions"
    assert (quantized(x)["mean"], quantized(x, True)["mean"]) == (None, y.mean())
    quantized.gain = 2
    assert torch.equal(quantized(images=x)["y"], 2 * y)
    last = weakref.ref(quantized.body.body[0])
    del quantized
    gc.collect()
    assert last() is None


def test_threads_share_a_model_from_its_first_call():
    layers = [layer for _ in range(10) for layer in (nn.Conv2d(64, 64, 3, padding=1), nn.ReLU())]
    quantized = quantize(nn.Sequential(*layers), 1, 64, 9, 9)
    images = [torch.randn(1, 64, 10, 10 * n) for n in range(1, 7)]
    with ThreadPoolExecutor(len(images)) as pool:
        results = list(pool.map(quantized, images))
    assert all(map(torch.equal, results, map(quantized, images)))


@pytest.mark.parametrize("batches", [[], [torch.ones(0, 1, 3)], [torch.full((1, 1, 3), torch.nan)]])
def test_refuses_bad_calibration(batches):
    with pytest.raises(ValueError, match="empty"):
        pestle.torch.quantize(conv := nn.Conv1d(1, 1, 1), calibration=batches)
    assert (conv.training, len(conv._forward_pre_hooks)) == (True, 0)


def test_fake_quantization_passes_gradients_within_its_range():
    x, scales = torch.randn(4, 500, requires_grad=True), torch.tensor([0.002, 0.01, 0.1, 0.005])
    y = pestle.fake_quantize(x, scales, 3, axis=0)
    codes = (x.detach() * (1 / scales[:, None])).round() + 3
    torch.testing.assert_close(y, (codes.clamp(-128, 127) - 3) * scales[:, None])
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0] == 1, (codes >= -128) & (codes <= 127))
