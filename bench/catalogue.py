"""Seeded calls of every array function, each beside PyTorch's way to the same result.

The sweep times them, and the stress tests share, fork, starve and mistreat them.
"""

import functools
import io
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

import pestle
from pestle import audio, jagged

Array = NDArray[Any]


class Call(NamedTuple):
    ours: Callable[..., Any]
    arguments: tuple[Array, ...]
    peer: Callable[..., Any]
    """Takes the arguments as tensors."""
    tolerance: float | None = 1e-5
    """Of the relative difference between the first results. None if they are not alike."""


class Draw:
    """Random arrays whose number of rows grows with `scale`, which is 1 for the usual size."""

    def __init__(self, seed: int, scale: float, is_strided: bool = False) -> None:
        self.random, self.scale, self.is_strided = np.random.default_rng(seed), scale, is_strided
        torch.manual_seed(seed)
        self.width = self.between(3, 20) if scale < 0.1 else self.between(20, 300)

    def between(self, low: int, high: int) -> int:
        return int(self.random.integers(low, high + 1))

    def count(self, usual: int) -> int:
        return max(round(usual * self.scale * self.random.uniform(0.7, 1.4)), 1)

    def _lay_out(self, values: Array) -> Array:
        """Strided arrays are part of wider rows, or transposed."""
        if not self.is_strided or values.ndim < 2:
            return values
        if self.random.random() < 0.5:
            return values.swapaxes(-1, -2).copy().swapaxes(-1, -2)
        return np.concatenate([values, values[..., :3]], -1)[..., : values.shape[-1]]

    def floats(self, *shape: int) -> Array:
        return self._lay_out(self.random.standard_normal(shape, np.float32))

    def integers(self, low: int, high: int, *shape: int, dtype: str = "int64") -> Array:
        return self._lay_out(self.random.integers(low, high, shape).astype(dtype))

    def matrix(self) -> Array:
        return self.floats(self.count(1000), self.width)

    def codes(self) -> Array:
        return self.integers(0, 256, self.count(1000), self.width, dtype="uint8")

    def offsets(self, usual: int = 200) -> Array:
        return np.cumsum([0, *self.random.integers(1, 12, self.count(usual))])

    def segments(self) -> tuple[Array, Array]:
        offsets = self.offsets()
        return self.floats(offsets[-1], self.width), offsets

    def weight(self, *shape: int) -> Tensor:
        return torch.from_numpy(self.random.standard_normal(shape, np.float32)).div(
            shape[-1] ** 0.5
        )


Maker = Callable[[Draw], Call]
CALLS: dict[str, Maker] = {}
"""By the public name, and then any variant."""


def _entry(name: str, *variants: str) -> Callable[[Callable[..., Call]], None]:
    def add(make: Callable[..., Call]) -> None:
        own: dict[str, Maker] = {
            f"{name} {v}": functools.partial(make, variant=v) for v in variants
        }
        CALLS.update(own or {name: make})

    return add


# ---- Quantization ----


def _to_codes(x: Tensor, scale: Tensor | int) -> Tensor:
    return x.mul(1 / scale).round_().add_(128).clamp_(0, 255).byte()


@_entry("quantize", "tensor", "rows", "columns")
def _(draw: Draw, variant: str) -> Call:
    x, axis = draw.matrix(), {"tensor": None, "rows": 0, "columns": 1}[variant]
    scale = np.full(() if axis is None else x.shape[axis], 1 / 32, np.float32)
    return Call(
        lambda x, scale: pestle.quantize(x, scale, 128, "uint8", axis=axis),
        (x, scale),
        lambda x, scale: _to_codes(x, scale[:, None] if axis == 0 else scale),
    )


@_entry("dequantize")
def _(draw: Draw) -> Call:
    return Call(
        lambda q: pestle.dequantize(q, 0.1, 128),
        (draw.codes(),),
        lambda q: q.float().sub_(128).mul_(0.1),
    )


@_entry("requantize")
def _(draw: Draw) -> Call:
    return Call(
        lambda q: pestle.requantize(q, 0.25, 0, 1, 128, "uint8"),
        (draw.codes(),),
        lambda q: _to_codes(q.float(), 4),
    )


@_entry("fake_quantize")
def _(draw: Draw) -> Call:
    return Call(
        lambda x: pestle.fake_quantize(x, 1 / 32),
        (draw.matrix(),),
        lambda x: torch.fake_quantize_per_tensor_affine(x, 1 / 32, 0, -128, 127),
    )


