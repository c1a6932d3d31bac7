"""Between packed weights and the plain arrays that they are stored as.

The manual's page on PyTorch defines the parts, which are those of a model file.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pestle import _native
from pestle._arrays import Array, floats, integers, is_tensor

_PARAMETERS = ("scales", "zero_points", "input_scales", "shares", "common")
_GROUP_PARAMETERS = ("group_scales", "group_zero_points")
PARTS = ("values", *_PARAMETERS, *_GROUP_PARAMETERS, "form")
_SHARED_BY_OUTPUTS = ("input_scales", "common", "form")

_BITS = {"int7": 7, "int4": 4, "int8_groups": 8}


def join_nibbles(codes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Put each two codes along the last axis into a byte, the first in the low half."""
    joined = codes[..., ::2].copy()
    joined[..., : codes.shape[-1] // 2] |= codes[..., 1::2] << 4
    return joined


def split_nibbles(joined: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.stack([joined & 15, joined >> 4], -1).reshape(
        *joined.shape[:-1], 2 * joined.shape[-1]
    )


def to_parts(packed: Array) -> dict[str, Array]:
    """Return arrays of the kind that `packed` is."""
    parts = _native.unpack(packed)
    format, _, inputs = _native.describe(packed)
    added: dict[str, NDArray[Any]] = {}
    if format in _BITS:
        added["form"] = np.array([_BITS[format], _native.group_size(packed), inputs], np.int32)
    if format == "int4":
        added["values"] = join_nibbles(np.asarray(parts["values"]))
    if is_tensor(packed):
        import torch

        return parts | {name: torch.from_numpy(array) for name, array in added.items()}
    return parts | added


def from_parts(parts: Mapping[str, Array], format: str | None = None) -> NDArray[np.uint8]:
    """Undo `to_parts`. Unless `format` is given, the parts tell it."""
    values, group_size = parts["values"], 0
    if "form" in parts:
        form = integers(parts["form"], "form").tolist()
        formats = {bits: name for name, bits in _BITS.items()}
        if np.shape(form) != (3,) or form[0] not in formats:
            raise ValueError(f"form is {form}; expected 4, 7 or 8 bits, a group size and inputs")
        format, group_size = formats[form[0]], form[1]
        if format == "int4":
            values = split_nibbles(np.asarray(values))[..., : form[2]]
    format = format or str(values.dtype).removeprefix("torch.")
    if not format.startswith("int"):
        return _native.pack(values, format, 0, False)
    if "scales" not in parts:
        raise ValueError("the scales are missing")
    parameters = [
        (integers if name == "zero_points" else floats)(parts[name], name)
        if name in parts
        else None
        for name in _PARAMETERS
    ]
    return _native.pack_codes(
        values, format, *parameters, *map(parts.get, _GROUP_PARAMETERS), group_size
    )


def split_outputs(packed: Array, sizes: Iterable[int]) -> list[NDArray[np.uint8]]:
    """Return packed weights for consecutive runs of the outputs, all with the same balance."""
    parts, pieces, first = to_parts(packed), [], 0
    for size in sizes:
        rows = slice(first, first := first + size)
        pieces.append(
            from_parts(
                {
                    name: part if name in _SHARED_BY_OUTPUTS else part[rows]
                    for name, part in parts.items()
                }
            )
        )
    return pieces
