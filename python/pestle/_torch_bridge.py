"""Connects the extension to the PyTorch that is loaded. Importing this module does it."""

import ctypes
import sys
from collections.abc import Callable

import torch

from pestle import _native
from pestle._arrays import refuse

NO_BACKWARD = (
    "Pestle's quantized operations have no backward pass. Train the float model, or detach this "
    "operation's result."
)

# Unlike a Python autograd.Function, this costs little and keeps no tensor alive.
_DelayedError = torch._C._functions.DelayedError


def _forbid_backward(result: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    guarded: torch.Tensor = _DelayedError(NO_BACKWARD, 2)(result, source)[0]
    return guarded


# Each returns something true while PyTorch has to see every operation.
_INTERCEPTIONS: tuple[Callable[[], object], ...] = (
    torch._C._len_torch_dispatch_stack,
    torch._C._are_functorch_transforms_active,
    *([torch._C._get_tracing_state] if hasattr(torch._C, "_get_tracing_state") else []),
)


def plain(tensor: torch.Tensor, name: str) -> torch.Tensor:
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if is_wrapper or any(is_active() for is_active in _INTERCEPTIONS):
        raise TypeError(
            f"{name} is being traced or transformed, or is a wrapper without values of its own; "
            "expected a plain tensor. The layers of pestle.torch can be traced."
        )
    if tensor.layout != torch.strided or tensor.is_nested:
        refuse(tensor, name)
    return tensor.as_subclass(torch.Tensor).resolve_neg()


def _connect() -> None:
    # Looking in the extension that loaded PyTorch's libraries finds their symbols, but on Windows.
    library = ctypes.CDLL("torch_cpu" if sys.platform == "win32" else torch._C.__file__)
    try:
        exchange = torch.Tensor.__dlpack_c_exchange_api__
        functions = (library.torch_parallel_for, library.torch_get_num_threads)
    except AttributeError as error:
        raise ImportError(f"Pestle needs PyTorch 2.10 or later, not {torch.__version__}") from error
    parallel_for, get_num_threads = (ctypes.cast(f, ctypes.c_void_p).value or 0 for f in functions)
    _native.connect_torch(
        torch, _forbid_backward, _INTERCEPTIONS, exchange, parallel_for, get_num_threads
    )


_connect()
