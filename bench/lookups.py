"""Sums of bags from one table, from C++, against FBGEMM's kernels."""

import argparse
import ctypes
import itertools

from tqdm import tqdm

from native import Native
from pestle._timing import race
from scores import Score, reports

FORMATS = ["int8", "int4", "int2", "float8", "float16", "bfloat16", "float32"]
TABLE_BYTES = {"large": 512 << 20, "cached": 256 << 10}
_DISTANCES = {"large": [8, 16, 32, 64], "cached": [0, 16]}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--sizes", nargs="+", choices=TABLE_BYTES, default=list(TABLE_BYTES))
    parser.add_argument(
        "--ids", nargs="+", choices=["uniform", "Zipf"], default=["uniform", "Zipf"]
    )
    parser.add_argument("--widths", nargs="+", type=int, default=[16, 64, 100, 128, 251, 512])
    parser.add_argument(
        "--lengths", nargs="+", type=int, default=[1, 20, 100], help="of the mean bag"
    )


def _race(
    native: Native, size: str, job: tuple[object, int, bool, int], rounds: int
) -> dict[str, float]:
    """Return nanoseconds for an id, of the contestants whose results are right."""
    pages = ["plain", "huge"] if size == "large" else ["plain"]
    names = [f"FBGEMM {distance} {kind}" for distance in _DISTANCES[size] for kind in pages]
    ids = ctypes.c_int()
    with native.contestants(
        ["Pestle", "traffic", *names], "new_lookup_job", *job, ctypes.byref(ids)
    ) as handles:
        times = race(native.runners(handles), rounds, job[-1])
        right = [name for name in times if native.library.contestant_error(handles[name]) < 1e-4]
    return {name: times[name] * 1000 / ids.value for name in right}


def run(options: argparse.Namespace) -> tuple[str, str]:
    native = Native(options.library)
    scores = []
    for size, format, width in tqdm(
        list(itertools.product(options.sizes, options.formats, options.widths))
    ):
        with native.job("new_tables", format.encode(), width, TABLE_BYTES[size]) as tables:
            kinds = options.ids if size == "large" else options.ids[:1]
            for threads, length, ids in itertools.product(options.threads, options.lengths, kinds):
                times = _race(
                    native, size, (tables, length, ids == "Zipf", threads), options.rounds
                )
                pestle, bound = times.pop("Pestle"), times.pop("traffic")
                if not times:
                    continue
                peers = {
                    "default": times["FBGEMM 16 plain"],
                    "best prefetch": min(time for name, time in times.items() if "plain" in name),
                    **({"and huge pages": min(times.values())} if size == "large" else {}),
                }
                label = f"width {width}, bags of {length}, {ids}"
                scores.append(Score(f"{format}, {size}, {threads}", label, pestle, peers, bound))
    return reports(scores, "ns for an id")
