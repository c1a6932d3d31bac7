"""Affine quantization, real = scale * (code - zero_point), and conversion between types."""

import importlib
import math
import operator
from typing import Any, TypeAlias

import numpy as np

from pestle import _native
from pestle._arrays import Array, DType, dtype_number, floats, integers, plain, scaling

_Shape: TypeAlias = tuple[int, ...]
_Blocks: TypeAlias = tuple[int, int, int]
"""How many of the last axes are a matrix's columns, and a block's rows and columns (0 for all)."""

_WHOLE: _Blocks = (1, 0, 0)


def _shape_of(x: Array) -> _Shape:
    return tuple(x.shape if hasattr(x, "shape") else np.shape(x))


def _is_native(value: Any, dtype: str) -> bool:
    """Whether the extension can read some parameters as they are."""
    if type(value) is np.ndarray:
        return bool(value.dtype == dtype)
    return _native.is_plain_tensor(value) and value.is_cpu and str(value.dtype)[6:] == dtype


def _position(shape: _Shape, axis: int) -> int:
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"axis is {axis}; expected one of the axes of shape {shape}")
    return axis % len(shape)


def _shape_along(shape: _Shape, axis: int) -> _Shape:
    position = _position(shape, axis)
    return tuple(size if i == position else 1 for i, size in enumerate(shape))


