"""ggml's Q4_0 product, with its weights repacked for the CPU, through the C interface."""

import contextlib
import ctypes
import sysconfig
from collections.abc import Callable, Iterator
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

# This package builds ggml for the CPU at hand, whereas conda-forge's build has no AVX.
_LIBRARY = ctypes.CDLL(str(Path(sysconfig.get_path("platlib"), "llama_cpp/lib/libggml-cpu.so")))
_F32, _Q4_0 = 0, 2


class _Params(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("has_no_data", c_bool))


def _call(name: str, *arguments: object) -> c_void_p:
    function = getattr(_LIBRARY, f"ggml_{name}")
    function.restype = c_void_p
    return c_void_p(function(*arguments))


def _repacking_buffers() -> c_void_p:
    registry = _call("backend_cpu_reg")
    address = _call("backend_reg_get_proc_address", registry, b"ggml_backend_dev_get_extra_bufts")
    kinds = ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), c_void_p)(address.value or 0)
    return c_void_p(kinds(_call("backend_reg_dev_get", registry, c_size_t(0)))[0])


@contextlib.contextmanager
def product(
    weight: NDArray[Any], x: NDArray[Any], copies: int, threads: int
) -> Iterator[tuple[Callable[[], object], NDArray[Any]]]:
    """Yield a call that multiplies by each of some copies of `weight`, and its result."""
    data = gguf.quantize(weight, gguf.GGMLQuantizationType.Q4_0)
    contexts = [_call("init", _Params(1 << 24, None, True)) for _ in range(2)]

    def matrix(context: c_void_p, kind: int, array: NDArray[Any]) -> c_void_p:
        return _call("new_tensor_2d", context, c_int(kind), *map(c_int64, array.shape[::-1]))

    def copy(direction: str, tensor: c_void_p, array: NDArray[Any]) -> None:
        _call(
            f"backend_tensor_{direction}",
            tensor,
            c_void_p(array.ctypes.data),
            c_size_t(0),
            c_size_t(array.nbytes),
        )

    weights = [matrix(contexts[0], _Q4_0, weight) for _ in range(copies)]
    source, graph = matrix(contexts[1], _F32, x), _call("new_graph", contexts[1])
    for each in weights:
        result = _call("mul_mat", contexts[1], each, source)
        _call("build_forward_expand", graph, result)
    kinds = (_repacking_buffers(), _call("backend_cpu_buffer_type"))
    buffers = [
        _call("backend_alloc_ctx_tensors_from_buft", *pair)
        for pair in zip(contexts, kinds, strict=True)
    ]
    for each in weights:
        copy("set", each, data)
    copy("set", source, x)
    backend = _call("backend_cpu_init")
    _call("backend_cpu_set_n_threads", backend, c_int(threads))
    _call("backend_graph_compute", backend, graph)
    copy("get", result, y := np.empty((len(x), len(weight)), np.float32))
    yield lambda: _call("backend_graph_compute", backend, graph), y
    _call("backend_free", backend)
    for buffer, context in zip(buffers, contexts, strict=True):
        _call("backend_buffer_free", buffer)
        _call("free", context)
