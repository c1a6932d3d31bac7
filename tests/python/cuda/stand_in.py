"""Taking CPU tensors for a GPU's, on the stand-in driver that the C++ tests build."""

import contextlib
import ctypes
import os
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import torch

import pestle.torch
from pestle import _native

_BUILT = Path(
    os.environ.get("PESTLE_BUILD", Path(__file__).parents[3] / "build/linux"), "tests/cuda"
)
_LIBRARIES = sorted(_BUILT.glob("*/**/lib*.so.*"))

# A PyTorch with CUDA would load the real NVRTC, and call the driver itself.
IS_USABLE = len(_LIBRARIES) == 4 and torch.version.cuda is None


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


HAS_GPU = torch.cuda.is_available()
NEEDS_DEVICE = pytest.mark.skipif(
    not HAS_GPU and not IS_USABLE,
    reason="needs a GPU, or the stand-in and a PyTorch without CUDA",
)


def on_gpu():
    return contextlib.nullcontext("cuda") if HAS_GPU else on_stand_in()


def expect_same(job, **tolerances):
    """`job(device)` returns some tensors."""
    torch.manual_seed(0)
    expected = job("cpu")
    torch.manual_seed(0)
    with on_gpu() as device:
        found = job(device)
    torch.testing.assert_close(found, expected, check_device=False, **tolerances)
