"""Whole ResNets in int8, against PyTorch's static quantization, ONNX Runtime and OpenVINO."""

import argparse
import collections
import contextlib
import copy
import functools
import itertools
import tempfile
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import nncf
import onnxruntime
import openvino
import skimage.data
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import QuantType, quantize_static
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

import pestle.torch
from encoders import openvino_request
from native import Native
from pestle._timing import race, repeating
from recurrent import bound
from report import table
from scores import Score, reports

Classifier = Callable[[Tensor], Any]


class _BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = (
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
        )
        self.conv2, self.bn2 = (
            nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
            nn.BatchNorm2d(outputs),
        )
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*shortcut if stride > 1 else [])

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(
            self.bn2(self.conv2(nn.functional.relu(self.bn1(self.conv1(x))))) + self.downsample(x)
        )


def _resnet18() -> nn.Module:
    """Return timm's weights in a model that needs neither timm nor torchvision."""
    parts = {
        "conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        "bn1": nn.BatchNorm2d(64),
        "act": nn.ReLU(),
        "pool": nn.MaxPool2d(3, 2, 1),
    }
    for number, (inputs, outputs) in enumerate(itertools.pairwise([64, 64, 128, 256, 512]), 1):
        parts[f"layer{number}"] = nn.Sequential(
            _BasicBlock(inputs, outputs), _BasicBlock(outputs, outputs)
        )
    parts |= {"mean": nn.AdaptiveAvgPool2d(1), "flat": nn.Flatten(), "fc": nn.Linear(512, 1000)}
    model = nn.Sequential(collections.OrderedDict(parts))
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model.eval()


def _resnet50() -> tuple[nn.Module, nn.Module]:
    """Return the model, and the same layers in a form that the peers can trace."""
    model = transformers.AutoModelForImageClassification.from_pretrained(
        "microsoft/resnet-50"
    ).eval()
    body = model.resnet
    return model, nn.Sequential(
        body.embedder.embedder,
        body.embedder.pooler,
        *body.encoder.stages,
        body.pooler,
        model.classifier,
    ).eval()


def _crops(names: list[str], count: int) -> Tensor:
    """Return crops of the photographs that come with scikit-image."""
    crops = []
    for name in itertools.islice(itertools.cycle(names), count):
        photograph = torch.from_numpy(getattr(skimage.data, name)()).permute(2, 0, 1) / 255
        side = int(min(photograph.shape[1:]) * (0.5 + float(torch.rand(())) / 2))
        top, left = (int(torch.randint(size - side + 1, ())) for size in photograph.shape[1:])
        crops.append(
            nn.functional.interpolate(
                photograph[None, :, top : top + side, left : left + side],
                224,
                mode="bilinear",
                antialias=True,
            )
        )
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return torch.cat(crops).sub(mean).div(spread)


def _peers(
    model: nn.Module, batches: list[Tensor], folder: Path
) -> dict[str, Callable[[int], Classifier]]:
    """Return for each engine a function of the number of threads."""
    torch.backends.quantized.engine = "x86"
    observed = quantize_fx.prepare_fx(
        copy.deepcopy(model), get_default_qconfig_mapping("x86"), (batches[0],)
    )
    for batch in batches:
        observed(batch)
    in_pytorch = quantize_fx.convert_fx(observed)

    plain, quantized = folder / "plain.onnx", folder / "int8.onnx"
    torch.onnx.export(
        model, (batches[0],), plain, input_names=["x"], dynamic_axes={"x": [0]}, dynamo=False
    )
    feeds = ({"x": batch.numpy()} for batch in batches)
    reader = types.SimpleNamespace(get_next=lambda: next(feeds, None))
    # Seven-bit weights keep its sums from saturating on CPUs without VNNI.
    narrow = pestle.isa() in ("avx2", "avx512")
    quantize_static(
        plain,
        quantized,
        reader,
        per_channel=True,
        reduce_range=narrow,
        activation_type=QuantType.QUInt8,
    )
    static = nncf.quantize(openvino.convert_model(plain), nncf.Dataset(batches, Tensor.numpy))

    def onnx_runtime(threads: int) -> Classifier:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(quantized, options)
        return lambda x: session.run(None, {"x": x.numpy()})[0]

    def open_vino(threads: int) -> Classifier:
        request = openvino_request(static, threads)
        return lambda x: request.infer(x.numpy(), share_inputs=True)[0]

    return {"PyTorch": lambda _: in_pytorch, "ONNX Runtime": onnx_runtime, "OpenVINO": open_vino}


def _count_products(model: nn.Module, image: Tensor) -> int:
    counts = []
    with contextlib.ExitStack() as stack:
        for conv in (module for module in model.modules() if isinstance(module, nn.Conv2d)):
            stack.enter_context(
                conv.register_forward_hook(
                    lambda own, _, y: counts.append(y.numel() * own.weight[0].numel())
                )
            )
        model(image)
    return int(sum(counts))


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])


@torch.no_grad()
def run(options: argparse.Namespace) -> tuple[str, str]:
    torch.manual_seed(0)
    native, scores, errors = Native(options.library), [], []
    batches = list(_crops(["astronaut", "coffee"], 16).split(4))
    unseen = _crops(["chelsea", "rocket"], 32)
    for name, (model, traceable) in {
        "ResNet-18": (_resnet18(),) * 2,
        "ResNet-50": _resnet50(),
    }.items():
        ours, products = (
            pestle.torch.quantize(model, calibration=batches),
            _count_products(model, unseen[:1]),
        )
        with tempfile.TemporaryDirectory() as folder:
            peers = _peers(traceable, batches, Path(folder))
            for threads in options.threads:
                torch.set_num_threads(threads)
                models: dict[str, Classifier] = {"Pestle": ours} | {
                    key: make(threads) for key, make in peers.items()
                }
                peak = bound(native, "int8", threads, (256,) * 3)["arithmetic"] / 256**3
                for batch in options.batches:
                    runners = {
                        key: repeating(functools.partial(own, unseen[:batch]))
                        for key, own in models.items()
                    }
                    times = race(runners, options.rounds, threads)
                    scores.append(
                        Score(
                            f"{name}, {threads}",
                            f"batch {batch}",
                            times.pop("Pestle"),
                            times,
                            peak * products * batch,
                        )
                    )
        expected = traceable(unseen)
        for key, own in models.items():
            logits = torch.as_tensor(getattr(found := own(unseen), "logits", found))
            errors.append([name, key, f"{(logits - expected).square().mean().sqrt():.3f}"])
    summary, details = reports(scores, "µs")
    return f"{summary}\n{table(['Model', 'Engine', 'RMS error of the logits'], errors)}", details
