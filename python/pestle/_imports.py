"""Other libraries' grouped weights, as codes, scales and zero points."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pestle._arrays import Array, floats, integers
from pestle._packed import split_nibbles


class Groups(NamedTuple):
    codes: NDArray[np.uint8]
    scales: NDArray[Any]
    zero_points: NDArray[Any] | None
    bits: int
    size: int


def as_bytes(values: Array, name: str) -> NDArray[np.uint8]:
    if str(getattr(values, "dtype", "")).endswith("uint8"):
        return np.asarray(values)
    array = integers(values, name)
    if array.size and not 0 <= array.min() <= array.max() <= 255:
        raise ValueError(
            f"{name} has values from {array.min()} to {array.max()}; expected 0 to 255"
        )
    return array.astype(np.uint8)


def of_matmul_nbits(
    b: Array, scales: Array, zero_points: Array | None, inputs: int, bits: int
) -> Groups:
    blobs = as_bytes(b, "B")
    if blobs.ndim != 3 or bits not in (4, 8):
        raise ValueError(
            f"B has shape {blobs.shape} and {bits} bits; expected [N, blocks, bytes], and 4 or 8"
        )
    outputs, groups, size = *blobs.shape[:2], blobs.shape[2] * 8 // bits
    if not (groups - 1) * size < inputs <= groups * size:
        raise ValueError(
            f"K is {inputs}; expected it to end in the last of {groups} blocks of {size}"
        )
    codes = (split_nibbles(blobs) if bits == 4 else blobs).reshape(outputs, -1)[:, :inputs]
    origins = None
    if zero_points is not None:
        origins = as_bytes(zero_points, "zero_points").reshape(outputs, -1)
        if bits == 4 and str(getattr(zero_points, "dtype", "")).endswith("uint8"):
            origins = split_nibbles(origins)[:, :groups]
    return Groups(codes, floats(scales, "scales").reshape(outputs, -1), origins, bits, size)


def of_gguf(tensor: Any) -> Groups:
    kind = tensor.tensor_type.name
    if kind not in ("Q4_0", "Q8_0") or tensor.data.ndim != 2:
        raise ValueError(
            f"{tensor.name} is {kind} with {tensor.data.ndim} axes; expected Q4_0 or Q8_0 with 2"
        )
    # A block of 32 weights is a float16 scale and then the codes.
    blocks = np.asarray(tensor.data).reshape(len(tensor.data), -1, 18 if kind == "Q4_0" else 34)
    scales, codes = blocks[..., :2].copy().view(np.float16)[..., 0], blocks[..., 2:]
    codes = np.concatenate([codes & 15, codes >> 4], -1) if kind == "Q4_0" else codes ^ 128
    return Groups(codes.reshape(len(blocks), -1), scales, None, int(kind[1]), 32)
