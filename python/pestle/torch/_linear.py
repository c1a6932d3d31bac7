"""The quantized replacement for torch.nn.Linear and Hugging Face's Conv1D."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

import pestle
from pestle import _native, _packed, _placed
from pestle._native import linear_tensors
from pestle.torch import _operators
from pestle.torch._weight import QuantizedWeight

# The names in a state_dict. None is "weight", so a float model cannot mistake codes for weights.
STATE_NAMES = {part: f"weight_{part}" for part in _packed.PARTS}


def pack(weight: Tensor, format: str, group_size: int = 128, zero_points: bool = False) -> Tensor:
    """Return the bytes on the CPU, for a weight there or on a GPU."""
    weight = weight.cpu() if getattr(weight, "is_cuda", False) else weight
    if format == "float8":
        packed: Tensor = _placed.pack_float8(weight)
        return packed
    return torch.from_numpy(_native.pack(weight, format, group_size, zero_points))


def pack_state(state: Mapping[str, Tensor], prefix: str) -> Tensor:
    parts = {
        part: state[prefix + name] for part, name in STATE_NAMES.items() if prefix + name in state
    }
    packed: Tensor = _placed.from_parts(parts)
    return packed


def sample_after(
    fn: Callable[[Tensor], Tensor],
    like: Tensor,
    dtype: torch.dtype,
    kinds: tuple[str, ...] = ("cpu", "cuda"),
) -> Tensor:
    """Return what `Module.to` or its like makes of a float weight on the device of `like`."""
    sample = fn(like.new_empty(0, dtype=dtype))
    if sample.device.type not in kinds:
        expected = " or ".join(kinds).upper()
        raise RuntimeError(f"the layer cannot move to {sample.device}; expected the {expected}")
    return sample


def device_of(sample: Tensor) -> Any:
    """The tests' stand-in for a GPU is the CPU with a number."""
    return sample.device if not sample.is_cpu else "cpu:0" if _native.is_on_gpu(sample) else "cpu"


