"""NVIDIA GPUs. The operations are the usual ones, on CUDA tensors; see docs/gpu.md."""

import functools
import importlib
import site
import sys
from pathlib import Path
from typing import Any, NamedTuple

from pestle import _native
from pestle._arrays import is_on_gpu

_PIP_FOLDERS = [
    "cu13/bin/x86_64" if sys.platform == "win32" else "cu13/lib",
    *(
        f"{part}/{'bin' if sys.platform == 'win32' else 'lib'}"
        for part in ("cuda_nvrtc", "cublas", "cufft")
    ),
]


class Component(NamedTuple):
    is_available: bool
    detail: str
    """What was found, or else what was looked for and how to install it."""


@functools.cache
def _add_folders() -> None:
    """Tell the library where pip and conda put NVIDIA's libraries."""
    for packages in (*sys.path, site.getusersitepackages()):
        for inner in _PIP_FOLDERS:
            if (
                Path(packages).is_absolute()
                and (folder := Path(packages, "nvidia", inner)).is_dir()
            ):
                _native.add_cuda_folder(str(folder))
    conda = Path(sys.prefix, "Library/bin" if sys.platform == "win32" else "lib")
    _native.add_cuda_folder(str(conda))


def components() -> dict[str, Component]:
    """Return the driver, each library and each device by name. This loads what it finds."""
    _add_folders()
    return {name: Component(found, detail) for name, found, detail in _native.cuda_components()}


def check(device: Any = "cuda") -> None:
    """Wait for the current stream, and raise for a bad id or value that a kernel has met."""
    like = importlib.import_module("torch").empty(0, device=device)
    if not is_on_gpu(like):
        raise ValueError(f"the device is {device}; expected a CUDA one")
    _native.check_cuda(like)


def compile_kernels(capability: tuple[int, int]) -> None:
    """Fill the cache for a compute capability such as (9, 0), which needs no GPU."""
    _add_folders()
    major, minor = capability
    _native.compile_cuda_kernels(10 * major + minor)
