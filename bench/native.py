"""The contestants written in C++."""

import ctypes
import functools
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from cases import Case, Result
from pestle._timing import Runner, race

PEERS = ("FBGEMM", "oneDNN matmul", "oneDNN convolution")
BOUNDS = ("arithmetic", "traffic")


class Native:
    def __init__(self, path: Path) -> None:
        self.library = ctypes.CDLL(str(path))
        for name in ("new_job", "new_tables", "new_lookup_job", "new_contestant"):
            getattr(self.library, name).restype = ctypes.c_void_p
        self.library.run_contestant.restype = ctypes.c_double
        self.library.contestant_error.restype = ctypes.c_double

    @contextmanager
    def job(self, maker: str, *arguments: object) -> Iterator[ctypes.c_void_p]:
        job = ctypes.c_void_p(getattr(self.library, maker)(*arguments))
        try:
            yield job
        finally:
            self.library.delete_job(job)

    @contextmanager
    def contestants(
        self, names: Iterable[str], maker: str, *arguments: object
    ) -> Iterator[dict[str, ctypes.c_void_p]]:
        """Set up those of the named contestants that do the job which `maker` makes."""
        with self.job(maker, *arguments) as job, ExitStack() as stack:
            handles = {}
            for name in names:
                if handle := ctypes.c_void_p(self.library.new_contestant(name.encode(), job)):
                    stack.callback(self.library.delete_contestant, handle)
                    handles[name] = handle
            yield handles

    def entered(
        self, case: Case, names: Iterable[str]
    ) -> AbstractContextManager[dict[str, ctypes.c_void_p]]:
        return self.contestants(
            names, "new_job", case.kind.encode(), *case.shape, case.threads, case.copies
        )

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
