import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pestle import fft

scipy = pytest.importorskip("scipy")
needs_long_double = pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="no long double")


@pytest.fixture(params=["builtin", "mkl"])
def backend(request):
    if not fft.is_available(request.param):
        pytest.skip(f"needs {request.param}")
    fft.set_backend(request.param)
    yield request.param
    fft.set_backend("builtin")


def draw(random, shape, dtype):
    parts = random.standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def error(found, expected):
    assert found.shape == expected.shape
    return np.linalg.norm((found - expected).ravel()) / np.linalg.norm(expected.ravel()).clip(1e-30)


SIZES = st.integers(1, 20) | st.sampled_from([64, 67, 100, 131, 256, 262, 1200])


@pytest.mark.usefixtures("backend")
@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_agrees_with_scipy(data, random):
    name = data.draw(st.sampled_from(["fftn", "ifftn", "rfftn", "irfftn", "hfftn", "ihfftn"]))
    dtype = data.draw(st.sampled_from("fde" if name in ("rfftn", "ihfftn") else "FDfi"))
    shape = data.draw(st.lists(SIZES, min_size=1, max_size=3).filter(lambda s: np.prod(s) < 1e5))
    axes = data.draw(st.permutations(range(len(shape))))[: data.draw(st.integers(1, 3))]
    lengths = [max(shape[axis] + data.draw(st.sampled_from([0, 0, -3, 5])), 1) for axis in axes]
    x = draw(random, [2 * shape[0], *shape[1:]], dtype)
    x = data.draw(st.sampled_from([x[: shape[0]], x[::-2], np.asfortranarray(x[::2])]))
    arguments = (x, lengths, axes, data.draw(st.sampled_from([None, "ortho", "forward"])))
    found, expected = (getattr(module, name)(*arguments) for module in (fft, scipy.fft))
    assert found.dtype == expected.dtype
    assert error(found, expected) < 50 * np.finfo(found.dtype).eps


@needs_long_double
@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("dtype", "FDfd")
def test_errs_at_most_twice_as_much_as_scipy(dtype, random):
    name = "fft" if dtype in "FD" else "rfft"
    for length in [*range(3, 300), 400, 480, 1000, 1009, 4096, 10007, 3**9, 2**17]:
        x = draw(random, (max(3000 // length, 1), length), dtype)
        exact = getattr(scipy.fft, name)(x.astype(np.result_type(x, np.longdouble)))
        limit = 2 * error(getattr(scipy.fft, name)(x), exact)
        assert error(getattr(fft, name)(x), exact) <= limit, length


RUN_SCIPYS_TESTS = """
import sys, pytest, scipy.fft, pestle.fft

class Counting:
    __ua_domain__, calls = pestle.fft.__ua_domain__, 0
    def __ua_function__(self, *arguments):
        self.calls += 1
        return pestle.fft.__ua_function__(*arguments)

    def pytest_collection_modifyitems(self, items):
        items[:] = [item for item in items if "longdouble" not in item.name]

pestle.fft.set_backend(sys.argv[1])
scipy.fft.set_global_backend(counting := Counting(), only=True)
if __name__ == "__main__":
    modules = [f"scipy.fft.tests.test_{name}" for name in ("basic", "multithreading")]
    status = pytest.main(["-q", "-p", "no:cacheprovider", "--pyargs", *modules], [counting])
    print(counting.calls, "calls reached Pestle")
    sys.exit(status)
"""


def test_passes_scipys_own_tests(backend, tmp_path):
    (script := tmp_path / "run.py").write_text(RUN_SCIPYS_TESTS)
    result = subprocess.run(
        [sys.executable, script, backend], cwd=tmp_path, capture_output=True, text=True
    )
    print(result.stdout[-3000:])
    assert result.returncode == 0
    assert int(re.search(r"(\d+) calls reached", result.stdout)[1]) > 2000


@pytest.mark.parametrize("name", ["dctn", "idctn", "dstn", "idstn"])
@pytest.mark.parametrize("type", [1, 2, 3, 4])
def test_gives_scipy_its_cosine_and_sine_transforms(name, type, random):
    for dtype, options in [
        ("d", {}),
        ("f", {"norm": "ortho"}),
        ("D", {"norm": "forward", "s": (4, 9)}),
        ("d", {"orthogonalize": True}),
    ]:
        x = draw(random, (6, 7), dtype)
        expected = getattr(scipy.fft, name)(x, type, **options)
        with scipy.fft.set_backend(fft, only=True):
            found = getattr(scipy.fft, name)(x, type, **options)
        assert (found.dtype, error(found, expected) < 1e-6) == (expected.dtype, True)


@pytest.mark.usefixtures("backend")
def test_keeps_the_energy(random):
    x = draw(random, (2048, 2048), "f")
    assert error(fft.ifft2(fft.fft2(x)), x) < 1e-6
    x = draw(random, (16, 18), "D")
    assert np.linalg.norm(fft.fftn(x, axes=[0], norm="ortho")) == pytest.approx(np.linalg.norm(x))


def test_a_nan_stays_in_its_line(random):
    x = draw(random, (11, 30), "f")
    x[4, 7] = np.nan
    for spectra in (fft.rfft(x), fft.fft(x.T, axis=0).T):
        assert np.isnan(spectra).sum(1).tolist() == [0] * 4 + [spectra.shape[1]] + [0] * 6


def test_takes_empty_arrays():
    assert fft.rfft(np.ones((0, 8))).shape == (0, 5)
    assert fft.fftn(np.ones((3, 0)), (2, 2)).tolist() == [[0, 0], [0, 0]]


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(("shape", "axes", "dtype"), [((4, 7), None, "f"), ((1, 45), 1, "D")])
def test_convolves_like_scipy(mode, shape, axes, dtype, random):
    a, b = draw(random, (9, 30), "f"), draw(random, shape, dtype)
    assert error(fft.convolve(a, b, mode, axes), scipy.signal.fftconvolve(a, b, mode, axes)) < 1e-6


def test_back_ends_can_be_disabled_and_say_what_is_missing():
    assert (list(fft.backends()), fft.backend()) == (["builtin", "mkl"], "builtin")
    fft.disable_backend("mkl")
    with pytest.raises(ValueError, match="mkl is not available: it is disabled"):
        fft.set_backend("mkl")
    fft.enable_backend("mkl")
    if not fft.is_available("mkl"):
        with pytest.raises(ValueError, match=r"looked for .*mkl_rt.* in .*pip install mkl"):
            fft.set_backend("mkl")
    with pytest.raises(ValueError, match="builtin"):
        fft.set_backend("fftw")


def test_names_what_is_wrong():
    for error_type, message, call in [
        (ValueError, "1 to 2\\^29", lambda: fft.fft([1], 2**40)),
        (IndexError, "the axis is 1", lambda: fft.fft([1], axis=1)),
        (TypeError, "expected real", lambda: fft.rfft([1j])),
        (TypeError, "expected numbers", lambda: fft.fft(["a"])),
        (ValueError, "unique", lambda: fft.fftn([[1]], axes=(1, -1))),
    ]:
        with pytest.raises(error_type, match=message):
            call()
