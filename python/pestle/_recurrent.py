"""LSTM and GRU networks for NumPy arrays and plain tensors."""

import secrets
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from pestle import _native
from pestle._arrays import Array, floats, is_on_gpu, is_tensor, plain

LSTM_CELL, GRU_CELL, RETURNN_CELL = range(3)
FORWARD, BACKWARD, BOTH = range(3)
FLOAT32, FLOAT16, BFLOAT16 = range(3)
"""The values of the C++ enumerations."""

PARTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")

State = Any
"""(h, c) for an LSTM, and h for a GRU."""


def weight_names(layers: int, is_bidirectional: bool) -> list[str]:
    """Return torch.nn's names for all the weights that there may be, in the extension's order."""
    ends = ("", "_reverse")[: 1 + is_bidirectional]
    return [f"{part}_l{layer}{end}" for layer in range(layers) for end in ends for part in PARTS]


def pack_weight(name: str, weight: Array, cell: int, format: str) -> Array:
    if name.startswith("weight_hr"):
        return _native.pack(weight, format, 128, False)
    return _native.pack_gates(weight, cell, format)


def frame_mask(mask: Array, x: Array) -> Array:
    """Return a mask of zeros and ones as bytes."""
    stays = is_tensor(mask) and is_on_gpu(x)
    values: Array = mask if stays else floats(mask, "mask")
    if values.shape != tuple(x.shape[:-1]):
        raise ValueError(f"mask has shape {tuple(values.shape)}; expected {tuple(x.shape[:-1])}")
    if stays:  # Checking the values would wait for the device.
        return (values != 0).byte()
    if not np.isin(values, (0, 1)).all():
        raise ValueError("mask has other values; expected only 0 and 1")
    return values.astype(np.uint8)


class _Recurrent:
    _CELL: ClassVar[int]

    def __init__(
        self,
        weights: Mapping[str, Array],
        *,
        format: str | None = "float32",
        batch_first: bool = False,
    ) -> None:
        is_bidirectional = "weight_hh_l0_reverse" in weights
        layers = sum(f"weight_hh_l{layer}" in weights for layer in range(len(weights)))
        self._names = weight_names(max(layers, 1), is_bidirectional)
        required = {name for name in self._names if name.startswith(PARTS[:2])}
        if wrong := sorted((weights.keys() - set(self._names)) | (required - weights.keys())):
            raise ValueError(
                f"weights {'has' if wrong[0] in weights else 'lacks'} {wrong[0]}; "
                f"expected the state_dict of a torch.nn.{type(self).__name__}"
            )

        def hold(name: str) -> Array:
            if format is None or name not in weights:
                return weights.get(name)
            if name.startswith("bias"):
                return floats(weights[name], name)
            return pack_weight(name, weights[name], self._CELL, format)

        direction = BOTH if is_bidirectional else FORWARD
        self._network = (self._CELL, direction, list(map(hold, self._names)))
        self.format, self.batch_first = format, batch_first

    def _split(self, state: State) -> tuple[Array, Array]:
        if state is None or self._CELL == GRU_CELL:
            return state, None
        if not isinstance(state, tuple | list) or len(state) != 2:
            raise TypeError(f"the state is a {type(state).__name__}; expected a pair (h, c)")
        return state[0], state[1]

    def _join(self, hidden: Array, cell: Array) -> State:
        return hidden if self._CELL == GRU_CELL else (hidden, cell)

    def _layout(self, x: Array, lengths: Array, mask: Array) -> tuple[Any, ...]:
        return self.batch_first, lengths, None if mask is None else frame_mask(mask, x), None

    def __call__(
        self, x: Array, state: State = None, *, lengths: Array = None, mask: Array = None
    ) -> tuple[Array, State]:
        """Return the outputs and the last state for [time, batch, inputs], or [time, inputs].

        A frame past a sequence's length, or with a 0 in `mask`, gives zeros and keeps the state.
        """
        layout = self._layout(x, lengths, mask)
        y, *last, _ = _native.recurrent(
            self._network, x, *self._split(state), layout, (FLOAT32, 0, 0), False
        )
        return y, self._join(*last)

    def step(self, frame: Array, state: State = None) -> tuple[Array, State]:
        """Return the output and the next state for one frame, [batch, inputs] or [inputs]."""
        if self._network[1] == BOTH:
            raise ValueError("the network is bidirectional; expected one direction for stepping")
        layout = (False, None, None, None)
        y, *last, _ = _native.recurrent(
            self._network, frame[None], *self._split(state), layout, (FLOAT32, 0, 0), False
        )
        return y[0], self._join(*last)

    def train(
        self,
        x: Array,
        state: State = None,
        *,
        lengths: Array = None,
        mask: Array = None,
        dropout: float = 0,
        seed: int | None = None,
    ) -> tuple[Array, State, Callable[..., tuple[Array, State, dict[str, Array]]]]:
        """Return what a call does, and a function for the backward pass.

        That takes the gradients of the outputs and, optionally, of the last state. It returns those
        of `x`, the first state and the weights.
        """
        if self.format is not None:
            raise ValueError(f"format is {self.format!r}; expected None for training")
        x = plain(x, "x")
        layout = self._layout(x, lengths, mask)
        mode = (FLOAT32, dropout, secrets.randbits(64) if seed is None else seed)
        y, *last, tape = _native.recurrent(
            self._network, x, *self._split(state), layout, mode, True
        )

        def backward(gradient: Array, last: State = None) -> tuple[Array, State, dict[str, Array]]:
            wanted = (
                True,
                True,
                self._CELL != GRU_CELL,
                *(w is not None for w in self._network[2]),
            )
            of_x, hidden, cell, *of_weights = _native.recurrent_backward(
                self._network, x, layout, mode, tape, (gradient, *self._split(last)), wanted
            )
            named = zip(self._names, of_weights, strict=True)
            return of_x, self._join(hidden, cell), {k: v for k, v in named if v is not None}

        return y, self._join(*last), backward


class LSTM(_Recurrent):
    """The network that has `weights` as the state_dict of a torch.nn.LSTM.

    `format` is one of `pestle.Linear`'s, in which the network keeps a packed copy. With None it
    reads the given arrays on each call, and can be trained.
    """

    _CELL = LSTM_CELL


class GRU(_Recurrent):
    """As `LSTM`, for the state_dict of a torch.nn.GRU."""

    _CELL = GRU_CELL
