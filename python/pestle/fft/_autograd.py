"""Gradients of transforms. Each is another transform, so there are derivatives of any order."""

from typing import Any

import torch
from torch import Tensor, nn

from pestle import _native
from pestle.fft import _transforms
from pestle.fft._transforms import COMPLEX, FROM_SPECTRUM, TO_SPECTRUM

_OPPOSITE_KINDS = {COMPLEX: COMPLEX, TO_SPECTRUM: FROM_SPECTRUM, FROM_SPECTRUM: TO_SPECTRUM}
_OPPOSITE_NORMS = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


def _weigh_pairs(spectrum: Tensor, axis: int, length: int, factor: float) -> Tensor:
    """Multiply the frequencies that stand for two of the whole spectrum."""
    factors = torch.ones(spectrum.shape[axis], dtype=spectrum.real.dtype, device=spectrum.device)
    factors[1 : (length + 1) // 2] = factor
    return spectrum * factors.view(-1, *[1] * (spectrum.dim() - 1 - axis % spectrum.dim()))


class _Transform(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, job: tuple[Any, ...]) -> Tensor:
        ctx.job, ctx.shape, ctx.is_complex = job, x.shape, x.is_complex()
        y: Tensor = _native.fft(x, *job)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        kind, is_inverse, given, axes, norm, workers = ctx.job
        lengths = [gradient.shape[axis] for axis in axes]
        if kind == TO_SPECTRUM:
            lengths[-1] = given[-1] or ctx.shape[axes[-1]]
            gradient = _weigh_pairs(gradient, axes[-1], lengths[-1], 0.5)
        job = (_OPPOSITE_KINDS[kind], not is_inverse, tuple(lengths), axes, _OPPOSITE_NORMS[norm])
        found: Tensor = _transforms.run(gradient, *job, workers)
        if kind == FROM_SPECTRUM:
            found = _weigh_pairs(found, axes[-1], lengths[-1], 2)
        if found.shape != ctx.shape:
            changes = [(0, old - new) for old, new in zip(ctx.shape, found.shape, strict=True)]
            found = nn.functional.pad(found, [end for ends in reversed(changes) for end in ends])
        return (found if ctx.is_complex else found.real), None


def run(x: Tensor, job: tuple[Any, ...]) -> Any:
    return _Transform.apply(x, job)
