"""The contestants written in C++."""

import ctypes
import functools
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cases import Case, Result
from pestle._timing import Runner, race

PEERS = ("FBGEMM", "oneDNN matmul", "oneDNN convolution")
BOUNDS = ("arithmetic", "traffic")


class Native:
    def __init__(self, path: Path) -> None:
        self.library = ctypes.CDLL(str(path))
        self.library.new_job.restype = ctypes.c_void_p
        self.library.new_contestant.restype = ctypes.c_void_p
        self.library.run_contestant.restype = ctypes.c_double
        self.library.contestant_error.restype = ctypes.c_double

    @contextmanager
    def entered(self, case: Case, names: Iterable[str]) -> Iterator[dict[str, ctypes.c_void_p]]:
        """Set up those of the named contestants that do this job."""
        library = self.library
        with ExitStack() as stack:
            arguments = (case.kind.encode(), *case.shape, case.threads, case.copies)
            job = ctypes.c_void_p(library.new_job(*arguments))
            stack.callback(library.delete_job, job)
            handles = {}
            for name in names:
                if handle := ctypes.c_void_p(library.new_contestant(name.encode(), job)):
                    stack.callback(library.delete_contestant, handle)
                    handles[name] = handle
            yield handles

    def runners(self, handles: dict[str, ctypes.c_void_p]) -> dict[str, Runner]:
        run = self.library.run_contestant
        return {name: functools.partial(run, handle) for name, handle in handles.items()}

    @functools.cached_property
    def saturating(self) -> list[str]:
        """The contestants whose integer sums are wrong on extreme values."""
        case = Case("cpp", "", "extreme", 1, False, (16, 16, 8))
        with self.entered(case, ["Pestle", *PEERS]) as handles:
            for run in self.runners(handles).values():
                run(1)
            error = self.library.contestant_error
            return [name for name, handle in handles.items() if error(handle) > 0.1]

    def measure(self, case: Case, rounds: int) -> Result:
        tiny = Case(case.interface, case.isa, case.kind, case.threads, False, (1, 1, 1))
        with (
            self.entered(tiny, ["Pestle"]) as empty,
            self.entered(case, ["Pestle", *PEERS, *BOUNDS]) as handles,
        ):
            runners = self.runners({**handles, "empty call": empty["Pestle"]})
            times = race(runners, rounds, case.threads)
            errors = {name: self.library.contestant_error(one) for name, one in handles.items()}
        inexact = self.saturating if case.kind in ("static", "int8") else []
        return Result(case, times, errors, inexact)
