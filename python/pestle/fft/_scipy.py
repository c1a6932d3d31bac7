"""The protocol of scipy.fft's back ends, and the cosine and sine transforms that it asks for."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from pestle._arrays import signal
from pestle.fft import _transforms
from pestle.fft._transforms import Integers, fft, resolve_axes

__ua_domain__ = "numpy.scipy.fft"

_FORMS = {
    ("dct", 1): (0, 0, -1, [0, -1], [0, -1]),
    ("dct", 2): (0.5, 0, 0, [], [0]),
    ("dct", 3): (0, 0.5, 0, [0], []),
    ("dct", 4): (0.5, 0.5, 0, [], []),
    ("dst", 1): (1, 1, 1, [], []),
    ("dst", 2): (0.5, 1, 0, [], [-1]),
    ("dst", 3): (1, 0.5, 0, [-1], []),
    ("dst", 4): (0.5, 0.5, 0, [], []),
}
"""Each sums 2 x[j] cos or sin(pi (j + a) (k + b) / (n + c)). These are a, b and c, the inputs that
count half, and the outputs that would do so in the inverse."""


def _along_axis(
    name: str,
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> Any:
    x = np.moveaxis(signal(np.asarray(x), False), axis, -1)
    if np.iscomplexobj(x):
        real, imaginary = (
            _along_axis(name, part, type, n, -1, norm, False, workers, orthogonalize)
            for part in (x.real, x.imag)
        )
        return np.moveaxis(real + 1j * imaginary, -1, axis)
    n = x.shape[-1] if n is None else n
    if type not in (1, 2, 3, 4) or n < 1 or norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f"type is {type}, n is {n} and norm is {norm!r}; expected SciPy's values")
    is_inverse = name.startswith("i")
    a, b, c, halved, ends = _FORMS[name[-3:], 5 - type if is_inverse and type in (2, 3) else type]
    period = 2 * (n + c)
    positions = np.arange(n)
    before = np.exp(-2j * np.pi * b * positions / max(period, 1))
    after = 2 * np.exp(-2j * np.pi * a * (positions + b) / max(period, 1))
    is_orthogonal = norm == "ortho" if orthogonalize is None else orthogonalize
    before[halved] *= 0.5**0.5 if is_orthogonal else 0.5
    after[ends] *= 0.5**0.5 if is_orthogonal else 1
    dtype = np.result_type(x, np.complex64)
    spectrum = fft(x[..., :n] * before[: x.shape[-1]].astype(dtype), period, workers=workers)
    power = 0.5 if norm == "ortho" else int((norm == "forward") != is_inverse)
    after *= (1 if name.endswith("dct") else 1j) / period**power
    return np.moveaxis((spectrum[..., :n] * after.astype(dtype)).real, -1, axis).copy()


def _along_axes(
    name: str,
    x: Any,
    type: int = 2,
    s: Integers = None,
    axes: Integers = None,
    *options: Any,
    **named: Any,
) -> Any:
    for n, axis in zip(*resolve_axes(x, s, axes), strict=True):
        x = _along_axis(name, x, type, n, axis, *options, **named)
    return x


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: function for name, function in vars(_transforms).items() if "fft" in name
} | {
    name + end: functools.partial(function, name)
    for name in ("dct", "idct", "dst", "idst")
    for end, function in (("", _along_axis), ("n", _along_axes))
}


def __ua_function__(method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Leave long doubles, objects and Hankel transforms to other back ends."""
    function = _FUNCTIONS.get(method.__name__)
    named = dict(kwargs)
    x = np.asarray(args[0] if args else named.pop("x", None))
    if function is None or x.dtype.kind not in "biufc" or x.real.itemsize > 8:
        return NotImplemented
    return function(x, *args[1:], **named)
