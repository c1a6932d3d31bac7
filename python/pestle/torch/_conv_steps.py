"""The calls that a traced module makes in place of its convolutions and their neighbours.

Between steps, 8-bit images are [batch, *sizes, channels]. Float ones have PyTorch's shapes.
"""

import dataclasses
import math
from typing import Any

import torch
from torch import Tensor, nn

import pestle
from pestle import _native
from pestle._arrays import dtype_number
from pestle._conv import window_of
from pestle.torch._conv import Conv
from pestle.torch._tracing import UnusualInputError

Params = tuple[float, int]

_ACTIVATIONS: dict[str, Any] = {
    "none": lambda x: x,
    "relu": torch.relu,
    "relu6": nn.functional.relu6,
    "silu": nn.functional.silu,
    "gelu": nn.functional.gelu,
}
_UINT8, _FLOAT32 = dtype_number("uint8"), dtype_number("float32")


@dataclasses.dataclass(eq=False)
class ConvStep:
    """A convolution with its normalization, residual and activation. What has Params is 8-bit."""

    conv: Conv
    norm: Any = None
    activation: str = "none"
    takes_codes: bool = False
    output: Params | None = None
    residual: Params | None = None
    feeds_steps: bool = False
    """Whether only other steps see the result, which can then keep its channels last."""

    def prepare(self) -> None:
        self.layer, self.params = self.conv.packed()
        self.axes = len(self.conv.kernel_size)
        factors, bias = None, self.conv.bias
        if (norm := self.norm) is not None:
            factors = (norm.running_var.float() + norm.eps).rsqrt() * (
                norm.weight if norm.affine else 1
            )
            bias = (bias - norm.running_mean) * factors + (0 if norm.bias is None else norm.bias)
        activation = _native.parse_activation(self.activation.removesuffix("6"))
        ceiling = 6 if self.activation == "relu6" else math.inf
        self.ending = (self.params, self.output, factors, bias, self.residual, activation, ceiling)

    def run(self, x: Tensor, residual: Any = None) -> Tensor:
        if x.dim() != self.axes + 2:
            raise UnusualInputError
        pixels = x if self.takes_codes else x.movedim(1, -1)
        if residual is None:
            return self._convolve(pixels, None, self.ending)
        shape = self.layer.output_shape(pixels, self.axes)
        if self.residual is not None and residual.shape == shape:
            return self._convolve(pixels, residual, self.ending)
        if self.residual is not None:
            residual = pestle.dequantize(residual, *self.residual).movedim(-1, 1)
        elif (
            getattr(residual, "shape", ()) == (shape[0], shape[-1], *shape[1:-1])
            and residual.dtype == torch.float32
        ):
            return self._convolve(pixels, residual.movedim(1, -1), self.ending)

        # The sum broadcasts.
        plain = self._convolve(
            pixels, None, (self.params, None, *self.ending[2:4], None, 0, math.inf)
        )
        y: Tensor = _ACTIVATIONS[self.activation](plain + residual)
        return (
            y if self.output is None else pestle.quantize(y.movedim(1, -1), *self.output, "uint8")
        )

    def _convolve(self, pixels: Tensor, residual: Tensor | None, ending: tuple[Any, ...]) -> Tensor:
        is_float = ending[1] is None
        channels_first = is_float and not self.feeds_steps
        y: Tensor = self.layer.run(
            pixels, self.axes, residual, ending, _FLOAT32 if is_float else _UINT8, channels_first
        )
        return y.movedim(-1, 1) if is_float and not channels_first else y


class PoolStep:
    """Max pooling of 8-bit images."""

    def __init__(self, pool: Any, axes: int) -> None:
        size = (
            pool.kernel_size if isinstance(pool.kernel_size, tuple | list) else [pool.kernel_size]
        )
        self.window = window_of(
            list(size) * (axes // len(size)), pool.stride, pool.padding, pool.dilation
        )

    def run(self, x: Tensor) -> Tensor:
        y: Tensor = _native.max_pool(x, x.dim() - 2, self.window)
        return y
