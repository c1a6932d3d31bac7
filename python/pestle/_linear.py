"""The linear layer for NumPy arrays and plain tensors."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pestle import _native, _packed, _placed
from pestle._arrays import Array, DType, dtype_number, fetch, floats, integers, scaling
from pestle._imports import Groups, as_bytes, of_gguf, of_matmul_nbits


def _per_output(values: NDArray[Any], name: str, outputs: int) -> NDArray[Any]:
    if values.shape not in ((), (1,), (outputs,), (1, outputs), (outputs, 1)):
        raise ValueError(f"{name} has shape {values.shape}; expected ({outputs},)")
    return np.broadcast_to(values.reshape(-1), outputs).copy()


class Linear:
    """y = activation(x @ weight.T + bias + residual), with the weight packed once.

    `weight` is [outputs, inputs]. `format` is "int8", "int7", "int4", "bfloat16", "float16" or
    "float32". For "int4", each `group_size` inputs have a scale, and if `zero_points` a zero point.
    `activation` is None, "relu", "gelu", "gelu_tanh" or "silu". The layer keeps no reference to its
    arguments, and any number of threads may call it at once.
    """

    _on_gpu: tuple[Any, Array] | None = None
    """The weights and the bias."""

    def __init__(
        self,
        weight: Array,
        bias: Array | None = None,
        *,
        format: str = "int8",
        activation: str | None = None,
        group_size: int = 128,
        zero_points: bool = False,
    ) -> None:
        self._start(_native.pack(weight, format, group_size, zero_points), bias, activation)

    @classmethod
    def from_codes(
        cls,
        codes: Array,
        scales: Any = 1.0,
        zero_points: Any = 0,
        bias: Array | None = None,
        *,
        activation: str | None = None,
    ) -> Linear:
        """Return an int8 layer with exactly these [outputs, inputs] uint8 or int8 codes.

        Scales and zero points are numbers or have a value for each output. Such a layer also takes
        8-bit input, and with it an int32 bias in the units of the sums.
        """
        outputs = len(codes)
        parts = {
            "values": codes,
            "scales": _per_output(floats(scales, "scales"), "scales", outputs),
            "zero_points": _per_output(
                integers(zero_points, "zero_points"), "zero_points", outputs
            ),
        }
        layer = cls.__new__(cls)
        is_sums = str(getattr(bias, "dtype", "")).endswith("int32")
        layer._start(_packed.from_parts(parts, "int8"), bias, activation, bias_is_sums=is_sums)
        return layer

    @classmethod
    def from_groups(
        cls,
        codes: Array,
        scales: Array,
        zero_points: Array | None = None,
        bias: Array | None = None,
        *,
        bits: int = 4,
        group_size: int = 128,
        activation: str | None = None,
    ) -> Linear:
        """Return a layer whose weights are exactly scale * (code - zero point).

        `codes` is [outputs, inputs], from 0 to 2**bits - 1, and `bits` is 4 or 8. `scales` and
        `zero_points` are [outputs, groups]; by default each zero point is 2**(bits - 1).
        """
        if bits not in (4, 8):
            raise ValueError(f"bits is {bits}; expected 4 or 8")
        origins = None if zero_points is None else as_bytes(zero_points, "zero_points")
        format, no_balance = "int4" if bits == 4 else "int8_groups", (None,) * 5
        packed = _native.pack_codes(
            as_bytes(codes, "codes"),
            format,
            *no_balance,
            floats(scales, "scales"),
            origins,
            group_size,
        )
        layer = cls.__new__(cls)
        layer._start(packed, bias, activation)
        return layer

    @classmethod
    def from_matmul_nbits(
        cls,
        b: Array,
        scales: Array,
        zero_points: Array | None = None,
        bias: Array | None = None,
        *,
        inputs: int,
        bits: int = 4,
        activation: str | None = None,
    ) -> Linear:
        """Return the layer of ONNX Runtime's MatMulNBits with these inputs. `inputs` is its K."""
        return cls._from(of_matmul_nbits(b, scales, zero_points, inputs, bits), bias, activation)

    @classmethod
    def from_gguf(
        cls, tensor: Any, bias: Array | None = None, *, activation: str | None = None
    ) -> Linear:
        """Return the layer of a Q4_0 or Q8_0 tensor from a `gguf.GGUFReader`."""
        return cls._from(of_gguf(tensor), bias, activation)

    @classmethod
    def _from(cls, groups: Groups, bias: Array | None, activation: str | None) -> Linear:
        return cls.from_groups(
            *groups[:3], bias, bits=groups.bits, group_size=groups.size, activation=activation
        )

    def _start(
        self,
        packed: NDArray[np.uint8],
        bias: Array | None,
        activation: str | None,
        *,
        bias_is_sums: bool = False,
    ) -> None:
        self._packed = packed
        self._activation_name = activation
        self._activation = _native.parse_activation(activation or "none")
        convert = integers if bias_is_sums else floats
        self._bias = (
            None if bias is None else _per_output(convert(bias, "bias"), "bias", self.outputs)
        )

    def __call__(
        self,
        x: Array,
        *,
        residual: Array | None = None,
        dtype: DType | None = None,
        input_params: tuple[Any, Any] | None = None,
        output_params: tuple[Any, Any] | None = None,
    ) -> Array:
        """Return the [..., outputs] result for `x` of shape [..., inputs].

        `dtype` defaults to that of float `x`, and otherwise to float32; "int32" gives the raw sums
        of 8-bit `x`. The (scale, zero_point) of 8-bit `x` is `input_params`, and that of an 8-bit
        result is `output_params`.
        """
        if self._on_gpu is not None:
            if input_params is not None or output_params is not None:
                raise ValueError("there are 8-bit parameters; expected floats in and out on a GPU")
            gpu, bias = self._on_gpu
            number = None if dtype is None else dtype_number(dtype)
            return gpu.multiply(x, bias, self._activation, residual, number)
        return _native.linear(
            x,
            self._packed,
            self._bias,
            self._activation,
            residual,
            None if input_params is None else scaling(*input_params),
            None if output_params is None else scaling(*output_params),
            None if dtype is None else dtype_number(dtype),
        )

    def to(self, device: Any) -> Linear:
        """Return the layer for arrays on the CPU, or for tensors on a CUDA device."""
        moved = object.__new__(type(self))
        vars(moved).update(vars(self), _on_gpu=None)
        if str(device) != "cpu":
            if self._bias is not None and self._bias.dtype == np.int32:
                raise ValueError("the bias is int32; expected floats on a GPU")
            packed = _placed.move(self._packed, device)
            moved._on_gpu = (
                packed.placed.gpu,
                None if self._bias is None else fetch(self._bias, packed, False),
            )
        return moved

    @property
    def format(self) -> str:
        return _native.describe(self._packed)[0]

    @property
    def outputs(self) -> int:
        return _native.describe(self._packed)[1]

    @property
    def inputs(self) -> int:
        return _native.describe(self._packed)[2]

    @property
    def nbytes(self) -> int:
        """The size of the packed weight."""
        return self._packed.nbytes

    def dequantize(self) -> NDArray[np.float32]:
        """Return the [outputs, inputs] weight as the layer holds it."""
        weight: NDArray[np.float32] = _native.dequantize_weights(
            self._packed, dtype_number("float32")
        )
        return weight

    def __repr__(self) -> str:
        return (
            f"pestle.Linear(inputs={self.inputs}, outputs={self.outputs}, "
            f"format={self.format!r}, activation={self._activation_name!r})"
        )

    def __getstate__(self) -> dict[str, Any]:
        # NumPy has no bfloat16 of its own, and float32 holds it exactly.
        is_bfloat16 = self.format == "bfloat16"
        parts = {"values": self.dequantize()} if is_bfloat16 else _packed.to_parts(self._packed)
        return {
            "format": self.format,
            "parts": parts,
            "bias": self._bias,
            "activation": self._activation_name,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        packed, bias = _packed.from_parts(state["parts"], state["format"]), state["bias"]
        is_sums = bias is not None and bias.dtype == np.int32
        self._start(packed, bias, state["activation"], bias_is_sums=is_sums)
