"""Convolutions, pooling and sparse layers for arrays and plain tensors, with channels last."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pestle import _native
from pestle._arrays import Array, DType, dtype_number, floats

Steps = int | Sequence[int]
Padding = int | str | Sequence[int | tuple[int, int]]
Params = tuple[float, int] | None


def _three_sizes(values: Sequence[int], usual: int = 1) -> tuple[int, ...]:
    return (usual,) * (3 - len(values)) + tuple(values)


def window_of(
    size: Sequence[int],
    stride: Steps,
    padding: Padding,
    dilation: Steps,
    transposed: bool = False,
    output_padding: Steps = 0,
) -> tuple[Any, ...]:
    """Return the fields of pestle::Window."""
    if not 1 <= len(size) <= 3:
        raise ValueError(f"the window has {len(size)} axes; expected 1 to 3")

    def each(values: Any, name: str) -> list[Any]:
        listed = [values] if type(values) is int or not np.iterable(values) else list(values)
        if len(listed) not in (1, len(size)):
            raise ValueError(f"{name} is {values}; expected one value or {len(size)}")
        return listed * (len(size) // len(listed))

    dilations = each(dilation, "dilation")
    if isinstance(padding, str):
        if padding not in ("same", "valid"):
            raise ValueError(f"padding is {padding!r}; expected numbers, same or valid")
        totals = [
            (padding == "same") * (n - 1) * gap for n, gap in zip(size, dilations, strict=True)
        ]
        padding = [(total // 2, total - total // 2) for total in totals]
    pairs = [
        (ends, ends) if type(ends) is int else np.broadcast_to(ends, 2).tolist()
        for ends in each(padding, "padding")
    ]
    extras = each(output_padding, "output_padding")
    return (
        *map(_three_sizes, (size, each(stride, "stride"), dilations)),
        _three_sizes([before for before, _ in pairs], 0),
        _three_sizes([after - extra for (_, after), extra in zip(pairs, extras, strict=True)], 0),
        bool(transposed),
    )


def output_rows(weight: NDArray[Any], groups: int, transposed: bool) -> NDArray[Any]:
    """Return PyTorch's layout of a weight as [outputs, *window, inputs of a group]."""
    if not 3 <= weight.ndim <= 5 or groups < 1 or len(weight) % groups != 0:
        raise ValueError(
            f"weight has shape {weight.shape}; expected 3 to 5 axes and {groups} equal groups"
        )
    if transposed:
        grouped = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
        weight = grouped.reshape(-1, *grouped.shape[2:])
    return np.ascontiguousarray(np.moveaxis(weight, 1, -1))


def _codes_of(weight: NDArray[Any], scales: Any) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    rows = weight.reshape(len(weight), math.prod(weight.shape[1:]))
    if scales is None:
        return _native.quantize_outputs(rows, weight.shape[-1] > 1)
    return rows, np.broadcast_to(floats(scales, "scales").reshape(-1), len(rows)).copy()


class _StaticLayer:
    """Pickles keep the arguments of `_pack`."""

    def __init__(self, bias: Array | None, activation: str | None, *weights: Any) -> None:
        self.__setstate__((None if bias is None else floats(bias, "bias"), activation, weights))

    def _pack(self, *weights: Any) -> Any:
        raise NotImplementedError

    def __getstate__(self) -> tuple[Any, ...]:
        return self._state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._state = state
        self._bias, name, weights = state
        self._activation = _native.parse_activation("relu" if name == "relu6" else name or "none")
        self._ceiling = 6 if name == "relu6" else math.inf
        self._packed = self._pack(*weights)

    def _ending(self, given: Params, wanted: Params, added: Params) -> tuple[Any, ...]:
        return given, wanted, None, self._bias, added, self._activation, self._ceiling


