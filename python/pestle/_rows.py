"""Rows of floats as bytes, in FBGEMM's formats."""

import functools
from typing import NamedTuple

import numpy as np

from pestle import _native
from pestle._arrays import Array, DType, dtype_number

_BITS = {
    "float32": 32,
    "float16": 16,
    "bfloat16": 16,
    "float8": 8,
    "int8": 8,
    "int4": 4,
    "int2": 2,
}
FORMATS = tuple(_BITS)


class RowSpec(NamedTuple):
    format: str
    width: int
    layout: str = "fused"
    exponent_bits: int = 4
    exponent_bias: int = 7


def _format_of(bits: int | str) -> str:
    format = bits if isinstance(bits, str) else f"int{bits}"
    if format not in _BITS:
        raise ValueError(f"bits is {bits!r}; expected 8, 4, 2 or one of {', '.join(FORMATS)}")
    return format


def last_axis(array: Array, name: str) -> int:
    shape = array.shape if hasattr(array, "shape") else np.shape(array)
    if not shape:
        raise ValueError(f"{name} is a scalar; expected rows along its last axis")
    return int(shape[-1])


@functools.lru_cache
def spec_of_bytes(
    columns: int, bits: int | str, width: int | None, layout: str, exponent: tuple[int, int]
) -> RowSpec:
    """Return the spec of rows that take `columns` bytes: all of them, unless `width` is given."""
    format = _format_of(bits)
    if width is None:
        extra = _native.row_bytes(RowSpec(format, 8, layout, *exponent)) - _BITS[format]
        width, rest = divmod((columns - extra) * 8, _BITS[format])
        if width < 1 or rest:
            raise ValueError(f"data has rows of {columns} bytes; expected whole {format} rows")
    return RowSpec(format, width, layout, *exponent)


def quantize_rowwise(
    table: Array,
    bits: int | str,
    *,
    layout: str = "fused",
    alignment: int = 1,
    exponent_bits: int = 4,
    exponent_bias: int = 7,
) -> Array:
    """Return the rows along the last axis of `table` as the uint8 bytes that FBGEMM gives them.

    `bits` is 8, 4 or 2, or the name of a table format. `layout` is "fused", "fused_half",
    "fused_cuda" or "table_batched". Zeros pad each row to a multiple of `alignment` bytes. The
    exponent's bits and bias are for "float8".
    """
    if alignment < 1:
        raise ValueError(f"alignment is {alignment}; expected at least 1")
    spec = (_format_of(bits), last_axis(table, "table"), layout, exponent_bits, exponent_bias)
    return _native.encode_rows(table, spec, alignment)


def dequantize_rowwise(
    data: Array,
    bits: int | str,
    *,
    width: int | None = None,
    layout: str = "fused",
    dtype: DType = "float32",
    exponent_bits: int = 4,
    exponent_bias: int = 7,
) -> Array:
    """Return the values of rows from `quantize_rowwise`.

    `width` is needed if the rows are padded, or if their last byte of codes is not full.
    """
    exponent = (exponent_bits, exponent_bias)
    spec = spec_of_bytes(last_axis(data, "data"), bits, width, layout, exponent)
    return _native.decode_rows(data, spec, dtype_number(dtype))


def quantize_mx4(x: Array, *, rounding: str = "even") -> Array:
    """Return 17 bytes for each 32 values along the last axis, with zeros to fill the last group.

    `rounding` is for each group's exponent: "even", "nearest", "floor" or "ceil".
    """
    return _native.encode_mx4(x, rounding)


def dequantize_mx4(data: Array, *, width: int | None = None, dtype: DType = "float32") -> Array:
    """Return the first `width` values of each row from `quantize_mx4`, or all of them."""
    if width is None:
        width = last_axis(data, "data") // 17 * 32
    return _native.decode_mx4(data, width, dtype_number(dtype))
