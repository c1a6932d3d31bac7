"""fbgemm_gpu's training modules. TorchRec needs each kind of array to be one flat tensor."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pestle import jagged
from pestle.fbgemm import _bounds
from pestle.fbgemm._types import (
    BoundsCheckMode,
    EmbOptimType,
    PoolingMode,
    SparseType,
    WeightDecayMode,
    choose_device,
    float_dtype,
    refuse_unknown,
)
from pestle.torch._steps import (
    Arrays,
    TrainedTables,
    TrainingOptions,
    state_shapes,
    zeros,
)

_MOMENTS = ("exp_avg", "exp_avg_sq")
_OPTIMIZERS: dict[EmbOptimType, tuple[str, tuple[str, ...]]] = {
    EmbOptimType.EXACT_SGD: ("sgd", ()),
    EmbOptimType.EXACT_ADAGRAD: ("adagrad", ("sum",)),
    EmbOptimType.EXACT_ROWWISE_ADAGRAD: ("rowwise_adagrad", ("sum",)),
    EmbOptimType.ADAM: ("adam", _MOMENTS),
    EmbOptimType.PARTIAL_ROWWISE_ADAM: ("partial_rowwise_adam", _MOMENTS),
    EmbOptimType.LAMB: ("lamb", _MOMENTS),
    EmbOptimType.PARTIAL_ROWWISE_LAMB: ("partial_rowwise_lamb", _MOMENTS),
    EmbOptimType.LARS_SGD: ("lars", ("momentum_buffer",)),
}
"""Pestle's name for each, and the names of its states."""

_DECAYS = {WeightDecayMode.L2: "l2", WeightDecayMode.DECOUPLE: "decoupled"}

_HINTS = frozenset(
    """ar_alpha cache_algorithm cache_load_factor cache_precision cache_reserved_memory cache_sets
    ema_beta embedding_shard_info embedding_table_index_type embedding_table_offset_type enforce_hbm
    gather_uvm_cache_stats min_shrinkage multipass_prefetch_config prefetch_pipeline
    record_cache_metrics res_params stats_reporter_config tbe_input_multiplexer_config
    use_experimental_tbe uvm_host_mapped uvm_non_rowwise_momentum""".split()  # noqa: SIM905
)
_OFF = {"enable_raw_embedding_streaming": False, "is_qr_tbe": False} | dict.fromkeys(
    """counter_based_regularization cowclip_regularization emainplace_mode ensemble_mode
    extra_optimizer_config global_weight_decay optimizer_state_dtypes
    preallocated_host_buffers""".split()  # noqa: SIM905
)
_CALL_HINTS = frozenset(["total_unique_indices", "hash_zch_identities", "hash_zch_runtime_meta"])


def _split(flat: Tensor, shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
    parts = flat.split([math.prod(shape) for shape in shapes])
    return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]


