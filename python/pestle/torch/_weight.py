"""What a quantized layer shows as its `.weight`."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

from pestle.torch import _operators

aten = torch.ops.aten


class QuantizedWeight(Tensor):
    """A read-only tensor with the shape and type of the float weight, and no memory of its own.

    Multiplying by it runs Pestle's kernels. Any other use of its values works on a temporary float
    copy, with a warning.
    """

    packed: Tensor
    transposed: bool
    """Whether the shape is [inputs, outputs]."""

    def __new__(
        cls, packed: Tensor, shape: tuple[int, ...], dtype: torch.dtype, transposed: bool
    ) -> QuantizedWeight:
        strides = (1, shape[0]) if transposed else (shape[1], 1)
        weight: QuantizedWeight = Tensor._make_wrapper_subclass(
            cls, shape, strides=strides, dtype=dtype, device=packed.device
        )
        weight.packed = packed
        weight.transposed = transposed
        return weight

    def dequantize(self) -> Tensor:
        """Return the weight's values as an ordinary tensor."""
        shape = self.shape[::-1] if self.transposed else self.shape
        weight: Tensor = _operators.dequantize(self.packed, shape, self.dtype)
        return weight.T if self.transposed else weight

    def __repr__(self) -> str:  # type: ignore[override]
        return f"QuantizedWeight(shape={tuple(self.shape)}, dtype={self.dtype})"

    def __tensor_flatten__(self) -> tuple[list[str], tuple[torch.dtype, bool]]:
        return ["packed"], (self.dtype, self.transposed)

    @staticmethod
    def __tensor_unflatten__(
        inner: dict[str, Tensor], state: tuple[torch.dtype, bool], shape: tuple[int, ...], _: Any
    ) -> QuantizedWeight:
        return QuantizedWeight(inner["packed"], shape, *state)

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # Merely having this method keeps PyTorch's fused float layers from reading the weight.
        with torch._C.DisableTorchFunctionSubclass():
            if func is torch.nn.functional.linear and not kwargs and _is_weight(args[1], False):
                return args[1]._multiply(args[0], *args[2:])
            return func(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, first = func.overloadpacket, args[0]
        if name in (aten.detach, aten.alias):
            return cls(first.packed, first.shape, first.dtype, first.transposed)
        if name in (aten.t, aten.numpy_T) or _swaps_axes(name, args):
            return cls(first.packed, first.shape[::-1], first.dtype, not first.transposed)
        if not kwargs and not isinstance(first, cls):
            if name is aten.linear and _is_weight(args[1], False):
                return args[1]._multiply(first, *args[2:])
            if name in (aten.mm, aten.matmul) and _is_weight(args[1], True):
                return args[1]._multiply(first)
            if (
                name is aten.addmm
                and _is_weight(args[2], True)
                and first.shape == args[2].shape[1:]
            ):
                return args[2]._multiply(args[1], first)

        if func._schema.is_mutable and any(
            isinstance(target, cls) for target in (first, (kwargs or {}).get("out"))
        ):
            raise RuntimeError(f"{name} would change a quantized weight; change the float model")
        warnings.warn(f"{name} runs on a float copy of a quantized weight", stacklevel=2)
        args, kwargs = _pytree.tree_map_only(cls, cls.dequantize, (args, kwargs or {}))
        return func(*args, **kwargs)

    def _multiply(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        y: Tensor = _operators.linear(x, self.packed, bias, self.shape[int(self.transposed)])
        return y


def _is_weight(value: object, transposed: bool) -> bool:
    return isinstance(value, QuantizedWeight) and value.transposed == transposed


def _swaps_axes(name: Any, args: Any) -> bool:
    if name is aten.transpose:
        return bool((args[1] - args[2]) % 2)
    return name is aten.permute and args[1][0] % 2 == 1
