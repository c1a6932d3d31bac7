"""Taking CPU tensors for a GPU's, on the stand-in driver that the C++ tests build."""

import contextlib
import ctypes
import os
import tempfile
from pathlib import Path
from unittest import mock

import torch

import pestle.torch
from pestle import _native

_BUILT = Path(
    os.environ.get("PESTLE_BUILD", Path(__file__).parents[3] / "build/linux"), "tests/cuda"
)
_LIBRARIES = sorted(_BUILT.glob("*/**/lib*.so.*"))

# A PyTorch with CUDA would load the real NVRTC, and call the driver itself.
IS_USABLE = len(_LIBRARIES) == 2 and torch.version.cuda is None


@contextlib.contextmanager
def on_stand_in():
    for path in _LIBRARIES:
        ctypes.CDLL(str(path))
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, PESTLE_CACHE_DIR=cache),
    ):
        _native.take_cpu_for_gpu(True)
        try:
            yield "cpu:0"
            pestle.cuda.check("cpu")
        finally:
            _native.take_cpu_for_gpu(False)
