"""Fourier transforms with the signatures of scipy.fft, for NumPy arrays and PyTorch tensors.

This module is also a back end for SciPy: `scipy.fft.set_backend(pestle.fft)`.
"""

from pestle.fft._backends import (
    Backend,
    backend,
    backends,
    disable_backend,
    enable_backend,
    is_available,
    set_backend,
)
from pestle.fft._convolve import convolve
from pestle.fft._scipy import __ua_domain__ as __ua_domain__
from pestle.fft._scipy import __ua_function__ as __ua_function__
from pestle.fft._transforms import (
    fft,
    fft2,
    fftn,
    hfft,
    hfft2,
    hfftn,
    ifft,
    ifft2,
    ifftn,
    ihfft,
    ihfft2,
    ihfftn,
    irfft,
    irfft2,
    irfftn,
    next_fast_len,
    rfft,
    rfft2,
    rfftn,
)

__all__ = [
    "Backend",
    "backend",
    "backends",
    "convolve",
    "disable_backend",
    "enable_backend",
    "fft",
    "fft2",
    "fftn",
    "hfft",
    "hfft2",
    "hfftn",
    "ifft",
    "ifft2",
    "ifftn",
    "ihfft",
    "ihfft2",
    "ihfftn",
    "irfft",
    "irfft2",
    "irfftn",
    "is_available",
    "next_fast_len",
    "rfft",
    "rfft2",
    "rfftn",
    "set_backend",
]
