"""Giving PyTorch the gradients of a result that the extension has computed."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


class _Attach(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        results: Sequence[Tensor],
        rules: Sequence[Callable[..., Tensor]],
        saved: Sequence[Any],
        *_inputs: Any,
    ) -> tuple[Tensor, ...]:
        ctx.rules = rules
        ctx.save_for_backward(
            *(item if isinstance(item, Tensor) else torch.tensor(item) for item in saved)
        )
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        arguments = (*gradients, *ctx.saved_tensors)
        needs = zip(ctx.rules, ctx.needs_input_grad[3:], strict=True)
        return None, None, None, *(rule(*arguments) if needed else None for rule, needed in needs)


def attach(
    results: Sequence[Any],
    inputs: Sequence[Any],
    rules: Sequence[Callable[..., Tensor]],
    saved: Sequence[Any],
) -> Any:
    """Return `results`, such that each input's gradient is its `rule(*gradients, *saved)`."""
    if not torch.is_grad_enabled():
        return results
    if not isinstance(results[0], Tensor):
        raise TypeError(
            "a tensor that needs a gradient is mixed with NumPy values; expected tensors"
        )
    return _Attach.apply(results, rules, saved, *inputs)
