"""Exact, fast low-precision machine-learning kernels.

Functions take NumPy arrays or PyTorch tensors and return the same kind. To convert a whole PyTorch
model, see `pestle.torch`.
"""

import importlib
import os
from types import ModuleType

from pestle import _native, audio, cuda, fft, jagged
from pestle._conv import Convolution, SparseLinear, max_pool
from pestle._embedding import EmbeddingTable, TableGroup
from pestle._linear import Linear
from pestle._matmul import matmul_int8, matmul_int64
from pestle._native import cpu_name, isa, num_threads, set_isa, set_num_threads, supported_isas
from pestle._op import CompileError, Operator, compile_op, get_include
from pestle._quantize import (
    choose_params,
    convert,
    dequantize,
    fake_quantize,
    min_max,
    quantize,
    requantize,
    transpose,
)
from pestle._recurrent import GRU, LSTM
from pestle._rows import dequantize_mx4, dequantize_rowwise, quantize_mx4, quantize_rowwise

__version__ = _native.version

__all__ = [
    "GRU",
    "LSTM",
    "CompileError",
    "Convolution",
    "EmbeddingTable",
    "Linear",
    "Operator",
    "SparseLinear",
    "TableGroup",
    "audio",
    "choose_params",
    "compile_op",
    "convert",
    "cpu_name",
    "cuda",
    "dequantize",
    "dequantize_mx4",
    "dequantize_rowwise",
    "fake_quantize",
    "fft",
    "get_include",
    "isa",
    "jagged",
    "matmul_int8",
    "matmul_int64",
    "max_pool",
    "min_max",
    "num_threads",
    "quantize",
    "quantize_mx4",
    "quantize_rowwise",
    "requantize",
    "set_isa",
    "set_num_threads",
    "supported_isas",
    "transpose",
]

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_native.note_fork)


def __getattr__(name: str) -> ModuleType:
    if name in ("fbgemm", "torch"):
        return importlib.import_module(f"pestle.{name}")
    raise AttributeError(f"module 'pestle' has no attribute {name!r}")