class _FlatTables(TrainedTables):
    bounds_check_mode = BoundsCheckMode.WARNING

    def __init__(
        self,
        embedding_specs: Sequence[tuple[Any, ...]],
        feature_table_map: Sequence[int] | None,
        pooling_mode: int,
        weights_precision: SparseType,
        output_dtype: SparseType,
        options: TrainingOptions,
    ) -> None:
        self._shapes = [(int(spec[0]), int(spec[1])) for spec in embedding_specs]
        super().__init__(
            [width for _, width in self._shapes],
            feature_table_map,
            PoolingMode(pooling_mode).name.lower(),
            float_dtype("output_dtype", output_dtype),
            options,
        )
        self.embedding_specs = embedding_specs
        self.feature_table_map = self._features
        self.pooling_mode = pooling_mode
        self.weights_precision = weights_precision
        sizes = (rows * width for rows, width in self._shapes)
        *self.weights_physical_offsets, self._size = itertools.accumulate(sizes, initial=0)
        self._id_ranges = [range(self._shapes[table][0]) for table in self._features]

    def forward(
        self,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None = None,
        feature_requires_grad: Tensor | None = None,
        batch_size_per_feature_per_rank: Sequence[Sequence[int]] | None = None,
        *,
        vbe_output: Tensor | None = None,
        vbe_output_offsets: Tensor | Sequence[Sequence[int]] | None = None,
        **others: Any,
    ) -> Tensor:
        refuse_unknown(others, _CALL_HINTS, {})
        if feature_requires_grad is not None and not feature_requires_grad.all():
            raise NotImplementedError("feature_requires_grad has a zero; Pestle supports only ones")
        sizes = batch_size_per_feature_per_rank
        result = _bounds.look_up(
            lambda ids, at: self._run(ids, at, per_sample_weights, sizes),
            indices,
            offsets,
            self.bounds_check_mode,
            self._id_ranges,
            sizes,
        )
        if vbe_output is None or sizes is None:
            return result
        # The offsets say where each rank's results for each feature go.
        lengths = torch.as_tensor(sizes).T * torch.tensor(self._widths)
        starts = torch.as_tensor(vbe_output_offsets).reshape(-1)
        places = jagged.ranges(jagged.offsets(lengths.reshape(-1)), starts)
        return vbe_output.index_copy_(0, places, result.to(vbe_output.dtype))

    def split_embedding_weights(self) -> list[Tensor]:
        return [table.weights.detach() for table in self._arrays()]

    def init_embedding_weights_uniform(self, min_val: float, max_val: float) -> None:
        for weights in self.split_embedding_weights():
            weights.uniform_(min_val, max_val)


class DenseTableBatchedEmbeddingBagsCodegen(_FlatTables):
    def __init__(
        self,
        embedding_specs: Sequence[tuple[int, int]],
        feature_table_map: Sequence[int] | None = None,
        weights_precision: SparseType = SparseType.FP32,
        pooling_mode: int = PoolingMode.SUM,
        use_cpu: bool = False,
        output_dtype: SparseType = SparseType.FP32,
        use_mtia: bool = False,
    ) -> None:
        device = choose_device("mtia" if use_mtia else "cpu" if use_cpu else "cuda")
        super().__init__(
            embedding_specs,
            feature_table_map,
            pooling_mode,
            weights_precision,
            output_dtype,
            TrainingOptions("none"),
        )
        dtype = float_dtype("weights_precision", weights_precision)
        self.weights = nn.Parameter(zeros([self._size], dtype, device).normal_())

    def _arrays(self) -> list[Arrays]:
        return [Arrays(weights) for weights in _split(self.weights, self._shapes)]