class Linear(nn.Module):
    """A linear layer for inference, with a packed copy of the [outputs, inputs] `weight`.

    `format` is one of `pestle.Linear`'s, or "float8" for GPUs.
    `pestle.torch.quantize` makes these. The input may have any float type, which the output keeps.
    """

    packed: Tensor
    bias: nn.Parameter | None
    error: float | None = None
    """Against the float layer on random input, if `quantize` made this one."""
    _weight: QuantizedWeight

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        *,
        format: str = "int8",
        group_size: int = 128,
        zero_points: bool = False,
    ) -> None:
        super().__init__()
        self.register_parameter("bias", None if bias is None else nn.Parameter(bias.clone()))
        self.adopt(
            self, pack(weight, format, group_size, zero_points), weight.dtype, transposed=False
        )
        if weight.is_cuda:
            self.to(weight.device)

    @classmethod
    def from_layer(cls, layer: pestle.Linear) -> Linear:
        """Return a module with the very weights of a `pestle.Linear`, such as imported ones."""
        if layer._activation_name is not None or (
            layer._bias is not None and layer._bias.dtype.kind != "f"
        ):
            raise ValueError("the layer has an activation or an int32 bias; expected neither")
        module = cls(
            torch.empty(0, 0), None if layer._bias is None else torch.from_numpy(layer._bias)
        )
        module._hold(torch.from_numpy(layer._packed), torch.float32, transposed=False)
        return module

    @classmethod
    def adopt(cls, module: nn.Module, packed: Tensor, dtype: torch.dtype, transposed: bool) -> None:
        """Turn a float layer into a quantized one in place, keeping its hooks and attributes."""
        module._parameters.pop("weight", None)
        module.__class__ = cls
        assert isinstance(module, cls)
        if module.bias is not None:
            module.bias.requires_grad_(False)
        module._hold(packed, dtype, transposed)

    def _hold(self, packed: Tensor, dtype: torch.dtype, transposed: bool) -> None:
        self.format, self.out_features, self.in_features = _placed.describe(packed)
        self._gpu = _placed.on_gpu(packed)
        shape = (self.out_features, self.in_features)
        self.register_buffer("packed", packed, persistent=False)
        self._weight = QuantizedWeight(
            packed, shape[::-1] if transposed else shape, dtype, transposed
        )

    @property
    def weight(self) -> QuantizedWeight:
        return self._weight

    def forward(self, input: Tensor) -> Tensor:
        y: Tensor | None = None
        if is_compiling():
            pass
        elif self._gpu is None:
            # Going to the dictionaries saves a fifth of a small call.
            y = linear_tensors(input, self._buffers["packed"], self._parameters["bias"], False)
        elif _native.is_plain_tensor(input):
            y = self._gpu.multiply(input, self._parameters["bias"], 0, None, None)
        return (
            _operators.linear(input, self.packed, self.bias, self.out_features) if y is None else y
        )

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, format={self.format}"
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Linear:
        sample = sample_after(fn, self.packed, self.weight.dtype)
        packed = _placed.move(self.packed, device_of(sample))
        del self._buffers["packed"]
        try:
            super()._apply(fn, recurse)
        finally:
            self._hold(packed, sample.dtype, self.weight.transposed)
        return self

    def _parts(self) -> dict[str, Tensor]:
        return {
            STATE_NAMES[part]: array for part, array in _placed.to_parts(self.weight.packed).items()
        }

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # A graph holds the packed bytes, and has no use for a second copy.
        if not is_compiling():
            destination.update({prefix + name: part for name, part in self._parts().items()})

    def _load_from_state_dict(
        self,
        state: dict[str, Any],
        prefix: str,
        metadata: dict[str, Any],
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        own = {prefix + name for name in STATE_NAMES.values()}
        others = {key: value for key, value in state.items() if key not in own}
        if prefix + "weight_values" in state:
            try:
                self.replace_weight(pack_state(state, prefix))
            except (TypeError, ValueError) as error:
                errors.append(f"{prefix}weight_values: {error}")
                return
        else:
            missing.append(prefix + "weight_values")
        super()._load_from_state_dict(others, prefix, metadata, strict, missing, unexpected, errors)

    def replace_weight(self, packed: Tensor) -> None:
        shape = _placed.describe(packed)[1:]
        if shape != (self.out_features, self.in_features):
            raise ValueError(
                f"the shape is {shape}; expected {(self.out_features, self.in_features)}"
            )
        self._hold(
            _placed.move(packed, "cpu" if self._gpu is None else device_of(self.packed)),
            self.weight.dtype,
            self.weight.transposed,
        )
        self.error = None

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        state["_buffers"] = {
            name: value for name, value in self._buffers.items() if name != "packed"
        }
        parts = self._parts()
        if self.format == "float8":  # PyTorch cannot unpickle this type.
            parts["weight_values"] = parts["weight_values"].view(torch.uint8)
        state["_weight"] = (parts, self.weight.dtype, self.weight.transposed)
        state["_gpu"] = self._gpu is not None
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        parts, dtype, transposed = state.pop("_weight")
        super().__setstate__(state)
        if self.format == "float8":
            parts["weight_values"] = parts["weight_values"].view(torch.float8_e4m3fn)
        device = device_of(parts["weight_values"]) if state.get("_gpu") else "cpu"
        self._hold(_placed.move(pack_state(parts, ""), device), dtype, transposed)

    def __deepcopy__(self, memo: dict[int, Any]) -> Linear:
        # Nothing changes packed bytes in place, so copies share them.
        memo[id(self.packed)], memo[id(self._weight)] = self.packed, self._weight
        memo[id(self._gpu)] = self._gpu
        memo[id(self)] = twin = type(self).__new__(type(self))
        vars(twin).update(copy.deepcopy(super().__getstate__(), memo))
        return twin
