"""The pestle command."""

import argparse
import functools
import importlib
import importlib.util

import numpy as np

import pestle
from pestle._timing import race, repeating

_SHAPES = [(1, 3072, 768), (16, 768, 768), (128, 3072, 768), (1024, 1024, 1024)]
_FORMATS = ["int8", "bfloat16", "float16", "float32"]


def _torch_status() -> str:
    if importlib.util.find_spec("torch") is None:
        return "not installed (pip install 'pestle[torch]')"
    try:
        importlib.import_module("pestle.torch")
    except (ImportError, OSError) as error:
        return f"not usable: {error}"
    torch = importlib.import_module("torch")
    return f"{torch.__version__}, {torch.get_num_threads()} threads"


def _info() -> None:
    print(f"Pestle           {pestle.__version__}")
    print(f"CPU              {pestle.cpu_name()}")
    print(f"instruction set  {pestle.isa()} (supported: {', '.join(pestle.supported_isas())})")
    print(f"threads          {pestle.num_threads()}")
    for name, (is_available, detail) in pestle.fft.backends().items():
        print(f"FFT: {name:12}{'' if is_available else 'not available: '}{detail}")
    for name, (is_available, detail) in pestle.cuda.components().items():
        print(f"GPU: {name:12}{'' if is_available else 'not available: '}{detail}")
    print(f"PyTorch          {_torch_status()}")


def _bench(shapes: list[tuple[int, ...]]) -> None:
    print(f"Linear layers on {pestle.cpu_name()}, {pestle.isa()}, {pestle.num_threads()} threads")
    print(f"{'M x N x K':>18}  {'weights':14}{'microseconds':>12}{'speed-up':>10}{'error':>10}")
    random = np.random.default_rng(0)
    for m, n, k in shapes:
        x = random.standard_normal((m, k), dtype=np.float32)
        weight = random.standard_normal((n, k), dtype=np.float32)
        exact = x.astype(np.float64) @ weight.T
        calls = {"NumPy float32": functools.partial(np.matmul, x, weight.T)}
        for name in _FORMATS:
            calls[name] = functools.partial(pestle.Linear(weight, format=name), x)
        times = race(
            {name: repeating(call) for name, call in calls.items()}, 5, pestle.num_threads()
        )
        shape = f"{m} x {n} x {k}"
        for name, call in calls.items():
            error = np.linalg.norm(call() - exact) / np.linalg.norm(exact)
            speed_up = times["NumPy float32"] / times[name]
            print(f"{shape:>18}  {name:14}{times[name]:12.1f}{speed_up:9.1f}x{error:10.1e}")
    print("The error is relative, against float64.")


def _shape(text: str) -> tuple[int, ...]:
    sizes = text.lower().split("x")
    if len(sizes) != 3 or not all(size.isdecimal() and int(size) > 0 for size in sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not MxNxK, such as 16x768x768")
    return tuple(map(int, sizes))


def main() -> None:
    parser = argparse.ArgumentParser(prog="pestle", description="Low-precision kernels.")
    parser.add_argument("--version", action="version", version=pestle.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser(
        "info", help="show the CPU, instruction set, threads and optional libraries"
    )
    bench = commands.add_parser("bench", help="time linear layers against NumPy's float32")
    bench.add_argument("shapes", nargs="*", type=_shape, default=_SHAPES, metavar="MxNxK")
    arguments = parser.parse_args()
    try:
        if arguments.command == "info":
            _info()
        else:
            _bench(arguments.shapes)
    except (ValueError, MemoryError) as error:
        parser.exit(1, f"pestle: {error}\n")


if __name__ == "__main__":
    main()
