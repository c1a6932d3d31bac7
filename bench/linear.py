"""Linear layers, from C++ and from PyTorch."""

import argparse
import itertools
import multiprocessing
import os
import warnings
from concurrent.futures import ProcessPoolExecutor

from tqdm import tqdm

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


def add_options(parser: argparse.ArgumentParser) -> None:
    for option, choices in {
        "--isas": ["best", "avx2"],
        "--interfaces": ["cpp", "torch"],
        "--kinds": list(WEIGHT_BYTES),
        "--shapes": list(SHAPES),
        "--weights": ["warm", "cold"],
    }.items():
        parser.add_argument(option, nargs="+", choices=choices, default=choices)
    parser.add_argument("--compile", action="store_true", help="also compile torchao, slowly")


def run(options: argparse.Namespace) -> tuple[str, str]:
    results: list[Result] = []
    for isa, interface in itertools.product(options.isas, options.interfaces):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results += process.submit(_measure, isa, interface, options).result()

    report.chart(results, options.output / "linear.png")
    return report.summary(results), report.details(results)
