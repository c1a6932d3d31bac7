"""Lookups and training steps on a GPU, against nn.EmbeddingBag and the bandwidth of a copy."""

import functools
import time
from collections.abc import Callable

import torch
from torch import nn

import pestle.torch
from pestle._timing import Runner, race

_TABLES, _ROWS, _BATCH, _LENGTH = 16, 1_000_000, 4096, 20


def _queued(call: Callable[[], object]) -> Runner:
    def run(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        torch.cuda.synchronize()
        return time.perf_counter() - start

    return run


def _measure(width: int) -> None:
    ours = pestle.torch.TableBatchedEmbedding([(_ROWS, width)] * _TABLES, "adagrad")
    # One call on the tables laid end to end is PyTorch's best.
    theirs = nn.EmbeddingBag(
        _TABLES * _ROWS, width, mode="sum", sparse=True, include_last_offset=True
    )
    optimizer = torch.optim.Adagrad(theirs.parameters())
    ids = torch.randint(_ROWS, (_TABLES, _BATCH * _LENGTH))
    all_ids, ids = (ids + _ROWS * torch.arange(_TABLES)[:, None]).view(-1), ids.view(-1)
    offsets = torch.arange(0, len(ids) + 1, _LENGTH)
    gradient, source = torch.randn(_BATCH, _TABLES * width), torch.empty(1 << 30, dtype=torch.uint8)
    target = torch.empty_like(source)

    def their_step() -> None:
        optimizer.zero_grad()
        theirs(all_ids, offsets).backward(gradient.view(-1, width))
        optimizer.step()

    def report(
        job: str, own: Callable[[], object], peer: Callable[[], object], row_bytes: float
    ) -> None:
        calls = {"Pestle": own, "PyTorch": peer, "copy": lambda: target.copy_(source)}
        times = race({name: _queued(call) for name, call in calls.items()}, 5, 1)
        traffic = len(ids) * (row_bytes + 8) + gradient.nbytes
        share = traffic / (2 * source.nbytes) * times["copy"] / times["Pestle"]
        lead = times["PyTorch"] / times["Pestle"]
        print(f"| {job} | {width} | {times['Pestle']:.0f} | {lead:.2f} | {share:.0%} |")

    with torch.no_grad():
        for format in ("float32", "float16", "int8", "int4"):
            group = ours.to_serving(format)
            report(
                format,
                functools.partial(group.bag, ids, offsets),
                lambda: theirs(all_ids, offsets),
                group[0].nbytes / _ROWS,
            )
    report("Adagrad step", lambda: ours(ids, offsets).backward(gradient), their_step, 20 * width)


if __name__ == "__main__":
    torch.set_default_device("cuda")
    print(f"{torch.cuda.get_device_name()}\n")
    print("| Job | Width | µs | Lead over PyTorch | Of copy's bandwidth |\n|---|---|---|---|---|")
    for own_width in (64, 128):
        _measure(own_width)
    pestle.cuda.check()
