"""Quantized PyTorch models."""

try:
    from pestle.torch._attention import SelfAttention
    from pestle.torch._convert import quantize
    from pestle.torch._embedding import Embedding, EmbeddingBag
    from pestle.torch._files import load, save
    from pestle.torch._fusing import FusedForward
    from pestle.torch._linear import Linear
    from pestle.torch._report import report
    from pestle.torch._steps import TrainingOptions
    from pestle.torch._training import TableBatchedEmbedding, TableState
    from pestle.torch._weight import QuantizedTable, QuantizedWeight
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"pestle.torch needs {error.name}: pip install 'pestle[torch]'", name=error.name
    ) from error

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "FusedForward",
    "Linear",
    "QuantizedTable",
    "QuantizedWeight",
    "SelfAttention",
    "TableBatchedEmbedding",
    "load",
    "quantize",
    "report",
    "save",
]

# Pickles name a class by its module, so that has to be the public one.
for _class in (
    Embedding,
    EmbeddingBag,
    FusedForward,
    Linear,
    SelfAttention,
    QuantizedTable,
    QuantizedWeight,
    TableBatchedEmbedding,
    TableState,
    TrainingOptions,
):
    _class.__module__ = __name__
