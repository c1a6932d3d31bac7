"""Races two builds of Pestle, each in a process of its own: two compilers, or two systems.

    python bench/builds.py "python bench/builds.py --serve build/bench/pestle_bench.so" \\
                           "python bench/builds.py --serve build/clang/pestle_bench.so"
"""

import argparse
import itertools
import json
import shlex
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from cases import SHAPES, WEIGHT_BYTES, Case
from native import Native
from pestle._timing import Runner, race


def serve(library: Path) -> None:
    """Answer each line, a case and a count of calls, with the seconds that they take."""
    native = Native(library)
    requests = map(json.loads, sys.stdin)
    for (kind, threads, shape), group in itertools.groupby(requests, lambda request: request[0]):
        with native.entered(
            Case("cpp", "best", kind, threads, False, shape), ["Pestle"]
        ) as handles:
            for _, count in group:
                print(native.runners(handles)["Pestle"](count), flush=True)


def _runner(server: subprocess.Popen[str], case: object) -> Runner:
    def run(count: int) -> float:
        assert server.stdin is not None
        assert server.stdout is not None
        print(json.dumps([case, count]), file=server.stdin, flush=True)
        return float(server.stdout.readline())

    return run


def compare(commands: list[str]) -> None:
    print("| Kind | Threads | Second's time over first's | Least | Most |\n|---|---|---|---|---|")
    with ExitStack() as stack:
        servers = [
            stack.enter_context(
                subprocess.Popen(
                    shlex.split(command), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
                )
            )
            for command in commands
        ]
        for kind, threads in itertools.product(WEIGHT_BYTES, (1, 2)):
            ratios = {}
            for shape in itertools.chain(*SHAPES.values()):
                runners = {
                    str(i): _runner(server, (kind, threads, shape))
                    for i, server in enumerate(servers)
                }
                first, second = race(runners, 7, threads).values()
                ratios["x".join(map(str, shape))] = second / first
            ends = (pick(ratios, key=ratios.__getitem__) for pick in (min, max))
            least, most = (f"{ratios[shape]:.2f} at {shape}" for shape in ends)
            mean = statistics.geometric_mean(ratios.values())
            print(f"| {kind} | {threads} | {mean:.3f} | {least} | {most} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--serve", type=Path, metavar="LIBRARY")
    parser.add_argument("commands", nargs="*")
    options = parser.parse_args()
    if options.serve:
        serve(options.serve)
    elif len(options.commands) == 2:
        compare(options.commands)
    else:
        parser.error("expected two commands, or --serve")
