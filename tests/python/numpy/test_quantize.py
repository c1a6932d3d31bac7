import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import pestle


def reference(x, scale, zero_point):
    steps = x.astype(np.float32) * (np.float32(1) / np.asarray(scale, np.float32))
    return np.clip(np.rint(steps) + zero_point, -128, 127).astype(np.int8)


@given(st.data(), arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5))
def test_parameters_broadcast(data, shape):
    given_shape = [data.draw(st.sampled_from([1, size])) for size in shape]
    given_shape = given_shape[data.draw(st.integers(0, len(shape))) :]
    random = np.random.default_rng(0)
    x = random.standard_normal(shape[::-1]).T
    scale = random.uniform(0.01, 0.1, given_shape).astype(np.float32)
    zero_point = random.integers(-20, 20, given_shape)
    q = pestle.quantize(x, scale, zero_point, "int8")
    np.testing.assert_array_equal(q, reference(x, scale, zero_point), strict=True)
    real = (q - zero_point).astype(np.float32) * scale
    np.testing.assert_array_equal(pestle.dequantize(q, scale, zero_point), real, strict=True)


@pytest.mark.parametrize("shape", [(3, 4, 70), (1, 1, 5), (5, 1, 1)])
@pytest.mark.parametrize("axis", [None, 0, 1, -1])
def test_chooses_parameters_along_an_axis(random, shape, axis):
    x = random.standard_normal(shape, np.float32)
    others = None if axis is None else tuple(set(range(3)) - {axis % 3})
    np.testing.assert_array_equal(pestle.min_max(x, axis=axis), (x.min(others), x.max(others)))
    scale, zero_point = pestle.choose_params(x, np.uint8, axis=axis)
    q = pestle.quantize(x, scale, zero_point, np.uint8, axis=axis)
    errors = abs(pestle.dequantize(q, scale, zero_point, axis=axis) - x)
    assert np.all(errors.max(others) <= scale * 0.501)


def test_groups_may_end_short(random):
    x = random.standard_normal((2, 3, 70), np.float32)
    scale, zero_point = pestle.choose_params(x, group_size=32, symmetric=True)
    assert scale.shape == (2, 3, 3)
    spread = [np.repeat(values, 32, axis=-1)[..., :70] for values in (scale, zero_point)]
    q = pestle.quantize(x, scale, zero_point, group_size=32)
    np.testing.assert_array_equal(q, reference(x, *spread))


def test_requantizes_sums():
    sums = np.array([[-900, 5, 15, 9000]], np.int32)
    assert pestle.requantize(sums, 0.125, 0, 1.25, 10, "uint8").tolist() == [[0, 10, 12, 255]]


def test_quantizes_more_than_two_billion_elements():
    q = pestle.quantize(np.broadcast_to(np.ones(1024, np.float32), (2**21 + 1, 1024)), 1.0)
    assert q.min() == q.max() == 1


@pytest.mark.usefixtures("every_isa")
@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_converts_as_ml_dtypes_does(random, name):
    finfo = pytest.importorskip("ml_dtypes").finfo(name)
    x = random.integers(0, 2**32, 200_000, np.uint32).view(np.float32)
    x = x[abs(x) <= float(finfo.max)]
    narrow = pestle.convert(x, name)
    assert narrow.dtype == finfo.dtype
    assert narrow.tobytes() == x.astype(finfo.dtype).tobytes()
    assert pestle.convert(narrow, np.float32).tobytes() == narrow.astype(np.float32).tobytes()


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.int32, np.float64])
def test_transposes(random, dtype):
    x = random.integers(-99, 99, (67, 130)).astype(dtype)
    result = pestle.transpose(x)
    np.testing.assert_array_equal(result, x.T, strict=True)
    assert result.flags.c_contiguous


def test_names_what_is_wrong():
    x = np.ones((2, 3))
    for call, message in [
        (lambda: pestle.quantize(x * np.nan, 1.0), "NaN"),
        (lambda: pestle.quantize(x, 0.0), "a scale is 0"),
        (lambda: pestle.quantize(x, 1.0, 300, "uint8"), "expected 0 to 255"),
        (lambda: pestle.quantize(x, 1.0, 0, "int16"), "dtype is int16"),
        (lambda: pestle.quantize(x, np.ones(2)), r"fit shape \(2, 3\)"),
        (lambda: pestle.quantize(x, np.ones((2, 2, 3))), r"fit shape \(2, 3\)"),
        (lambda: pestle.quantize(x, np.ones(2), axis=2), "axis is 2"),
        (lambda: pestle.choose_params(x, group_size=0), "group_size is 0"),
        (lambda: pestle.choose_params(x * np.inf), "finite"),
        (lambda: pestle.min_max(x[:0]), "at least one element"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
