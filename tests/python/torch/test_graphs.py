"""Each way of capturing a graph gives the right result on a new input, or says what to do."""

import io

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import pestle.torch

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad])
def test_compiles_without_graph_breaks(quantized, x, mode):
    compiled = torch.compile(quantized, fullgraph=True, backend="aot_eager")
    with mode():
        for rows in (x, torch.randn(4, 7, 48)):
            torch.testing.assert_close(y := compiled(rows), quantized(rows))
    if y.requires_grad:
        with pytest.raises(RuntimeError, match="no backward pass"):
            y.sum().backward()


def test_compiles_with_inductor(quantized, x):
    with torch.no_grad():
        layer = torch.compile(quantized[0], fullgraph=True)
        assert torch.equal(layer(x), quantized[0](x))


def test_compiles_parents_that_read_weights(x):
    quantized = pestle.torch.quantize(
        nn.TransformerEncoderLayer(48, 4, 64, batch_first=True).eval()
    )
    with torch.no_grad():
        compiled = torch.compile(quantized, fullgraph=True, backend="aot_eager")
        torch.testing.assert_close(compiled(x), quantized(x), atol=0.02, rtol=0)


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no TorchScript")
def test_traces(quantized, x):
    assert torch.equal(torch.jit.trace(quantized, torch.zeros(2, 48))(x), quantized(x))


def test_traces_symbolically(quantized, x):
    assert torch.equal(torch.fx.symbolic_trace(quantized)(x), quantized(x))
    assert torch.equal(make_fx(quantized)(torch.zeros_like(x))(x), quantized(x))


@pytest.mark.parametrize("strict", [False, True])
def test_exports(quantized, x, strict):
    batch = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(
        quantized, (torch.zeros(2, 5, 48),), dynamic_shapes=batch, strict=strict
    )
    file = io.BytesIO()
    torch.export.save(program, file)
    file.seek(0)
    assert torch.equal(torch.export.load(file).module()(x), quantized(x))


def test_maps_over_a_batch(quantized, x):
    with torch.no_grad():
        torch.testing.assert_close(torch.vmap(quantized)(x), quantized(x))


@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_export_names_the_supported_way(quantized, x, tmp_path, dynamo):
    pytest.importorskip("onnxscript")
    with pytest.raises(Exception, match="Export the float model"):
        torch.onnx.export(quantized, (x,), tmp_path / "model.onnx", dynamo=dynamo)
