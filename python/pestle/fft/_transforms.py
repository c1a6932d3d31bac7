"""The eighteen transforms: three kinds, two directions, and one axis, two or any number."""

import importlib
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pestle import _native
from pestle._arrays import Array

COMPLEX, TO_SPECTRUM, FROM_SPECTRUM = range(3)
ALL_WORKERS = 1024

Integers = Sequence[int] | int | None
Transform = Callable[..., Array]


def _count_workers(workers: int | None, plan: None) -> int:
    if plan is not None:
        raise NotImplementedError("there is a plan; expected None, as Pestle keeps its own")
    if workers is None:
        return ALL_WORKERS
    if workers == 0:
        raise ValueError("workers must not be zero")
    count = workers if workers > 0 else (os.cpu_count() or 1) + 1 + workers
    if count < 1:
        raise ValueError(f"workers value out of range: {workers} leaves none of the CPUs")
    return min(count, ALL_WORKERS)


def run(x: Array, *job: Any) -> Array:
    """`job` is the kind, whether it is inverse, the lengths, the axes, the norm and the workers."""
    y = _native.fft(x, *job)
    return importlib.import_module("pestle.fft._autograd").run(x, job) if y is None else y


def resolve_axes(
    x: Array, s: Integers, axes: Integers
) -> tuple[tuple[int | None, ...], tuple[int, ...]]:
    """Return the length or None for each axis, and the axes."""

    def as_tuple(values: Any) -> tuple[int, ...]:
        return tuple(map(operator.index, values if np.iterable(values) else [values]))

    count = np.ndim(x)
    lengths = None if s is None else as_tuple(s)
    if axes is None:
        axes = range(-count if lengths is None else -len(lengths), 0)
    chosen = as_tuple(axes)
    if not all(-count <= axis < count for axis in chosen):
        raise ValueError(f"axes exceeds dimensionality of input: {chosen} for {count} axes")
    if len({axis % count for axis in chosen}) != len(chosen):
        raise ValueError(f"the axes are {chosen}; all axes must be unique")
    if lengths is not None and len(lengths) != len(chosen):
        raise ValueError(f"s is {lengths} and axes is {chosen}; expected the same length")
    given = (-1,) * len(chosen) if lengths is None else lengths
    return tuple(None if length == -1 else length for length in given), chosen


def _family(name: str, kind: int, is_inverse: bool, summary: str) -> list[Transform]:
    def along_one(
        x: Array,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        *,
        plan: None = None,
    ) -> Array:
        count = ALL_WORKERS if workers is None and plan is None else _count_workers(workers, plan)
        y = _native.fft(x, kind, is_inverse, (n,), (axis,), norm, count)
        return run(x, kind, is_inverse, (n,), (axis,), norm, count) if y is None else y

    def along_many(
        x: Array,
        s: Integers = None,
        axes: Integers = None,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        *,
        plan: None = None,
    ) -> Array:
        lengths, chosen = resolve_axes(x, s, axes)
        if chosen:
            return run(x, kind, is_inverse, lengths, chosen, norm, _count_workers(workers, plan))
        if kind != COMPLEX:
            raise ValueError("there are no axes; expected at least one for a real transform")
        return x

    def along_two(
        x: Array,
        s: Integers = None,
        axes: Integers = (-2, -1),
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        *,
        plan: None = None,
    ) -> Array:
        if s is None and type(axes) is tuple and axes == (-2, -1) and getattr(x, "ndim", 0) >= 2:
            return run(x, kind, is_inverse, (None, None), axes, norm, _count_workers(workers, plan))
        return along_many(x, s, axes, norm, overwrite_x, workers, plan=plan)

    family: dict[str, Transform] = {"": along_one, "2": along_two, "n": along_many}
    for end, function in family.items():
        function.__name__ = function.__qualname__ = name + end
        function.__module__ = "pestle.fft"
        function.__doc__ = f"Return {summary}, as scipy.fft.{name}{end} does."
    return list(family.values())


fft, fft2, fftn = _family("fft", COMPLEX, False, "the transform")
ifft, ifft2, ifftn = _family("ifft", COMPLEX, True, "the inverse transform")
rfft, rfft2, rfftn = _family("rfft", TO_SPECTRUM, False, "half the spectrum of real numbers")
irfft, irfft2, irfftn = _family("irfft", FROM_SPECTRUM, True, "real numbers from half a spectrum")
hfft, hfft2, hfftn = _family("hfft", FROM_SPECTRUM, False, "the spectrum of a Hermitian signal")
ihfft, ihfft2, ihfftn = _family("ihfft", TO_SPECTRUM, True, "half of a Hermitian signal")


def next_fast_len(target: int, real: bool = False) -> int:
    """Return the least fast length from `target` up: one with only the factors 2, 3 and 5."""
    if real and target > 1:
        return 2 * _native.next_fast_length((target + 1) // 2)
    return _native.next_fast_length(target)
