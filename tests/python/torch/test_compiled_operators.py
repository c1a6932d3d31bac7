import runpy
from pathlib import Path

import pytest
import torch

import pestle


@pytest.fixture(autouse=True)
def _cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PESTLE_CACHE_DIR", str(tmp_path))


def test_the_example_cell_has_right_gradients_and_learns():
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples/custom_cell.py"))
    inputs = [torch.randn(40, 30, 11, requires_grad=True) for _ in range(2)]
    states = [0]
    for gate, value in zip(*inputs, strict=True):
        states.append(states[-1] + gate.sigmoid() * (value - states[-1]))
    results = example["cell"](*inputs), torch.stack(states[1:])
    found, expected = ([h, *torch.autograd.grad(h.sin().sum(), inputs)] for h in results)
    torch.testing.assert_close(found, expected)
    assert example["train"]() < 0.05


def test_a_missing_backward_raises():
    operator = pestle.compile_op("#include <pestle/op.hpp>\nPESTLE_OP(forward) {}")
    y = operator(torch.ones(2, requires_grad=True), 3)
    with pytest.raises(RuntimeError, match=r"no PESTLE_OP\(backward\)"):
        y.sum().backward()
