"""Selecting, slicing and permuting segments."""

import functools
import sys

from pestle import _native
from pestle._arrays import Array, fetch, is_on_gpu
from pestle.jagged._gradients import attach, needs_gradient


def _gather(values: Array, starts: Array, offsets: Array, rows: int) -> Array:
    result = _native.gather(values, starts, offsets, rows)
    if not needs_gradient(values):
        return result
    old_rows = len(values)
    return attach(
        result, [values], [functools.partial(_scatter_sum, rows=old_rows)], starts, offsets
    )


def _scatter_sum(values: Array, starts: Array, offsets: Array, rows: int) -> Array:
    result = _native.scatter_sum(values, starts, offsets, rows)
    if not needs_gradient(values):
        return result
    old_rows = len(values)
    return attach(result, [values], [functools.partial(_gather, rows=old_rows)], starts, offsets)


def _rows(values: Array) -> int:
    # A tensor's len() is slow.
    shape = getattr(values, "shape", None)
    return int(shape[0]) if shape else len(values)


def select(values: Array, offsets: Array, indices: Array) -> tuple[Array, Array]:
    """Return the values and offsets of the segments at `indices`, which may repeat."""
    plan = _native.plan_select(offsets, _rows(values), indices)
    return _gather(values, *plan), plan[1]


def slice(values: Array, offsets: Array, starts: Array, length: int) -> tuple[Array, Array]:
    """Return the values and offsets of segment[start : start + length], with a start for each."""
    plan = _native.plan_slice(offsets, _rows(values), starts, length)
    return _gather(values, *plan), plan[1]


def _permute_on_gpu(
    values: Array, lengths: Array, order: Array, weights: Array | None, size: int | None
) -> tuple[Array, Array, Array | None]:
    torch = sys.modules["torch"]
    order = fetch(order, lengths, False)
    if size is None:  # The kernels refuse an order that this changes.
        size = int(lengths[order.clamp(0, len(lengths) - 1)].sum()) if len(lengths) else 0
    if size < 0:
        raise ValueError(f"the new lengths add up to {size}; expected at least 0")
    if weights is None and not needs_gradient(values):
        return *_native.permute_on_gpu(values, lengths, order, size), None
    rows = torch.arange(len(values), device=lengths.device)
    rows, new_lengths = _native.permute_on_gpu(rows, lengths, order, size)
    rows.clamp_(0, len(values) - 1)  # After a fault they are unspecified.
    return values[rows], new_lengths, None if weights is None else weights[rows]


def permute(
    values: Array,
    lengths: Array,
    order: Array,
    weights: Array | None = None,
    *,
    size: int | None = None,
) -> tuple[Array, Array, Array | None]:
    """Return values, lengths and weights with the first axis of `lengths` taken in `order`.

    `lengths` is [segments], or [features, batch] to move whole features. `order` may repeat and
    leave out. On a GPU, the call waits for the number of new rows unless that is given as `size`.
    """
    rows = _rows(values)
    if weights is not None and _rows(weights) != rows:
        raise ValueError(f"weights has {_rows(weights)} rows; expected {rows}")
    if is_on_gpu(lengths):
        return _permute_on_gpu(values, lengths, order, weights, size)
    new_lengths, plan = _native.plan_permute(lengths, rows, order)
    return _gather(values, *plan), new_lengths, None if weights is None else _gather(weights, *plan)
