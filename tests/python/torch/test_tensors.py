"""The array functions on tensors."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import pestle


def test_tensors_give_tensors_equal_to_numpys(x):
    weight = torch.nn.Parameter(torch.randn(7, 48))
    layer = pestle.Linear(weight, torch.ones(7, dtype=torch.bfloat16))
    for view in (x, x.transpose(0, 1), x[:, :1].expand(3, 4, 48), x.double(), x[:0], x[0, 0]):
        np.testing.assert_array_equal(layer(view).numpy(), layer(view.numpy()), strict=True)
    scale, zero_point = pestle.choose_params(x, torch.uint8, axis=1)
    q = pestle.quantize(x, scale, zero_point, torch.uint8, axis=1)
    assert q.dtype == torch.uint8
    assert (pestle.dequantize(q, scale, zero_point, axis=1) - x).abs().max() < scale.max()
    assert torch.equal(pestle.matmul_int8(q, q.mT), q.int() @ q.int().mT)


@pytest.mark.parametrize(
    "dtype", [torch.half, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]
)
def test_converts_as_torch_does(x, dtype):
    assert torch.equal(pestle.convert(x, dtype).view(torch.uint8), x.to(dtype).view(torch.uint8))


def test_a_lazy_negation_is_resolved(quantized):
    negated = torch.randn(2, 48, dtype=torch.complex64).conj().imag
    assert negated.is_neg()
    assert torch.equal(pestle.convert(negated, "float32"), negated)
    assert torch.equal(quantized(negated), quantized(negated.resolve_neg()))


def test_gradients_are_never_silently_partial(x):
    x.requires_grad_()
    total = (x + pestle.Linear(torch.eye(48))(x)).sum()
    with pytest.raises(RuntimeError, match="no backward pass"):
        torch.autograd.grad(total, x)


def test_names_what_is_wrong(x):
    for tensor, message in [
        (x.to("meta"), "device meta"),
        (x.long(), "int64"),
        (x.to_sparse(), "sparse"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            pestle.quantize(tensor, 1.0)
    with pytest.raises(TypeError, match="being traced"):
        make_fx(lambda tensor: pestle.quantize(tensor, 1.0))(x)


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc, and forks")
def test_uses_torchs_threads_except_in_a_forked_child():
    program = """if True:
        import os, torch, pestle
        torch.set_num_threads(2)
        x = torch.randn(512, 512)
        x @ x
        threads = os.listdir("/proc/self/task")
        layer = pestle.Linear(x)
        y = layer(x).numpy()
        assert os.listdir("/proc/self/task") == threads
        if os.fork() == 0:
            os._exit(int((layer(x).numpy() != y).any()))
        assert os.wait()[1] == 0
    """
    environment = os.environ | {"PESTLE_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True, timeout=120)
