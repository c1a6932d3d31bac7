"""Pestle on a GPU, against PyTorch's own kernels and, for tables, the bandwidth of a copy."""

import functools
import importlib.util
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


def _compare(job: str, own: Callable[[], object], peer: Callable[[], object]) -> None:
    times = race({"Pestle": _queued(own), "peer": _queued(peer)}, 5, 1)
    print(f"| {job} | | {times['Pestle']:.0f} | {times['peer'] / times['Pestle']:.2f} | |")


def _measure_fbgemm() -> None:
    ops = importlib.import_module("fbgemm_gpu.split_table_batched_embeddings_ops_training")
    place = (ops.EmbeddingLocation.DEVICE, ops.ComputeDevice.CUDA)
    theirs = ops.SplitTableBatchedEmbeddingBagsCodegen(
        [(_ROWS, 128, *place)] * _TABLES, optimizer=ops.OptimType.EXACT_ADAGRAD
    )
    ours = pestle.torch.TableBatchedEmbedding([(_ROWS, 128)] * _TABLES, "adagrad")
    ids = torch.randint(_ROWS, (_TABLES * _BATCH * _LENGTH,))
    offsets, gradient = torch.arange(0, len(ids) + 1, _LENGTH), torch.randn(_BATCH, _TABLES * 128)
    _compare(
        "Adagrad step, against fbgemm_gpu",
        lambda: ours(ids, offsets).backward(gradient),
        lambda: theirs(ids, offsets).backward(gradient),
    )


def _measure_layers() -> None:
    def step(network: nn.Module, x: torch.Tensor) -> None:
        network(x)[0].sum().backward()

    for batch, width in ((40, 500), (64, 1024)):
        x = torch.randn(50, batch, width)
        ours, theirs = (kind(width, width, 2) for kind in (pestle.torch.LSTM, nn.LSTM))
        _compare(
            f"LSTM step, {batch} x {width}",
            functools.partial(step, ours, x),
            functools.partial(step, theirs, x),
        )
    for shape in ((4096, 1024), (1, 1 << 22)):
        x = torch.randn(shape)
        _compare(
            f"rfft of {shape}",
            functools.partial(pestle.fft.rfft, x),
            functools.partial(torch.fft.rfft, x),
        )
    dense = nn.Linear(4096, 4096, dtype=torch.float16).requires_grad_(False)
    for format in ("int8", "float8", "int4"):
        layer = pestle.torch.quantize(dense, format)
        for rows in (1, 4096):
            x = torch.randn(rows, 4096, dtype=torch.float16)
            _compare(
                f"{format} linear, {rows} rows",
                functools.partial(layer, x),
                functools.partial(dense, x),
            )


if __name__ == "__main__":
    torch.set_default_device("cuda")
    print(f"{torch.cuda.get_device_name()}\n")
    print("| Job | Width | µs | Lead over PyTorch | Of copy's bandwidth |\n|---|---|---|---|---|")
    for own_width in (64, 128):
        _measure(own_width)
    if importlib.util.find_spec("fbgemm_gpu"):
        _measure_fbgemm()
    _measure_layers()
    pestle.cuda.check()
