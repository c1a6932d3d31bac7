"""Quantized LSTM and GRU modules. Each weight becomes a child `Linear`, with its gates grouped."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pestle import _native
from pestle._recurrent import FLOAT32, GRU_CELL, pack_weight
from pestle.torch._linear import Linear
from pestle.torch._recurrent import GRU, LSTM, Layout, Network, Recurrent, names_of
from pestle.torch._steps import random_seed

_GROUP_CELLS = 16


class _Quantized(Recurrent):
    def _takes(self, x: Tensor) -> bool:
        return True

    def _weights(self) -> list[Any]:
        biases, children = self._parameters, self._modules
        return [
            child._buffers["packed"] if (child := children.get(name[7:])) else biases.get(name)
            for name in names_of(self.num_layers, self.bidirectional)
        ]

    def _run(
        self, network: Network, x: Tensor, hidden: Any, cell: Any, layout: Layout, dropout: float
    ) -> Sequence[Any]:
        if dropout or _native.is_plain_tensor(x):
            mode = (FLOAT32, dropout, random_seed() if dropout else 0)
            return _native.recurrent(network, x, hidden, cell, layout, mode, False)[:3]
        batch_first, lengths, _, batch_sizes = layout
        sizes = [self.proj_size or self.hidden_size, self.hidden_size]
        if hidden is None:
            batch = [x.shape[0 if batch_first else 1]] if x.dim() == 3 else []
            batch = batch if batch_sizes is None else [int(batch_sizes[0])]
            states = self.num_layers * (1 + self.bidirectional)
            hidden, cell = (x.new_zeros(states, *batch, size) for size in sizes)
        state = [hidden] if self.CELL == GRU_CELL else [hidden, cell]
        lengths = None if lengths is None else torch.as_tensor(lengths)
        y, *last = torch.ops.pestle.recurrent.default(
            x, state, network[2], lengths, batch_sizes, *network[:2], batch_first
        )
        return y, last[0], last[-1]


class QuantizedLSTM(_Quantized, LSTM):
    """An LSTM for inference, which `pestle.torch.quantize` makes."""


class QuantizedGRU(_Quantized, GRU):
    """A GRU for inference, which `pestle.torch.quantize` makes."""


def float_recurrents(model: nn.Module) -> dict[str, nn.RNNBase]:
    """Return the modules that only run an LSTM or a GRU, on weights that they store."""
    return {
        name: module
        for name, module in model.named_modules(remove_duplicate=False)
        if isinstance(module, nn.RNNBase)
        and type(module) in (nn.LSTM, nn.GRU, LSTM, GRU)
        and "forward" not in vars(module)
        and all(
            type(module._parameters.get(own)) is nn.Parameter for own in module._flat_weights_names
        )
    }


def empty_children(module: nn.RNNBase) -> dict[str, nn.Module]:
    """Return a layer without memory for each weight. Its name is the weight's, after "weight_"."""
    children: dict[str, nn.Module] = {}
    padded = module.hidden_size + -module.hidden_size % _GROUP_CELLS
    for name, weight in module.named_parameters(remove_duplicate=False):
        if name.startswith("weight_"):
            rows, inputs = weight.shape
            rows = rows if name.startswith("weight_hr") else rows // module.hidden_size * padded
            children[name[7:]] = nn.Linear(inputs, rows, False, "meta", weight.dtype)
    return children


def adopt_children(module: nn.RNNBase, children: Mapping[str, nn.Module]) -> None:
    """Turn a float module into a quantized one in place, keeping its hooks and attributes."""
    module.__class__ = QuantizedLSTM if isinstance(module, nn.LSTM) else QuantizedGRU
    for name, child in children.items():
        delattr(module, f"weight_{name}")
        module.add_module(name, child)
    module.requires_grad_(False)
    module._init_flat_weights()


def convert_recurrent(module: nn.RNNBase, format: str) -> None:
    cell = (LSTM if isinstance(module, nn.LSTM) else GRU).CELL
    children = empty_children(module)
    for name, child in children.items():
        weight = module.get_parameter(f"weight_{name}").detach()
        packed = pack_weight(f"weight_{name}", weight, cell, format)
        Linear.adopt(child, torch.from_numpy(packed), weight.dtype, transposed=False)
    adopt_children(module, children)
