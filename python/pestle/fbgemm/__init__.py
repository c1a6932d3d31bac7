"""Stands in for the fbgemm_gpu package, so that TorchRec runs on Pestle."""

import importlib.machinery
import importlib.util
import sys
from typing import Any

from pestle.fbgemm import _bounds, _codecs, _inference, _operators, _training, _types

__all__ = ["install"]

_PLACES = (_types.EmbeddingLocation, _types.PoolingMode)
_COMMON = (
    *_PLACES,
    _types.BackendType,
    _types.BoundsCheckMode,
    _types.CacheAlgorithm,
    _types.EvictionPolicy,
    _types.KVZCHParams,
    _types.KVZCHTBEConfig,
    _types.MultiPassPrefetchConfig,
)
_CONFIGS = (_types.EmbOptimType, _types.SparseType)
_INFERENCE = (
    _inference.IntNBitTableBatchedEmbeddingBagsCodegen,
    _inference.rounded_row_size_in_bytes,
)
_TRAINING = (
    _training.DenseTableBatchedEmbeddingBagsCodegen,
    _training.SplitTableBatchedEmbeddingBagsCodegen,
    _types.ComputeDevice,
    _types.RESParams,
    _types.WeightDecayMode,
)
_TABLES = "split_table_batched_embeddings_ops"

_MODULES: dict[str, tuple[Any, ...]] = {
    "": (),
    "permute_pooled_embedding_modules": (_operators.PermutePooledEmbeddings,),
    "permute_pooled_embedding_modules_split": (_operators.PermutePooledEmbeddingsSplit,),
    "quantize_comm": (_codecs.QuantizationContext, _codecs.QuantizedCommCodec),
    "quantize_utils": (_types.RoundingMode,),
    "sparse_ops": (),
    "split_embedding_configs": _CONFIGS,
    _TABLES: (*_COMMON, *_CONFIGS, *_INFERENCE, *_TRAINING),
    f"{_TABLES}_common": _COMMON,
    f"{_TABLES}_inference": (*_COMMON, *_CONFIGS, *_INFERENCE),
    f"{_TABLES}_training": (*_COMMON, *_CONFIGS, *_TRAINING),
    "tbe": (),
    "tbe.cache": (),
    "tbe.cache.kv_embedding_ops_inference": (_types.KVEmbeddingInference,),
    "tbe.config": _PLACES,
    "tbe.config.embedding_config": _PLACES,
    "tbe.monitoring": (_types.TBEStatsReporterConfig,),
    "tbe.ssd": (*_COMMON, _types.SSDTableBatchedEmbeddingBags),
    "tbe.ssd.training": (_types.SSDTableBatchedEmbeddingBags,),
    "tbe.ssd.utils": (),
    "tbe.ssd.utils.partially_materialized_tensor": (_types.PartiallyMaterializedTensor,),
}
"""What each module holds, parents first."""


def install(*, repair_ids: bool = False) -> None:
    """Make `import fbgemm_gpu` and `torch.ops.fbgemm` reach Pestle. Call it before importing them.

    A bad id or offset raises in every bounds-check mode. With `repair_ids`, all but the fatal modes
    do as FBGEMM does: they read, and train, row 0 in its place.
    """
    present = sys.modules.get("fbgemm_gpu")
    if present is not None and present.__doc__ != __doc__:
        raise RuntimeError(
            "fbgemm_gpu is already imported; expected pestle.fbgemm.install() to come before it "
            "and before TorchRec"
        )
    _bounds.repairs_ids = repair_ids
    if present is not None:
        return
    _operators.register()
    for path, members in _MODULES.items():
        name = f"fbgemm_gpu.{path}".rstrip(".")
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        vars(module).update({member.__name__: member for member in members}, __doc__=__doc__)
        if path:
            parent, _, child = name.rpartition(".")
            setattr(sys.modules[parent], child, module)
    vars(sys.modules["fbgemm_gpu.tbe.ssd"])["ASSOC"] = 32
