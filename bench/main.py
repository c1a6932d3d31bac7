"""Races Pestle against its peers and the machine's bound. `bench/run` sets up and calls this."""

import argparse
import importlib
import os
import warnings
from pathlib import Path

import pestle

SUITES = [
    "sweep",
    "linear",
    "lookups",
    "bags",
    "operators",
    "training",
    "sharded",
    "narrow",
    "encoders",
    "generation",
    "convolutions",
    "vision",
    "sparse",
    "transforms",
    "recurrent",
    "recurrent_training",
]
"""Each is a module with `add_options(parser)`, and a `run(options)` that returns two reports."""


def main() -> None:
    os.environ["KMP_BLOCKTIME"] = "2"  # Milliseconds that OpenMP spins, so that turns stay short.
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__, add_help=False)
    parser.add_argument("--library", type=Path, required=True, help="the C++ contestants")
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--output", type=Path, default=Path("build/results"))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    suite = importlib.import_module(parser.parse_known_args()[0].suite)
    suite.add_options(parser)
    parser.add_argument("-h", "--help", action="help")
    options = parser.parse_args()

    options.output.mkdir(parents=True, exist_ok=True)
    summary, details = suite.run(options)
    summary = f"# {options.suite} on {pestle.cpu_name()} ({pestle.isa()})\n\n{summary}"
    (options.output / f"{options.suite}.md").write_text(f"{summary}\n{details}", "utf-8")
    print(f"{summary}\nEvery case is in {options.output}.")


if __name__ == "__main__":
    main()
