"""The quantized replacement for torch.nn.Linear and Hugging Face's Conv1D."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

import pestle
from pestle import _native, _packed
from pestle._native import linear_tensors
from pestle.torch import _operators
from pestle.torch._weight import QuantizedWeight

# The names in a state_dict. None is "weight", so a float model cannot mistake codes for weights.
STATE_NAMES = {part: f"weight_{part}" for part in _packed.PARTS}


def pack(weight: Tensor, format: str, group_size: int = 128, zero_points: bool = False) -> Tensor:
    return torch.from_numpy(_native.pack(weight, format, group_size, zero_points))


def pack_state(state: Mapping[str, Tensor], prefix: str) -> Tensor:
    parts = {
        part: state[prefix + name] for part, name in STATE_NAMES.items() if prefix + name in state
    }
    return torch.from_numpy(_packed.from_parts(parts))


def dtype_after(fn: Callable[[Tensor], Tensor], dtype: torch.dtype) -> torch.dtype:
    """Return the type that `Module.to` or its like gives a float weight, which has to stay put."""
    sample = fn(torch.empty(0, dtype=dtype, device="cpu"))
    if sample.device.type != "cpu":
        raise RuntimeError(f"Pestle's layers cannot move to {sample.device}; expected the CPU")
    return sample.dtype


class Linear(nn.Module):
    """A linear layer for inference, with a packed copy of the [outputs, inputs] `weight`.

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
        self.format, self.out_features, self.in_features = _native.describe(packed)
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
        if not is_compiling():
            # Going to the dictionaries saves a fifth of a small call.
            y = linear_tensors(input, self._buffers["packed"], self._parameters["bias"], False)
        return (
            _operators.linear(input, self.packed, self.bias, self.out_features) if y is None else y
        )

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, format={self.format}"
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Linear:
        dtype = dtype_after(fn, self.weight.dtype)
        packed = self._buffers.pop("packed")
        assert packed is not None
        try:
            super()._apply(fn, recurse)
        finally:
            self._hold(packed, dtype, self.weight.transposed)
        return self

    def _parts(self) -> dict[str, Tensor]:
        return {
            STATE_NAMES[part]: array for part, array in _packed.to_parts(self.weight.packed).items()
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
        shape = _native.describe(packed)[1:]
        if shape != (self.out_features, self.in_features):
            raise ValueError(
                f"the shape is {shape}; expected {(self.out_features, self.in_features)}"
            )
        self._hold(packed, self.weight.dtype, self.weight.transposed)
        self.error = None

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        state["_buffers"] = {
            name: value for name, value in self._buffers.items() if name != "packed"
        }
        state["_weight"] = (self._parts(), self.weight.dtype, self.weight.transposed)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        parts, dtype, transposed = state.pop("_weight")
        super().__setstate__(state)
        self._hold(pack_state(parts, ""), dtype, transposed)

    def __deepcopy__(self, memo: dict[int, Any]) -> Linear:
        # Nothing changes packed bytes in place, so copies share them.
        memo[id(self.packed)], memo[id(self._weight)] = self.packed, self._weight
        memo[id(self)] = twin = type(self).__new__(type(self))
        vars(twin).update(copy.deepcopy(super().__getstate__(), memo))
        return twin
