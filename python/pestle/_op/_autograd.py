"""Compiled operators under autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operator: Any, wanted: list[Any], *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = operator._forward(inputs, wanted)
        ctx.operator = operator
        ctx.save_for_backward(*inputs, *outputs)
        return tuple(outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        saved, count = ctx.saved_tensors, len(ctx.needs_input_grad) - 2
        found = ctx.operator.backward(saved[:count], saved[count:], gradients)
        needs = zip(found, ctx.needs_input_grad[2:], strict=True)
        return None, None, *(gradient if is_needed else None for gradient, is_needed in needs)


def run(operator: Any, wanted: list[Any], inputs: Sequence[Any]) -> Any:
    tensors = (
        value if isinstance(value, Tensor) else torch.from_numpy(value.copy()) for value in inputs
    )
    return _Call.apply(operator, wanted, *tensors)
