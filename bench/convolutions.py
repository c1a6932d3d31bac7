"""Convolutions with 8-bit input and output, against FBGEMM and oneDNN as PyTorch calls them."""

import argparse
import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

import pestle
from native import Native
from pestle import _native
from pestle._timing import race, repeating
from recurrent import bound
from scores import Score, reports


class Layer(NamedTuple):
    inputs: int
    outputs: int
    sizes: tuple[int, ...]
    window: int = 1
    stride: int = 1
    groups: int = 1
    dilation: int = 1
    is_transposed: bool = False


def _resnet50() -> list[Layer]:
    layers, inputs, size = [Layer(3, 64, (224, 224), 7, 2)], 64, 56
    for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        before, after = (size, size), (size := size // stride, size)
        layers += [
            Layer(inputs, width, before),
            Layer(width, width, before, 3, stride),
            Layer(inputs, 4 * width, before, 1, stride),
        ]
        layers += [
            Layer(width, inputs := 4 * width, after),
            Layer(inputs, width, after),
            Layer(width, width, after, 3),
        ]
    return layers


def _mobilenet_v2() -> list[Layer]:
    layers = [
        Layer(3, 32, (224, 224), 3, 2),
        Layer(32, 32, (112, 112), 3, 1, 32),
        Layer(32, 16, (112, 112)),
        Layer(320, 1280, (7, 7)),
    ]
    inputs, size = 16, 112
    for outputs, first in ((24, 2), (32, 2), (64, 2), (96, 1), (160, 2), (320, 1)):
        for stride in (first, 1)[: 1 + (outputs < 320)]:
            wide, before, after = 6 * inputs, (size, size), (size := size // stride, size)
            layers += [
                Layer(inputs, wide, before),
                Layer(wide, wide, before, 3, stride, wide),
                Layer(wide, inputs := outputs, after),
            ]
    return layers


_LAYERS = {
    "ResNet-50": _resnet50(),
    "MobileNetV2": _mobilenet_v2(),
    "FBGEMM": [
        *(Layer(128 << n, 128 << n, (56 >> n,) * 2, 3, 1, 32) for n in range(4)),
        Layer(128, 128, (56, 56), 3, dilation=2),
        Layer(128, 128, (56, 56), 3, 2, is_transposed=True),
        Layer(272, 272, (47, 125), 3, 1, 272),
        Layer(544, 544, (24, 63), 5, 1, 544),
        Layer(248, 248, (93, 250), 3, 2, 248),
        Layer(128, 128, (16, 28, 28), 3, 1, 128),
        Layer(600, 100, (100,), 3),
        Layer(384, 192, (74,), 16, 8, is_transposed=True),
    ],
}


def _calls(layer: Layer, batch: int) -> tuple[dict[str, Callable[[], Tensor]], int]:
    """Return the contestants, and the number of products."""
    axes, padding = len(layer.sizes), layer.window // 2 * layer.dilation
    channels = (
        (layer.inputs, layer.outputs)
        if layer.is_transposed
        else (layer.outputs, layer.inputs // layer.groups)
    )
    # The codes that Pestle gives float weights.
    floats = torch.randn(channels[0], *[layer.window] * axes, channels[1])
    floats = floats.transpose(0, -1) if layer.is_transposed else floats
    rows = _native.quantize_outputs(floats.flatten(1), floats.shape[-1] > 1)[0]
    codes = torch.from_numpy(rows).view(floats.shape)
    codes = (codes.transpose(0, -1) if layer.is_transposed else codes).movedim(-1, 1).contiguous()
    x, bias = (
        torch.randint(256, (batch, *layer.sizes, layer.inputs), dtype=torch.uint8),
        torch.randn(layer.outputs),
    )
    scale = (codes.numel() / layer.outputs) ** 0.5 / 100
    ours = pestle.Convolution(
        codes,
        bias,
        stride=layer.stride,
        padding=padding,
        dilation=layer.dilation,
        groups=layer.groups,
        transposed=layer.is_transposed,
        scales=0.01,
    )
    calls: dict[str, Callable[[], Tensor]] = {
        "Pestle": functools.partial(ours, x, (0.01, 120), dtype="uint8", output_params=(scale, 128))
    }
    expected = calls["Pestle"]().movedim(-1, 1).int()
    images = torch._make_per_tensor_quantized_tensor(x, 0.01, 120).permute(
        0, axes + 1, *range(1, axes + 1)
    )
    weight = torch._make_per_tensor_quantized_tensor(codes, 0.01, 0)
    name = f"conv{'_transpose' * layer.is_transposed}{axes}d"
    steps = [
        [n] * axes for n in (layer.stride, padding, *[0] * layer.is_transposed, layer.dilation)
    ]
    agreement = []
    # On AVX2, oneDNN has only reference code for these, which takes minutes.
    lacks_kernel = (axes == 1 and layer.is_transposed) or (axes == 3 and layer.groups > 1)
    for engine in ("FBGEMM",) if lacks_kernel and pestle.isa() == "avx2" else ("FBGEMM", "oneDNN"):
        torch.backends.quantized.engine = engine.lower()
        packed = getattr(torch.ops.quantized, f"{name}_prepack")(weight, bias, *steps, layer.groups)
        calls[engine] = functools.partial(
            getattr(torch.ops.quantized, name), images, packed, scale, 128
        )
        agreement.append(((calls[engine]().int_repr() - expected).abs() <= 1).float().mean())
    assert max(agreement) > 0.5, layer  # Some of the peers' sums saturate.
    pixels = x.numel() // layer.inputs if layer.is_transposed else expected.numel() // layer.outputs
    return calls, pixels * codes.numel()


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--networks", nargs="+", choices=_LAYERS, default=list(_LAYERS))
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])


def run(options: argparse.Namespace) -> tuple[str, str]:
    native, scores = Native(options.library), []
    layers = [(name, layer) for name in options.networks for layer in dict.fromkeys(_LAYERS[name])]
    for threads in options.threads:
        torch.set_num_threads(threads)
        peak = bound(native, "int8", threads, (256,) * 3)["arithmetic"] / 256**3
        for batch, (name, layer) in tqdm(list(itertools.product(options.batches, layers))):
            calls, products = _calls(layer, batch)
            times = race(
                {key: repeating(call) for key, call in calls.items()}, options.rounds, threads
            )
            label = f"{layer.inputs}→{layer.outputs} at {'x'.join(map(str, layer.sizes))}"
            label += f", window {layer.window}, stride {layer.stride}"
            label += f", dilation {layer.dilation}" * (layer.dilation > 1)
            label += (
                f", {layer.groups} groups" * (layer.groups > 1)
                + ", transposed" * layer.is_transposed
            )
            scores.append(
                Score(
                    f"{name}, batch {batch}, {threads}",
                    label,
                    times.pop("Pestle"),
                    times,
                    peak * products,
                )
            )
    return reports(scores, "µs")
