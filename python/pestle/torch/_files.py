"""Quantized models as safetensors files."""

import json
import os
from collections.abc import Callable
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from pestle import _native
from pestle._atomic import replacing
from pestle.torch import _embedding, _linear
from pestle.torch._attention import adopt_projection, projection_of, self_attentions
from pestle.torch._conv import Conv
from pestle.torch._convert import (
    Model,
    adapt_parents,
    is_float_conv,
    is_float_layer,
    is_float_table,
    is_transposed,
)
from pestle.torch._embedding import Table
from pestle.torch._linear import Linear
from pestle.torch._packed_recurrent import adopt_children, empty_children, float_recurrents

_VERSION = "1"


def _buffers(model: nn.Module) -> dict[str, Tensor]:
    return {
        f"{prefix}.{name}".removeprefix("."): buffer
        for prefix, module in model.named_modules(remove_duplicate=False)
        if not isinstance(module, Linear)
        for name, buffer in module.named_buffers(recurse=False, remove_duplicate=False)
        if buffer.layout == torch.strided
    }


def save(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Write the model's state_dict as a safetensors file. A failure leaves an older file whole."""
    tensors: dict[str, Tensor] = {}
    aliases: dict[str, str] = {}
    first_names: dict[object, str] = {}
    state = model.state_dict()
    # With these, a model that was built without memory needs nothing but the file.
    buffers = {name: buffer for name, buffer in _buffers(model).items() if name not in state}
    for name, tensor in (state | buffers).items():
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

    errors = {
        name: layer.error
        for name, layer in model.named_modules()
        if isinstance(layer, Linear | Table)
    }
    fields = {"aliases": aliases, "buffers": list(buffers), "errors": errors}
    metadata = {"pestle.model": _VERSION} | {
        f"pestle.{key}": json.dumps(value) for key, value in fields.items()
    }
    with replacing(path) as draft:
        safetensors.torch.save_file(tensors, draft, metadata)


def _read(
    path: str | os.PathLike[str],
) -> tuple[dict[str, Tensor], dict[str, Tensor], dict[str, Any]]:
    """Return the state, the buffers outside it, and each layer's error."""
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
    try:
        aliases = json.loads(metadata["pestle.aliases"])
        state |= {name: state[first] for name, first in aliases.items()}
        buffers = {
            name: state.pop(name) for name in json.loads(metadata.get("pestle.buffers", "[]"))
        }
        errors = json.loads(metadata.get("pestle.errors", "{}"))
        return state, buffers, {name: error and float(error) for name, error in errors.items()}
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} has a damaged description of its model: {error!r}") from None


def _is_linear(layer: nn.Module) -> bool:
    return isinstance(layer, Linear) or is_float_layer(layer)


def _is_table(layer: nn.Module) -> bool:
    return isinstance(layer, Table) or is_float_table(layer)


def _is_transposed(layer: nn.Module) -> bool:
    return layer.weight.transposed if isinstance(layer, Linear) else is_transposed(layer)


def _shapes(model: nn.Module) -> dict[str, tuple[int, ...]]:
    """Return the shapes in the state that the model would have in float."""
    shapes = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
    for name, layer in model.named_modules(remove_duplicate=False):
        if isinstance(layer, Linear | Table):
            prefix = f"{name}." if name else ""
            for part in (*_linear.STATE_NAMES.values(), *_embedding.STATE_NAMES):
                shapes.pop(prefix + part, None)
            shapes[prefix + "weight"] = tuple(layer.weight.shape)
    return shapes


