"""torch.fft on Pestle's kernels. Other devices, tracing and compiling go to PyTorch's own."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.fft import fftfreq, fftshift, ifftshift, rfftfreq

import pestle.fft
from pestle import _native, _torch_bridge  # noqa: F401
from pestle._native import fft_tensor
from pestle.fft._transforms import COMPLEX, FROM_SPECTRUM, TO_SPECTRUM

__all__ = ["fftfreq", "fftshift", "ifftshift", "rfftfreq"]


def is_native(tensor: Tensor) -> bool:
    return not is_compiling() and _native.is_plain_tensor(tensor) and tensor.is_cpu


def _family(name: str, kind: int, is_inverse: bool) -> list[Callable[..., Tensor]]:
    def run(
        end: str, input: Tensor, size: Any, dim: Any, norm: str | None, out: Tensor | None
    ) -> Tensor:
        package = pestle.fft if is_native(input) else torch.fft
        result: Tensor = getattr(package, name + end)(input, size, dim, norm)
        return result if out is None else out.resize_(result.shape).copy_(result)

    def along_one(
        input: Tensor,
        n: int | None = None,
        dim: int = -1,
        norm: str | None = None,
        *,
        out: Tensor | None = None,
    ) -> Tensor:
        y: Tensor | None = None
        if out is None and not is_compiling():
            y = fft_tensor(input, kind, is_inverse, (n,), (dim,), norm)
        return run("", input, n, dim, norm, out) if y is None else y

    def along_two(
        input: Tensor,
        s: Any = None,
        dim: Any = (-2, -1),
        norm: str | None = None,
        *,
        out: Tensor | None = None,
    ) -> Tensor:
        return run("2", input, s, dim, norm, out)

    def along_many(
        input: Tensor,
        s: Any = None,
        dim: Any = None,
        norm: str | None = None,
        *,
        out: Tensor | None = None,
    ) -> Tensor:
        return run("n", input, s, dim, norm, out)

    family: dict[str, Callable[..., Tensor]] = {"": along_one, "2": along_two, "n": along_many}
    for end, function in family.items():
        function.__name__ = function.__qualname__ = name + end
        function.__doc__ = f"As torch.fft.{name}{end}."
        __all__.append(name + end)
    return list(family.values())


fft, fft2, fftn = _family("fft", COMPLEX, False)
ifft, ifft2, ifftn = _family("ifft", COMPLEX, True)
rfft, rfft2, rfftn = _family("rfft", TO_SPECTRUM, False)
irfft, irfft2, irfftn = _family("irfft", FROM_SPECTRUM, True)
hfft, hfft2, hfftn = _family("hfft", FROM_SPECTRUM, False)
ihfft, ihfft2, ihfftn = _family("ihfft", TO_SPECTRUM, True)
