"""Choosing between the built-in engine and vendors' libraries."""

import functools
import site
import sys
from pathlib import Path
from typing import NamedTuple

from pestle import _native


class Backend(NamedTuple):
    is_available: bool
    detail: str
    """Where it was found, or else what was looked for and how to install it."""


@functools.cache
def _add_folders() -> None:
    """Tell the library where pip and conda put vendors' libraries."""
    for prefix in (site.getuserbase(), sys.base_prefix, sys.prefix):
        _native.add_library_folder(
            str(Path(prefix, "Library/bin" if sys.platform == "win32" else "lib"))
        )


def backends() -> dict[str, Backend]:
    """Return each back end by name. This loads the libraries of those that are not disabled."""
    _add_folders()
    return {name: Backend(*status) for name, *status in _native.fft_backends()}


def is_available(name: str) -> bool:
    return (status := backends().get(name)) is not None and status.is_available


def backend() -> str:
    """Return the name of the back end in use."""
    return _native.fft_backend()


def set_backend(name: str) -> None:
    """Use "builtin" or "mkl" from now on, in all threads."""
    _add_folders()
    _native.set_fft_backend(name)


def disable_backend(name: str) -> None:
    """Keep a vendor's library from being loaded or used."""
    _native.disable_fft_backend(name, True)


def enable_backend(name: str) -> None:
    _native.disable_fft_backend(name, False)
