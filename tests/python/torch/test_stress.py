"""Every array function under threads, forks, a lack of memory and bad arguments."""

import contextlib
import inspect
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pestle
from catalogue import CALLS, Draw, as_tensors, first_array

pytestmark = pytest.mark.filterwarnings("ignore")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, limits and /proc")


def run_script(text):
    folder = Path(inspect.getfile(Draw)).parent
    script = f"import sys; sys.path.append({str(folder)!r})\nfrom catalogue import *\n{text}"
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=240, check=False
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_catalogue_has_every_array_function():
    others = {"cpu_name", "isa", "num_threads", "set_isa", "set_num_threads", "supported_isas"}
    others |= {
        "CompileError",
        "Operator",
        "compile_op",
        "get_include",
        "audio",
        "cuda",
        "fft",
        "jagged",
    }
    others |= {"jagged.Buckets", "jagged.Regrouping"}
    public = {*pestle.__all__, *(f"jagged.{name}" for name in pestle.jagged.__all__)}
    assert public - {name.split()[0] for name in CALLS} == others


@pytest.mark.parametrize("name", CALLS)
def test_agrees_with_pytorch(name):
    for seed, scale in enumerate([0.003, 0.05, 0.05, 0.3]):
        call = CALLS[name](Draw(seed, scale, is_strided=seed > 1))
        results = [call.ours(*own) for own in (call.arguments, as_tensors(call))]
        if call.tolerance is None:
            assert type(results[0]) is type(results[1]) or isinstance(results[0], np.ndarray)
            continue
        expected = first_array(
            call.peer(*as_tensors(call)).resolve_conj()
            if "fft" in name
            else call.peer(*as_tensors(call))
        )
        found = first_array(results[0])
        np.testing.assert_array_equal(found, first_array(results[1]))
        assert found.shape == expected.shape
        assert np.linalg.norm(found.astype(complex) - expected) <= call.tolerance * np.linalg.norm(
            expected.astype(complex)
        )


def test_eight_threads_share_layers_and_tables():
    """The pool also has far more threads than the machine has cores."""
    calls = [call for make in CALLS.values() if (call := make(Draw(1, 0.3))).tolerance]
    expected = [first_array(call.ours(*call.arguments)) for call in calls]
    original = pestle.num_threads()
    pestle.set_num_threads(8 * os.cpu_count())
    try:
        with ThreadPoolExecutor(8) as pool:
            for call, result in zip(calls, expected, strict=True):
                for found in pool.map(lambda own: own.ours(*own.arguments), [call] * 16):
                    np.testing.assert_array_equal(first_array(found), result)
    finally:
        pestle.set_num_threads(original)


def spoil(array, kind, random):
    if kind == "values" and array.size:
        array = array.copy()
        extremes = (
            [np.nan, np.inf] if array.dtype.kind in "fc" else [-1, -(2**63), 2**31, 2**62, 99]
        )
        array.flat[random.randrange(array.size)] = np.array(random.choice(extremes)).astype(
            array.dtype
        )
        return array
    axis = random.randrange(max(array.ndim, 1))
    return {
        "empty": lambda: np.atleast_1d(array).take([], axis),
        "shorter": lambda: np.delete(np.atleast_1d(array), slice(1), axis),
        "reversed": lambda: np.flip(array),
        "flat": array.ravel,
        "deeper": lambda: array[None],
        "scalar": lambda: np.ones((), array.dtype),
        "type": lambda: array.astype(
            random.choice(["bool", "int8", "int32", "uint64", "f2", "f8", "c8", "O"])
        ),
        "none": lambda: None,
    }.get(kind, array.copy)()


KINDS = [
    "values",
    "values",
    "empty",
    "shorter",
    "reversed",
    "flat",
    "deeper",
    "scalar",
    "type",
    "none",
]


@pytest.mark.parametrize("name", [name for name in CALLS if "pickling" not in name])
@settings(max_examples=30)
@given(
    kinds=st.lists(st.sampled_from(KINDS), min_size=1, max_size=2),
    random=st.randoms(use_true_random=True),
)
def test_bad_arguments_raise_and_harm_nothing(name, kinds, random):
    call = CALLS[name](Draw(random.randrange(100), 0.01))
    before = call.ours(*call.arguments)
    arguments = list(call.arguments)
    for kind in kinds:
        if isinstance(arguments[place := random.randrange(len(arguments))], np.ndarray):
            with contextlib.suppress(TypeError):
                arguments[place] = spoil(arguments[place], kind, random)
    with contextlib.suppress(ValueError, TypeError, IndexError, MemoryError):
        call.ours(*arguments)
    after = call.ours(*call.arguments)
    if call.tolerance:
        np.testing.assert_array_equal(first_array(after), first_array(before))


@on_linux
def test_a_child_works_after_a_fork_in_mid_use():
    run_script("""
import os, signal, threading
calls = [call for make in CALLS.values() if (call := make(Draw(2, 0.3))).tolerance]
expected = [first_array(call.ours(*call.arguments)) for call in calls]
pestle.set_num_threads(3)

def keep_busy():
    while not done.is_set():
        for call in calls:
            call.ours(*call.arguments)

done, busy = threading.Event(), threading.Thread(target=keep_busy)
busy.start()
statuses = []
for _ in range(8):
    if (child := os.fork()) == 0:
        signal.alarm(100)
        found = [first_array(call.ours(*call.arguments)) for call in calls]
        os._exit(0 if all(map(np.array_equal, found, expected)) else 1)
    statuses.append(os.waitpid(child, 0)[1])
done.set()
busy.join()
assert not any(statuses), statuses
""")


@on_linux
def test_a_memory_cap_gives_errors():
    refusals = run_script("""
import ctypes, resource
libc = ctypes.CDLL(None)
libc.mallopt(-3, 1 << 16)  # Large blocks come from the system, and go back to it.
pestle.set_num_threads(2)
refusals = 0
for name, make in CALLS.items():
    call = make(Draw(3, 2))
    for room in (0, 1 << 18, 1 << 20, 1 << 22):
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 17) + room, -1))
        try:
            call.ours(*call.arguments)
        except MemoryError:
            refusals += 1
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
    call.ours(*call.arguments)
print(refusals)
""")
    assert int(refusals) > 20


@on_linux
def test_memory_stays_flat_over_a_million_calls():
    growth = run_script("""
import itertools
makers = [make for name, make in CALLS.items() if "pickling" not in name]
calls = [make(Draw(seed, 0.003)) for seed in range(12) for make in makers]
jobs = [(call.ours, own) for call in calls for own in (call.arguments, as_tensors(call))]
jobs = itertools.cycle(jobs)

def pages_after(count):
    for function, arguments in itertools.islice(jobs, count):
        function(*arguments)
    return int(open("/proc/self/statm").read().split()[1])

before = pages_after(20_000)
print(pages_after(1_000_000) - before)
""")
    assert int(growth) < 500
