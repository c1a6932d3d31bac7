"""Sparse layers from Python, against FBGEMM's kernels from C++ on their own transposed layout."""

import argparse
import ctypes
import functools
import itertools
from typing import Any

import torch
from tqdm import tqdm

import pestle
from pestle._timing import race, repeating
from scores import Score, reports

_SHAPES = [(32, 1024, 1024), (256, 512, 2048), (1024, 256, 256)]
"""Rows, outputs and inputs."""


def _measure(
    library: Any, format: str, shape: tuple[int, int, int], zeros: float, threads: int, rounds: int
) -> dict[str, float]:
    rows, outputs, inputs = shape
    block = 4 if format == "int8" else 1
    is_kept = (torch.rand(outputs, inputs // block) > zeros).repeat_interleave(block, 1)
    weight = torch.randint(-63, 64, (outputs, inputs), dtype=torch.int8) * is_kept
    x = torch.randint(256, (rows, inputs), dtype=torch.uint8)
    if format == "int8":
        layer = pestle.SparseLinear(weight, format=format, scales=1)
        ours = functools.partial(layer, x, (1e-3, 120), dtype="uint8", output_params=(1, 128))
        arrays = [weight, x.T.contiguous(), x.new_empty(outputs, rows)]
        theirs, sizes = library.time_sparse_codes, [outputs, inputs, rows]
    else:
        ours, csr = (
            functools.partial(pestle.SparseLinear(weight), x.float()),
            weight.float().to_sparse_csr(),
        )
        arrays = [
            csr.crow_indices().int(),
            csr.col_indices().int(),
            csr.values(),
            x.T.float().contiguous(),
            torch.empty(outputs, rows),
        ]
        theirs, sizes = library.time_sparse_floats, [outputs, rows]
    theirs.restype = ctypes.c_double
    peer = functools.partial(
        theirs, *(ctypes.c_void_p(own.data_ptr()) for own in arrays), *sizes, threads
    )
    times = race({"Pestle": repeating(ours), "FBGEMM": peer}, rounds, threads)
    torch.testing.assert_close(ours().float(), arrays[-1].T.float(), rtol=0, atol=1)
    return times


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--zeros", nargs="+", type=float, default=[0.7, 0.8, 0.9, 0.95])


def run(options: argparse.Namespace) -> tuple[str, str]:
    library, scores = ctypes.CDLL(str(options.library)), []
    for format, threads, shape, zeros in tqdm(
        list(itertools.product(["float32", "int8"], options.threads, _SHAPES, options.zeros))
    ):
        torch.set_num_threads(threads)
        times = _measure(library, format, shape, zeros, threads, options.rounds)
        scores.append(
            Score(
                f"{format}, {threads}",
                f"{'x'.join(map(str, shape))}, {zeros:.0%} zeros",
                times.pop("Pestle"),
                times,
            )
        )
    return reports(scores, "µs")