class SplitTableBatchedEmbeddingBagsCodegen(_FlatTables):
    weights_host: Tensor

    def __init__(
        self,
        embedding_specs: Sequence[tuple[int, int, int, int]],
        feature_table_map: Sequence[int] | None = None,
        *,
        weights_precision: SparseType = SparseType.FP32,
        output_dtype: SparseType = SparseType.FP32,
        optimizer: EmbOptimType = EmbOptimType.EXACT_SGD,
        stochastic_rounding: bool = True,
        gradient_clipping: bool = False,
        max_gradient: float = 1.0,
        max_norm: float = 0.0,
        learning_rate: float = 0.01,
        eps: float = 1e-8,
        momentum: float = 0.9,
        weight_decay: float = 0.0,
        weight_decay_mode: int = WeightDecayMode.NONE,
        eta: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        pooling_mode: int = PoolingMode.SUM,
        device: Any = None,
        bounds_check_mode: int = BoundsCheckMode.WARNING,
        table_names: Sequence[str] | None = None,
        **others: Any,
    ) -> None:
        refuse_unknown(others, _HINTS, _OFF)
        if optimizer not in _OPTIMIZERS:
            known = ", ".join(kind.name for kind in _OPTIMIZERS)
            raise NotImplementedError(f"optimizer is {optimizer}; Pestle supports {known}")
        if weight_decay_mode not in (WeightDecayMode.NONE, *_DECAYS):
            raise NotImplementedError(
                f"weight_decay_mode is {weight_decay_mode!r}; Pestle supports NONE, L2 and DECOUPLE"
            )
        name, self._state_names = _OPTIMIZERS[optimizer]
        # FBGEMM gives some arguments a meaning only with some optimizers.
        is_rowwise = name == "rowwise_adagrad"
        self._decays = (
            weight_decay_mode in _DECAYS if is_rowwise else name not in ("sgd", "adagrad")
        )
        options = TrainingOptions(
            name,
            lr=float(learning_rate),
            eps=eps,
            beta1=momentum if name == "lars" else beta1,
            beta2=beta2,
            trust=eta,
            weight_decay=weight_decay if self._decays else 0,
            decay=_DECAYS.get(weight_decay_mode, "usual") if is_rowwise else "usual",
            max_gradient=max_gradient if gradient_clipping else 0,
            max_norm=max_norm if is_rowwise else 0,
            stochastic_rounding=stochastic_rounding,
            # Drawing one would shift the random numbers that the model starts from.
            seed=torch.initial_seed(),
        )
        super().__init__(
            embedding_specs,
            feature_table_map,
            pooling_mode,
            weights_precision,
            output_dtype,
            options,
        )
        self.current_device = choose_device(
            device or ("cpu", "cuda", "mtia")[embedding_specs[0][3]],
            (spec[2] for spec in embedding_specs),
        )
        self.optimizer = optimizer
        self.bounds_check_mode = bounds_check_mode
        self.table_names = table_names

        dtype = float_dtype("weights_precision", weights_precision)
        self.register_buffer("weights_host", zeros([self._size], dtype, self.current_device))
        self._state_shapes = list(
            zip(*(state_shapes(name, *shape) for shape in self._shapes), strict=True)
        )
        for number, shapes in enumerate(self._state_shapes, 1):
            state = zeros([sum(map(math.prod, shapes))], torch.float32, self.current_device)
            self.register_buffer(f"momentum{number}_host", state)
        self._views: tuple[list[tuple[int, int]], list[Arrays]] = ([], [])
        self._check()

    @property
    def weights_dev(self) -> Tensor:
        """TorchRec reads this for tables that it has placed on a device, even the CPU."""
        return self.weights_host

    weights_uvm = weights_dev

    def _arrays(self) -> list[Arrays]:
        flats: list[Any] = list(self._buffers.values())
        key = [(id(flat), flat.data_ptr()) for flat in flats]
        if key != self._views[0]:
            with torch.inference_mode(False):
                parts = list(map(_split, flats, [self._shapes, *self._state_shapes]))
            names: Sequence[str | None] = self.table_names or [None] * len(self._shapes)
            tables = zip(zip(*parts, strict=True), names, strict=True)
            self._views = key, [Arrays(*arrays)._replace(name=name) for arrays, name in tables]
        return self._views[1]

    def split_optimizer_states(self) -> list[list[Tensor]]:
        return [list(states.values()) for states in self.get_optimizer_state()]

    def get_optimizer_state(self) -> list[dict[str, Tensor]]:
        tables: list[Any] = self._arrays() if self._state_names else []
        return [dict(zip(self._state_names, table[1:], strict=False)) for table in tables]

    def get_learning_rate(self) -> float:
        return self.options.lr

    def set_learning_rate(self, lr: float) -> None:
        self.options.lr = float(lr)

    def set_optimizer_step(self, step: int) -> None:
        self.options.steps = int(step)

    def update_hyper_parameters(self, params_dict: Mapping[str, float]) -> None:
        known = ("lr", "eps", "beta1", "beta2", "weight_decay")
        if unknown := set(params_dict) - set(known):
            raise NotImplementedError(f"Pestle cannot change {unknown}, only {', '.join(known)}")
        unused = {"weight_decay": not self._decays, "beta1": self.options.optimizer == "lars"}
        vars(self.options).update(
            {k: float(v) for k, v in params_dict.items() if not unused.get(k)}
        )

    def flush(self) -> None:
        """There is no cache."""

    reset_cache_states = flush

    def prefetch(self, *_arguments: object, **_options: object) -> None:
        """There is no cache."""
