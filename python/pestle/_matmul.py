"""Exact products of 8-bit matrices."""

import math
from typing import Any

import numpy as np

from pestle import _native
from pestle._arrays import Array, integers, is_tensor, plain


def _zero_point(value: Any, name: str) -> Any:
    if type(value) is int and abs(value) < 256:
        return value
    array = integers(value, name)
    return array.item() if array.size == 1 else array


def _stack(array: Array, batch: tuple[int, ...]) -> Array:
    shape = (*batch, *array.shape[-2:])
    spread = array.expand(shape) if is_tensor(array) else np.broadcast_to(array, shape)
    return spread.reshape(math.prod(batch), *shape[-2:])


def matmul_int8(a: Array, b: Array, a_zero_point: Any = 0, b_zero_point: Any = 0) -> Array:
    """Return (a - a_zero_point) @ (b - b_zero_point) as exact int32.

    `a` is [..., M, K] and `b` is [..., K, N], each uint8 or int8. Vectors and leading axes work as
    in numpy.matmul. A zero point is a number, or has a value for each of the M rows or N columns.
    A K whose sum could overflow is an error.
    """
    zero_points = (
        _zero_point(a_zero_point, "a_zero_point"),
        _zero_point(b_zero_point, "b_zero_point"),
    )
    if getattr(a, "ndim", None) == 2 == getattr(b, "ndim", None):
        return _native.matmul_int8(a, b, *zero_points)

    a, b = plain(a, "a"), plain(b, "b")
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError("a or b is a scalar; expected vectors, matrices or stacks of them")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, *a.shape[-2:-1], *b.shape[1:][-1:])
    left = a[None] if a.ndim == 1 else a
    right = b[:, None] if b.ndim == 1 else b
    if right.ndim == 2 and isinstance(zero_points[0], int):
        left = left.reshape(math.prod(left.shape[:-1]), left.shape[-1])
    else:
        left, right = _stack(left, batch), _stack(right, batch)
    return _native.matmul_int8(left, right, *zero_points).reshape(shape)


def matmul_int64(a: Array, b: Array) -> Array:
    """Return [..., M, K] @ [K, N] for int64, with sums and products that wrap."""
    return _native.matmul_int64(a, b)
