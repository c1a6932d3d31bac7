"""What a quantized layer shows as its `.weight`."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils import _pytree

from pestle._rows import RowSpec
from pestle.torch import _operators

aten = torch.ops.aten
_Packed = TypeVar("_Packed", bound="PackedTensor")


class PackedTensor(Tensor):
    """A read-only tensor with the shape and type of a float weight, and no memory of its own.

    A use that Pestle has no kernel for works on a temporary float copy, with a warning.
    """

    packed: Tensor
    form: Any
    """What else it takes to read `packed`."""

    def __new__(
        cls: type[_Packed], packed: Tensor, shape: tuple[int, ...], dtype: torch.dtype, form: Any
    ) -> _Packed:
        weight: _Packed = Tensor._make_wrapper_subclass(
            cls, shape, strides=cls._strides(shape, form), dtype=dtype, device=packed.device
        )
        weight.packed = packed
        weight.form = form
        return weight

    @staticmethod
    def _strides(shape: tuple[int, ...], form: Any) -> tuple[int, int]:
        return shape[1], 1

    def dequantize(self) -> Tensor:
        """Return the weight's values as an ordinary tensor."""
        raise NotImplementedError

    @classmethod
    def _run_kernel(cls, name: Any, args: Any) -> Tensor | None:
        """Return the result of an operator with positional arguments, if there is a kernel."""
        raise NotImplementedError

    def __repr__(self) -> str:  # type: ignore[override]
        return f"{type(self).__name__}(shape={tuple(self.shape)}, dtype={self.dtype})"

    def __tensor_flatten__(self) -> tuple[list[str], tuple[type, torch.dtype, Any]]:
        return ["packed"], (type(self), self.dtype, self.form)

    @staticmethod
    def __tensor_unflatten__(
        inner: dict[str, Tensor],
        state: tuple[Any, torch.dtype, Any],
        shape: tuple[int, ...],
        _: Any,
    ) -> Any:
        return state[0](inner["packed"], shape, *state[1:])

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
            return cls(first.packed, first.shape, first.dtype, first.form)
        if not kwargs and (result := cls._run_kernel(name, args)) is not None:
            return result
        targets = (first, (kwargs or {}).get("out"))
        if func._schema.is_mutable and any(isinstance(target, PackedTensor) for target in targets):
            raise RuntimeError(f"{name} would change a quantized weight; change the float model")
        warnings.warn(f"{name} runs on a float copy of a quantized weight", stacklevel=2)
        args, kwargs = _pytree.tree_map_only(
            PackedTensor, lambda weight: weight.dequantize(), (args, kwargs or {})
        )
        return func(*args, **kwargs)


class QuantizedWeight(PackedTensor):
    """The weight of a linear layer. Multiplying by it runs Pestle's kernels."""

    @property
    def transposed(self) -> bool:
        """Whether the shape is [inputs, outputs]."""
        return bool(self.form)

    @staticmethod
    def _strides(shape: tuple[int, ...], form: Any) -> tuple[int, int]:
        return (1, shape[0]) if form else (shape[1], 1)

    def dequantize(self) -> Tensor:
        shape = self.shape[::-1] if self.transposed else self.shape
        weight: Tensor = _operators.dequantize(self.packed, shape, self.dtype)
        return weight.T if self.transposed else weight

    @classmethod
    def _run_kernel(cls, name: Any, args: Any) -> Tensor | None:
        first = args[0]
        if name in (aten.t, aten.numpy_T) or _swaps_axes(name, args):
            return cls(first.packed, first.shape[::-1], first.dtype, not first.transposed)
        if isinstance(first, PackedTensor):
            return None
        if name is aten.linear and _is_weight(args[1], False):
            return cls._multiply(args[1], first, *args[2:])
        if name in (aten.mm, aten.matmul) and _is_weight(args[1], True):
            return cls._multiply(args[1], first)
        if name is aten.addmm and _is_weight(args[2], True) and first.shape == args[2].shape[1:]:
            return cls._multiply(args[2], args[1], first)
        return None

    def _multiply(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        y: Tensor = _operators.linear(x, self.packed, bias, self.shape[int(self.transposed)])
        return y


class QuantizedTable(PackedTensor):
    """The weight of an embedding. Looking up its rows runs Pestle's kernels."""

    form: RowSpec

    def dequantize(self) -> Tensor:
        return self._rows(torch.arange(self.shape[0], device=self.device))

    @classmethod
    def _run_kernel(cls, name: Any, args: Any) -> Tensor | None:
        if name is aten.embedding:
            return cls._rows(args[0], args[1])
        is_rows = name is aten.index and len(args[1]) == 1 and isinstance(args[0], cls)
        if is_rows and (ids := args[1][0]).dtype in (torch.int32, torch.int64):
            return cls._rows(args[0], torch.where(ids < 0, ids + len(args[0]), ids))
        return None

    def _rows(self, ids: Tensor) -> Tensor:
        return _operators.look_up(
            ids, None, None, self.packed, self.form, None, None, True, self.dtype
        )


def _is_weight(value: object, transposed: bool) -> bool:
    return isinstance(value, QuantizedWeight) and value.transposed == transposed


def _swaps_axes(name: Any, args: Any) -> bool:
    if name is aten.transpose:
        return bool((args[1] - args[2]) % 2)
    return name is aten.permute and args[1][0] % 2 == 1
