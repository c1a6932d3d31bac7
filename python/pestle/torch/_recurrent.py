"""torch.nn.LSTM and GRU on Pestle's kernels, and RETURNN's functional form."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from pestle import _native
from pestle._recurrent import (
    BACKWARD,
    BFLOAT16,
    BOTH,
    FLOAT16,
    FLOAT32,
    FORWARD,
    GRU_CELL,
    LSTM_CELL,
    RETURNN_CELL,
    frame_mask,
    weight_names,
)
from pestle.torch._steps import random_seed

Network = tuple[int, int, list[Any]]
Layout = tuple[bool, Any, Any, Tensor | None]
"""As the extension takes them."""

names_of = functools.cache(weight_names)


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Any, x: Tensor, hidden: Any, cell: Any, *weights: Any) -> Any:
        network, layout, mode = call
        *results, tape = _native.recurrent(network, x, hidden, cell, layout, mode, True)
        ctx.form, ctx.layout, ctx.mode, ctx.shape = network[:2], layout, mode, results[0].shape
        ctx.save_for_backward(x, tape, *weights)
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, of_y: Tensor | None, *of_state: Tensor | None) -> Any:
        x, tape, *weights = ctx.saved_tensors
        given = (x.new_zeros(ctx.shape) if of_y is None else of_y, *of_state)
        network, wanted = (*ctx.form, weights), ctx.needs_input_grad[1:]
        return None, *_native.recurrent_backward(
            network, x, ctx.layout, ctx.mode, tape, given, wanted
        )


def _format_for(x: Tensor) -> int:
    """Return the precision in which torch.nn would multiply."""
    kind = "cpu" if x.is_cpu else "cuda"
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype
    if dtype == torch.bfloat16:
        return BFLOAT16
    if x.is_cpu:
        return FLOAT32
    backend: Any = torch.backends.cudnn
    return FLOAT16 if dtype == torch.float16 or backend.rnn.fp32_precision == "tf32" else FLOAT32


def _run_live(
    network: Network, x: Tensor, hidden: Any, cell: Any, layout: Layout, dropout: float
) -> Sequence[Any]:
    """Return the output and the two last states."""
    mode = (_format_for(x), dropout, (dropout and random_seed()) or 0)
    inputs = (x, hidden, cell, *network[2])
    if torch.is_grad_enabled() and any(part is not None and part.requires_grad for part in inputs):
        # The backward pass has to see the lengths of now.
        lengths = None if layout[1] is None else torch.as_tensor(layout[1], device=x.device).clone()
        results: Sequence[Any] = _Recurrence.apply(
            (network, (layout[0], lengths, *layout[2:]), mode), *inputs
        )
        return results
    return _native.recurrent(network, x, hidden, cell, layout, mode, False)[:3]


class Recurrent(nn.RNNBase):
    """What the float and the quantized modules share."""

    CELL: ClassVar[int]

    def forward(self, input: Any, hx: Any = None, *, lengths: Any = None) -> Any:
        """As in torch.nn. Frames past `lengths`, which may be 0, give zeros and keep the state."""
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self._forward)(input, hx, lengths)
        return self._forward(input, hx, lengths)

    def _forward(self, input: Any, hx: Any, lengths: Any) -> Any:
        is_packed = isinstance(input, PackedSequence)
        x, batch_sizes, order, inverse = input if is_packed else (input, None, None, None)
        if not self._takes(x):
            if lengths is not None:
                raise ValueError(
                    "lengths need a plain CPU or CUDA tensor of at most 32 bits; pack the input"
                )
            return super().forward(input, hx)
        if order is not None and hx is not None:
            hx = self.permute_hidden(hx, order)
        if self.CELL != GRU_CELL and not (hx is None or isinstance(hx, tuple | list)):
            raise TypeError(f"hx is a {type(hx).__name__}; expected a pair (h, c)")
        hidden, cell = (hx, None) if hx is None or self.CELL == GRU_CELL else hx
        network = (self.CELL, BOTH if self.bidirectional else FORWARD, self._weights())
        layout = (self.batch_first, lengths, None, batch_sizes)
        dropout = self.dropout if self.training and self.num_layers > 1 else 0
        y, hidden, cell = self._run(network, x, hidden, cell, layout, dropout)
        state: Any = hidden if self.CELL == GRU_CELL else (hidden, cell)
        if is_packed:
            return PackedSequence(y, batch_sizes, order, inverse), self.permute_hidden(
                state, inverse
            )
        return y, state

    _run = staticmethod(_run_live)

    def _takes(self, x: Tensor) -> bool:
        return _native.is_plain_tensor(x) and (x.is_cpu or x.is_cuda) and x.dtype != torch.float64

    def _weights(self) -> list[Any]:
        # Pruning and parametrizations move a weight out of the parameters.
        own, present = self._parameters, self._flat_weights_names
        return [
            own[name] if name in own else getattr(self, name) if name in present else None
            for name in names_of(self.num_layers, self.bidirectional)
        ]


class LSTM(Recurrent, nn.LSTM):
    """torch.nn.LSTM, with the same arguments and state_dict. Each call reads the live weights.

    float64, tracing, and devices but the CPU and CUDA ones go to PyTorch's own kernels.
    """

    CELL = LSTM_CELL


class GRU(Recurrent, nn.GRU):
    """torch.nn.GRU, in the same way."""

    CELL = GRU_CELL


def native_lstm(
    x: Tensor,
    weight: Tensor,
    y0: Tensor | None = None,
    c0: Tensor | None = None,
    mask: Tensor | None = None,
    start: int = 0,
    step: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the outputs and the last h and c of one LSTM layer, from NativeLstm2's inputs.

    `x` is [T, B, 4 D], already projected and biased, and `weight` is [D, 4 D], both with the gates
    candidate, input, forget, output. The frames start, start + step, ... are visited, counting from
    the end if `step` is negative. Any other, or one with a 0 in `mask`, gives zeros and keeps the
    states.
    """
    if x.dim() != 3 or weight.dim() != 2:
        raise ValueError(f"x and weight have {x.dim()} and {weight.dim()} axes; expected 3 and 2")
    if step == 0 or not 0 <= start < max(len(x), 1):
        raise ValueError(
            f"start is {start} and step is {step}; expected 0 to {len(x) - 1}, and a step but 0"
        )
    frames = None
    if mask is not None or start != 0 or abs(step) != 1:
        given = frame_mask(x.new_ones(x.shape[:2]) if mask is None else mask, x)
        times = torch.arange(len(x), device=x.device)
        distances = (times if step > 0 else times.flip(0))[:, None] - start
        is_visited = (distances >= 0) & (distances % step == 0)
        frames = torch.as_tensor(given, device=x.device) * is_visited
    network = (RETURNN_CELL, FORWARD if step > 0 else BACKWARD, [None, weight.T, None, None, None])
    first = [None if state is None else state[None] for state in (y0, c0)]
    y, hidden, cell = _run_live(network, x, first[0], first[1], (False, None, frames, None), 0)
    return y, hidden[0], cell[0]