@_entry("min_max", "tensor", "rows", "columns")
def _(draw: Draw, variant: str) -> Call:
    axis = {"tensor": None, "rows": 0, "columns": 1}[variant]
    return Call(
        functools.partial(pestle.min_max, axis=axis),
        (draw.matrix(),),
        lambda x: x.aminmax() if axis is None else (x.amin(1 - axis), x.amax(1 - axis)),
    )


@_entry("choose_params")
def _(draw: Draw) -> Call:
    def peer(x: Tensor) -> tuple[Tensor, Tensor]:
        low = x.amin(1).clamp_max_(0)
        scale = (x.amax(1).clamp_min_(0) - low) / 255
        return scale, (low / -scale).round_().int()

    return Call(lambda x: pestle.choose_params(x, "uint8", axis=0), (draw.matrix(),), peer)


@_entry("convert", "float16", "float64")
def _(draw: Draw, variant: str) -> Call:
    dtype = getattr(torch, variant)
    return Call(lambda x: pestle.convert(x, variant), (draw.matrix(),), lambda x: x.to(dtype))


@_entry("transpose", "float32", "uint8")
def _(draw: Draw, variant: str) -> Call:
    x = draw.matrix() if variant == "float32" else draw.codes()
    return Call(pestle.transpose, (x,), lambda x: x.T.clone(memory_format=torch.contiguous_format))


# ---- Products ----


@_entry("Linear", "int8", "int7", "int4", "bfloat16", "float16", "float32")
def _(draw: Draw, variant: str) -> Call:
    weight = draw.weight(draw.between(1, 3) * draw.width + 1, 2 * draw.width + 1)
    bias = torch.rand(len(weight))
    return Call(
        pestle.Linear(weight, bias, format=variant),
        (draw.floats(draw.count(60), weight.shape[1]),),
        lambda x: functional.linear(x, weight, bias),
        0.2 if variant == "int4" else 0.04,
    )


@_entry("Linear packing", "int8", "float16")
def _(draw: Draw, variant: str) -> Call:
    def peer(weight: Tensor) -> Any:
        if variant == "float16":
            return torch.ops.quantized.linear_prepack_fp16(weight, None)
        scales = weight.abs().amax(1) / 127
        codes = torch.quantize_per_channel(weight, scales, scales.long() * 0, 0, torch.qint8)
        return torch.ops.quantized.linear_prepack(codes, None)

    return Call(functools.partial(pestle.Linear, format=variant), (draw.matrix(),), peer, None)


@_entry("Linear pickling")
def _(draw: Draw) -> Call:
    weight = draw.weight(draw.count(1000), draw.width)
    layer = pestle.Linear(weight)
    dynamic = functools.cache(
        lambda: torch.ao.quantization.quantize_dynamic(
            nn.Sequential(nn.Linear(*weight.shape[::-1]))
        )
    )

    def peer() -> None:
        torch.save(dynamic().state_dict(), file := io.BytesIO())
        file.seek(0)
        dynamic().load_state_dict(torch.load(file))

    return Call(lambda: pickle.loads(pickle.dumps(layer)), (), peer, None)


@_entry("matmul_int8")
def _(draw: Draw) -> Call:
    a = draw.integers(-128, 128, draw.count(100), draw.width, dtype="int8")
    b = draw.integers(-128, 128, draw.width, draw.width + 5, dtype="int8")
    return Call(pestle.matmul_int8, (a, b), lambda a, b: (a.float() @ b.float()).int())


@_entry("matmul_int64")
def _(draw: Draw) -> Call:
    a, b = (draw.integers(-999, 999, rows, draw.width) for rows in (draw.count(30), draw.width))
    return Call(pestle.matmul_int64, (a, b), torch.matmul)


@_entry("SparseLinear")
def _(draw: Draw) -> Call:
    weight = draw.weight(draw.width + 7, 2 * draw.width)
    weight *= torch.rand(weight.shape) < 0.1
    x = draw.floats(draw.count(100), weight.shape[1])
    return Call(pestle.SparseLinear(weight), (x,), lambda x: functional.linear(x, weight))


