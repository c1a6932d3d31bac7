"""Every array function on sizes that nothing was tuned to, ranked from the worst lead.

The bound is the time to copy half the bytes of the arguments and the result.
"""

import argparse
import fnmatch
import functools
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from matplotlib.figure import Figure
from tqdm import tqdm

import pestle.torch
from catalogue import CALLS, Draw, as_tensors, first_array
from pestle._timing import race, repeating
from report import table
from scores import Score, reports

_SCALES = {"tiny": 0.003, "usual": 1, "large": 10}
_FIRST_CALL = """
import time, numpy
start = time.perf_counter()
import pestle
middle = time.perf_counter()
pestle.Linear(numpy.ones((64, 64), "f"))(numpy.ones(64, "f"))
print(middle - start, time.perf_counter() - middle)
"""


def _measure(name: str, size: str, draw: Draw, threads: int, rounds: int) -> list[Score]:
    call = CALLS[name](draw)
    tensors = as_tensors(call)
    jobs = {
        "NumPy": functools.partial(call.ours, *call.arguments),
        "PyTorch": functools.partial(call.ours, *tensors),
        "peer": functools.partial(call.peer, *tensors),
    }
    traffic = sum(own.nbytes for own in (*call.arguments, first_array(jobs["NumPy"]())))
    source, target = torch.ones(2, traffic // 8 + 1)
    jobs["copy"] = functools.partial(target.copy_, source)
    times = race({key: repeating(job) for key, job in jobs.items()}, rounds, threads)
    shapes = ", ".join(
        "x".join(map(str, own.shape)) + "*" * (not own.flags.c_contiguous) for own in call.arguments
    )
    return [
        Score(
            f"{kind}, {size}, {threads}",
            f"{name} ({shapes})",
            times[kind],
            {"PyTorch": times["peer"]},
            times["copy"],
        )
        for kind in ("NumPy", "PyTorch")
    ]


def _measure_once() -> str:
    """Return the times of what a program does once."""
    command = [sys.executable, "-c", _FIRST_CALL]
    starts = [subprocess.check_output(command, text=True).split() for _ in range(5)]
    seconds = dict(
        zip(
            ("import pestle, after NumPy", "the first layer and call"),
            np.median(np.array(starts, float), 0),
            strict=True,
        )
    )
    weights = torch.randn(500_000, 64)
    rows = pestle.EmbeddingTable(weights)
    model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(16)))
    quantized = pestle.torch.quantize(model)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "file")
        for job, call in {
            "save a table of 36 MB": lambda: rows.save(path),
            "open it": lambda: pestle.EmbeddingTable.load(path),
            "quantize 16 M weights": lambda: pestle.torch.quantize(model),
            "the same with quantize_dynamic": lambda: torch.ao.quantization.quantize_dynamic(model),
            "save them in float with safetensors": lambda: safetensors.torch.save_model(
                model, str(path)
            ),
            "save them": lambda: pestle.torch.save(quantized, path),
            "load them": lambda: pestle.torch.load(quantized, path),
        }.items():
            start = time.perf_counter()
            call()
            seconds[job] = time.perf_counter() - start
    return table(["Once", "ms"], ([job, f"{1e3 * own:.1f}"] for job, own in seconds.items()))


def _chart(scores: list[Score], path: Path) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, kind in zip(figure.subplots(1, 2, sharey=True), ("NumPy", "PyTorch"), strict=True):
        for size in _SCALES:
            own = [score for score in scores if score.family.startswith(f"{kind}, {size}")]
            axes.plot([s.pestle for s in own], [s.lead for s in own], ".", markersize=3, label=size)
        axes.axhline(1, color="black", linewidth=0.6)
        axes.set(
            xscale="log", yscale="log", title=f"Called from {kind}", xlabel="Pestle's microseconds"
        )
    axes.legend()
    figure.supylabel("times as fast as PyTorch")
    figure.savefig(path, dpi=80)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="*", help="a pattern of names, such as 'jagged.*'")
    parser.add_argument("--sizes", nargs="+", choices=_SCALES, default=list(_SCALES))


def run(options: argparse.Namespace) -> tuple[str, str]:
    scores = []
    cases = enumerate(itertools.product(_SCALES, CALLS, (False, True)), 1000 * options.seed)
    chosen = [
        (n, size, name, is_strided)
        for n, (size, name, is_strided) in cases
        if size in options.sizes and fnmatch.fnmatch(name, options.only)
    ]
    for threads, (seed, size, name, is_strided) in tqdm(
        list(itertools.product(options.threads, chosen))
    ):
        torch.set_num_threads(threads)
        pestle.set_num_threads(threads)
        scores += _measure(
            name, size, Draw(seed, _SCALES[size], is_strided), threads, options.rounds
        )
    _chart(scores, options.output / "sweep.png")
    summary = reports(scores, "µs")[0]
    ranked = reports(sorted(scores, key=lambda score: score.lead), "µs")[1]
    return f"{summary}\n{_measure_once()}", f"A star marks a strided array.\n\n{ranked}"
