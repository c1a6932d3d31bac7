"""fbgemm_gpu's inference module."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pestle import _native
from pestle._arrays import dtype_number
from pestle._rows import RowSpec
from pestle.fbgemm import _bounds
from pestle.fbgemm._types import (
    BoundsCheckMode,
    PoolingMode,
    SparseType,
    choose_device,
    float_dtype,
    refuse_unknown,
)
from pestle.torch._steps import zeros

_FORMATS = {
    SparseType.FP32: "float32",
    SparseType.FP16: "float16",
    SparseType.BF16: "bfloat16",
    SparseType.FP8: "float8",
    SparseType.INT8: "int8",
    SparseType.INT4: "int4",
    SparseType.INT2: "int2",
}
_SCALING_BYTES = 4
_HINTS = frozenset(
    """cache_algorithm cache_assoc cache_load_factor cache_reserved_memory cache_sets
    cacheline_alignment enforce_hbm feature_names_per_table gather_uvm_cache_stats indices_dtype
    pruning_hash_load_factor record_cache_metrics use_array_for_index_remapping
    uvm_host_mapped""".split()  # noqa: SIM905
)
_OFF = {"reverse_qparam": False, "scale_bias_size_in_bytes": _SCALING_BYTES}


def _is_scaled(kind: SparseType) -> bool:
    return kind.value.startswith("int")


def rounded_row_size_in_bytes(
    dim: int,
    weight_ty: SparseType,
    row_alignment: int,
    scale_bias_size_in_bytes: int = _SCALING_BYTES,
) -> int:
    size = -(-dim * weight_ty.bit_rate() // 8) + scale_bias_size_in_bytes * _is_scaled(weight_ty)
    return size + -size % row_alignment


class IntNBitTableBatchedEmbeddingBagsCodegen(nn.Module):
    weights_host: Tensor

    def __init__(
        self,
        embedding_specs: Sequence[tuple[str, int, int, SparseType, int]],
        feature_table_map: Sequence[int] | None = None,
        index_remapping: Sequence[Tensor | None] | None = None,
        pooling_mode: int = PoolingMode.SUM,
        device: Any = None,
        bounds_check_mode: int = BoundsCheckMode.WARNING,
        weight_lists: Sequence[tuple[Tensor, Tensor | None]] | None = None,
        *,
        output_dtype: SparseType = SparseType.FP16,
        row_alignment: int | None = None,
        fp8_exponent_bits: int | None = None,
        fp8_exponent_bias: int | None = None,
        **others: Any,
    ) -> None:
        super().__init__()
        refuse_unknown(others, _HINTS, _OFF)
        if unknown := {spec[3] for spec in embedding_specs} - set(_FORMATS):
            raise NotImplementedError(f"Pestle has no tables of type {unknown.pop()}")
        self.embedding_specs = embedding_specs
        self.feature_table_map = list(feature_table_map or range(len(embedding_specs)))
        self.pooling_mode = pooling_mode
        self.current_device = choose_device(device, (spec[4] for spec in embedding_specs))
        self.bounds_check_mode = bounds_check_mode
        self.row_alignment = row_alignment or 1
        self._dtype = float_dtype("output_dtype", output_dtype)
        self._exponent = (
            fp8_exponent_bits or 4,
            7 if fp8_exponent_bias is None else fp8_exponent_bias,
        )
        self._remaps = [
            None if remap is None or len(remap) == 0 else remap.clone()
            for remap in index_remapping or [None] * len(embedding_specs)
        ]
        counts = [
            spec[1] if remap is None else len(remap)
            for spec, remap in zip(embedding_specs, self._remaps, strict=True)
        ]
        self._id_ranges = [range(-1, counts[table]) for table in self.feature_table_map]
        self._shapes = [
            (rows, rounded_row_size_in_bytes(width, kind, self.row_alignment))
            for _, rows, width, kind, _ in embedding_specs
        ]
        self._sizes = [rows * size + -(rows * size) % 128 for rows, size in self._shapes]
        # As in FBGEMM, a state_dict has the rows only through their owner's views of them.
        memory = zeros([sum(self._sizes)], torch.uint8, self.current_device)
        self.register_buffer("weights_host", memory, persistent=False)
        self._tables: tuple[int, _native.Tables] | None = None
        if weight_lists is not None:
            self.assign_embedding_weights(weight_lists)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_tables": None}

    def initialize_weights(self) -> None:
        """They exist from the start."""

    def _rows(self) -> list[Tensor]:
        parts = zip(self.weights_host.split(self._sizes), self._shapes, strict=True)
        return [part[: rows * size].view(rows, size) for part, (rows, size) in parts]

    def split_embedding_weights_with_scale_bias(
        self, split_scale_bias_mode: int = 1
    ) -> list[tuple[Tensor, Tensor | None, Tensor | None]]:
        """Return whole rows (mode 0), codes and scaling bytes (1), or codes, scales and biases."""
        views: list[tuple[Tensor, Tensor | None, Tensor | None]] = []
        for padded, (_, _, width, kind, _) in zip(self._rows(), self.embedding_specs, strict=True):
            rows = padded[:, : rounded_row_size_in_bytes(width, kind, 1)]
            if split_scale_bias_mode == 0:
                views.append((padded, None, None))
            elif not _is_scaled(kind):
                views.append((rows, None, None))
            elif split_scale_bias_mode == 1:
                views.append((rows[:, 4:], rows[:, :4], None))
            else:
                scales, biases = (part.view(torch.float16) for part in rows[:, :4].split(2, 1))
                views.append((rows[:, 4:], scales, biases))
        return views

    def split_embedding_weights(
        self, split_scale_shifts: bool = True
    ) -> list[tuple[Tensor, Tensor | None]]:
        views = self.split_embedding_weights_with_scale_bias(int(split_scale_shifts))
        return [view[:2] for view in views]

    def assign_embedding_weights(
        self, q_weight_list: Sequence[tuple[Tensor, Tensor | None]]
    ) -> None:
        for own, given in zip(self.split_embedding_weights(), q_weight_list, strict=True):
            for target, source in zip(own, given, strict=True):
                if (target is None) != (source is None):
                    raise ValueError("expected scales and biases for integer tables, and no others")
                if target is not None and source is not None:
                    target.copy_(source)

    def _native_tables(self) -> _native.Tables:
        address = self.weights_host.data_ptr()
        if self._tables is None or self._tables[0] != address:
            entries = [
                (
                    rows,
                    RowSpec(_FORMATS[kind], width, "table_batched", *self._exponent),
                    remap if remap is None else remap.to(rows.device),
                    None,
                    name or None,
                )
                for rows, remap, (name, _, width, kind, _) in zip(
                    self._rows(), self._remaps, self.embedding_specs, strict=True
                )
            ]
            self._tables = address, _native.Tables([entries[n] for n in self.feature_table_map])
        return self._tables[1]

    def _forward_impl(
        self, indices: Tensor, offsets: Tensor, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        mode = ("sum", "mean", None)[self.pooling_mode]
        weights = per_sample_weights if mode else None
        tables, dtype = self._native_tables(), dtype_number(self._dtype)
        return _bounds.look_up(
            lambda ids, at: tables.lookup(ids, at, mode, weights, False, True, dtype),
            indices,
            offsets,
            self.bounds_check_mode,
            self._id_ranges,
        )

    forward = _forward_impl
