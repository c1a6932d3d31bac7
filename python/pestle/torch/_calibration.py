"""Finding the range of each convolution's input from example batches."""

import collections
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

import pestle

_VALUES_OF_BATCH = 1 << 15
_MOST_BATCHES_KEPT = 16


class _Observer:
    """Keeps a bounded sample of a layer's input, its bounds, and the mean of each channel."""

    def __init__(self, name: str) -> None:
        self.name, self.calls = name, 0
        self.samples: collections.deque[Tensor] = collections.deque(maxlen=_MOST_BATCHES_KEPT)
        self.bounds = self.sums = torch.zeros(1, device="cpu")

    def __call__(self, conv: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        x = (args[0] if args else kwargs["input"]).float()
        if x.numel() == 0 or not x.isfinite().all():
            raise ValueError(
                f"calibration gave {self.name!r} empty or non-finite input; expected numbers"
            )
        random = torch.Generator().manual_seed(self.calls)
        self.samples.append(
            x.take(torch.randint(x.numel(), [_VALUES_OF_BATCH], generator=random, device="cpu"))
        )
        self.bounds = torch.stack(
            [x.min().minimum(self.bounds[0]), x.max().maximum(self.bounds[-1])]
        )
        self.sums = self.sums + x.movedim(-1 - len(conv.kernel_size), 0).flatten(1).mean(1)
        self.calls += 1

    def choose_params(self) -> tuple[float, int]:
        """Return those with the least error to the fourth power, which keeps rare large values."""
        sample = torch.cat(list(self.samples))
        choices = [
            pestle.choose_params(self.bounds * share, "uint8")
            for share in (1, 0.85, 0.7, 0.6, 0.5, 0.4)
        ]

        def error(params: Any) -> float:
            rounded = pestle.fake_quantize(sample, params[0], params[1], "uint8")
            return float((rounded - sample).double().pow(4).sum())

        scale, zero_point = min(choices, key=error)
        return float(scale), int(zero_point)


def calibrate(
    model: nn.Module, convs: Mapping[nn.Module, str], batches: Iterable[Any]
) -> dict[nn.Module, tuple[tuple[float, int], Tensor]]:
    """Return the input parameters and channel means of each convolution that ran."""
    if isinstance(batches, Tensor | Mapping):
        raise TypeError("calibration is one batch; expected a list or another iterable of batches")
    observers = {conv: _Observer(name) for conv, name in convs.items()}
    hooks = [
        conv.register_forward_pre_hook(own, with_kwargs=True) for conv, own in observers.items()
    ]
    modes = {module: module.training for module in model.modules()}
    count = 0
    try:
        model.eval()
        with torch.no_grad():
            for batch in tqdm(batches, "Calibrating", unit="batch", delay=2, leave=False):
                count += 1
                if isinstance(batch, Mapping):
                    model(**batch)
                else:
                    model(*(batch if isinstance(batch, tuple | list) else [batch]))
    finally:
        for hook in hooks:
            hook.remove()
        for module, mode in modes.items():
            module.training = mode
    if count == 0:
        raise ValueError("calibration is empty; expected at least one batch")
    return {
        conv: (own.choose_params(), own.sums / own.calls)
        for conv, own in observers.items()
        if own.calls
    }
