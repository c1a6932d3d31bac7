"""fbgemm_gpu's enumerations and records, and the classes that exist only to be named."""

import enum
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch


class EmbOptimType(enum.Enum):
    SGD = "sgd"
    EXACT_SGD = "exact_sgd"
    LAMB = "lamb"
    ADAM = "adam"
    EXACT_ADAGRAD = "exact_adagrad"
    EXACT_ROWWISE_ADAGRAD = "exact_row_wise_adagrad"
    LARS_SGD = "lars_sgd"
    PARTIAL_ROWWISE_ADAM = "partial_row_wise_adam"
    PARTIAL_ROWWISE_LAMB = "partial_row_wise_lamb"
    ROWWISE_ADAGRAD = "row_wise_adagrad"
    ROWWISE_RMSPROP_AR = "row_wise_rmsprop_ar"
    SHAMPOO = "shampoo"
    SHAMPOO_V2 = "shampoo_v2"
    MADGRAD = "madgrad"
    EXACT_ROWWISE_WEIGHTED_ADAGRAD = "exact_row_wise_weighted_adagrad"
    ENSEMBLE_ROWWISE_ADAGRAD = "ensemble_row_wise_adagrad"
    EMAINPLACE_ROWWISE_ADAGRAD = "ema_in_place_row_wise_adagrad"
    NONE = "none"

    def __str__(self) -> str:
        return self.value


class SparseType(enum.Enum):
    """In the order of their numbers."""

    FP32 = "fp32"
    FP16 = "fp16"
    INT8 = "int8"
    INT4 = "int4"
    INT2 = "int2"
    BF16 = "bf16"
    FP8 = "fp8"
    MX4 = "mx4"
    NFP8 = "nfp8"

    def __str__(self) -> str:
        return self.value

    def as_int(self) -> int:
        return list(SparseType).index(self)

    @staticmethod
    def from_int(number: int) -> "SparseType":
        return list(SparseType)[number]

    def as_dtype(self) -> torch.dtype:
        return _FLOATS.get(self, torch.uint8)

    @staticmethod
    def from_dtype(dtype: torch.dtype) -> "SparseType":
        return {torch.uint8: SparseType.INT8, **{v: k for k, v in _FLOATS.items()}}[dtype]

    def bit_rate(self) -> int:
        return int(self.value.lstrip("abfimnptx"))


_FLOATS = {
    SparseType.FP32: torch.float32,
    SparseType.FP16: torch.float16,
    SparseType.BF16: torch.bfloat16,
}


def float_dtype(argument: str, value: SparseType) -> torch.dtype:
    if value not in _FLOATS:
        raise NotImplementedError(f"{argument} is {value}; Pestle supports fp32, fp16 and bf16")
    return _FLOATS[value]


def _numbered(name: str, members: str) -> Any:
    return enum.IntEnum(name, members, module=__name__, start=0)


BackendType = _numbered("BackendType", "SSD DRAM PS DRAM_SSD")
BoundsCheckMode = _numbered(
    "BoundsCheckMode", "FATAL WARNING IGNORE NONE V2_IGNORE V2_WARNING V2_FATAL"
)
CacheAlgorithm = _numbered("CacheAlgorithm", "LRU LFU")
ComputeDevice = _numbered("ComputeDevice", "CPU CUDA MTIA")
EmbeddingLocation = _numbered("EmbeddingLocation", "DEVICE MANAGED MANAGED_CACHING HOST MTIA")
PoolingMode = _numbered("PoolingMode", "SUM MEAN NONE")
RoundingMode = _numbered("RoundingMode", "nearest floor even stochastic ceil")
WeightDecayMode = _numbered("WeightDecayMode", "NONE L2 DECOUPLE COUNTER COWCLIP DECOUPLE_GLOBAL")


class MultiPassPrefetchConfig(NamedTuple):
    num_passes: int = 12
    min_splitable_pass_size: int = 6 << 20


class RESParams(types.SimpleNamespace):
    """Settings of raw embedding streaming, which has to stay off."""


class TBEStatsReporterConfig(types.SimpleNamespace):
    """Accepted, though nothing is reported."""


class _Absent:
    def __init__(self, *_arguments: object, **_options: object) -> None:
        raise NotImplementedError(
            f"Pestle has no {type(self).__name__}: its tables are in memory. Keep the planner to "
            'them with ParameterConstraints(compute_kernels=["fused"]), and use no virtual tables.'
        )


class EvictionPolicy(_Absent): ...


class KVEmbeddingInference(_Absent): ...


class KVZCHParams(_Absent): ...


class KVZCHTBEConfig(_Absent): ...


class PartiallyMaterializedTensor(_Absent): ...


class SSDTableBatchedEmbeddingBags(_Absent): ...


def refuse_unknown(given: dict[str, Any], hints: frozenset[str], off: dict[str, Any]) -> None:
    """Accept any value for `hints`, and for the arguments in `off` only None or the one there."""
    for argument, value in given.items():
        if argument in hints:
            continue
        if argument not in off:
            raise TypeError(f"the argument {argument} is unknown to Pestle")
        if value is not None and (off[argument] is None or value != off[argument]):
            raise NotImplementedError(
                f"{argument} is {value}; Pestle supports only {off[argument]}"
            )


def choose_device(device: Any, locations: Iterable[int] = ()) -> torch.device:
    """`locations` has the EmbeddingLocation of each table."""
    if unknown := set(locations) - {EmbeddingLocation.DEVICE, EmbeddingLocation.HOST}:
        raise NotImplementedError(
            f"a table is placed as {EmbeddingLocation(unknown.pop()).name}; Pestle keeps tables "
            "in device or host memory. Give TorchRec's planner "
            'ParameterConstraints(compute_kernels=["fused"]), or ["quant"] for serving.'
        )
    chosen = torch.device("cpu" if device is None else device)
    if chosen.type not in ("cpu", "cuda", "meta"):
        raise NotImplementedError(f"the device is {chosen}; Pestle supports the CPU and CUDA")
    return chosen
