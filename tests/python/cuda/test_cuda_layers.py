"""Linear and recurrent layers against the CPU's."""

import copy
import pickle

import pytest
import torch
from stand_in import NEEDS_DEVICE, expect_same, on_gpu
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

import pestle.torch

pytestmark = NEEDS_DEVICE


@pytest.mark.parametrize("rows", [1, 5, 40])
@pytest.mark.parametrize(
    "format", ["int8", "int7", "int4", "float8", "float16", "bfloat16", "float32"]
)
def test_models_move_and_multiply(format, rows):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(150, 48), nn.ReLU(), nn.Linear(48, 7))
    quantized = pestle.torch.quantize(model, format)
    x = torch.randn(rows, 150)
    hidden = (x @ quantized[0].weight.dequantize().T + model[0].bias).relu()
    expected = hidden @ quantized[2].weight.dequantize().T + model[2].bias
    with on_gpu() as device:
        moved = pickle.loads(pickle.dumps(copy.deepcopy(quantized).to(device)))
        found = moved(x.to(device)).cpu()
        through_weight = nn.functional.linear(x.to(device), moved[0].weight, moved[0].bias)
        assert torch.equal(through_weight, moved[0](x.to(device)))
        assert moved[0]._gpu is not None
        assert moved[0].format == format
        state = moved.state_dict()
        moved.load_state_dict(state)
        assert torch.equal(moved(x.to(device)).cpu(), found)
    limit = {"int8": 0.02, "int7": 0.02, "float8": 0.06}.get(format, 1e-5) if rows > 8 else 1e-5
    assert (found - expected).norm() < limit * expected.norm()
    assert torch.equal(moved.cpu()(x), quantized(x))
    assert all(
        torch.equal(v.cpu().float(), quantized.state_dict()[k].float()) for k, v in state.items()
    )


def test_fused_blocks_run_layer_by_layer():
    layer = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True).eval()
    model = pestle.torch.quantize(nn.TransformerEncoder(layer, 2).eval(), "float32")

    def job(device):
        with torch.no_grad():
            return copy.deepcopy(model).to(device)(torch.randn(2, 6, 32).to(device))

    expect_same(job, atol=1e-4, rtol=1e-4)


def test_plain_layers_fuse_their_epilogue():
    layer = pestle.Linear(torch.randn(9, 20), torch.randn(9), format="float16", activation="gelu")

    def job(device):
        x, residual = torch.randn(2, 20, 3).to(device).mT, torch.randn(2, 3, 9).to(device)
        return layer.to(device)(x, residual=residual, dtype="float16")

    expect_same(job)
    with on_gpu() as device, pytest.raises(ValueError, match="expected 20 features"):
        layer.to(device)(torch.ones(19, device=device))


@pytest.mark.parametrize("layout", ["plain", "lengths", "packed"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [("LSTM", {}), ("LSTM", {"proj_size": 3, "batch_first": True}), ("GRU", {})],
)
def test_recurrent_layers_train(kind, options, layout, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn.rnn, "fp32_precision", "ieee")
    network = getattr(pestle.torch, kind)(5, 6, 2, bidirectional=True, **options)

    def job(device):
        own, lengths = copy.deepcopy(network).to(device), [2, 4, 1, 3]
        x = torch.randn(4, 4, 5).to(device).requires_grad_()
        if layout == "packed":
            y, state = own(pack_padded_sequence(x, lengths, own.batch_first, False))
            y = y.data
        else:
            y, state = own(x, lengths=lengths if layout == "lengths" else None)
        (y.sin().sum() + state[-1].square().sum()).backward()
        return y, state, x.grad, [weight.grad for weight in own.parameters()]

    expect_same(job, atol=1e-4, rtol=1e-4)


def test_returnn_s_form_takes_a_mask():
    def job(device):
        x, weight = (
            torch.randn(shape).to(device).requires_grad_() for shape in ((5, 2, 12), (3, 12))
        )
        results = pestle.torch.native_lstm(
            x, weight, mask=(torch.rand(5, 2) < 0.7).to(device), step=-2
        )
        sum(result.sum() for result in results).backward()
        return results, x.grad, weight.grad

    expect_same(job, atol=5e-3, rtol=5e-3)