def _image(draw: Draw, channels: int) -> Array:
    return draw.integers(
        0, 256, 1, draw.count(20) + 2, draw.between(5, 30), channels, dtype="uint8"
    )


@_entry("Convolution", "dense", "pointwise", "depthwise")
def _(draw: Draw, variant: str) -> Call:
    channels, size = draw.width // 3 + 1, 1 if variant == "pointwise" else 3
    groups = channels if variant == "depthwise" else 1
    weight = draw.weight(channels, channels // groups, size, size).to(
        memory_format=torch.channels_last
    )
    layer = pestle.Convolution(weight, padding=size // 2, groups=groups)

    def peer(x: Tensor) -> Tensor:
        y = functional.conv2d(x.movedim(-1, 1).float(), weight, None, 1, size // 2, 1, groups)
        return y.movedim(1, -1)

    return Call(lambda x: layer(x, (1, 0)), (_image(draw, channels),), peer, 0.05)


@_entry("max_pool")
def _(draw: Draw) -> Call:
    def peer(x: Tensor) -> Tensor:
        return functional.max_pool2d(x.movedim(-1, 1).float(), 3, 2).movedim(1, -1).byte()

    return Call(lambda x: pestle.max_pool(x, 3, stride=2), (_image(draw, draw.width),), peer)


def _recurrent(name: str, draw: Draw) -> Call:
    network = getattr(nn, name)(draw.width, draw.width + 1).requires_grad_(False)
    x = draw.floats(draw.between(1, 20), draw.count(4), draw.width)
    return Call(getattr(pestle, name)(network.state_dict()), (x,), network, 1e-4)


CALLS.update({name: functools.partial(_recurrent, name) for name in ("LSTM", "GRU")})

# ---- Tables ----


@_entry("EmbeddingTable bags", "int8", "int4", "float16", "float32")
def _(draw: Draw, variant: str) -> Call:
    table = pestle.EmbeddingTable(draw.matrix(), variant)
    weight, offsets = torch.from_numpy(table.dequantize()), draw.offsets()
    return Call(
        table.bag,
        (draw.integers(0, len(weight), offsets[-1]), offsets),
        lambda ids, offsets: functional.embedding_bag(
            ids, weight, offsets, mode="sum", include_last_offset=True
        ),
    )


@_entry("EmbeddingTable rows", "int8", "float32")
def _(draw: Draw, variant: str) -> Call:
    table = pestle.EmbeddingTable(draw.matrix(), variant)
    weight = torch.from_numpy(table.dequantize())
    ids = draw.integers(0, len(weight), draw.count(1000))
    return Call(table.lookup, (ids,), lambda ids: weight.index_select(0, ids))


@_entry("EmbeddingTable updates")
def _(draw: Draw) -> Call:
    x = draw.matrix()
    table, rows = pestle.EmbeddingTable(x), torch.from_numpy(pestle.quantize_rowwise(x, 8))
    return Call(
        table.update,
        (draw.random.permutation(len(x)), x),
        lambda ids, x: rows.index_copy_(0, ids, torch.ops.quantized.embedding_bag_byte_prepack(x)),
        None,
    )


@_entry("TableGroup")
def _(draw: Draw) -> Call:
    tables = [pestle.EmbeddingTable(draw.floats(100, draw.width)) for _ in range(3)]
    weights, batch = [torch.from_numpy(table.dequantize()) for table in tables], draw.count(100)

    def peer(ids: Tensor, _: Tensor) -> Tensor:
        parts = zip(ids.view(3, batch, 4), weights, strict=True)
        return torch.cat([functional.embedding_bag(*part, mode="sum") for part in parts], 1)

    ids = draw.integers(0, 100, 12 * batch)
    return Call(pestle.TableGroup(tables).bag, (ids, np.arange(0, len(ids) + 1, 4)), peer)


def _rowwise(draw: Draw, variant: str) -> tuple[Array, int, str]:
    x = draw.floats(draw.count(1000), draw.width + draw.width % 2)
    return x, int(variant), f"embedding_bag_{'byte' if variant == '8' else '4bit'}"


@_entry("quantize_rowwise", "8", "4")
def _(draw: Draw, variant: str) -> Call:
    x, bits, name = _rowwise(draw, variant)
    peer = getattr(torch.ops.quantized, f"{name}_prepack")
    return Call(lambda x: pestle.quantize_rowwise(x, bits), (x,), peer, 0.01)


@_entry("dequantize_rowwise", "8", "4")
def _(draw: Draw, variant: str) -> Call:
    x, bits, name = _rowwise(draw, variant)
    peer = getattr(torch.ops.quantized, f"{name}_unpack")
    return Call(
        lambda rows: pestle.dequantize_rowwise(rows, bits),
        (pestle.quantize_rowwise(x, bits),),
        peer,
    )


@_entry("quantize_mx4")
def _(draw: Draw) -> Call:
    """PyTorch lacks MX4, so this and the next race its 4-bit rows."""
    x, _, name = _rowwise(draw, "4")
    return Call(pestle.quantize_mx4, (x,), getattr(torch.ops.quantized, f"{name}_prepack"), None)


@_entry("dequantize_mx4")
def _(draw: Draw) -> Call:
    x, _, name = _rowwise(draw, "4")
    rows = torch.from_numpy(pestle.quantize_rowwise(x, 4))
    unpack = getattr(torch.ops.quantized, f"{name}_unpack")
    return Call(pestle.dequantize_mx4, (pestle.quantize_mx4(x),), lambda _: unpack(rows), None)


# ---- Signals ----


def _transform(name: str, draw: Draw) -> Call:
    x = draw.floats(draw.count(100), 2 * draw.between(1, 4) * draw.width)
    x = x if name.startswith(("rfft", "ihfft")) else x.astype(np.complex64)
    return Call(getattr(pestle.fft, name), (x,), getattr(torch.fft, name))


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft", "fft2", "rfft2", "irfft2"):
    CALLS[f"fft.{_name}"] = functools.partial(_transform, _name)


def _framed(draw: Draw) -> tuple[Array, int, Tensor]:
    length = 4 * draw.width
    return draw.floats(2, length + draw.count(30_000)), length, torch.hann_window(length)


@_entry("audio.stft")
def _(draw: Draw) -> Call:
    x, length, window = _framed(draw)
    return Call(
        lambda x: audio.stft(x, length),
        (x,),
        lambda x: torch.stft(x, length, window=window, return_complex=True),
    )


@_entry("audio.istft")
def _(draw: Draw) -> Call:
    x, length, window = _framed(draw)
    return Call(
        lambda x: audio.istft(x, length),
        (audio.stft(x, length),),
        lambda x: torch.istft(x, length, window=window),
    )


@_entry("audio.Spectrogram")
def _(draw: Draw) -> Call:
    x, length, window = _framed(draw)
    filters = torch.from_numpy(audio.mel_filters(16000, length, 40))
    return Call(
        audio.Spectrogram(length, filters=filters),
        (x,),
        lambda x: (
            filters @ torch.stft(x, length, window=window, return_complex=True).abs().square()
        ),
    )


# ---- Jagged arrays ----


def _owners(offsets: Tensor) -> Tensor:
    return torch.repeat_interleave(offsets.diff())


def _positions(offsets: Tensor) -> Tensor:
    return torch.arange(int(offsets[-1])) - offsets[_owners(offsets)]


def _pad(values: Tensor, offsets: Tensor, padding: float = 0) -> Tensor:
    padded: Tensor = torch.ops.aten._jagged_to_padded_dense_forward(
        values, [offsets], [11], padding
    )
    return padded


def _unpad(padded: Tensor, offsets: Tensor) -> Tensor:
    return padded[_owners(offsets), _positions(offsets)]


def _on_segments(name: str, peer: Callable[..., Any], *rest: int, ours: Any = None) -> None:
    """`rest` is the shape of a third argument after its first axis, with 0 for the width."""

    def make(draw: Draw) -> Call:
        values, offsets = draw.segments()
        third = [draw.floats(len(offsets) - 1, *(n or draw.width for n in rest))] if rest else []
        return Call(ours or getattr(jagged, name), (values, offsets, *third), peer)

    CALLS[f"jagged.{name}"] = make


_on_segments("to_padded", _pad, ours=lambda values, offsets: jagged.to_padded(values, offsets, 11))
_on_segments(
    "segment_sum", lambda values, offsets: torch.segment_reduce(values, "sum", offsets=offsets)
)
_on_segments("softmax", lambda v, o: _unpad(_pad(v, o, -torch.inf).softmax(1), o))
_on_segments("add", lambda v, o, padded: v + _unpad(padded, o), 11, 0)
_on_segments("multiply", lambda v, o, padded: v * _unpad(padded, o), 11, 0)
_on_segments("add_to_padded", lambda v, o, padded: _pad(v, o).add_(padded), 11, 0)
_on_segments("matmul", lambda v, o, matrices: _unpad(_pad(v, o) @ matrices, o), 0, 9)
_on_segments("weighted_sum", lambda v, o, weights: (weights[:, None] @ _pad(v, o))[:, 0], 11)
_on_segments(
    "outer",
    lambda v, o: _pad(v, o).mT @ _pad(v[:, :3], o),
    ours=lambda v, o: jagged.outer(v, v[:, :3], o),
)


@_entry("jagged.from_padded")
def _(draw: Draw) -> Call:
    offsets = draw.offsets()
    return Call(
        jagged.from_padded, (draw.floats(len(offsets) - 1, 11, draw.width), offsets), _unpad
    )


@_entry("jagged.repeat")
def _(draw: Draw) -> Call:
    offsets = draw.offsets()
    rows = draw.floats(len(offsets) - 1, draw.width)
    return Call(jagged.repeat, (rows, offsets), lambda rows, o: rows.repeat_interleave(o.diff(), 0))


def _select(values: Tensor, offsets: Tensor, picks: Tensor) -> Tensor:
    new = functional.pad(offsets.diff()[picks].cumsum(0), (1, 0))
    return values[offsets[picks][_owners(new)] + _positions(new)]


@_entry("jagged.select")
def _(draw: Draw) -> Call:
    values, offsets = draw.segments()
    picks = draw.integers(0, len(offsets) - 1, len(offsets))
    return Call(jagged.select, (values, offsets, picks), _select)


@_entry("jagged.slice")
def _(draw: Draw) -> Call:
    values, offsets = draw.segments()
    return Call(
        lambda v, o, starts: jagged.slice(v, o, starts, 3),
        (values, offsets, np.zeros(len(offsets) - 1, np.int64)),
        lambda v, o, _: v[_positions(o) < 3],
    )


@_entry("jagged.permute")
def _(draw: Draw) -> Call:
    lengths = draw.integers(0, 9, 7, draw.count(500))
    return Call(
        jagged.permute,
        (draw.integers(0, 99, lengths.sum()), lengths, draw.random.permutation(7)),
        lambda v, lengths, order: torch.cat(
            [v.split(lengths.sum(1).tolist())[n] for n in order.tolist()]
        ),
    )


@_entry("jagged.permute_pooled")
def _(draw: Draw) -> Call:
    widths = [draw.width, 3, 2 * draw.width]
    return Call(
        lambda x: jagged.permute_pooled(x, widths, [2, 0, 1]),
        (draw.floats(draw.count(300), sum(widths)),),
        lambda x: x.roll(widths[2], 1),
    )


def _on_integers(name: str, peer: Callable[[Tensor], Any], make: Callable[[Draw], Array]) -> None:
    CALLS[f"jagged.{name}"] = lambda draw: Call(getattr(jagged, name), (make(draw),), peer)


def _lengths(draw: Draw) -> Array:
    return draw.integers(0, 5000, draw.count(10_000))


_on_integers("cumsum", lambda x: x.cumsum(0), _lengths)
_on_integers("offsets", lambda x: functional.pad(x.cumsum(0), (1, 0)), _lengths)
_on_integers("unique", lambda x: x.unique(return_inverse=True), _lengths)
_on_integers("ranges", _positions, lambda draw: draw.offsets(2000))
_on_integers(
    "invert_permutation",
    lambda x: torch.empty_like(x).scatter_(0, x, torch.arange(len(x))),
    lambda draw: draw.random.permutation(draw.count(10_000)),
)


@_entry("jagged.bucketize")
def _(draw: Draw) -> Call:
    lengths = draw.integers(0, 9, draw.count(2000))
    return Call(
        lambda ids, lengths: jagged.bucketize(ids, lengths, 4, [25]),
        (draw.integers(0, 100, lengths.sum()), lengths),
        lambda ids, _: ids[(ids // 25).argsort(stable=True)] % 25,
    )


def as_tensors(call: Call) -> list[Tensor]:
    return [torch.from_numpy(argument) for argument in call.arguments]


def first_array(result: Any) -> Array:
    return np.asarray(result[0] if isinstance(result, tuple) else result)
