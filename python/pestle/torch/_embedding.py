"""The quantized replacements for torch.nn.Embedding and EmbeddingBag."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from pestle import _native
from pestle._arrays import dtype_number
from pestle._native import lookup_tensors
from pestle._rows import FORMATS, RowSpec
from pestle.torch import _operators
from pestle.torch._linear import sample_after
from pestle.torch._weight import QuantizedTable

STATE_NAMES = ("weight_rows", "weight_spec")


class Rows(NamedTuple):
    data: Tensor
    spec: RowSpec


def encode(weight: Tensor, format: str) -> Rows:
    data, spec = _native.make_table(weight, format)
    return Rows(torch.from_numpy(data), RowSpec(*spec))


def stored_spec(state: Mapping[str, Tensor], prefix: str) -> RowSpec:
    numbers = state[prefix + "weight_spec"].tolist() if prefix + "weight_spec" in state else None
    if not isinstance(numbers, list) or len(numbers) != 3 or numbers[0] not in range(len(FORMATS)):
        raise ValueError(f"{prefix}weight_spec is {numbers}; expected a format, a width and a bias")
    return RowSpec(FORMATS[numbers[0]], numbers[1], exponent_bias=numbers[2])


def copy_state(state: Mapping[str, Tensor], prefix: str) -> Rows:
    spec = stored_spec(state, prefix)
    return Rows(torch.from_numpy(_native.copy_table(state[prefix + "weight_rows"], spec)), spec)


class Table(nn.Module):
    """What the two kinds of embedding share."""

    weight_rows: Tensor
    padding_idx: int | None
    error: float | None = None
    """Against the float rows, if `quantize` made this table."""
    _weight: QuantizedTable

    def __init__(
        self, weight: Tensor, *, format: str = "int8", padding_idx: int | None = None
    ) -> None:
        super().__init__()
        if padding_idx is not None and not -len(weight) <= padding_idx < len(weight):
            raise ValueError(f"padding_idx is {padding_idx}; expected one of {len(weight)} rows")
        self.padding_idx = None if padding_idx is None else padding_idx % len(weight)
        self.hold(encode(weight, format), weight.dtype)

    @staticmethod
    def adopt(module: nn.Module, rows: Rows, dtype: torch.dtype) -> None:
        """Give an embedding these rows in place, keeping its hooks and attributes."""
        module._parameters.pop("weight", None)
        if not isinstance(module, Table):
            module.__class__ = EmbeddingBag if isinstance(module, nn.EmbeddingBag) else Embedding
        assert isinstance(module, Table)
        module.hold(rows, dtype)

    def hold(self, rows: Rows, dtype: torch.dtype) -> None:
        self.num_embeddings, self.embedding_dim = len(rows.data), rows.spec.width
        self.format = rows.spec.format
        self._spec, self._dtype, self._dtype_number = rows.spec, dtype, dtype_number(dtype)
        self.register_buffer("weight_rows", rows.data)
        self._weight = QuantizedTable(
            rows.data, (self.num_embeddings, self.embedding_dim), dtype, rows.spec
        )

    @property
    def weight(self) -> QuantizedTable:
        return self._weight

    def _look_up(
        self,
        ids: Tensor,
        offsets: Tensor | None,
        weights: Tensor | None,
        padding: int | None,
        mode: str | None,
        has_last_offset: bool,
    ) -> Tensor:
        y: Tensor | None = None
        if not is_compiling():
            rows = self._buffers["weight_rows"]
            y = lookup_tensors(
                ids,
                offsets,
                weights,
                rows,
                self._spec,
                padding,
                mode,
                has_last_offset,
                self._dtype_number,
                False,
            )
        if y is not None:
            return y
        return _operators.look_up(
            ids,
            offsets,
            weights,
            self.weight_rows,
            self._spec,
            padding,
            mode,
            has_last_offset,
            self._dtype,
        )

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, format={self.format}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Table:
        sample = sample_after(fn, self.weight_rows, self._dtype)
        rows = self.weight_rows.to(sample.device)
        del self._buffers["weight_rows"]
        try:
            super()._apply(fn, recurse)
        finally:
            self.hold(Rows(rows, self._spec), sample.dtype)
        return self

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if not is_compiling():
            numbers = [FORMATS.index(self.format), self.embedding_dim, self._spec.exponent_bias]
            destination[prefix + "weight_spec"] = torch.tensor(numbers)

    def _load_from_state_dict(
        self,
        state: dict[str, Any],
        prefix: str,
        metadata: dict[str, Any],
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        if prefix + "weight_rows" in state:
            try:
                spec, rows = stored_spec(state, prefix), state[prefix + "weight_rows"]
                if (shape := (len(rows), spec.width)) != self.weight.shape:
                    raise ValueError(f"the shape is {shape}; expected {tuple(self.weight.shape)}")
                # Rows of the same form are copied in place below, which keeps tied tables tied.
                if spec != self._spec or rows.shape != self.weight_rows.shape:
                    self.hold(copy_state(state, prefix), self._dtype)
            except (TypeError, ValueError) as error:
                errors.append(f"{prefix}weight_rows: {error}")
                return
        others = {key: value for key, value in state.items() if key != prefix + "weight_spec"}
        super()._load_from_state_dict(others, prefix, metadata, strict, missing, unexpected, errors)
        self.hold(Rows(self.weight_rows, self._spec), self._dtype)

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        del state["_weight"]
        return state | {"_spec": tuple(self._spec)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.hold(Rows(self.weight_rows, RowSpec(*self._spec)), self._dtype)


class Embedding(Table):
    """torch.nn.Embedding for inference, with an encoded copy of the [rows, width] `weight`."""

    def forward(self, input: Tensor) -> Tensor:
        return self._look_up(input, None, None, None, None, True)


class EmbeddingBag(Table):
    """torch.nn.EmbeddingBag for inference, with an encoded copy of the [rows, width] `weight`."""

    def __init__(
        self,
        weight: Tensor,
        *,
        format: str = "int8",
        mode: str = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> None:
        super().__init__(weight, format=format, padding_idx=padding_idx)
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        return self._look_up(
            input,
            offsets,
            per_sample_weights,
            self.padding_idx,
            self.mode,
            self.include_last_offset,
        )

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode}"
