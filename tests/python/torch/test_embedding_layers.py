import copy
import io

import pytest
import safetensors.torch
import torch
from torch import nn

import pestle
import pestle.torch

ROWS = 5000


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(ROWS, 16, padding_idx=0)
        self.bags = nn.EmbeddingBag(ROWS, 16)
        self.bags.weight = self.words.weight

    def forward(self, ids):
        return self.words(ids).sum(1) + self.bags(ids)


@pytest.fixture
def ids():
    return torch.randint(ROWS, (2, 3))


def test_converts_only_large_plain_tables():
    model = nn.ModuleDict(
        {
            "words": nn.Embedding(ROWS, 8),
            "post_ids": nn.EmbeddingBag(ROWS, 8),
            "small": nn.Embedding(100, 8),
            "position_embeddings": nn.Embedding(ROWS, 8),
            "user_bias": nn.Embedding(ROWS, 8),
            "scalars": nn.Embedding(ROWS, 1),
            "normed": nn.Embedding(ROWS, 8, max_norm=1),
        }
    )
    formats = {
        name: getattr(layer, "format", None) for name, layer in pestle.torch.quantize(model).items()
    }
    assert {name: format for name, format in formats.items() if format} == {
        "words": "int8",
        "post_ids": "int8",
    }
    assert pestle.torch.quantize(model, "bfloat16")["words"].format == "bfloat16"
    assert pestle.torch.quantize(model, embedding_format="int4")["words"].format == "int4"
    assert type(pestle.torch.quantize(model, skip=nn.Embedding)["words"]) is nn.Embedding


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("include_last_offset", [False, True])
def test_bags_match_pytorch(mode, include_last_offset):
    layer = nn.EmbeddingBag(
        ROWS, 9, mode=mode, include_last_offset=include_last_offset, padding_idx=2
    )
    nn.init.normal_(layer.weight)
    quantized = pestle.torch.quantize(layer, "float32")
    ids = torch.tensor([[4, 2, 7], [2, 2, 2]])
    assert quantized(ids).shape == (2, 9)
    torch.testing.assert_close(quantized(ids), layer(ids))
    offsets = torch.tensor([0, 0, 4, 6][: 3 + include_last_offset])
    weights = torch.randn(6) if mode == "sum" else None
    torch.testing.assert_close(
        quantized(ids.flatten().int(), offsets.int(), weights),
        layer(ids.flatten(), offsets, weights),
    )


def test_keeps_ties_and_types_and_drops_the_floats(ids):
    model = Model()
    quantized = pestle.torch.quantize(model)
    assert quantized.words.weight_rows is quantized.bags.weight_rows
    assert list(quantized.parameters()) == []
    torch.testing.assert_close(quantized(ids), model(ids), atol=0.05, rtol=0)
    assert quantized.half()(ids).dtype == quantized.words.weight.dtype == torch.float16
    with pytest.raises(ValueError, match=f"id {ROWS} at position 0"):
        quantized.words(torch.tensor([ROWS]))


def test_the_weight_looks_up_without_a_float_copy(ids, recwarn):
    layer = pestle.torch.Embedding(torch.randn(ROWS, 8))
    assert torch.equal(layer.weight[ids], layer(ids))
    assert torch.equal(nn.functional.embedding(ids, layer.weight), layer.weight.dequantize()[ids])
    assert not recwarn
    with pytest.warns(UserWarning, match="float copy"):
        assert torch.equal(layer.weight * 1, layer.weight.dequantize())
    with pytest.raises(RuntimeError, match="would change"):
        layer.weight.zero_()


def test_graphs(ids):
    model = pestle.torch.quantize(Model())
    graphs = [
        torch.compile(model, fullgraph=True, backend="aot_eager"),
        torch.export.export(model, (ids,)).module(),
        torch.fx.symbolic_trace(model),
    ]
    if hasattr(torch.jit, "trace"):
        graphs.append(torch.jit.trace(model, ids))
    for graph in graphs:
        assert torch.equal(graph(ids + 0), model(ids))
        assert torch.equal(graph(ids // 2), model(ids // 2))


def test_weights_that_need_a_gradient_are_refused_in_backward(ids):
    result = pestle.torch.EmbeddingBag(torch.randn(ROWS, 8), mode="sum")(
        ids, None, torch.ones(2, 3, requires_grad=True)
    )
    with pytest.raises(RuntimeError, match="no backward"):
        result.sum().backward()


@pytest.mark.parametrize("format", ["int8", "float8"])
def test_storing(ids, tmp_path, format):
    model = pestle.torch.quantize(Model(), embedding_format=format)
    pestle.torch.save(model, tmp_path / "model")
    whole = io.BytesIO()
    torch.save(model, whole)
    from_state = pestle.torch.quantize(Model())
    from_state.load_state_dict(model.state_dict())
    loaded = [
        pestle.torch.load(target, tmp_path / "model")
        for target in (Model(), pestle.torch.quantize(Model()))
    ]
    for twin in (
        *loaded,
        from_state,
        copy.deepcopy(model),
        torch.load(io.BytesIO(whole.getvalue()), weights_only=False),
    ):
        assert torch.equal(twin(ids), model(ids))
    assert loaded[0].words.weight_rows is loaded[0].bags.weight_rows
    assert (tmp_path / "model").stat().st_size < 1.1 * model.words.weight_rows.nbytes


def test_reads_format_1(tmp_path):
    tensors = {
        "weight_rows": torch.tensor([[0x21, 0, 0x3C, 0, 0x40]], dtype=torch.uint8),
        "weight_spec": torch.tensor([5, 2, 7]),
    }
    safetensors.torch.save_file(
        tensors, tmp_path / "1", {"pestle.model": "1", "pestle.aliases": "{}"}
    )
    assert pestle.torch.load(nn.Embedding(1, 2), tmp_path / "1")(torch.tensor(0)).tolist() == [3, 4]
    with pytest.raises(ValueError, match=r"weight_rows is \(1, 2\)"):
        pestle.torch.load(nn.Embedding(2, 2), tmp_path / "1")


def test_table_files_are_safetensors(tmp_path):
    table = pestle.EmbeddingTable(torch.randn(3, 5), remap=torch.tensor([2, 0]))
    table.save(tmp_path / "table")
    stored = safetensors.torch.load_file(tmp_path / "table")
    assert torch.equal(
        pestle.dequantize_rowwise(stored["0.rows"], 8)[stored["0.remap"]],
        table.lookup(torch.arange(2)),
    )
