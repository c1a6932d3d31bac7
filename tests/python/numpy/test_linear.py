import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pestle

TOLERANCES = {"float32": 1e-6, "float16": 5e-4, "bfloat16": 4e-3, "int8": 0.012}


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def unaligned(x):
    moved = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


def field_of_records(x):
    records = np.zeros(x.shape, [("flag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


def read_only(x):
    return np.broadcast_to(x, x.shape)


@pytest.mark.usefixtures("every_isa")
@pytest.mark.parametrize("format", TOLERANCES)
def test_matches_numpy(random, format):
    x, weight, bias, residual = (
        random.standard_normal(shape, np.float32)
        for shape in [(3, 9, 301), (70, 301), 70, (3, 9, 70)]
    )
    y = pestle.Linear(weight, bias, format=format, activation="relu")(x, residual=residual)
    assert y.dtype == np.float32
    assert error(y, np.maximum(x @ weight.T + bias + residual, 0)) < TOLERANCES[format]


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f4"),
        lambda x: x.view(np.recarray),
        np.ndarray.tolist,
        unaligned,
        field_of_records,
        read_only,
    ],
)
def test_takes_arrays_as_they_are(random, arrange):
    x, weight, bias = (random.standard_normal(s, np.float32) for s in [(2, 3, 40), (33, 40), 33])
    y = pestle.Linear(arrange(weight), arrange(bias))(arrange(x))
    np.testing.assert_array_equal(y, pestle.Linear(weight, bias)(x))


@pytest.mark.parametrize("shape", [(4,), (0, 4), (2, 0, 4), (1, 2, 1, 4)])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_keeps_leading_axes_and_type(shape, dtype):
    y = pestle.Linear(np.ones((3, 4)), format="float32")(np.ones(shape, dtype))
    np.testing.assert_array_equal(y, np.full((*shape[:-1], 3), 4, dtype), strict=True)


def test_no_inputs_give_the_bias():
    assert pestle.Linear(np.ones((2, 0)), [1, 2])(np.ones((1, 0))).tolist() == [[1, 2]]


def test_takes_and_makes_codes(random):
    x = random.integers(0, 256, (5, 100), np.uint8)
    codes = random.integers(-128, 128, (20, 100), np.int8)
    scales = random.uniform(0.001, 0.002, 20).astype(np.float32)
    zero_points = random.integers(-9, 9, 20)
    bias = random.integers(-999, 999, 20, np.int32)
    layer = pestle.Linear.from_codes(codes, scales, zero_points, bias)
    sums = (x.astype(int) - 7) @ (codes - zero_points[:, None]).T + bias

    np.testing.assert_array_equal(layer(x, input_params=(0.5, 7), dtype="int32"), sums)
    np.testing.assert_allclose(layer(x, input_params=(0.5, 7)), sums * 0.5 * scales, rtol=1e-6)
    np.testing.assert_array_equal(
        layer(x, input_params=(0.5, 7), output_params=(2, 100), dtype=np.uint8),
        np.clip(np.rint(sums.astype(np.float32) * (scales / 4)) + 100, 0, 255),
    )


@pytest.mark.parametrize("format", TOLERANCES)
def test_pickles_and_copies(random, format):
    weight = (3 + random.standard_normal((64, 50))) * np.linspace(0.01, 1, 50)
    layer = pestle.Linear(weight, np.arange(64), format=format, activation="gelu")
    x = random.standard_normal((4, 50))
    for twin in (pickle.loads(pickle.dumps(layer)), copy.deepcopy(layer)):
        np.testing.assert_array_equal(twin(x), layer(x))
        assert repr(twin) == repr(layer)
    assert error(layer.dequantize(), weight) < TOLERANCES[format]


def test_keeps_no_reference_to_its_arguments():
    weight, bias = np.ones((2, 2), np.float32), np.ones(2, np.float32)
    layer = pestle.Linear(weight, bias, format="float32")
    weight[:] = bias[:] = 0
    assert layer([1.0, 1.0]).tolist() == [3, 3]


def test_threads_share_a_layer(random):
    layer = pestle.Linear(random.standard_normal((300, 400)))
    inputs = [random.standard_normal((rows, 400)) for rows in range(1, 200, 5)]
    with ThreadPoolExecutor(8) as pool:
        for x, y in zip(inputs, pool.map(layer, inputs), strict=True):
            np.testing.assert_array_equal(y, layer(x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda layer: layer(np.ones((2, 5))), "x has 5 features; expected 4"),
        (lambda layer: layer(1.0), "x is a scalar"),
        (lambda layer: layer(np.ones(4, np.int64)), "x has type int64"),
        (lambda layer: layer(np.ones(4, complex)), "x has type complex128"),
        (lambda layer: layer(None), "x has type object"),
        (lambda layer: layer(np.ma.masked_less([1.0, 2, 3, 4], 2)), "masked"),
        (lambda layer: layer(np.ones(4, np.uint8)), "input_params"),
        (lambda layer: layer(np.ones(4), dtype="int8"), "output_params"),
        (lambda layer: layer(np.ones(4), residual=np.ones(4)), r"expected \(3,\)"),
        (lambda _: pestle.Linear(np.ones(4)), r"shape \(4,\)"),
        (lambda _: pestle.Linear(np.ones((3, 4)), np.ones(4)), "bias has shape"),
        (lambda _: pestle.Linear(np.ones((3, 4)), format="int3"), "one of float32"),
        (lambda _: pestle.Linear(np.ones((3, 4)), activation="tanh"), "one of none"),
    ],
)
def test_names_what_is_wrong(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(pestle.Linear(np.ones((3, 4))))


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"format": "int7"}, 0.03),
        ({"format": "int4"}, 0.11),
        ({"format": "int4", "group_size": 32, "zero_points": True}, 0.09),
    ],
)
def test_narrow_formats_are_close_and_pickle(random, options, limit):
    weight, x = random.standard_normal((40, 301)), random.standard_normal((5, 301))
    layer = pestle.Linear(weight, **options)
    assert np.linalg.norm(layer(x) - x @ weight.T) < limit * np.linalg.norm(x @ weight.T)
    twin = pickle.loads(pickle.dumps(layer))
    assert (twin.format, twin.nbytes) == (layer.format, layer.nbytes)
    np.testing.assert_array_equal(twin(x), layer(x))


def test_takes_grouped_codes():
    layer = pestle.Linear.from_groups([[0, 15, 3]], [[0.1]], [[3]], group_size=32)
    np.testing.assert_array_equal(layer.dequantize(), np.float32(0.1) * np.float32([[-3, 12, 0]]))
    with pytest.raises(ValueError, match="expected 0 to 15"):
        pestle.Linear.from_groups([[16]], [[1.0]])
