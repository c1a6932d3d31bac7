import numpy as np
import pytest

import pestle


@pytest.fixture
def weights(random):
    shapes = {"weight_ih_l0": (60, 7), "weight_hh_l0": (60, 20), "bias_hh_l0": (60,)}
    return {name: 0.3 * random.standard_normal(shape) for name, shape in shapes.items()}


def gru(weights, x):
    h, outputs = np.zeros((x.shape[1], 20)), []
    for frame in x:
        a = np.split(frame @ weights["weight_ih_l0"].T, 3, 1)
        b = np.split(h @ weights["weight_hh_l0"].T + weights["bias_hh_l0"], 3, 1)
        reset, update = (1 / (1 + np.exp(-a[n] - b[n])) for n in range(2))
        outputs.append(h := (1 - update) * np.tanh(a[2] + reset * b[2]) + update * h)
    return np.stack(outputs)


@pytest.mark.usefixtures("every_isa")
@pytest.mark.parametrize(("format", "error"), [(None, 1e-5), ("float32", 1e-5), ("int8", 0.05)])
def test_runs_and_steps(weights, random, format, error):
    x, network, state = (
        random.standard_normal((300, 3, 7)),
        pestle.GRU(weights, format=format),
        None,
    )
    y, last = network(x)
    np.testing.assert_allclose(y, gru(weights, x), atol=error)
    for frame in x:
        _, state = network.step(frame, state)
    np.testing.assert_allclose(state, last, atol=1e-6)


def test_gradients_are_slopes(weights, random):
    x, gradient = random.standard_normal((6, 3, 7)), random.standard_normal((6, 3, 20))
    _, _, backward = pestle.GRU(weights, format=None).train(x)
    for name, found in backward(gradient)[2].items():
        way = 1e-6 * random.standard_normal(found.shape)
        change = gru(weights | {name: weights[name] + way}, x) - gru(weights, x)
        assert (found * way).sum() == pytest.approx((change * gradient).sum(), rel=1e-3)


def test_takes_masks_and_empty_batches(weights, random):
    network, x = pestle.GRU(weights, batch_first=True), random.standard_normal((1, 3, 7))
    y, _ = network(x, mask=[[True, False, True]])
    assert np.array_equal(y[:, ::2], network(x[:, ::2])[0])
    assert [network(part)[1].shape for part in (x[:0], x[:, :0])] == [(1, 0, 20), (1, 1, 20)]


def test_names_what_is_wrong(weights):
    with pytest.raises(ValueError, match="lacks weight_ih_l1"):
        pestle.GRU(weights | {"weight_hh_l1": weights["weight_hh_l0"]})
    with pytest.raises(ValueError, match="expected None for training"):
        pestle.GRU(weights).train(np.zeros((1, 7)))
