"""Interleaved timing."""

import statistics
import time
from collections.abc import Callable, Mapping

Runner = Callable[[int], float]
"""Does a job some number of times, and returns the seconds taken."""

SAMPLE_SECONDS = 0.003


def repeating(call: Callable[[], object]) -> Runner:
    def run(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        return time.perf_counter() - start

    return run


def calls_per_sample(run: Runner) -> int:
    run(1)
    count = 1
    while (seconds := run(count)) < SAMPLE_SECONDS / 4:
        count *= 4
    return max(round(count * SAMPLE_SECONDS / seconds), 1)


def wait_for_idle_threads() -> None:
    """Return when the previous contestant's threads have stopped spinning, or after a second."""
    nap = 0.005
    for _ in range(200):
        used = time.process_time()
        time.sleep(nap)
        if time.process_time() - used < nap / 10:
            return


def race(runners: Mapping[str, Runner], rounds: int, threads: int) -> dict[str, float]:
    """Return each runner's median microseconds for a call, over rounds in which they take turns.

    Every sample follows an untimed one, which refills the caches and wakes the threads.
    """
    counts = {name: calls_per_sample(run) for name, run in runners.items()}
    samples: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(rounds):
        for name, run in runners.items():
            if threads > 1:
                wait_for_idle_threads()
            run(counts[name] // 2 + 1)
            samples[name].append(run(counts[name]) / counts[name] * 1e6)
    return {name: statistics.median(times) for name, times in samples.items()}
