"""What every module with trained tables shares: a lookup whose backward pass takes a step."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pestle import _native, _torch_bridge
from pestle._arrays import dtype_number, indices

BatchSizes = Tensor | Sequence[Sequence[int]]


class Arrays(NamedTuple):
    """One table, as the extension takes it."""

    weights: Tensor
    first_state: Tensor | None = None
    second_state: Tensor | None = None
    addresses: Tensor | None = None
    utilities: Tensor | None = None
    name: str | None = None


@dataclasses.dataclass
class TrainingOptions:
    """The fields of pestle::TrainingOptions, in its order."""

    optimizer: str
    lr: float = 0.01
    eps: float = 1e-8
    beta1: float = 0.9
    beta2: float = 0.999
    trust: float = 0.001
    weight_decay: float = 0
    decay: str = "usual"
    max_gradient: float = 0
    max_norm: float = 0
    stochastic_rounding: bool = True
    seed: int = 0
    prune_interval: int = 1001
    steps: int = 0


def zeros(shape: Sequence[int], dtype: torch.dtype, device: Any = None) -> Tensor:
    """Return zeros, which the CPU has on huge pages, where random rows come from memory sooner."""
    like = torch.empty(0, dtype=dtype, device=device)
    return like.new_empty(shape) if like.is_meta else _native.make_like(like, shape).zero_()


def state_shapes(optimizer: str, rows: int, width: int) -> list[tuple[int, ...]]:
    """Return the shape of each of an optimizer's states."""
    columns = (_native.state_width(optimizer, state, 2) for state in range(2))
    return [(rows, width)[:axes] for axes in columns if axes and optimizer != "none"]


def random_seed() -> int:
    """Return a seed that `torch.manual_seed` decides."""
    return int(torch.randint(2**53, (), device="cpu"))


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        module: "TrainedTables",
        tables: list[Arrays],
        ids: Tensor,
        offsets: Tensor,
        sizes: Tensor | None,
        sample_weights: Tensor | None,
        *parameters: Tensor,
    ) -> Tensor:
        ctx.module = module
        ctx.save_for_backward(ids, offsets, sizes, sample_weights, *parameters)
        return module._look_up(tables, ids, offsets, sizes, sample_weights)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        module: TrainedTables = ctx.module
        ids, offsets, sizes, sample_weights, *parameters = ctx.saved_tensors
        options = module.options
        tables = module._arrays()
        gradients: list[Tensor | None] = [None]
        if options.optimizer == "none":
            gradients = [
                zeros(weights.shape, torch.float32, weights.device) for weights in parameters
            ]
            tables = [
                Arrays(weights, sums, name=table.name)
                for weights, sums, table in zip(parameters, gradients, tables, strict=True)
            ]
        weights_gradient = _native.train_backward(
            tables,
            module._features,
            (ids, offsets, module.mode, sample_weights, sizes),
            gradient,
            tuple(vars(options).values()),
            ctx.needs_input_grad[5],
        )
        options.steps += 1
        if options.optimizer != "none":
            torch.autograd.graph.increment_version([table.weights for table in tables])
        return None, None, None, None, None, weights_gradient, *gradients


class TrainedTables(nn.Module):
    """A subclass holds the arrays, and calls `_check` once it has them."""

    def __init__(
        self,
        widths: Sequence[int],
        features: Sequence[int] | None,
        mode: str,
        output_dtype: torch.dtype,
        options: TrainingOptions,
    ) -> None:
        super().__init__()
        self._features = list(range(len(widths)) if features is None else features)
        if not self._features or not all(0 <= table < len(widths) for table in self._features):
            raise ValueError(
                f"the features have the tables {self._features}; "
                f"expected at least one, each from 0 to {len(widths) - 1}"
            )
        if mode not in ("sum", "mean", "none"):
            raise ValueError(f"mode is {mode!r}; expected sum, mean or none")
        self._widths = [widths[table] for table in self._features]
        self.mode = mode
        self.output_dtype = output_dtype
        self.options = options
        # Autograd calls a backward pass only for the sake of some input.
        self._anchor = torch.empty(0, device="cpu", requires_grad=True)

    def _arrays(self) -> list[Arrays]:
        raise NotImplementedError

    def _check(self) -> None:
        """Refuse bad options now, through a step with no ids."""
        tables = self._arrays()
        if tables[0].weights.is_meta or self.options.optimizer == "none":
            return
        offsets = torch.zeros(1, dtype=torch.int64, device=tables[0].weights.device)
        batch = (offsets[:0], offsets, self.mode, None, None)
        gradient = self._look_up(tables, offsets[:0], offsets, None, None)
        options = tuple(vars(self.options).values())
        _native.train_backward(tables, self._features, batch, gradient, options, False)

    def _look_up(
        self,
        tables: list[Arrays],
        ids: Tensor,
        offsets: Tensor,
        sizes: Tensor | None,
        sample_weights: Tensor | None,
    ) -> Tensor:
        if self.mode == "none":
            shape = [ids.numel(), self._widths[0]]
        elif sizes is None:
            shape = [max(offsets.numel() - 1, 0) // len(self._widths), sum(self._widths)]
        else:
            # The extension refuses sizes that are wrong, so they need only be harmless here.
            bags = sizes.clamp(0, offsets.numel()).sum(1).tolist()
            shape = [sum(n * width for n, width in zip(bags, self._widths, strict=False))]
        batch = (ids, offsets, self.mode, sample_weights, sizes)
        result: Tensor = _native.train_forward(
            tables, self._features, batch, shape, dtype_number(self.output_dtype)
        )
        return result

    def _run(
        self, ids: Tensor, offsets: Tensor, weights: Tensor | None, batch_sizes: BatchSizes | None
    ) -> Tensor:
        if torch.compiler.is_compiling():
            run: Any = torch.compiler.disable(self._run_eagerly)
        else:
            run = self._run_eagerly
        result: Tensor = run(ids, offsets, weights, batch_sizes)
        return result

    def _run_eagerly(
        self, ids: Tensor, offsets: Tensor, weights: Tensor | None, batch_sizes: BatchSizes | None
    ) -> Tensor:
        ids, offsets = torch.as_tensor(ids), torch.as_tensor(offsets)
        sizes = None
        if batch_sizes is not None:
            sizes = indices(torch.as_tensor(batch_sizes, device="cpu"), "batch_sizes")
            sizes = sizes[:, None] if sizes.dim() == 1 else sizes
            if sizes.dim() != 2:
                raise ValueError(f"batch_sizes has {sizes.dim()} axes; expected [features, ranks]")
        if weights is not None:
            weights = _torch_bridge.plain(torch.as_tensor(weights), "per_sample_weights")
        tables = self._arrays()
        if not torch.is_grad_enabled():
            return self._look_up(tables, ids, offsets, sizes, weights)
        is_fused = self.options.optimizer != "none"
        inputs = [self._anchor] if is_fused else [table.weights for table in tables]
        result: Tensor = _Step.apply(self, tables, ids, offsets, sizes, weights, *inputs)
        return result