def _groups(shape: _Shape, axis: int | None, size: int) -> tuple[_Blocks, _Shape]:
    if operator.index(size) < 1 or not shape or axis not in (None, -1, len(shape) - 1):
        raise ValueError(
            f"group_size is {size} and axis is {axis} for shape {shape}; "
            "expected groups of at least 1 along the last axis"
        )
    return (1, 1, size), (*shape[:-1], -(-shape[-1] // size))


def _blocks_for(shape: _Shape, given: _Shape) -> tuple[_Blocks, _Shape]:
    """Return the largest blocks for parameters that broadcast, and the shape with one for each."""
    padded = (1,) * (len(shape) - len(given)) + given
    varying = [axis for axis, size in enumerate(padded) if size != 1]
    if not varying:
        return _WHOLE, (1,) * len(shape)
    first, end = varying[0], varying[-1] + 1
    if end == len(shape):
        return (end - first, 0, 1), (1,) * first + shape[first:]
    return (len(shape) - end, 1, 0), shape[:end] + padded[end:]


def _arguments(
    x: Array, scale: Any, zero_point: Any, axis: int | None, group_size: int | None
) -> tuple[_Blocks, Any, Any]:
    if isinstance(scale, float | int) and isinstance(zero_point, int):
        return _WHOLE, *scaling(scale, zero_point)
    shape = _shape_of(x)
    if _is_native(scale, "float32") and group_size is None:
        is_shared = type(zero_point) is int and abs(zero_point) < 256
        if is_shared or (_is_native(zero_point, "int32") and zero_point.shape == scale.shape):
            if not scale.shape:
                return _WHOLE, scale.item(), zero_point if is_shared else zero_point.item()
            if shape and axis in (0, -1, len(shape) - 1) and scale.shape == (shape[axis],):
                return ((len(shape) - 1, 1, 0) if axis == 0 else (1, 0, 1)), scale, zero_point
    params = floats(scale, "scale"), integers(zero_point, "zero_point")
    try:
        scales, zero_points = np.broadcast_arrays(*params)
        if group_size is not None:
            blocks, full = _groups(shape, axis, group_size)
        else:
            if axis is not None and scales.size != 1:
                along = _shape_along(shape, axis)
                scales, zero_points = scales.reshape(along), zero_points.reshape(along)
            blocks, full = _blocks_for(shape, scales.shape)
        if scales.size == 1:
            return _WHOLE, scales.item(), zero_points.item()
        return blocks, np.broadcast_to(scales, full), np.broadcast_to(zero_points, full)
    except ValueError as error:
        raise ValueError(
            f"scale and zero_point have shapes {params[0].shape} and {params[1].shape}; expected "
            f"them to fit shape {shape} with axis={axis} and group_size={group_size} ({error})"
        ) from None


def quantize(
    x: Array,
    scale: Any,
    zero_point: Any = 0,
    dtype: DType = "int8",
    *,
    axis: int | None = None,
    group_size: int | None = None,
) -> Array:
    """Return clamp(zero_point + round_to_even(x * (1 / scale))) as uint8 or int8.

    `scale` and `zero_point` are numbers or broadcast against `x`. With `axis`, they have one value
    for each index along it. With `group_size`, they have one for each group along the last axis.
    Infinity saturates, and NaN is an error.
    """
    blocks, scale, zero_point = _arguments(x, scale, zero_point, axis, group_size)
    return _native.quantize(x, blocks, scale, zero_point, dtype_number(dtype))


def dequantize(
    q: Array,
    scale: Any,
    zero_point: Any = 0,
    dtype: DType = "float32",
    *,
    axis: int | None = None,
    group_size: int | None = None,
) -> Array:
    """Return scale * (q - zero_point) for uint8, int8 or int32 `q`, with quantize's arguments."""
    blocks, scale, zero_point = _arguments(q, scale, zero_point, axis, group_size)
    return _native.dequantize(q, blocks, scale, zero_point, dtype_number(dtype))


def fake_quantize(
    x: Array,
    scale: Any,
    zero_point: Any = 0,
    dtype: DType = "int8",
    *,
    axis: int | None = None,
    group_size: int | None = None,
) -> Array:
    """Return `x` after `quantize` and `dequantize`. Gradients pass where it is not clamped."""
    blocks, scale, zero_point = _arguments(x, scale, zero_point, axis, group_size)
    if not getattr(x, "requires_grad", False):
        return _native.fake_quantize(x, blocks, scale, zero_point, dtype_number(dtype))
    x = plain(x, "x")
    codes = _native.quantize(x, blocks, scale, zero_point, dtype_number(dtype))
    y = _native.dequantize(codes, blocks, scale, zero_point, dtype_number(x.dtype))
    # A value was clamped if it lies more than half a step from its code's.
    single = dtype_number("float32")
    steps = _native.dequantize(codes * 0 + 1, blocks, scale, 0 * zero_point, single)
    passes = (
        abs(x.detach() - _native.dequantize(codes, blocks, scale, zero_point, single))
        <= 0.5001 * steps
    )
    attach = importlib.import_module("pestle._autograd").attach
    return attach([y], [x], [operator.mul], [passes])[0]


def requantize(
    q: Array,
    scale: Any,
    zero_point: Any,
    new_scale: float,
    new_zero_point: int = 0,
    dtype: DType = "int8",
    *,
    axis: int | None = None,
    group_size: int | None = None,
) -> Array:
    """Return 8-bit codes with one new scale and zero point, from codes or int32 sums."""
    blocks, scale, zero_point = _arguments(q, scale, zero_point, axis, group_size)
    new = scaling(new_scale, new_zero_point)
    return _native.requantize(q, blocks, scale, zero_point, *new, dtype_number(dtype))


def min_max(
    x: Array, *, axis: int | None = None, group_size: int | None = None
) -> tuple[Array, Array]:
    """Return the float32 bounds of all of `x`, of each index along `axis`, or of each group."""
    if group_size is not None:
        return _native.min_max(x, *_groups(_shape_of(x), axis, group_size))
    if axis is None:
        return _native.min_max(x, _WHOLE, ())
    shape = _shape_of(x)
    inner, size = len(shape) - 1 - _position(shape, axis), (shape[axis],)
    if inner in (0, len(shape) - 1):
        return _native.min_max(x, (inner, 1, 0) if inner else (1, 0, 1), size)
    lows, highs = _native.min_max(x, (inner, 1, 0), shape[:-inner])
    return _native.min_max(lows, (1, 0, 1), size)[0], _native.min_max(highs, (1, 0, 1), size)[1]


def choose_params(
    x: Array,
    dtype: DType = "int8",
    *,
    axis: int | None = None,
    group_size: int | None = None,
    symmetric: bool = False,
    power_of_two: bool = False,
) -> tuple[Array, Array]:
    """Return the scale and zero point that cover `x` and zero, by FBGEMM's rule.

    `symmetric` puts zero in the middle of the codes if the range has both signs.
    """
    lows, highs = min_max(x, axis=axis, group_size=group_size)
    count = math.prod(lows.shape)
    return _native.choose_params(lows, highs, count, dtype_number(dtype), symmetric, power_of_two)


def convert(x: Array, dtype: DType) -> Array:
    """Return `x` as another float type, rounded to nearest even.

    A finite value too large for float8_e4m3fn or float8_e5m2 saturates.
    """
    return _native.convert(x, dtype_number(dtype))


def transpose(x: Array) -> Array:
    """Return a dense copy of the transpose of a matrix."""
    return _native.transpose(x)
