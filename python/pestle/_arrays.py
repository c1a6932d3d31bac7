"""Turning what users pass into what the extension reads in place. It calls some of these itself."""

import functools
import importlib
import sys
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pestle import _native

Array: TypeAlias = Any
"""A NumPy array or a PyTorch tensor."""

DType: TypeAlias = Any
"""A NumPy or PyTorch type, or its name."""

_INT32_MAX = 2**31 - 1


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_on_gpu(value: object) -> bool:
    """Unlike the extension's own test, this works before it has met any tensor."""
    if "pestle._torch_bridge" not in sys.modules and is_tensor(value):
        importlib.import_module("pestle._torch_bridge")
    return _native.is_on_gpu(value)


@functools.cache
def dtype_number(dtype: DType) -> int:
    """Return the extension's number for a type."""
    name = str(dtype).removeprefix("torch.")
    if name not in _native.dtypes and not str(dtype).startswith("torch."):
        name = np.dtype(dtype).name
    if name not in _native.dtypes:
        raise TypeError(f"dtype is {name}; expected one of {', '.join(_native.dtypes)}")
    return _native.dtypes.index(name)


def numpy_dtype(name: str) -> np.dtype[Any]:
    if not hasattr(np, name):
        try:
            importlib.import_module("ml_dtypes")
        except ImportError as error:
            raise ImportError(f"NumPy needs ml_dtypes for {name}: pip install ml_dtypes") from error
    return np.dtype(name)


def refuse(array: Array, name: str) -> NoReturn:
    if is_tensor(array) and array.device.type != "cpu":
        raise ValueError(f"{name} is on device {array.device}; expected the CPU")
    if str(array.dtype).removeprefix("torch.") in _native.dtypes:
        raise TypeError(f"{name} is sparse, nested or without storage; expected a dense tensor")
    raise TypeError(f"{name} has type {array.dtype}; expected one of {', '.join(_native.dtypes)}")


def plain(value: object, name: str) -> Array:
    """Return a tensor or an exact ndarray that holds the values of `value` in its memory."""
    if is_tensor(value):
        return importlib.import_module("pestle._torch_bridge").plain(value, name)
    if np.ma.is_masked(value):
        raise TypeError(f"{name} has masked values; expected a plain array, as from .filled()")
    array = np.asarray(value)
    if array.dtype.isnative and not any(stride % (array.itemsize or 1) for stride in array.strides):
        return array
    return array.astype(array.dtype.newbyteorder("="))


def indices(value: object, name: str) -> Array:
    """Return ids, offsets or lengths of any integer type as int32 or int64."""
    array = plain(value, name)
    kind = str(array.dtype).removeprefix("torch.").rstrip("0123456789")
    if kind not in ("int", "uint") and 0 not in array.shape:
        raise TypeError(f"{name} has type {array.dtype}; expected integers")
    if str(array.dtype).removeprefix("torch.") == "int32":
        return array
    wide = array.long() if is_tensor(array) else array.astype(np.int64, copy=False)
    if kind == "uint" and (wide < 0).any():
        raise ValueError(f"{name} has a value of 2^63 or more; expected it to fit int64")
    return wide


def signal(value: object, needs_complex: bool) -> Array:
    """Return real or complex numbers in the precision that SciPy or PyTorch would transform."""
    array = plain(value, "x")
    if is_tensor(array):
        torch = sys.modules["torch"]
        least = torch.complex64 if needs_complex else torch.float32
        is_byte = array.element_size() == 1
        return array.resolve_conj().to(
            least if is_byte else torch.promote_types(array.dtype, least)
        )
    if array.dtype.kind not in "biufcV" or array.dtype.names:
        raise TypeError(f"x has type {array.dtype}; expected numbers")
    is_complex = array.dtype.kind == "c"
    size = 8 if array.dtype.kind in "biu" else max(array.itemsize // (1 + is_complex), 4)
    if size > 8:
        raise TypeError(f"x has type {array.dtype}; expected at most 64 bits in each number")
    return array.astype(f"c{2 * size}" if is_complex or needs_complex else f"f{size}", copy=False)


def dense(array: Array, _name: str) -> Array:
    if is_tensor(array):
        return array.clone(memory_format=sys.modules["torch"].contiguous_format)
    return array.copy()


def complete_offsets(ids: Array, starts: Array | None) -> Array:
    """Return the offsets of bags with some `starts`, or of the rows of `ids`, on their device."""
    torch = sys.modules["torch"]
    if starts is not None:
        return torch.cat([starts, starts.new_full([1], len(ids))])
    return torch.arange(ids.shape[:-1].numel() + 1, device=ids.device) * ids.shape[-1]


def fetch(value: Array, like: Array, takes_type: bool) -> Array:
    """Return `value` as a tensor on the device of `like`, and perhaps with its precision."""
    dtype = like.dtype.to_real() if takes_type else None
    return sys.modules["torch"].as_tensor(value, dtype=dtype, device=like.device)


def find_cuda() -> None:
    importlib.import_module("pestle.cuda")._add_folders()


def _numpy(value: object, name: str) -> NDArray[Any]:
    if not is_tensor(value):
        return np.asarray(value)
    tensor = plain(value, name).detach()
    return np.asarray(tensor.float() if tensor.is_floating_point() else tensor)


def floats(value: object, name: str) -> NDArray[np.float32]:
    """Return a float32 copy of some parameters."""
    array = _numpy(value, name)
    if array.dtype.kind not in "bfiuV":
        raise TypeError(f"{name} has type {array.dtype}; expected real numbers")
    return array.astype(np.float32)


def integers(value: object, name: str) -> NDArray[np.int32]:
    """Return an int32 copy of some parameters."""
    array = _numpy(value, name)
    if array.dtype.kind not in "fiu" or not np.all((abs(array) <= _INT32_MAX) & (array % 1 == 0)):
        raise ValueError(f"{name} is {array}; expected whole numbers that fit int32")
    return array.astype(np.int32)


def scaling(scale: Any, zero_point: Any) -> tuple[float, int]:
    """Return one scale and one zero point as Python numbers."""
    if type(zero_point) is not int or abs(zero_point) > _INT32_MAX:
        zero_point = integers(zero_point, "zero_point").item()
    return float(scale), zero_point
