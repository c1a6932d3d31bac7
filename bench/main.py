"""Races Pestle against its peers and the machine's bound. `bench/run` sets up and calls this."""

import argparse
import itertools
import multiprocessing
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tqdm import tqdm

import pestle
import report
from cases import SHAPES, WEIGHT_BYTES, Case, Result
from native import Native

_AVX2_ONLY = {
    "PESTLE_ISA": "avx2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
}


def _measure(isa: str, interface: str, options: argparse.Namespace) -> list[Result]:
    """Runs in a process of its own, since libraries read their limits once."""
    os.environ.update(_AVX2_ONLY if isa == "avx2" else {})
    os.environ["KMP_BLOCKTIME"] = "2"  # Milliseconds that OpenMP spins, so that turns stay short.
    warnings.simplefilter("ignore")
    native = Native(options.library)
    shapes = [shape for name in options.shapes for shape in SHAPES[name]]
    kinds = options.kinds if interface == "cpp" else ["int8"]
    cases = [
        Case(interface, isa, kind, threads, weights == "cold", shape)
        for kind, threads, weights, shape in itertools.product(
            kinds, options.threads, options.weights, shapes
        )
    ]
    if interface == "cpp":
        return [native.measure(case, options.rounds) for case in tqdm(cases, f"C++, {isa}")]

    import frameworks

    cases = [case for case in cases if case.copies <= frameworks.MOST_COPIES]
    return [
        frameworks.measure(case, options.rounds, native, options.compile)
        for case in tqdm(cases, f"PyTorch, {isa}")
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("--library", type=Path, required=True, help="the C++ contestants")
    parser.add_argument("--output", type=Path, default=Path("build/results"))
    for option, choices in {
        "--isas": ["best", "avx2"],
        "--interfaces": ["cpp", "torch"],
        "--kinds": list(WEIGHT_BYTES),
        "--shapes": list(SHAPES),
        "--weights": ["warm", "cold"],
    }.items():
        parser.add_argument(option, nargs="+", choices=choices, default=choices)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--compile", action="store_true", help="also compile torchao, slowly")
    options = parser.parse_args()

    results: list[Result] = []
    for isa, interface in itertools.product(options.isas, options.interfaces):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results += process.submit(_measure, isa, interface, options).result()

    options.output.mkdir(parents=True, exist_ok=True)
    summary = (
        f"# Linear layers on {pestle.cpu_name()} ({pestle.isa()})\n\n{report.summary(results)}"
    )
    (options.output / "linear.md").write_text(f"{summary}\n{report.details(results)}", "utf-8")
    report.chart(results, options.output / "linear.png")
    print(f"{summary}\nEvery case and the chart are in {options.output}.")


if __name__ == "__main__":
    main()
