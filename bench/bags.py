"""Lookups from PyTorch, against fbgemm_gpu's inference module and PyTorch's own bags."""

import argparse
import functools
import itertools
from collections.abc import Callable, Iterator

import torch
from fbgemm_gpu.split_embedding_configs import SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation, PoolingMode
from fbgemm_gpu.split_table_batched_embeddings_ops_inference import (
    IntNBitTableBatchedEmbeddingBagsCodegen,
)
from torch import Tensor
from tqdm import tqdm

import pestle
import pestle.torch
from pestle._timing import race, repeating
from scores import Score, reports

Lookup = Callable[[Tensor, Tensor], Tensor]

_TYPES = {
    "int8": "INT8",
    "int4": "INT4",
    "int2": "INT2",
    "float8": "FP8",
    "float16": "FP16",
    "float32": "FP32",
}
_TORCH_BAGS = {"int8": "byte", "int4": "4bit", "int2": "2bit"}


def table_batched(
    tables: list[tuple[Tensor, str, int]], mode: str = "SUM", **options: object
) -> Lookup:
    """Return fbgemm_gpu's module with these table-batched bytes, formats and widths."""
    specs = [
        ("", len(data), width, SparseType[_TYPES[format]], EmbeddingLocation.HOST)
        for data, format, width in tables
    ]
    module = IntNBitTableBatchedEmbeddingBagsCodegen(
        specs,
        device="cpu",
        pooling_mode=PoolingMode[mode],
        **{"output_dtype": SparseType.FP32} | options,
    )
    module.initialize_weights()
    for (codes, scaling), (data, _, _) in zip(
        module.split_embedding_weights(), tables, strict=True
    ):
        codes.copy_(data[:, -codes.shape[1] :])
        if scaling is not None:
            scaling.copy_(data[:, :4])
    lookup: Lookup = module
    return lookup


def _tiled(format: str, rows: int, width: int, layout: str) -> Tensor:
    data: Tensor = pestle.quantize_rowwise(torch.randn(1000, width), format, layout=layout)
    return data.repeat(rows // 1000, 1)


def _many_tables(format: str, count: int, rows: int, width: int) -> dict[str, Lookup]:
    data = _tiled(format, rows, width, "table_batched")
    group = pestle.TableGroup(
        pestle.EmbeddingTable.from_rowwise(data, format, layout="table_batched")
        for _ in range(count)
    )
    return {"Pestle": group.bag, "fbgemm_gpu": table_batched([(data, format, width)] * count)}


def _one_table(format: str, rows: int, width: int) -> dict[str, Lookup]:
    data = _tiled(format, rows, width, "fused")
    if format in _TORCH_BAGS:
        operator = getattr(
            torch.ops.quantized, f"embedding_bag_{_TORCH_BAGS[format]}_rowwise_offsets"
        )
        peer = functools.partial(operator, data, include_last_offset=True)
    else:
        weight = data.view(torch.float32)
        peer = functools.partial(
            lambda ids, at: torch.embedding_bag(weight, ids, at, include_last_offset=True)[0]
        )
    return {"Pestle": pestle.EmbeddingTable.from_rowwise(data, format).bag, "PyTorch": peer}


def _measure(
    lookups: dict[str, Lookup], rows: int, bags: int, length: int, threads: int, rounds: int
) -> dict[str, float]:
    offsets = pestle.jagged.offsets(torch.randint(1, 2 * length, (bags,), dtype=torch.int32))
    count = int(offsets[-1])
    fresh: Iterator[Tensor] = itertools.cycle(
        torch.randint(
            rows, (max(min(2_000_000 // count, 20_000), 4), count), dtype=torch.int32
        ).unbind()
    )
    ids = next(fresh)
    ours, theirs = (lookup(ids, offsets) for lookup in lookups.values())
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-4)
    torch.set_num_threads(threads)

    def call(lookup: Lookup) -> Tensor:
        return lookup(next(fresh), offsets)

    return race(
        {name: repeating(functools.partial(call, lookup)) for name, lookup in lookups.items()},
        rounds,
        threads,
    )


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--widths", nargs="+", type=int, default=[16, 128, 400])


def run(options: argparse.Namespace) -> tuple[str, str]:
    scores = []
    jobs = [(format, 32) for format in _TYPES] + [
        (format, 1) for format in (*_TORCH_BAGS, "float32")
    ]
    for (format, count), width in tqdm(list(itertools.product(jobs, options.widths))):
        size = pestle.quantize_rowwise(torch.zeros(width), format).numel()
        rows = (256 << 20) // count // size // 1000 * 1000
        lookups = (
            _one_table(format, rows, width)
            if count == 1
            else _many_tables(format, count, rows, width)
        )
        for threads, (batch, length) in itertools.product(
            options.threads, [(1, 20), (512, 1), (512, 20), (32, 100)]
        ):
            times = _measure(lookups, rows, count * batch, length, threads, options.rounds)
            label = f"width {width}, {batch} bags of {length}"
            scores.append(Score(f"{count} {format}, {threads}", label, times.pop("Pestle"), times))
    return reports(scores, "µs")
