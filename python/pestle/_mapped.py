"""Safetensors files of integer arrays that are used in place, by memory map.

The safetensors package cannot do this: it copies each array, and aligns none to a cache line.
"""

import json
import math
import mmap
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from pestle._atomic import replacing

_DTYPES: dict[str, np.dtype[Any]] = {
    "U8": np.dtype("u1"),
    "I32": np.dtype("<i4"),
    "I64": np.dtype("<i8"),
}
_ALIGNMENT = 64
_MOST_HEADER_BYTES = 100_000_000
_CHUNK_BYTES = 1 << 24


def write(
    path: str | os.PathLike[str], arrays: Mapping[str, NDArray[Any]], metadata: dict[str, str]
) -> None:
    """Write each array at a multiple of 64 bytes. A failure leaves an older file whole."""
    # The format allows no gaps, so the padding is arrays too.
    stored: dict[str, NDArray[Any]] = {}
    for name, array in arrays.items():
        stored[name] = array
        if gap := -array.nbytes % _ALIGNMENT:
            stored[f"{name}.padding"] = np.zeros(gap, np.uint8)

    codes = {dtype: code for code, dtype in _DTYPES.items()}
    entries: dict[str, object] = {"__metadata__": metadata}
    end = 0
    for name, array in stored.items():
        start, end = end, end + array.nbytes
        entries[name] = {
            "dtype": codes[array.dtype],
            "shape": array.shape,
            "data_offsets": [start, end],
        }
    header = json.dumps(entries).encode()
    header += b" " * (-(8 + len(header)) % _ALIGNMENT)

    with replacing(path) as draft, draft.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for array in stored.values():
            step = max(_CHUNK_BYTES * len(array) // max(array.nbytes, 1), 1)
            for first in range(0, len(array), step):
                file.write(np.ascontiguousarray(array[first : first + step]).data)


def _map(file: BinaryIO, is_random: bool) -> mmap.mmap:
    """Map a file so that writes stay in this process."""
    if sys.platform == "win32":
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    else:
        # Without MAP_NORESERVE, Linux refuses a private map that is larger than its memory.
        no_reserve = 0x4000 if sys.platform == "linux" else 0
        memory = mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE | no_reserve)
        if is_random:
            memory.madvise(mmap.MADV_RANDOM)
        return memory


def _view(data: NDArray[np.uint8], name: str, entry: dict[str, Any]) -> NDArray[Any]:
    (start, end), shape, dtype = entry["data_offsets"], entry["shape"], _DTYPES[entry["dtype"]]
    if end > data.size:
        raise EOFError(f"{name} ends {end - data.size} bytes after the file does")
    if min([start, *shape]) < 0 or end - start != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"{name} has shape {shape} in bytes {start} to {end}")
    return data[start:end].view(dtype).reshape(shape)


def read(
    path: str | os.PathLike[str], kind: str, version: str, *, is_random: bool
) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    """Return the arrays and metadata of a file whose metadata has `version` under the key `kind`.

    `is_random` says that the arrays will not be read in order.
    """
    with Path(path).open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        header_bytes = int.from_bytes(file.read(8), "little")
        if file.read(1) != b"{" or header_bytes > _MOST_HEADER_BYTES:
            cause = "is too short for" if size <= 8 else "does not start like"
            raise ValueError(f"{path} {cause} a safetensors file")
        if size < 8 + header_bytes:
            raise ValueError(f"{path} is truncated: it ends within its header")
        memory = _map(file, is_random)
    try:
        entries = json.loads(memory[8 : 8 + header_bytes])
        metadata = entries.pop("__metadata__", None) or {}
        if (found := metadata.get(kind)) == version:
            data = np.frombuffer(memory, np.uint8)[8 + header_bytes :]
            return {name: _view(data, name, entry) for name, entry in entries.items()}, metadata
    except EOFError as error:
        raise ValueError(f"{path} is truncated: {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} has a damaged header: {error!r}") from None
    if found is None:
        raise ValueError(
            f"{path} is a safetensors file without {kind} in its metadata; "
            "expected one that Pestle saved"
        )
    raise ValueError(f"{path} has {kind} format {found}; expected {version}. Upgrade Pestle.")
