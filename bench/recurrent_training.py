"""A forward and backward pass through pestle.torch.LSTM and GRU, against torch.nn's."""

import argparse
import functools
import itertools
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn
from tqdm import tqdm

import pestle.torch
from native import Native
from pestle._timing import race, repeating
from recurrent import bound
from scores import Score, reports


class Job(NamedTuple):
    cell: str
    inputs: int
    width: int
    layers: int
    is_bidirectional: bool
    batch: int
    frames: int
    is_packed: bool = False


_JOBS = {
    "RETURNN": [Job("LSTM", 9, 500, 5, True, 40, 50)],
    "packed": [
        Job("LSTM", 128, 128, 2, True, 64, 60, True),
        Job("LSTM", 80, 512, 2, False, 32, 100, True),
    ],
    "other": [
        Job(cell, width, width, 1, False, batch, 50)
        for cell in ("LSTM", "GRU")
        for batch, width in [(1, 64), (1, 512), (16, 256), (64, 64), (64, 1024)]
    ],
}


def _step(module: nn.Module, x: Tensor | rnn.PackedSequence, in_bfloat16: bool = False) -> None:
    with torch.autocast("cpu", enabled=in_bfloat16):
        y = module(x)[0]
    y = y.data if isinstance(y, rnn.PackedSequence) else y
    torch.autograd.grad(y, list(module.parameters()), y.detach())


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--jobs", nargs="+", choices=_JOBS, default=list(_JOBS))
    parser.add_argument("--autocast", action="store_true", help="run Pestle in bfloat16")
    parser.set_defaults(rounds=3)


def run(options: argparse.Namespace) -> tuple[str, str]:
    native, scores = Native(options.library), []
    jobs = [(kind, job) for kind in options.jobs for job in _JOBS[kind]]
    for (kind, job), threads in tqdm(list(itertools.product(jobs, options.threads))):
        torch.manual_seed(0)
        torch.set_num_threads(threads)
        ours, theirs = (
            getattr(package, job.cell)(
                job.inputs, job.width, job.layers, bidirectional=job.is_bidirectional
            )
            for package in (pestle.torch, nn)
        )
        lengths = torch.randint(
            job.frames // 10 if job.is_packed else job.frames, job.frames + 1, [job.batch]
        )
        padded = torch.randn(job.frames, job.batch, job.inputs)
        x = (
            rnn.pack_padded_sequence(padded, lengths, enforce_sorted=False)
            if job.is_packed
            else padded
        )
        calls = {
            "Pestle": functools.partial(_step, ours, x, options.autocast),
            "PyTorch": functools.partial(_step, theirs, x),
        }
        times = race(
            {name: repeating(call) for name, call in calls.items()}, options.rounds, threads
        )
        # Each weight is in three products, but the input needs no gradient.
        products = int(lengths.sum()) * sum(
            weight.numel() * (2 if name.startswith("weight_ih_l0") else 3)
            for name, weight in ours.named_parameters()
            if name.startswith("weight")
        )
        peak = bound(native, "bfloat16" if options.autocast else "float32", threads, (512,) * 3)
        label = f"{job.cell} {job.layers}x{job.width}, batch {job.batch}"
        least = peak["arithmetic"] * products / 512**3
        scores.append(Score(f"{kind}, {threads}", label, times.pop("Pestle"), times, least))
    return reports(scores, "µs")
