"""Embedding tables that train with a fused optimizer."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pestle import _native
from pestle._embedding import EmbeddingTable, TableGroup
from pestle.torch._steps import (
    Arrays,
    BatchSizes,
    TrainedTables,
    TrainingOptions,
    random_seed,
    state_shapes,
    zeros,
)

_STATE_VERSION = 1


class TableState(nn.Module):
    """The tensors of one table."""

    weight: Tensor
    _EXTRAS = ("first_state", "second_state", "addresses", "utilities")

    def __init__(
        self, shape: tuple[int, int], dtype: torch.dtype, optimizer: str, ids: int, name: str | None
    ) -> None:
        super().__init__()
        rows, width = shape
        if rows < 1 or width < 1 or ids < rows:
            raise ValueError(
                f"a table is {rows} x {width}, for {ids} ids; "
                "expected at least one row and column, and an id for each row"
            )
        self.name = name
        weight = zeros(shape, dtype).uniform_(-math.sqrt(1 / rows), math.sqrt(1 / rows))
        if optimizer == "none":
            self.weight = nn.Parameter(weight)
        else:
            self.register_buffer("weight", weight)
        shapes = state_shapes(optimizer, rows, width)
        for state, size in zip(self._EXTRAS, shapes, strict=False):
            self.register_buffer(state, zeros(size, torch.float32))
        if ids > rows:
            self.register_buffer("addresses", zeros([ids], torch.int64))
            self.register_buffer("utilities", zeros([ids], torch.float32))
            if not weight.is_meta:
                _native.start_pruning(self.arrays())

    def arrays(self) -> Arrays:
        buffers = self._buffers
        weight = buffers.get("weight")
        first, second, addresses, utilities = map(buffers.get, self._EXTRAS)
        weight = self.weight if weight is None else weight
        return Arrays(weight, first, second, addresses, utilities, self.name)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Keep the state in float32 when the model is cast."""
        exact = {name: kept for name, kept in self._buffers.items() if name != "weight"}
        super()._apply(fn, recurse)
        for name, kept in exact.items():
            if kept is not None and getattr(self, name).dtype != kept.dtype:
                setattr(self, name, kept.to(self.weight.device))
        return self


class TableBatchedEmbedding(TrainedTables):
    """Tables with the shapes (rows, width), which their own backward pass updates.

    `optimizer` is "sgd", "adagrad", "rowwise_adagrad", "adam", "partial_rowwise_adam", "lamb",
    "partial_rowwise_lamb" or "lars". With None the tables are parameters with ordinary gradients.
    `features` gives each feature's table. `mode` is "sum", "mean" or "none". A table whose entry in
    `id_counts` exceeds its rows is pruned. docs/training.md has the formulas and the other options.
    """

    def __init__(
        self,
        tables: Iterable[tuple[int, int]],
        optimizer: str | None = "rowwise_adagrad",
        lr: float = 0.01,
        eps: float = 1e-8,
        *,
        features: Sequence[int] | None = None,
        mode: str = "sum",
        dtype: torch.dtype = torch.float32,
        output_dtype: torch.dtype = torch.float32,
        betas: tuple[float, float] = (0.9, 0.999),
        trust: float = 0.001,
        weight_decay: float = 0,
        decay: str = "usual",
        max_gradient: float | None = None,
        max_norm: float | None = None,
        stochastic_rounding: bool = True,
        seed: int | None = None,
        id_counts: Sequence[int] | None = None,
        prune_interval: int = 1001,
        names: Sequence[str] | None = None,
    ) -> None:
        shapes = [(int(rows), int(width)) for rows, width in tables]
        if seed is not None and not 0 <= seed < 2**53:
            raise ValueError(f"seed is {seed}; expected at least 0 and below 2^53")
        for argument, given in (("id_counts", id_counts), ("names", names)):
            if given is not None and len(given) != len(shapes):
                raise ValueError(f"{argument} has {len(given)} values; expected {len(shapes)}")
        optimizer = optimizer or "none"
        if optimizer == "none" and (weight_decay or max_norm or id_counts is not None):
            raise ValueError("there is no optimizer; expected one with decay, max_norm or pruning")
        options = TrainingOptions(
            optimizer,
            float(lr),
            eps,
            *betas,
            trust,
            weight_decay,
            decay,
            max_gradient or 0,
            max_norm or 0,
            stochastic_rounding,
            random_seed() if seed is None else seed,
            prune_interval,
        )
        super().__init__([width for _, width in shapes], features, mode, output_dtype, options)
        self.tables = nn.ModuleList(
            TableState(
                shape,
                dtype,
                optimizer,
                shape[0] if id_counts is None else int(id_counts[number]),
                None if names is None else names[number],
            )
            for number, shape in enumerate(shapes)
        )
        self._check()

    def _arrays(self) -> list[Arrays]:
        states: Any = self.tables
        return [table.arrays() for table in states]

    def forward(
        self,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None = None,
        batch_sizes: BatchSizes | None = None,
    ) -> Tensor:
        """Return [B, sum of the widths] for F * B bags, feature by feature, or each id's row.

        `batch_sizes` gives the bags of each feature, or of each feature and rank. Bags then go by
        feature, rank and sample, and the result is flat, by rank, feature and sample.
        """
        return self._run(indices, offsets, per_sample_weights, batch_sizes)

    @property
    def lr(self) -> float:
        return self.options.lr

    @lr.setter
    def lr(self, value: float) -> None:
        self.options.lr = float(value)

    def weights(self) -> list[Tensor]:
        """Return each table's own tensor."""
        return [table.weights for table in self._arrays()]

    def states(self) -> list[list[Tensor]]:
        """Return each table's own optimizer states."""
        return [[state for state in table[1:3] if state is not None] for table in self._arrays()]

    def to_serving(self, format: str = "int8") -> TableGroup:
        """Return a copy of the tables in a serving format. Its `bag` takes the same input."""
        tables = [
            EmbeddingTable(table.weights.detach(), format, remap=table.addresses, name=table.name)
            for table in self._arrays()
        ]
        return TableGroup(tables[number] for number in self._features)

    def get_extra_state(self) -> Tensor:
        numbers = [_STATE_VERSION, self.options.steps, self.options.seed, self.options.lr]
        return torch.tensor(numbers, dtype=torch.float64, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        version, *numbers = state.tolist()
        if version != _STATE_VERSION:
            raise ValueError(
                f"the training state has format {version:g}; expected {_STATE_VERSION}. "
                "Upgrade Pestle."
            )
        steps, seed, self.lr = numbers
        self.options.steps, self.options.seed = int(steps), int(seed)

    def extra_repr(self) -> str:
        shapes = [tuple(weights.shape) for weights in self.weights()]
        return f"{shapes}, optimizer={self.options.optimizer!r}, lr={self.lr}, mode={self.mode!r}"
