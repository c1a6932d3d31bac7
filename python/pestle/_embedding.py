"""Embedding tables for serving."""

from __future__ import annotations

import importlib
import json
import operator
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pestle import _arrays, _mapped, _native
from pestle._arrays import Array, DType, dtype_number
from pestle._rows import RowSpec, last_axis, spec_of_bytes

_KIND = "pestle.tables"
_VERSION = "1"


class _Lookups:
    _native: _native.Tables

    def bag(
        self,
        indices: Array,
        offsets: Array | None = None,
        *,
        mode: str = "sum",
        weights: Array | None = None,
        positional: bool = False,
        allow_pruned: bool = False,
        dtype: DType = "float32",
    ) -> Array:
        """Return the "sum", "mean" or "max" of the rows in each bag, as [bags, width].

        `offsets` has bags + 1 entries. Without it, each row of `indices` is a bag. `weights` has a
        value for each id, or if `positional` for each position in a bag. `allow_pruned` takes the
        id -1 for a pruned one. The result is a tensor if `indices` is.
        """
        return self._native.lookup(
            indices, offsets, mode, weights, positional, allow_pruned, dtype_number(dtype)
        )

    def lookup(
        self,
        indices: Array,
        offsets: Array | None = None,
        *,
        allow_pruned: bool = False,
        dtype: DType = "float32",
    ) -> Array:
        """Return the row of each id, along a new last axis. A group needs `bag`'s `offsets`."""
        return self._native.lookup(
            indices, offsets, None, None, False, allow_pruned, dtype_number(dtype)
        )


