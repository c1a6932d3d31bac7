import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import pestle
from pestle._op import _compilers

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs a shell script or modes")

SCALE = """#include <pestle/op_simd.hpp>
using namespace pestle::simd;
PESTLE_OP(forward) {
    const auto x = call.input<float>(0);
    const auto y = call.output<float>(0);
    const F32 factor = splat(float(call.input<double>(1, 0)[0]));
    call.parallel_for(x.size, 1000, [&](std::int64_t begin, std::int64_t end) {
        for (auto i = begin; i < end; ++i) call.require(x[i] != 666, "x has 666");
        for_each_vector(begin, end, [&](std::int64_t i, auto count) {
            store_floats(y.data, i, factor * sigmoid(load_floats(x.data, i, count)), count);
        });
    });
}
"""
CONSTANT = "#include <pestle/op.hpp>\nPESTLE_OP(forward) { call.output<double>(0)[0] = VALUE; }\n"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PESTLE_CACHE_DIR", str(folder := tmp_path / "ca che ü 杵"))
    return folder / "operators"


def libraries(cache):
    return list(cache.glob("*" + Path(_compilers.LIBRARY).suffix))


def constant(value):
    return pestle.compile_op(CONSTANT, flags=[f"-DVALUE={value}"])(0.0)


@pytest.mark.usefixtures("every_isa")
def test_uses_vectors_and_threads_cold_and_warm(random):
    x = random.standard_normal((7, 150), np.float32).T[::-1]
    for _ in range(2):
        operator = pestle.compile_op(SCALE)
        np.testing.assert_allclose(operator(x, 3.0), 3 / (1 + np.exp(-x)), rtol=1e-6)
    for arguments, message in [
        ((np.full_like(x, 666), 1.0), "x has 666"),
        ((x.astype(float), 1.0), "input 0 has another type"),
        ((x,), "input 1 is missing"),
    ]:
        with pytest.raises(ValueError, match=message):
            operator(*arguments)


def test_makes_the_outputs_that_are_asked_for():
    operator = pestle.compile_op(
        CONSTANT, lambda x: [((len(x),), np.float64), ((2, 0), "int32")], flags=["-DVALUE=4"]
    )
    first, second = operator(np.ones(3, np.uint8))
    assert (first.tolist(), second.shape, second.dtype) == ([4, 0, 0], (2, 0), np.int32)


def test_flags_and_headers_are_in_the_key(tmp_path):
    assert (constant(1), constant(2)) == (1, 2)
    (folder := tmp_path / "my headers").mkdir()
    for value in (3, 44):
        (folder / "value.h").write_text(f"#define VALUE {value}\n")
        assert (
            pestle.compile_op('#include "value.h"\n' + CONSTANT, include_dirs=[folder])(0.0)
            == value
        )


def test_errors_have_the_users_lines(tmp_path, monkeypatch):
    path = tmp_path / "my cell.cpp"
    path.write_bytes(CONSTANT.replace("\n", "\r\n").encode("utf-8-sig"))
    with pytest.raises(pestle.CompileError, match=r"my cell.cpp[:(]2\b.*VALUE"):
        pestle.compile_op(path)
    with pytest.raises(pestle.CompileError, match=r"no PESTLE_OP\(forward\)"):
        pestle.compile_op("int unused;")
    monkeypatch.setenv("CXX", "no-such-compiler; echo")
    with pytest.raises(pestle.CompileError, match="CXX is 'no-such-compiler; echo'"):
        constant(1)


@posix_only
def test_says_when_there_is_no_compiler(monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(pestle.CompileError, match=r"no C\+\+ compiler was found"):
        constant(1)


@posix_only
def test_the_cache_is_private_and_bounded(cache, monkeypatch):
    constant(1)
    [first] = libraries(cache)
    monkeypatch.setenv("PESTLE_CACHE_MB", str(1.5 * first.stat().st_size / 2**20))
    constant(2)
    assert (len(libraries(cache)), first.exists(), cache.stat().st_mode & 0o777) == (
        1,
        False,
        0o700,
    )
    cache.chmod(0o777)
    with pytest.raises(PermissionError, match="others can write"):
        constant(2)


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts a process whose compiler logs each build, and hangs while the file `stall` exists."""
    wrapper = tmp_path / "my c++"
    wrapper.write_text(
        '#!/bin/sh\nhere=$(dirname "$0")\n'
        '[ "$1" = --version ] || { echo >>"$here/log"; [ ! -e "$here/stall" ] || sleep 100; }\n'
        'exec c++ "$@"\n'
    )
    wrapper.chmod(0o700)
    monkeypatch.setenv("CXX", str(wrapper))
    code = f"import pestle; assert pestle.compile_op({CONSTANT!r}, flags=['-DVALUE=5'])(0.0) == 5"
    return lambda: subprocess.Popen([sys.executable, "-c", code], start_new_session=True)


@posix_only
def test_eight_processes_compile_once(start, tmp_path):
    assert [process.wait() for process in [start() for _ in range(8)]] == [0] * 8
    assert (tmp_path / "log").read_text() == "\n"


@posix_only
def test_a_killed_build_holds_nobody_up(start, tmp_path):
    (tmp_path / "stall").touch()
    victim = start()
    while not (tmp_path / "log").exists() and victim.poll() is None:
        time.sleep(0.01)
    os.killpg(victim.pid, signal.SIGKILL)
    (tmp_path / "stall").unlink()
    assert (victim.wait(), start().wait(60)) == (-signal.SIGKILL, 0)


def test_msvcs_command_line(tmp_path):
    studio, kits = tmp_path / "Visual Studio", tmp_path / "Kits"
    (studio / "VC/Auxiliary/Build").mkdir(parents=True)
    (studio / "VC/Auxiliary/Build/Microsoft.VCToolsVersion.default.txt").write_text("14.44\n")
    for version in ("10.0.9.0", "10.0.26100.0"):
        (kits / "Include" / version / "ucrt").mkdir(parents=True)
    target = {"name": "avx2", "msvc": ["/arch:AVX2"]}
    command = _compilers.visual_studio(studio, kits, "AMD64").command(target, [], ["/W4"], "win32")
    tools = "/Visual Studio/VC/Tools/MSVC/14.44"
    assert [word.replace(str(tmp_path), "").replace("\\", "/") for word in command] == [
        f"{tools}/bin/Hostx64/x64/cl.exe",
        f"/I{tools}/include",
        *(f"/I/Kits/Include/10.0.26100.0/{part}" for part in ("ucrt", "um", "shared")),
        *["/nologo", "/std:c++20", "/O2", "/EHsc", "/MT", "/LD", "/utf-8", "/permissive-"],
        *["/Zc:preprocessor", "/arch:AVX2", "-DPESTLE_ISA=avx2"],
        *["-DPESTLE_ISA_HEADER=<simd/avx2.hpp>", "-Iinclude", "-Iinclude/kernels"],
        *["operator.cpp", "/W4", f"/Fe{_compilers.LIBRARY}", "/link"],
        f"/LIBPATH:{tools}/lib/x64",
        *(f"/LIBPATH:/Kits/Lib/10.0.26100.0/{part}/x64" for part in ("ucrt", "um")),
    ]
