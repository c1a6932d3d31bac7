import pickle

import numpy as np
import pytest

import pestle


def test_same_padding_has_more_after_an_even_window(random):
    weight, x = (
        random.integers(-128, 128, (4, 2, 4), np.int8),
        random.integers(256, size=(1, 16, 2), dtype=np.uint8),
    )
    layer = pickle.loads(pickle.dumps(pestle.Convolution(weight, scales=1, padding="same")))
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x - 9.0, [(0, 0), (1, 2), (0, 0)]), 4, 1
    )
    assert np.array_equal(
        layer(x, (1, 9), dtype="int32"), np.einsum("nwck,ock->nwo", windows, weight)
    )


def test_a_two_term_sum_does_not_saturate():
    layer = pestle.Convolution(np.full((1, 2, 1), 113, np.int8), scales=1)
    assert (
        layer(
            np.full((1, 1, 2), 255, np.uint8), (1, 144), dtype="uint8", output_params=(1, 0)
        ).item()
        == 255
    )


def test_pools(random):
    x = random.integers(-128, 128, (2, 4, 6, 3), np.int8)
    assert np.array_equal(pestle.max_pool(x, (2, 3)), x.reshape(2, 2, 2, 2, 3, 3).max((2, 4)))


@pytest.mark.parametrize(
    ("format", "params", "error"), [("float32", None, 1e-5), ("int8", (0.04, 128), 0.2)]
)
def test_a_sparse_layer_picks_its_kernel(format, params, error, random):
    weight, bias = (
        random.standard_normal((300, 400)) * (random.random((300, 400)) < 0.01),
        random.random(300),
    )
    x, residual = random.standard_normal((2, 50, 400)), random.standard_normal((2, 50, 300))
    layer = pestle.SparseLinear(weight, bias, format=format, activation="relu6")
    assert layer.is_sparse_for(100)
    assert not pestle.SparseLinear(weight + 1, format=format).is_sparse_for(100)
    np.testing.assert_allclose(
        layer(x, params, residual=residual), (x @ weight.T + bias + residual).clip(0, 6), atol=error
    )


def test_int64_sums_wrap(random):
    a, b = random.integers(-(2**62), 2**62, (2, 5, 9)), random.integers(2**62, size=(9, 3))
    assert np.array_equal(pestle.matmul_int64(a, b), a @ b)


def test_names_what_is_wrong():
    layer, x = pestle.Convolution(np.ones((2, 3, 2, 2))), np.ones((1, 4, 4, 3))
    for message, call in [
        ("x has 2 channels; expected 3", lambda: layer(x[..., :2], (1, 0))),
        ("leaves no output", lambda: layer(x[:, :1], (1, 0))),
        ("input_params is None", lambda: layer(x, None)),
        (
            "NaN",
            lambda: layer(
                x,
                (1, 0),
                dtype="int8",
                output_params=(1, 0),
                residual=np.full((1, 3, 3, 2), np.nan),
            ),
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