def load(model: Model, path: str | os.PathLike[str]) -> Model:
    """Fill `model` in place from a file of `save`, and return it.

    The model has the saved one's architecture, in float or already quantized. It may be on the
    "meta" device, and then never holds float weights. If the file does not fit, the model is left
    as it was.
    """
    state, buffers, errors = _read(path)
    expected = _shapes(model)
    layers = dict(model.named_modules(remove_duplicate=False))
    projections = {}
    for name, attention in self_attentions(model).items():
        if f"{name}.in_proj.weight_values" in state:
            projections[attention] = layers[f"{name}.in_proj"] = projection_of(attention)
            expected[f"{name}.in_proj.weight"] = expected.pop(f"{name}.in_proj_weight")
    recurrents: dict[nn.RNNBase, dict[str, nn.Module]] = {}
    for name, module in float_recurrents(model).items():
        prefix = f"{name}." if name else ""
        if f"{prefix}hh_l0.weight_values" in state:
            for own, child in recurrents.setdefault(module, empty_children(module)).items():
                layers[prefix + own] = child
                del expected[f"{prefix}weight_{own}"]
                expected[f"{prefix}{own}.weight"] = tuple(child.get_parameter("weight").shape)
    convs = set()
    for name, layer in layers.items():
        prefix = f"{name}." if name else ""
        if is_float_conv(layer) and prefix + "weight_codes" in state:
            convs.add(layer)
            expected.pop(prefix + "bias", None)
            del expected[prefix + "weight"]
            expected |= {prefix + part: shape for part, shape in Conv.shapes_for(layer).items()}
    unset = [
        name for name, buffer in _buffers(model).items() if buffer.is_meta and name not in expected
    ]
    if missing := sorted(set(unset) - set(buffers)):
        raise ValueError(
            f"{missing[0]} is not in {path}; expected it for a model on the meta device"
        )
    found = {name: tuple(tensor.shape) for name, tensor in state.items()}
    converted: dict[object, Any] = {}
    convert: Callable[[dict[str, Tensor], str], Any]
    used: list[str] = []
    swaps: dict[nn.Module, Any] = {}
    for name, layer in layers.items():
        prefix = f"{name}." if name else ""
        if _is_linear(layer) and prefix + "weight_values" in state:
            parts, convert = tuple(_linear.STATE_NAMES.values()), _linear.pack_state
        elif _is_table(layer) and prefix + "weight_rows" in state:
            parts, convert = _embedding.STATE_NAMES, _embedding.copy_state
        else:
            continue
        main = prefix + parts[0]
        # Tied tables stay tied.
        stored = (
            (id(state[main]), _embedding.stored_spec(state, prefix)) if _is_table(layer) else layer
        )
        if stored not in converted:
            try:
                converted[stored] = convert(state, prefix)
            except (TypeError, ValueError) as error:
                raise ValueError(f"{path} has damaged weights for {name!r}: {error}") from None
        swaps[layer] = new = converted[stored]
        for part in parts:
            found.pop(prefix + part, None)
        expected[main] = expected.pop(prefix + "weight")[:: -1 if _is_transposed(layer) else 1]
        found[main] = (
            _native.describe(new)[1:] if _is_linear(layer) else (len(new.data), new.spec.width)
        )
        used += [prefix + part for part in parts]
    for name, layer in model.named_modules():
        if isinstance(layer, Linear | Table) and layer not in swaps:
            raise ValueError(
                f"{name} is not quantized in {path}; expected it to be, as in the model"
            )
    for name in sorted(expected | found):
        if expected.get(name) != found.get(name):
            raise ValueError(
                f"{name} is {found.get(name, 'missing')} in {path}; "
                f"expected it to be {expected.get(name, 'absent')}, as in the model"
            )

    for layer, new in swaps.items():
        weight: Any = layer.weight
        dtype, device = weight.dtype, weight.device
        if _is_table(layer):
            Table.adopt(layer, new, dtype)
        else:
            Linear.adopt(layer, new, dtype, _is_transposed(layer))
        if device.type == "cuda":
            layer.to(device)
    for attention, projection in projections.items():
        adopt_projection(attention, projection)
    for module, children in recurrents.items():
        adopt_children(module, children)
    for conv in convs:
        Conv.adopt_empty(conv)
    for name in errors.keys() & layers.keys():
        vars(layers[name])["error"] = errors[name]
    is_empty = any(tensor.is_meta for tensor in (*model.parameters(), *model.buffers()))
    rest = {name: state[name].clone() if is_empty else state[name] for name in state.keys() - used}
    model.load_state_dict(rest, strict=False, assign=is_empty)
    for name in unset:
        owner, _, key = name.rpartition(".")
        setattr(model.get_submodule(owner), key, buffers[name].clone())
    adapt_parents(model)
    return model
