import copy
import io

import pytest
import safetensors.torch
import torch
from torch import nn

import pestle.torch


def reinitialized(model):
    other = copy.deepcopy(model)
    for parameter in other.parameters():
        nn.init.normal_(parameter)
    return other


@pytest.mark.parametrize("format", ["int8", "int7", "int4", "bfloat16", "float16", "float32"])
def test_pickles_copies_and_round_trips_its_state(model, x, format):
    quantized = pestle.torch.quantize(model, format)
    whole, state = io.BytesIO(), io.BytesIO()
    torch.save(quantized, whole)
    torch.save(quantized.state_dict(), state)
    whole.seek(0)
    state.seek(0)
    loaded = pestle.torch.quantize(reinitialized(model), format)
    loaded.load_state_dict(torch.load(state, weights_only=True))
    for twin in (torch.load(whole, weights_only=False), copy.deepcopy(quantized), loaded):
        assert torch.equal(twin(x), quantized(x))


def test_the_state_is_whole_with_keep_vars(quantized):
    assert quantized.state_dict(keep_vars=True).keys() == quantized.state_dict().keys()


def test_a_copy_is_independent(model, quantized, x):
    expected = quantized(x)
    copy.deepcopy(quantized).load_state_dict(
        pestle.torch.quantize(reinitialized(model)).state_dict()
    )
    assert torch.equal(quantized(x), expected)


def test_float_and_quantized_states_are_not_mistaken(model, quantized):
    with pytest.raises(RuntimeError, match=r'Missing key.*"0.weight"'):
        model.load_state_dict(quantized.state_dict())
    with pytest.raises(RuntimeError, match=r'Missing key.*"0.weight_values"'):
        quantized.load_state_dict(model.state_dict())
    with pytest.raises(RuntimeError, match=r"expected \(64, 48\)"):
        quantized[0].load_state_dict(quantized[3].state_dict())


@pytest.mark.parametrize("prepare", [lambda model: model, pestle.torch.quantize])
def test_saves_and_loads(model, quantized, x, tmp_path, prepare):
    path = tmp_path / "a modèle.safetensors"
    pestle.torch.save(quantized, path)
    target = prepare(reinitialized(model))
    assert pestle.torch.load(target, str(path)) is target
    assert torch.equal(target(x), quantized(x))
    assert list(tmp_path.iterdir()) == [path]


def test_tied_tensors_are_stored_once(tmp_path):
    model = nn.ModuleList([nn.Embedding(9, 9), nn.Embedding(9, 9)])
    model[1].weight = model[0].weight
    pestle.torch.save(model, tmp_path / "tied")
    assert len(safetensors.torch.load_file(tmp_path / "tied")) == 1
    untied = pestle.torch.load(
        nn.ModuleList([nn.Embedding(9, 9), nn.Embedding(9, 9)]), tmp_path / "tied"
    )
    assert torch.equal(untied[1].weight, model[0].weight)


def test_reads_format_1(tmp_path):
    tensors = {
        "weight_values": torch.tensor([[1, -2], [3, 4]], dtype=torch.int8),
        "weight_scales": torch.tensor([0.5, 2]),
        "weight_zero_points": torch.tensor([0, 1], dtype=torch.int32),
        "weight_input_scales": torch.tensor([1, 0.25]),
        "weight_shares": torch.tensor([0.0, 1]),
        "weight_common": torch.tensor([10.0, 20]),
    }
    safetensors.torch.save_file(
        tensors, tmp_path / "1", {"pestle.model": "1", "pestle.aliases": "{}"}
    )
    layer = pestle.torch.load(nn.Linear(2, 2, bias=False), tmp_path / "1")
    assert layer.weight.dequantize().tolist() == [[0.5, -0.25], [14, 21.5]]


def test_reads_int4_in_format_1(tmp_path):
    tensors = {
        "weight_values": torch.tensor([[0xF0, 0x03]], dtype=torch.uint8),
        "weight_scales": torch.tensor([2.0]),
        "weight_group_scales": torch.tensor([[0.25]], dtype=torch.float16),
        "weight_group_zero_points": torch.tensor([[3]], dtype=torch.uint8),
        "weight_form": torch.tensor([4, 32, 3], dtype=torch.int32),
    }
    safetensors.torch.save_file(
        tensors, tmp_path / "1", {"pestle.model": "1", "pestle.aliases": "{}"}
    )
    layer = pestle.torch.load(nn.Linear(3, 1, bias=False), tmp_path / "1")
    assert layer.weight.dequantize().tolist() == [[-1.5, 6, 0]]


def test_a_file_that_does_not_fit_changes_nothing(model, quantized, x, tmp_path):
    path = tmp_path / "model"
    pestle.torch.save(quantized, path)
    model[3] = nn.Linear(64, 11, bias=False)
    expected = model(x)
    with pytest.raises(ValueError, match=r"3.weight_values is \(10, 64\)"):
        pestle.torch.load(model, path)
    assert torch.equal(model(x), expected)

    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match="not a whole safetensors file"):
        pestle.torch.load(model, path)
    safetensors.torch.save_file({}, path, {"pestle.model": "2"})
    with pytest.raises(ValueError, match="format 2; expected 1"):
        pestle.torch.load(model, path)
