"""Pestle for PyTorch models."""

try:
    from pestle.torch import fft
    from pestle.torch._attention import SelfAttention
    from pestle.torch._conv import Conv
    from pestle.torch._conv_graph import GraphForward
    from pestle.torch._convert import quantize
    from pestle.torch._embedding import Embedding, EmbeddingBag
    from pestle.torch._files import load, save
    from pestle.torch._fusing import FusedForward
    from pestle.torch._linear import Linear
    from pestle.torch._packed_recurrent import QuantizedGRU, QuantizedLSTM
    from pestle.torch._recurrent import GRU, LSTM, native_lstm
    from pestle.torch._report import report
    from pestle.torch._steps import TrainingOptions
    from pestle.torch._stft import istft, stft
    from pestle.torch._training import TableBatchedEmbedding, TableState
    from pestle.torch._weight import QuantizedTable, QuantizedWeight
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"pestle.torch needs {error.name}: pip install 'pestle[torch]'", name=error.name
    ) from error

__all__ = [
    "GRU",
    "LSTM",
    "Conv",
    "Embedding",
    "EmbeddingBag",
    "FusedForward",
    "GraphForward",
    "Linear",
    "QuantizedGRU",
    "QuantizedLSTM",
    "QuantizedTable",
    "QuantizedWeight",
    "SelfAttention",
    "TableBatchedEmbedding",
    "fft",
    "istft",
    "load",
    "native_lstm",
    "quantize",
    "report",
    "save",
    "stft",
]

# Pickles name a class by its module, so that has to be the public one.
for _class in (
    GRU,
    LSTM,
    QuantizedGRU,
    QuantizedLSTM,
    Conv,
    GraphForward,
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