class EmbeddingTable(_Lookups):
    """The rows of the float matrix `weights`, encoded.

    `format` is "int8", "int4", "int2", "float8", "bfloat16", "float16" or "float32". `remap` gives
    the row of each id, or -1 for a pruned id. Bags leave out `padding_id`, and its row reads as
    zeros. `name` is for messages. Any number of threads may look up at once.
    """

    def __init__(
        self,
        weights: Array,
        format: str = "int8",
        *,
        remap: Array | None = None,
        padding_id: int | None = None,
        name: str | None = None,
    ) -> None:
        data, spec = _encode(weights, format)
        self.__setstate__((data, spec, _own_remap(remap), padding_id, name))

    @classmethod
    def from_rowwise(
        cls,
        data: Array,
        bits: int | str,
        *,
        width: int | None = None,
        layout: str = "fused",
        exponent_bits: int = 4,
        exponent_bias: int = 7,
        remap: Array | None = None,
        padding_id: int | None = None,
        name: str | None = None,
    ) -> EmbeddingTable:
        """Return a table with a copy of exactly these rows. See `pestle.dequantize_rowwise`."""
        spec = spec_of_bytes(
            last_axis(data, "data"), bits, width, layout, (exponent_bits, exponent_bias)
        )
        if _arrays.is_on_gpu(data):
            rows = _arrays.dense(data, "data")
        else:
            rows = _native.copy_table(data, spec)
        return cls._of(rows, spec, _own_remap(remap), padding_id, name)

    @classmethod
    def _of(cls, *state: Any) -> EmbeddingTable:
        table = cls.__new__(cls)
        table.__setstate__(state)
        return table

    def __getstate__(self) -> tuple[Any, ...]:
        return self._data, tuple(self._spec), self._remap, self._padding_id, self._name

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        data, spec, remap, padding_id, name = state
        if remap is not None and _arrays.is_tensor(data):
            remap = _arrays.fetch(remap, data, False)
        self._data: Array = data
        self._spec = RowSpec(*spec)
        self._remap: Array | None = remap
        self._padding_id = None if padding_id is None else operator.index(padding_id)
        self._name: str | None = name
        self._native = _native.Tables([self.__getstate__()])

    def to(self, device: Any) -> EmbeddingTable:
        """Return the table on the CPU or a CUDA device, whose lookups take ids that are there."""
        data, spec, remap, *rest = self.__getstate__()
        if str(device) != "cpu":
            torch = importlib.import_module("torch")
            rows = (
                data if _arrays.is_tensor(data) else torch.from_numpy(np.require(data, None, "W"))
            )
            return self._of(rows.to(device), spec, remap, *rest)
        if not _arrays.is_tensor(data):
            return self
        return self._of(_native.copy_table(data.cpu(), spec), spec, _own_remap(remap), *rest)

    def update(self, indices: Array, values: Array) -> None:
        """Replace the row of each id, or raise and change none. No lookup may run meanwhile."""
        if isinstance(self._data, np.ndarray) and not self._data.flags.writeable:
            raise ValueError("the table is in read-only memory; expected a copy to update")
        self._native.update(indices, values)

    def dequantize(self, dtype: DType = "float32") -> Array:
        """Return all the rows as the table holds them, as a tensor if it is on a GPU."""
        return _native.decode_rows(self._data, self._spec, dtype_number(dtype))

    def to_rowwise(self) -> NDArray[np.uint8]:
        """Return a copy of the encoded rows, in the table's `layout`."""
        return np.array(self.to("cpu")._data[:, : _native.row_bytes(self._spec)])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file. A failure leaves an older file whole."""
        TableGroup([self]).save(path)

    @staticmethod
    def load(path: str | os.PathLike[str], *, mmap: bool = True) -> EmbeddingTable:
        """Open a file of `save`. See `TableGroup.load`."""
        group = TableGroup.load(path, mmap=mmap)
        if len(group) != 1:
            raise ValueError(
                f"{path} has {len(group)} features; expected one. Use TableGroup.load."
            )
        return group[0]

    @property
    def rows(self) -> int:
        return len(self._data)

    @property
    def width(self) -> int:
        return self._spec.width

    @property
    def format(self) -> str:
        return self._spec.format

    @property
    def layout(self) -> str:
        return self._spec.layout

    @property
    def exponent(self) -> tuple[int, int]:
        """The exponent bits and bias of float8 rows."""
        return self._spec.exponent_bits, self._spec.exponent_bias

    @property
    def name(self) -> str | None:
        return self._name

    @property
    def nbytes(self) -> int:
        return int(self._data.nbytes + (0 if self._remap is None else self._remap.nbytes))

    def __repr__(self) -> str:
        return (
            f"pestle.EmbeddingTable(rows={self.rows}, width={self.width}, "
            f"format={self.format!r}, name={self.name!r})"
        )


def _encode(weights: Array, format: str) -> tuple[Array, Any]:
    """Return the bytes and the spec."""
    if not _arrays.is_on_gpu(weights):
        return _native.make_table(weights, format)
    if weights.dim() != 2:
        raise ValueError(f"weights has shape {tuple(weights.shape)}; expected [rows, columns]")
    # The spec depends only on the width and the range.
    sample = (
        sys.modules["torch"].stack([weights.amin(0), weights.amax(0)]) if len(weights) else weights
    )
    spec = _native.make_table(sample.cpu(), format)[1]
    return _native.encode_rows(weights, spec, 1), spec


def _own_remap(remap: Array | None) -> NDArray[Any] | None:
    if remap is None:
        return None
    given = _arrays.indices(remap, "remap")
    array = np.asarray(given.cpu() if _arrays.is_tensor(given) else given).copy()
    if array.size == 0:
        raise ValueError("remap is empty; expected a row for each id, or None")
    return array


class TableGroup(_Lookups):
    """The table of each feature, for looking up all features in one call. A table may be repeated.

    With F features and B samples there are F * B bags, feature by feature. `bag` gives each
    sample's results side by side, as [B, sum of the widths].
    """

    def __init__(self, tables: Iterable[EmbeddingTable]) -> None:
        self._tables = tuple(tables)
        for table in self._tables:
            if not isinstance(table, EmbeddingTable):
                raise TypeError(f"tables has a {type(table).__name__}; expected EmbeddingTables")
        self._native = _native.Tables([table.__getstate__() for table in self._tables])

    def __reduce__(self) -> tuple[Any, ...]:
        return TableGroup, (self._tables,)

    def __len__(self) -> int:
        return len(self._tables)

    def __iter__(self) -> Iterator[EmbeddingTable]:
        return iter(self._tables)

    def __getitem__(self, key: int | str) -> EmbeddingTable:
        """Return a feature's table, or the table with a name."""
        if isinstance(key, str):
            return {table.name: table for table in reversed(self._tables)}[key]
        return self._tables[key]

    def __repr__(self) -> str:
        return f"pestle.TableGroup({list(self._tables)})"

    def to(self, device: Any) -> TableGroup:
        """Return the tables on the CPU or a CUDA device."""
        moved = {table: table.to(device) for table in set(self._tables)}
        return TableGroup(moved[table] for table in self._tables)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file. A failure leaves an older file whole."""
        tables = self.to("cpu")._tables
        numbers = {table: number for number, table in enumerate(dict.fromkeys(tables))}
        arrays = {f"{number}.rows": table._data for table, number in numbers.items()}
        arrays |= {
            f"{n}.remap": table._remap for table, n in numbers.items() if table._remap is not None
        }
        specs = [
            {**table._spec._asdict(), "padding_id": table._padding_id, "name": table.name}
            for table in numbers
        ]
        metadata = {
            _KIND: _VERSION,
            "pestle.specs": json.dumps(specs),
            "pestle.features": json.dumps([numbers[table] for table in tables]),
        }
        _mapped.write(path, arrays, metadata)

    @staticmethod
    def load(path: str | os.PathLike[str], *, mmap: bool = True) -> TableGroup:
        """Open a file of `save`.

        By default the file is mapped: nothing is read until it is looked up, and processes share
        the rows. Updates never reach the file. Otherwise the rows are copied to huge pages, where
        lookups are faster.
        """
        arrays, metadata = _mapped.read(path, _KIND, _VERSION, is_random=mmap)
        try:
            tables = {}
            for number, fields in enumerate(json.loads(metadata["pestle.specs"])):
                spec = RowSpec(*(fields[field] for field in RowSpec._fields))
                data, remap = arrays[f"{number}.rows"], arrays.get(f"{number}.remap")
                if not mmap:
                    data, remap = _native.copy_table(data, spec), _own_remap(remap)
                tables[number] = EmbeddingTable._of(
                    data, spec, remap, fields["padding_id"], fields["name"]
                )
            return TableGroup(tables[number] for number in json.loads(metadata["pestle.features"]))
        except (ValueError, TypeError, LookupError, RecursionError) as error:
            raise ValueError(f"{path} has a damaged description of its tables: {error!r}") from None


# Pickles name a class by its module, so that has to be the public one.
EmbeddingTable.__module__ = TableGroup.__module__ = "pestle"
