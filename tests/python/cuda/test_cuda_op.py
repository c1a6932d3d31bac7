"""Users' operators in CUDA."""

from pathlib import Path

import pytest
import torch
from stand_in import NEEDS_DEVICE, on_gpu

import pestle

SOURCE = Path(__file__).parents[2] / "cuda/scaled_square.hpp"


@NEEDS_DEVICE
def test_runs_with_gradients():
    with on_gpu() as device:
        square = pestle.compile_op(SOURCE)
        x = torch.randn(700, 3).to(device).T.requires_grad_()
        torch.testing.assert_close(square(x.detach(), 3.0), 3 * x.detach() ** 2)
        square(x, 3.0).sum().backward()
        torch.testing.assert_close(x.grad, 6 * x.detach())


@NEEDS_DEVICE
def test_reports_what_a_kernel_requires():
    with on_gpu() as device:
        square = pestle.compile_op(SOURCE)
        x = torch.ones(40, device=device)
        for arguments, text in [
            ((x, -1.0), "not positive"),
            ((x, 1), "another type"),
            ((x,), "missing"),
        ]:
            square(*arguments)
            with pytest.raises(ValueError, match=text):
                pestle.cuda.check(device)


@pytest.mark.skipif(torch.version.cuda is None, reason="needs the NVRTC that PyTorch brings")
def test_compiles_without_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("PESTLE_CACHE_DIR", str(tmp_path))
    square = pestle.compile_op(SOURCE)
    assert len(list(tmp_path.glob("operators/*.cubin"))) == 1
    with pytest.raises(ValueError, match="no input is on a GPU"):
        square(torch.ones(3), 1.0)
    with pytest.raises(pestle.CompileError, match=r"operator.cu\(2\).*nonsense"):
        pestle.compile_op("#include <pestle/op_cuda.hpp>\nPESTLE_OP(forward) { nonsense; }")
    with pytest.raises(pestle.CompileError, match="no PESTLE_OP"):
        pestle.compile_op("#include <pestle/op_cuda.hpp>")
