"""Convolution through transforms."""

import numpy as np

from pestle._arrays import Array, is_tensor, signal
from pestle.fft._transforms import Integers, fftn, ifftn, irfftn, next_fast_len, resolve_axes, rfftn


def convolve(a: Array, b: Array, mode: str = "full", axes: Integers = None) -> Array:
    """Return what scipy.signal.fftconvolve does. Tensors get gradients."""
    if is_tensor(a) != is_tensor(b):
        raise TypeError("only one of a and b is a tensor; expected both or neither")
    a, b = signal(a, False), signal(b, False)
    if a.ndim != b.ndim or 0 in (a.ndim, *a.shape, *b.shape):
        raise ValueError(
            f"the shapes are {a.shape} and {b.shape}; expected as many axes, none empty"
        )
    chosen = resolve_axes(a, None, axes)[1]
    first, second = (np.array([x.shape[axis] for axis in chosen]) for x in (a, b))
    whole = first + second - 1
    kept = {"full": whole, "same": first, "valid": abs(first - second) + 1}.get(mode)
    if kept is None:
        raise ValueError(f"mode is {mode!r}; expected full, same or valid")
    differences = (first - second)[np.minimum(first, second) > 1]
    if mode == "valid" and (differences > 0).any() and (differences < 0).any():
        raise ValueError("neither array covers the other; expected one to, for the valid mode")

    is_real = not any("complex" in str(x.dtype) for x in (a, b))
    forward, inverse = (rfftn, irfftn) if is_real else (fftn, ifftn)
    lengths = [next_fast_len(int(size), is_real) for size in whole]
    result = inverse(forward(a, lengths, chosen) * forward(b, lengths, chosen), lengths, chosen)
    part = [slice(None)] * a.ndim
    for axis, size, start in zip(chosen, kept, (whole - kept) // 2, strict=True):
        part[axis] = slice(int(start), int(start + size))
    return result[tuple(part)]
