"""Weights that the CPU's packed bytes cannot stand for: those on a GPU, and float8 ones.

A layer holds these as a tensor of bytes too, with a `Placed` as its attribute `placed`. On the CPU,
the bytes of float8 weights are packed as bfloat16, which holds them exactly.
"""

import importlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from pestle import _native, _packed
from pestle._arrays import Array, is_on_gpu, is_tensor, plain

_LARGEST_FLOAT8 = 448


class Placed(NamedTuple):
    format: str
    outputs: int
    inputs: int
    parts: dict[str, Array]
    gpu: _native.GpuWeights | None


def on_gpu(packed: Array) -> _native.GpuWeights | None:
    placed: Placed | None = getattr(packed, "placed", None)
    return None if placed is None else placed.gpu


def describe(packed: Array) -> tuple[str, int, int]:
    """Return the format, the outputs and the inputs."""
    placed: Placed | None = getattr(packed, "placed", None)
    return _native.describe(packed) if placed is None else placed[:3]


def to_parts(packed: Array) -> dict[str, Array]:
    return dict(packed.placed.parts) if hasattr(packed, "placed") else _packed.to_parts(packed)


def from_parts(parts: Mapping[str, Array]) -> Array:
    """Return a tensor on the CPU, for tensors that are anywhere."""
    torch = importlib.import_module("torch")
    parts = {name: part.cpu() for name, part in parts.items()}
    values = parts["values"]
    if values.dtype != torch.float8_e4m3fn:
        return torch.from_numpy(_packed.from_parts(parts))
    if parts.keys() != {"values", "scales"} or parts["scales"].shape != values.shape[:1]:
        raise ValueError("the parts do not fit; expected float8 values and a scale for each output")
    parts = {"values": values.clone(), "scales": parts["scales"].float().clone()}
    weight = values.float() * parts["scales"][:, None]
    packed = torch.from_numpy(_native.pack(weight, "bfloat16", 0, False))
    packed.placed = Placed("float8", *describe(packed)[1:], parts, None)
    return packed


def pack_float8(weight: Array) -> Array:
    """Scales are powers of two, which costs a float format next to nothing."""
    torch = importlib.import_module("torch")
    weight = plain(weight, "weight").detach().float()
    if weight.ndim != 2 or not weight.isfinite().all():
        raise ValueError("weight is no finite matrix; expected [outputs, inputs] numbers")
    peaks = torch.nn.functional.pad(weight.abs(), (0, 1), value=2.0**-100).amax(1)
    scales = (peaks / _LARGEST_FLOAT8).log2().ceil().exp2()
    return from_parts(
        {"values": (weight / scales[:, None]).to(torch.float8_e4m3fn), "scales": scales}
    )


def to_cpu(packed: Array) -> Array:
    return packed if on_gpu(packed) is None else from_parts(packed.placed.parts)


def move(packed: Array, device: Any) -> Array:
    """Return the weights on the CPU or a CUDA device."""
    if str(device) == "cpu":
        return to_cpu(packed)
    torch = importlib.import_module("torch")
    sample = torch.empty(0, device=device)
    if not is_on_gpu(sample):
        raise ValueError(f"the device is {device}; expected the CPU or a CUDA one")
    if on_gpu(packed) is not None and packed.device == sample.device:
        return packed
    given = to_parts(packed if is_tensor(packed) else torch.from_numpy(packed))
    bits, group_size, _ = given["form"].tolist() if "form" in given else (0, 0, 0)
    parts = {name: part.to(device).contiguous() for name, part in given.items()}
    format, outputs, inputs = describe(packed)
    moved = parts["values"].view(-1).view(torch.uint8)
    moved.placed = Placed(
        format, outputs, inputs, parts, _native.GpuWeights(parts, inputs, bits, group_size)
    )
    return moved
