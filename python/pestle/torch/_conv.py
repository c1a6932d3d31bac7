"""The int8 replacement for PyTorch's convolutions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pestle import _native
from pestle._arrays import dtype_number, floats, plain
from pestle._conv import output_rows, window_of
from pestle.torch._linear import sample_after

FLOAT_CONVS = (
    nn.Conv1d,
    nn.Conv2d,
    nn.Conv3d,
    nn.ConvTranspose1d,
    nn.ConvTranspose2d,
    nn.ConvTranspose3d,
)
_TYPES = {
    "weight_codes": torch.int8,
    "weight_scales": torch.float32,
    "bias": torch.float32,
    "input_params": torch.float64,
}


class Conv(nn.Module):
    """What `pestle.torch.quantize` makes of a convolution. It keeps the float one's attributes."""

    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    output_padding: tuple[int, ...]
    padding: Any
    groups: int
    transposed: bool
    weight_codes: Tensor
    weight_scales: Tensor
    bias: Tensor
    input_params: Tensor
    dtype: torch.dtype
    _cache: tuple[Any, ...] = (None,)

    @staticmethod
    def shapes_for(conv: Any) -> dict[str, tuple[int, ...]]:
        outputs = conv.out_channels
        codes = (outputs, *conv.kernel_size, conv.in_channels // conv.groups)
        return dict(zip(_TYPES, (codes, (outputs,), (outputs,), (2,)), strict=True))

    @classmethod
    def adopt_empty(cls, conv: Any) -> None:
        """Turn a float convolution into this class in place, keeping its hooks."""
        conv.dtype = conv._parameters.pop("weight").dtype
        del conv._parameters["bias"]
        conv.__class__ = cls
        for name, shape in cls.shapes_for(conv).items():
            with torch.inference_mode(False):  # Its version has to count changes.
                conv.register_buffer(name, torch.zeros(shape, dtype=_TYPES[name], device="cpu"))

    @classmethod
    def convert(cls, conv: Any, params: tuple[float, int], means: Tensor) -> None:
        """With the `means` of the input channels, the bias undoes the weights' mean error."""
        rows = torch.from_numpy(
            output_rows(floats(conv.weight, "weight"), conv.groups, conv.transposed)
        )
        codes, scales = map(
            torch.from_numpy, _native.quantize_outputs(rows.flatten(1), rows.shape[-1] > 1)
        )
        errors = (rows - (codes * scales[:, None]).view_as(rows)).flatten(1, -2).sum(1)
        bias = (
            (errors.unflatten(0, (conv.groups, -1)) * means.view(conv.groups, 1, -1))
            .sum(2)
            .flatten()
        )
        bias /= math.prod(conv.stride) if conv.transposed else 1
        bias += 0 if conv.bias is None else conv.bias.detach()
        cls.adopt_empty(conv)
        values = (
            codes.view_as(rows),
            scales,
            bias,
            torch.tensor(params, dtype=torch.float64, device="cpu"),
        )
        for name, value in zip(_TYPES, values, strict=True):
            conv.get_buffer(name).copy_(value)
        conv.packed()

    @property
    def weight(self) -> Tensor:
        """A float copy in PyTorch's layout, which calls do not use."""
        rows = (self.weight_codes.movedim(0, -1) * self.weight_scales).movedim((-1, -2), (0, 1))
        if self.transposed:
            rows = rows.unflatten(0, (self.groups, -1)).transpose(1, 2).flatten(0, 1)
        return rows.to(self.dtype)

    def packed(
        self, output_padding: Sequence[int] | None = None
    ) -> tuple[_native.Convolution, tuple[float, int]]:
        """Return the packed weights and the input's parameters, as the buffers now are."""
        parts: Any = self._buffers.values()
        key = [
            output_padding,
            *[(part.data_ptr(), part.is_inference() or part._version) for part in parts],
        ]
        if key != self._cache[0]:
            window = window_of(
                self.kernel_size,
                self.stride,
                self.padding,
                self.dilation,
                self.transposed,
                output_padding or self.output_padding,
            )
            layer = _native.Convolution(
                self.weight_codes.flatten(1), self.weight_scales, window, self.groups
            )
            scale, zero_point = self.input_params.tolist()
            # Holding the buffers keeps their addresses from being used again.
            self._cache = key, (layer, (scale, int(zero_point))), list(parts)
        packed: tuple[_native.Convolution, tuple[float, int]] = self._cache[1]
        return packed

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        run: Any = torch.compiler.disable(self._run) if torch.compiler.is_compiling() else self._run
        result: Tensor = run(input, output_size)
        return result

    def _run(self, x: Tensor, output_size: Sequence[int] | None) -> Tensor:
        axes = len(self.kernel_size)
        if plain(x, "the input").dim() == axes + 1:
            return self._run(x[None], output_size)[0]
        if x.dim() != axes + 2 or not x.is_floating_point():
            raise ValueError(
                f"the input is {x.dtype} {tuple(x.shape)}; "
                f"expected floats with {axes + 1} or {axes + 2} axes"
            )
        extra = None
        if output_size is not None:
            steps = (self.stride, self.padding, self.kernel_size, axes, self.dilation)
            extra = nn.ConvTranspose2d._output_padding(self, x, list(output_size), *steps)  # type: ignore[arg-type]
        layer, params = self.packed(extra)
        pixels = x.movedim(1, -1)
        channels_first = x.is_contiguous() or not pixels.is_contiguous()
        ending = (params, None, None, self.bias, None, 0, math.inf)
        y: Tensor = layer.run(pixels, axes, None, ending, dtype_number(x.dtype), channels_first)
        return y if channels_first else y.movedim(-1, 1)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Conv:
        self.dtype = sample_after(fn, torch.empty(0, device="cpu"), self.dtype, ("cpu",)).dtype
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_cache"}

    def extra_repr(self) -> str:
        steps = f"stride={self.stride}, padding={self.padding}, groups={self.groups}"
        return f"{tuple(self.weight_codes.shape)}, {steps}"
