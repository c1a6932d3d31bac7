"""Fourier transforms from C++ and from Python, and Whisper's log-mel spectrogram."""

import argparse
import ctypes
import functools
import itertools
import os
from collections.abc import Callable
from contextlib import ExitStack

import scipy.fft
import torch
from torch import Tensor
from tqdm import tqdm

import pestle.torch
from pestle._timing import race, repeating
from scores import Score, reports

_LINES = [
    (1, 8), (4096, 8), (1, 64), (1024, 64), (16, 256), (1, 400), (256, 400), (64, 480),
    (1, 1000), (64, 1009), (1, 1024), (256, 1024), (64, 4096), (1, 10007), (1, 16384),
    (4, 65536), (1, 2**20), (1, 2**22),
]  # fmt: skip
_PLANES = [(64, 64), (256, 256), (480, 400), (2048, 2048)]
_TYPES = {"complex64": torch.complex64, "float32": torch.float32, "complex128": torch.complex128}


def _from_python(x: Tensor, name: str, threads: int, rounds: int) -> dict[str, float]:
    calls = {
        "Pestle": functools.partial(getattr(pestle.torch.fft, name), x),
        "torch.fft": functools.partial(getattr(torch.fft, name), x),
        "scipy.fft": functools.partial(getattr(scipy.fft, name), x.numpy(), workers=threads),
    }
    return race({key: repeating(call) for key, call in calls.items()}, rounds, threads)


def _from_cpp(
    library: ctypes.CDLL, x: Tensor, name: str, threads: int, rounds: int
) -> dict[str, float]:
    expected = getattr(torch.fft, name)(x)
    own, y = x.clone(), torch.empty(expected.shape, dtype=expected.dtype)
    addresses = [ctypes.c_void_p(array.data_ptr()) for array in (own, y)]
    form = (name.endswith("2"), not x.is_complex(), x.real.dtype == torch.float64, threads)
    runners = {}
    with ExitStack() as stack:
        for key in ("FFTW", "MKL", "Pestle"):
            call = ctypes.c_void_p(library.new_transform(key.encode(), *addresses, *x.shape, *form))
            stack.callback(library.delete_transform, call)
            runners[key] = functools.partial(library.run_transform, call)
            own.copy_(x)
            y.zero_()
            runners[key](1)
            assert (y - expected).abs().max() < 1e-4 * expected.abs().max(), key
        return race(runners, rounds, threads)


def _log_mel(threads: int, rounds: int) -> dict[str, float]:
    x, window = torch.randn(480_000), torch.hann_window(400)
    filters = torch.from_numpy(pestle.audio.mel_filters(16000, 400, 80))

    def in_pytorch() -> Tensor:
        spectra = torch.stft(x, 400, 160, window=window, return_complex=True)[:, :-1]
        levels = (filters @ spectra.abs().square()).clamp(1e-10).log10()
        return (levels.maximum(levels.max() - 8) + 4) / 4

    torch.testing.assert_close(pestle.audio.whisper_features(x), in_pytorch(), rtol=0, atol=1e-4)
    ours = functools.partial(pestle.audio.whisper_features, x)
    return race({"Pestle": repeating(ours), "PyTorch": repeating(in_pytorch)}, rounds, threads)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--types", nargs="+", choices=_TYPES, default=list(_TYPES))
    parser.add_argument(
        "--callers", nargs="+", choices=["C++", "Python"], default=["C++", "Python"]
    )


def run(options: argparse.Namespace) -> tuple[str, str]:
    # MKL and PyTorch both export some of FFTW's names.
    library = ctypes.CDLL(str(options.library), os.RTLD_DEEPBIND)
    library.new_transform.restype, library.run_transform.restype = ctypes.c_void_p, ctypes.c_double
    measures: dict[str, Callable[..., dict[str, float]]] = {
        "C++": functools.partial(_from_cpp, library),
        "Python": _from_python,
    }
    shapes = [(shape, "") for shape in _LINES] + [(shape, "2") for shape in _PLANES]
    scores = []
    for threads in options.threads:
        torch.set_num_threads(threads)
        for caller, kind, (shape, end) in tqdm(
            list(itertools.product(options.callers, options.types, shapes))
        ):
            x = torch.randn(shape, dtype=_TYPES[kind])
            name = ("fft" if x.is_complex() else "rfft") + end
            times = measures[caller](x, name, threads, options.rounds)
            scores.append(
                Score(
                    f"{caller} {kind}, {threads}",
                    f"{name} {shape[0]}x{shape[1]}",
                    times.pop("Pestle"),
                    times,
                )
            )
        times = _log_mel(threads, options.rounds)
        scores.append(Score(f"log-mel, {threads}", "30 s", times.pop("Pestle"), times))
    return reports(scores, "µs")
