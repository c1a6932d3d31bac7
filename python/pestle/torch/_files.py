"""Quantized models as safetensors files."""

import json
import os
import tempfile
from pathlib import Path

import safetensors.torch
from torch import Tensor, nn

from pestle import _native
from pestle.torch._convert import (
    Model,
    adapt_parents,
    is_float_layer,
    is_transposed,
    weight_of,
)
from pestle.torch._linear import STATE_NAMES, Linear, pack_state

_VERSION = "1"


def save(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Write the model's state_dict as a safetensors file. A failure leaves an older file whole."""
    tensors: dict[str, Tensor] = {}
    aliases: dict[str, str] = {}
    first_names: dict[object, str] = {}
    for name, tensor in model.state_dict().items():
        if not isinstance(tensor, Tensor):
            raise TypeError(
                f"{name} is a {type(tensor).__name__}; expected only tensors in the state"
            )
        view = (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
        if first_names.setdefault(view, name) != name:
            aliases[name] = first_names[view]
        else:
            is_part = tensor.untyped_storage().nbytes() != tensor.nbytes
            tensors[name] = (tensor.clone() if is_part else tensor).contiguous()

    target = Path(path).resolve()
    metadata = {"pestle.model": _VERSION, "pestle.aliases": json.dumps(aliases)}
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".pestle-") as folder:
        draft = Path(folder, "model")
        safetensors.torch.save_file(tensors, draft, metadata)
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(target)


def _read(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if (version := metadata.get("pestle.model")) != _VERSION:
                raise ValueError(
                    f"{path} has Pestle model format {version}; expected {_VERSION}, "
                    "as pestle.torch.save writes in this release"
                )
            state = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is not a whole safetensors file: {error}") from None
    aliases = json.loads(metadata["pestle.aliases"])
    return state | {name: state[first] for name, first in aliases.items()}


def load(model: Model, path: str | os.PathLike[str]) -> Model:
    """Fill `model` in place from a file of `save`, and return it.

    The model has the saved one's architecture, in float or already quantized. If the file does not
    fit, the model is left as it was.
    """
    state = _read(path)
    expected = {name: tuple(t.shape) for name, t in model.state_dict().items()}
    found = {name: tuple(tensor.shape) for name, tensor in state.items()}
    packed: dict[nn.Module, Tensor] = {}
    for name, layer in model.named_modules(remove_duplicate=False):
        prefix = f"{name}." if name else ""
        is_replaceable = isinstance(layer, Linear) or is_float_layer(layer)
        if not is_replaceable or prefix + "weight_values" not in state:
            continue
        packed[layer] = pack_state(state, prefix)
        shape = expected.get(prefix + "weight_values") or tuple(weight_of(layer).shape)
        expected.pop(prefix + "weight", None)
        for part in STATE_NAMES.values():
            for table in (state, found, expected):
                table.pop(prefix + part, None)
        expected[prefix + "weight_values"] = shape
        found[prefix + "weight_values"] = _native.describe(packed[layer])[1:]
    for name in sorted(expected | found):
        if expected.get(name) != found.get(name):
            raise ValueError(
                f"{name} is {found.get(name, 'missing')} in {path}; "
                f"expected it to be {expected.get(name, 'absent')}, as in the model"
            )

    for layer, weights in packed.items():
        if isinstance(layer, Linear):
            layer.replace_weight(weights)
        else:
            Linear.adopt(layer, weights, weight_of(layer).dtype, is_transposed(layer))
    model.load_state_dict(state, strict=False)
    adapt_parents(model)
    return model
