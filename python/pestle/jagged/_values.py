"""Padding and arithmetic. Each gradient is made of the same operators, so it has one too."""

from collections.abc import Sequence

import numpy as np

from pestle import _native
from pestle._arrays import Array
from pestle.jagged._gradients import attach, needs_gradient


def _has_levels(offsets: Array) -> bool:
    return type(offsets) in (list, tuple) and len(offsets) > 0 and np.ndim(offsets[0]) > 0


def to_padded(
    values: Array,
    offsets: Array,
    max_length: int | Sequence[int | None] | None = None,
    padding: float = 0,
) -> Array:
    """Return [B, max_length, ...], by default as long as the longest segment.

    For several jagged levels, `offsets` is a list of each one's, outermost first, and `max_length`
    is None or a list too.
    """
    if _has_levels(offsets):
        lengths = max_length if isinstance(max_length, Sequence) else [max_length] * len(offsets)
        for level, length in reversed(list(zip(offsets, lengths, strict=True))):
            values = to_padded(values, level, length, padding)
        return values
    if type(max_length) in (list, tuple):
        raise TypeError("max_length is a list; expected one length, or a list of offsets too")
    result = _native.to_padded(values, offsets, max_length, padding)
    return attach(result, [values], [from_padded], offsets) if needs_gradient(values) else result


def from_padded(padded: Array, offsets: Array) -> Array:
    """Return the values of a padded array. `offsets` may be a list, as for `to_padded`."""
    if _has_levels(offsets):
        for level in offsets:
            padded = from_padded(padded, level)
        return padded
    result = _native.from_padded(padded, offsets)
    if not needs_gradient(padded):
        return result
    length = padded.shape[1]
    return attach(result, [padded], [lambda g, at: to_padded(g, at, length)], offsets)


def segment_sum(values: Array, offsets: Array) -> Array:
    """Return the sum of each segment, as [B, ...]."""
    result = _native.segment_sum(values, offsets)
    return attach(result, [values], [repeat], offsets) if needs_gradient(values) else result


def repeat(rows: Array, offsets: Array) -> Array:
    """Return values in which each segment repeats its row of the [B, ...] `rows`."""
    result = _native.repeat(rows, offsets)
    return attach(result, [rows], [segment_sum], offsets) if needs_gradient(rows) else result


def add(values: Array, offsets: Array, padded: Array) -> Array:
    """Return the jagged sum of a jagged array and a padded one."""
    result = _native.add(values, offsets, padded)
    if not needs_gradient(values, padded):
        return result
    length = padded.shape[1]
    return attach(
        result, [values, padded], [lambda g, _: g, lambda g, at: to_padded(g, at, length)], offsets
    )


def add_to_padded(values: Array, offsets: Array, padded: Array) -> Array:
    """Return the padded sum of a jagged array and a padded one."""
    result = _native.add_to_padded(values, offsets, padded)
    if not needs_gradient(values, padded):
        return result
    return attach(result, [values, padded], [from_padded, lambda g, _: g], offsets)


def multiply(values: Array, offsets: Array, padded: Array) -> Array:
    """Return the jagged product of a jagged array and a padded one, element by element."""
    result = _native.multiply(values, offsets, padded)
    if not needs_gradient(values, padded):
        return result
    rules = [
        lambda g, _, at, p: multiply(g, at, p),
        lambda g, v, at, p: to_padded(g * v, at, p.shape[1]),
    ]
    return attach(result, [values, padded], rules, values, offsets, padded)


def _softmax_gradient(gradient: Array, shares: Array, offsets: Array) -> Array:
    return shares * (gradient - repeat(segment_sum(gradient * shares, offsets), offsets))


def softmax(values: Array, offsets: Array) -> Array:
    """Return the softmax over the rows of each segment, column by column."""
    result = _native.softmax(values, offsets)
    if not needs_gradient(values):
        return result
    return attach(result, [values], [_softmax_gradient], result, offsets)


def matmul(values: Array, offsets: Array, matrices: Array) -> Array:
    """Return each segment of the [rows, K] values times its matrix of the [B, K, N] `matrices`."""
    result = _native.jagged_matmul(values, offsets, matrices)
    if not needs_gradient(values, matrices):
        return result
    rules = [lambda g, _, at, m: matmul(g, at, m.mT), lambda g, v, at, _: outer(v, g, at)]
    return attach(result, [values, matrices], rules, values, offsets, matrices)


def outer(x: Array, y: Array, offsets: Array) -> Array:
    """Return x.T @ y for each segment of [rows, M] and [rows, N] values, as [B, M, N]."""
    result = _native.outer(x, y, offsets)
    if not needs_gradient(x, y):
        return result
    rules = [lambda g, _, y, at: matmul(y, at, g.mT), lambda g, x, _, at: matmul(x, at, g)]
    return attach(result, [x, y], rules, x, y, offsets)


def _by_head(array: Array, offsets: Array) -> Array:
    return array.unflatten(0, (len(offsets) - 1, -1 if len(offsets) > 1 else 1))


def _weighted_values_gradient(gradient: Array, _: Array, offsets: Array, weights: Array) -> Array:
    factors = from_padded(_by_head(weights, offsets).mT, offsets)
    return (repeat(_by_head(gradient, offsets), offsets) * factors[..., None]).flatten(1)


def _weights_gradient(gradient: Array, values: Array, offsets: Array, weights: Array) -> Array:
    spread = repeat(_by_head(gradient, offsets), offsets)
    products = (spread * values.reshape(spread.shape)).sum(-1)
    return to_padded(products, offsets, weights.shape[1]).mT.flatten(0, 1)


def weighted_sum(values: Array, offsets: Array, weights: Array) -> Array:
    """Return [B * H, D] sums of [rows, H * D] values, for H heads, with [B * H, L] `weights`."""
    result = _native.weighted_sum(values, offsets, weights)
    if not needs_gradient(values, weights):
        return result
    rules = [_weighted_values_gradient, _weights_gradient]
    return attach(result, [values, weights], rules, values, offsets, weights)
