import os
import subprocess
import sys

import pytest

import pestle


def python(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_info_follows_the_environment():
    info = python("-m", "pestle", "info", PESTLE_ISA="portable", PESTLE_NUM_THREADS="3").stdout
    assert "instruction set  portable" in info
    assert "threads          3" in info


@pytest.mark.parametrize("variable", ["PESTLE_ISA", "PESTLE_NUM_THREADS"])
def test_a_bad_setting_is_named(variable):
    result = python("-m", "pestle", "info", **{variable: "fast"})
    assert result.returncode == 1
    assert result.stderr.startswith(f"pestle: {variable}: ")


def test_bench_prints_speed_and_error():
    rows = [line.split() for line in python("-m", "pestle", "bench", "4x64x64").stdout.splitlines()]
    (int8,) = (row for row in rows if "int8" in row)
    assert 0.001 < float(int8[-1]) < 0.02


def test_the_core_does_not_import_torch():
    program = "import sys, pestle; pestle.Linear([[1.0]])([1.0]); print('torch' in sys.modules)"
    assert python("-c", program).stdout.strip() == "False"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity masks")
def test_the_pool_honours_affinity():
    program = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "import pestle; print(pestle.num_threads())"
    )
    assert python("-c", program, PESTLE_NUM_THREADS="").stdout.strip() == "1"


def test_sets_the_thread_count():
    original = pestle.num_threads()
    pestle.set_num_threads(5)
    assert pestle.num_threads() == 5
    pestle.set_num_threads(original)