class Convolution(_StaticLayer):
    """An int8 convolution in 1, 2 or 3 dimensions, with PyTorch's arguments and layout of `weight`.

    A float weight gets a scale for each output channel; an int8 one comes with `scales`. `padding`
    may have a pair for each axis. `activation` is one of `pestle.Linear`'s, or "relu6".
    """

    def __init__(
        self,
        weight: Array,
        bias: Array | None = None,
        *,
        stride: Steps = 1,
        padding: Padding = 0,
        dilation: Steps = 1,
        groups: int = 1,
        transposed: bool = False,
        output_padding: Steps = 0,
        activation: str | None = None,
        scales: Any = None,
    ) -> None:
        rows = output_rows(
            floats(weight, "weight") if scales is None else np.array(weight), groups, transposed
        )
        window = window_of(rows.shape[1:-1], stride, padding, dilation, transposed, output_padding)
        super().__init__(bias, activation, *_codes_of(rows, scales), window, groups, rows.ndim - 2)

    def _pack(self, *weights: Any) -> Any:
        self._axes = weights[-1]
        return _native.Convolution(*weights[:-1])

    def __call__(
        self,
        x: Array,
        input_params: Params,
        *,
        dtype: DType = "float32",
        output_params: Params = None,
        residual: Array | None = None,
        residual_params: Params = None,
    ) -> Array:
        """Return [batch, *sizes, outputs] for [batch, *sizes, inputs].

        Each of the parameters is (scale, zero_point). Float `x` is quantized to uint8 with
        `input_params`. `dtype` "int32" gives the bare sums.
        """
        ending = self._ending(input_params, output_params, residual_params)
        return self._packed.run(x, self._axes, residual, ending, dtype_number(dtype), False)


def _pool_window(
    axes: int, size: Any, stride: Steps | None, padding: Padding, dilation: Steps
) -> tuple[int, tuple[Any, ...]]:
    sizes = list(size) if np.iterable(size) else [size] * axes
    return len(sizes), window_of(sizes, sizes if stride is None else stride, padding, dilation)


_square_window = functools.lru_cache(_pool_window)


def max_pool(
    x: Array,
    size: Steps,
    *,
    stride: Steps | None = None,
    padding: Padding = 0,
    dilation: Steps = 1,
) -> Array:
    """Return the greatest code in each window of uint8 or int8 [batch, *sizes, channels]."""
    if type(size) is type(padding) is type(dilation) is int and type(stride or 1) is int:
        return _native.max_pool(x, *_square_window(np.ndim(x) - 2, size, stride, padding, dilation))
    return _native.max_pool(x, *_pool_window(np.ndim(x) - 2, size, stride, padding, dilation))


class SparseLinear(_StaticLayer):
    """A linear layer for a pruned [outputs, inputs] weight, in "float32" or "int8".

    int8 skips aligned runs of four zeros, and is quantized as in `Convolution`. Each call takes the
    sparse kernel or the dense one, whichever should be faster.
    """

    def __init__(
        self,
        weight: Array,
        bias: Array | None = None,
        *,
        format: str = "float32",
        activation: str | None = None,
        scales: Any = None,
    ) -> None:
        rows = floats(weight, "weight") if scales is None else np.array(weight)
        if rows.ndim != 2:
            raise ValueError(f"weight has shape {rows.shape}; expected [outputs, inputs]")
        if format == "int8":
            rows, scales = _codes_of(rows, scales)
        super().__init__(bias, activation, rows, format, scales)

    def _pack(self, *weights: Any) -> Any:
        self.format = weights[1]
        return _native.SparseLinear(*weights)

    def is_sparse_for(self, rows: int) -> bool:
        """Return whether a call with so many rows takes the sparse kernel."""
        return bool(self._packed.is_sparse_for(rows))

    def __call__(
        self,
        x: Array,
        input_params: Params = None,
        *,
        dtype: DType = "float32",
        output_params: Params = None,
        residual: Array | None = None,
        residual_params: Params = None,
    ) -> Array:
        """Return [..., outputs] for [..., inputs], with the arguments of `Convolution`."""
        ending = self._ending(input_params, output_params, residual_params)
        return self._packed.run(x, residual, ending, dtype_number(dtype), self.format == "int8")
