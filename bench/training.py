"""A forward and backward step from PyTorch, against fbgemm_gpu's CPU training module."""

import argparse
import ctypes
import itertools
import math
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    ComputeDevice,
    SplitTableBatchedEmbeddingBagsCodegen,
)
from torch import Tensor
from tqdm import tqdm

import pestle.torch
from pestle._timing import wait_for_idle_threads
from scores import Score, reports


class Shape(NamedTuple):
    tables: int
    rows: int
    width: int
    batch: int
    length: int


_SHAPES = {
    "default": [Shape(32, 100_000, 128, 512, 20)],
    "10M rows": [Shape(1, 10_000_000, 128, 4096, 20), Shape(4, 10_000_000, 32, 2048, 20)],
    "other": [
        Shape(26, 200_000, 64, 2048, 1),
        Shape(8, 1_000_000, 16, 512, 50),
        Shape(4, 2000, 100, 256, 10),
        Shape(3, 100_000, 400, 16, 5),
    ],
}


def fbgemm_module(shapes: list[tuple[int, int]], optimizer: str, **options: Any) -> Any:
    return SplitTableBatchedEmbeddingBagsCodegen(
        [(*shape, EmbeddingLocation.HOST, ComputeDevice.CPU) for shape in shapes],
        optimizer=EmbOptimType[f"EXACT_{optimizer.upper()}"],
        **options,
    )


def _draw(shape: Shape, is_zipf: bool) -> Tensor:
    count = shape.tables * shape.batch * shape.length
    if not is_zipf:
        return torch.randint(shape.rows, (count,))
    ranks = (torch.rand(count, dtype=torch.float64) * math.log(shape.rows)).exp().long()
    return ranks * 2_654_435_761 % shape.rows


def _traffic(touch: Any, module: Any, ids: Tensor, threads: int) -> Callable[[], object]:
    """Return a call that reads the rows of `ids`, and then rewrites each distinct one once."""

    def addresses(array: Tensor, rows: Tensor) -> Tensor:
        return array.data_ptr() + rows * (array.nbytes // len(array))

    weights, states = module.weights(), [own[0] for own in module.states() if own]
    each = ids.view(len(weights), -1)
    distinct = [rows.unique() for rows in each]
    size = weights[0][0].nbytes
    jobs: list[tuple[list[Tensor], Any, int, int]] = [
        (weights, each, size, 0),
        (weights, distinct, size, 1),
        (states, distinct, 4, 1),
    ]
    passes = [
        (torch.cat(list(map(addresses, arrays, rows))), size, writes)
        for arrays, rows, size, writes in jobs
        if arrays
    ]
    return lambda: [
        touch(ctypes.c_void_p(rows.data_ptr()), len(rows), size, writes, threads)
        for rows, size, writes in passes
    ]


def _measure(
    modules: dict[str, Any], touch: Any, shape: Shape, is_zipf: bool, threads: int, rounds: int
) -> dict[str, float]:
    torch.set_num_threads(threads)
    offsets = torch.arange(shape.tables * shape.batch + 1) * shape.length
    gradient = torch.randn(shape.batch, shape.tables * shape.width)

    def prepare(name: str) -> Callable[[], object]:
        ids = _draw(shape, is_zipf)
        if name == "bound":
            return _traffic(touch, modules["Pestle"], ids, threads)
        return lambda: modules[name](ids, offsets).backward(gradient)

    samples: dict[str, list[float]] = {name: [] for name in (*modules, "bound")}
    for _, name in itertools.product(range(rounds), samples):
        calls = [prepare(name) for _ in range(4)]
        wait_for_idle_threads()
        calls.pop()()
        for call in calls:
            start = time.perf_counter()
            call()
            samples[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(times) for name, times in samples.items()}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--shapes", nargs="+", choices=_SHAPES, default=list(_SHAPES))


def run(options: argparse.Namespace) -> tuple[str, str]:
    touch = ctypes.CDLL(str(options.library)).touch_rows
    scores = []
    shapes = [(kind, shape) for kind in options.shapes for shape in _SHAPES[kind]]
    for (kind, shape), optimizer in tqdm(
        list(itertools.product(shapes, ["sgd", "rowwise_adagrad"]))
    ):
        tables = [(shape.rows, shape.width)] * shape.tables
        modules = {"Pestle": pestle.torch.TableBatchedEmbedding(tables, optimizer)}
        modules["fbgemm_gpu"] = peer = fbgemm_module(tables, optimizer)
        peer.init_embedding_weights_uniform(-0.01, 0.01)
        for threads, ids in itertools.product(options.threads, ["uniform", "Zipf"]):
            times = _measure(modules, touch, shape, ids == "Zipf", threads, options.rounds)
            label = f"{'x'.join(map(str, shape))} {optimizer} {ids}"
            ours, bound = times.pop("Pestle"), times.pop("bound")
            scores.append(Score(f"{kind}, {threads}", label, ours, times, bound))
        del modules, peer
    return reports(scores, "ms")
