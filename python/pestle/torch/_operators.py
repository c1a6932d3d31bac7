"""The registered operators, which let PyTorch trace, compile and transform Pestle's layers."""

import math
import sys
from typing import Any, NoReturn

import torch
from torch import Tensor

from pestle import _native, _placed
from pestle._arrays import dtype_number
from pestle._recurrent import BOTH, FLOAT32
from pestle._rows import RowSpec
from pestle._torch_bridge import NO_BACKWARD

_library = torch.library.Library("pestle", "DEF")
_library.define("linear(Tensor x, Tensor packed, Tensor? bias, int outputs) -> Tensor")
_library.define("dequantize(Tensor packed, int[] shape, ScalarType dtype) -> Tensor")
_library.define(
    "lookup(Tensor ids, Tensor? offsets, Tensor? weights, Tensor rows, str format, int width, "
    "int exponent_bias, int? padding, str? mode, bool has_last_offset, ScalarType dtype) -> Tensor"
)
_library.define(
    "recurrent(Tensor x, Tensor[] state, Tensor?[] weights, Tensor? lengths, Tensor? batch_sizes, "
    "int cell, int direction, bool batch_first) -> Tensor[]"
)
_library.define("no_backward(Tensor gradient, SymInt[] shape) -> Tensor")


def _refuse_onnx() -> None:
    onnx = sys.modules.get("torch.onnx")
    if onnx is not None and onnx.is_in_onnx_export():
        raise RuntimeError(
            "ONNX has no operator for Pestle's layers. Export the float model to ONNX, "
            "or store this one with pestle.torch.save or torch.export."
        )


def _linear(x: Tensor, packed: Tensor, bias: Tensor | None, outputs: int) -> Tensor:
    _refuse_onnx()
    if (gpu := _placed.on_gpu(packed)) is None:
        result: Tensor = _native.linear_tensors(x, packed, bias, True)
    else:
        with torch.no_grad():
            result = gpu.multiply(x, bias, 0, None, None)
    if result.shape[-1] != outputs:
        raise ValueError(f"outputs is {outputs}; expected {result.shape[-1]}")
    return result


def _linear_shape(x: Tensor, packed: Tensor, bias: Tensor | None, outputs: int) -> Tensor:
    _refuse_onnx()
    return x.new_empty((*x.shape[:-1], outputs))


def _dequantize(packed: Tensor, shape: list[int], dtype: torch.dtype) -> Tensor:
    weight: Tensor = _native.dequantize_weights(_placed.to_cpu(packed), dtype_number(dtype))
    return weight.view(shape).to(packed.device)


def _lookup(
    ids: Tensor, offsets: Tensor | None, weights: Tensor | None, rows: Tensor, *options: Any
) -> Tensor:
    _refuse_onnx()
    format, width, exponent_bias, padding, mode, has_last_offset, dtype = options
    spec = RowSpec(format, width, exponent_bias=exponent_bias)
    result: Tensor = _native.lookup_tensors(
        ids, offsets, weights, rows, spec, padding, mode, has_last_offset, dtype_number(dtype), True
    )
    return result


def _lookup_shape(
    ids: Tensor, offsets: Tensor | None, weights: Tensor | None, rows: Tensor, *options: Any
) -> Tensor:
    _refuse_onnx()
    _, width, _, _, mode, has_last_offset, dtype = options
    if mode is None:
        return rows.new_empty((*ids.shape, width), dtype=dtype)
    bags = math.prod(ids.shape[:-1]) if offsets is None else offsets.shape[0] - has_last_offset
    return rows.new_empty((bags, width), dtype=dtype)


def look_up(
    ids: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    rows: Tensor,
    spec: RowSpec,
    *options: Any,
) -> Tensor:
    """Call the lookup operator. `options` are its last four arguments."""
    result: Tensor = torch.ops.pestle.lookup.default(
        ids, offsets, weights, rows, spec.format, spec.width, spec.exponent_bias, *options
    )
    return result


def _recurrent(x: Tensor, state: list[Tensor], weights: list[Any], *options: Any) -> list[Tensor]:
    _refuse_onnx()
    lengths, batch_sizes, cell, direction, batch_first = options
    network, layout = (cell, direction, list(weights)), (batch_first, lengths, None, batch_sizes)
    hidden, carried = (*state, None)[:2]
    with torch.no_grad():
        results = _native.recurrent(network, x, hidden, carried, layout, (FLOAT32, 0, 0), False)
    return results[: 1 + len(state)]


def _recurrent_shape(x: Tensor, state: list[Tensor], _weights: Any, *options: Any) -> list[Tensor]:
    _refuse_onnx()
    width = state[0].shape[-1] * (2 if options[3] == BOTH else 1)
    return [x.new_empty(shape) for shape in ((*x.shape[:-1], width), *(s.shape for s in state))]


def _no_backward(*_arguments: Any) -> NoReturn:
    raise RuntimeError(NO_BACKWARD)


def _remember_shape(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.shapes = [None if tensor is None else tensor.shape for tensor in inputs[:3]]


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    # The compiler traces this along with the forward pass, so only running it may raise.
    return tuple(
        torch.ops.pestle.no_backward(gradient, ctx.shapes[position]) if needed else None
        for position, needed in enumerate(ctx.needs_input_grad)
    )


_library.impl("linear", _linear, "CompositeExplicitAutograd")
_library.impl("dequantize", _dequantize, "CompositeExplicitAutograd")
_library.impl("lookup", _lookup, "CompositeExplicitAutograd")
_library.impl("recurrent", _recurrent, "CompositeExplicitAutograd")
_library.impl("no_backward", _no_backward, "CompositeExplicitAutograd")
torch.library.register_fake("pestle::linear", _linear_shape, lib=_library)
torch.library.register_fake(
    "pestle::no_backward", lambda gradient, shape: gradient.new_empty(shape), lib=_library
)
torch.library.register_fake(
    "pestle::dequantize",
    lambda packed, shape, dtype: packed.new_empty(shape, dtype=dtype),
    lib=_library,
)
torch.library.register_fake("pestle::lookup", _lookup_shape, lib=_library)
torch.library.register_fake("pestle::recurrent", _recurrent_shape, lib=_library)
torch.library.register_autograd("pestle::recurrent", _no_backward, lib=_library)
for _name in ("pestle::linear", "pestle::lookup"):
    torch.library.register_autograd(_name, _backward, setup_context=_remember_shape, lib=_library)

linear = torch.ops.pestle.linear.default
dequantize = torch.ops.pestle.dequantize.default
