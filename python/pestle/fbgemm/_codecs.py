"""fbgemm_gpu's codecs for the values that ranks exchange."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import pestle
from pestle.fbgemm._types import RoundingMode, SparseType, float_dtype

_INT8_ROW = 32
_MX4_GROUP = 32
_FORWARD_FLOAT8 = ({"exponent_bits": 4, "exponent_bias": 15}, 0.9375)
_BACKWARD_FLOAT8 = ({"exponent_bits": 5, "exponent_bias": 31}, 0.875)


@dataclasses.dataclass
class QuantizationContext:
    row_dim: int = _INT8_ROW
    padded_dim_sum_per_rank: list[int] | None = None


class QuantizedCommCodec:
    def __init__(
        self,
        comm_precision: SparseType,
        loss_scale: float | None = None,
        row_dim: int | None = None,
        is_fwd: bool = True,
        rounding_mode: int | None = None,
        output_dtype: SparseType | None = None,
    ) -> None:
        self._comm_precision = comm_precision
        self._loss_scale = (
            loss_scale if comm_precision in (SparseType.FP16, SparseType.BF16) else None
        )
        self._rounding = RoundingMode(2 if rounding_mode is None else rounding_mode).name
        self._output = float_dtype("output_dtype", output_dtype or SparseType.FP32)
        self._has_scales = comm_precision == SparseType.FP8 and (row_dim or 0) > 0
        self._float8 = _FORWARD_FLOAT8 if is_fwd or not self._has_scales else _BACKWARD_FLOAT8
        # The values that are encoded together, and the elements that they become.
        self._row, self._encoded = 1, 1
        if comm_precision == SparseType.MX4:
            if row_dim not in (None, _MX4_GROUP) or self._rounding == "stochastic":
                raise NotImplementedError("Pestle's MX4 has groups of 32, and no random rounding")
            self._row, self._encoded = _MX4_GROUP, 17
        elif comm_precision == SparseType.INT8:
            self._row, self._encoded = _INT8_ROW, _INT8_ROW + 8
        elif self._has_scales and row_dim is not None:
            self._row, self._encoded = row_dim, row_dim + -row_dim % 4 + 8
        elif comm_precision != SparseType.FP8:
            float_dtype("comm_precision", comm_precision)

    @property
    def quantized_dtype(self) -> torch.dtype:
        return self._comm_precision.as_dtype()

    def create_context(self) -> QuantizationContext:
        return QuantizationContext(self._row if self._row > 1 else -1)

    def calc_quantized_size(self, input_len: int, ctx: QuantizationContext | None = None) -> int:
        if input_len % self._row != 0:
            raise ValueError(
                f"there are {input_len} values; expected a multiple of {self._row} "
                f"for {self._comm_precision}"
            )
        return input_len // self._row * self._encoded

    def padded_size(
        self,
        input_tensor: Tensor,
        dim_per_rank: Sequence[int],
        my_rank: int,
        qcomm_ctx: QuantizationContext,
    ) -> tuple[int, int]:
        """Return this rank's width in whole rows of the codec, and how much of that is padding."""
        if input_tensor.dim() == 1 or self._row == 1 or self._comm_precision == SparseType.INT8:
            return input_tensor.shape[min(input_tensor.dim() - 1, 1)], 0
        padded = qcomm_ctx.padded_dim_sum_per_rank = [n + -n % self._row for n in dim_per_rank]
        return padded[my_rank], padded[my_rank] - input_tensor.shape[1]

    def encode(self, input_tensor: Tensor, ctx: QuantizationContext | None = None) -> Tensor:
        x = input_tensor if self._loss_scale is None else input_tensor * self._loss_scale
        if self._comm_precision == SparseType.FP32:
            return x
        if self.quantized_dtype != torch.uint8:
            largest = torch.finfo(self.quantized_dtype).max
            return x.float().clamp(-largest, largest).to(self.quantized_dtype)
        size = self.calc_quantized_size(x.numel())
        if size == 0:
            return x.new_empty(0, dtype=torch.uint8)
        rows = x.detach().reshape(-1, self._row)
        if self._comm_precision == SparseType.MX4:
            encoded = pestle.quantize_mx4(rows, rounding=self._rounding)
        elif self._comm_precision == SparseType.INT8:
            encoded = pestle.quantize_rowwise(rows, 8)
        else:
            return self._encode_float8(rows.float()).view(-1 if self._has_scales else x.shape)
        return torch.reshape(encoded, [size])

    def _encode_float8(self, rows: Tensor) -> Tensor:
        exponent, largest = self._float8
        options: dict[str, Any] = exponent
        if not self._has_scales:
            flat = rows.view(1, -1).clamp(-largest, largest)
            plain: Tensor = pestle.quantize_rowwise(flat, "float8", **options)
            return plain
        scales = largest / (rows.abs().amax(1, keepdim=True) + 1e-20)
        scaled = (rows * scales).clamp_(-largest, largest)
        codes: Tensor = pestle.quantize_rowwise(
            scaled, "float8", alignment=self._encoded, **options
        )
        codes[:, -8:-4] = scales.view(torch.uint8)
        return codes

    def decode(self, input_tensor: Tensor, ctx: QuantizationContext | None = None) -> Tensor:
        if self._comm_precision == SparseType.FP32:
            return input_tensor
        if self.quantized_dtype != torch.uint8 or input_tensor.numel() == 0:
            x = input_tensor.to(self._output)
            return x if self._loss_scale is None else x / self._loss_scale
        rows = input_tensor.reshape(-1, self._encoded)
        options: dict[str, Any] = self._float8[0]
        if self._comm_precision == SparseType.MX4:
            x = pestle.dequantize_mx4(rows, dtype=self._output)
        elif self._comm_precision == SparseType.INT8:
            x = pestle.dequantize_rowwise(rows, 8, dtype=self._output)
        elif self._has_scales:
            x = pestle.dequantize_rowwise(rows, "float8", width=self._row, **options)
            x = x.div_(rows[:, -8:-4].contiguous().view(torch.float32)).to(self._output)
        else:
            x = pestle.dequantize_rowwise(rows.view(1, -1), "float8", dtype=self._output, **options)
            return torch.reshape(x, input_tensor.shape)
        return torch.flatten(x)
