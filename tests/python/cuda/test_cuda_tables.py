"""Tables and jagged operators against the CPU's: on a GPU if there is one, or else the stand-in."""

import copy
import pickle

import numpy as np
import pytest
import torch
from stand_in import HAS_GPU, NEEDS_DEVICE, expect_same, on_gpu
from torch import nn

import pestle.torch
from pestle import jagged

pytestmark = NEEDS_DEVICE


def bags(device, count, rows):
    offsets = jagged.offsets(torch.randint(6, [count]).to(device))
    return torch.randint(rows, [int(offsets[-1])]).to(device), offsets


@pytest.mark.parametrize(
    "format", ["int8", "int4", "int2", "float8", "bfloat16", "float16", "float32"]
)
def test_tables_serve(format, tmp_path):
    def job(device):
        weights = torch.randn(20, 50).to(device).T
        own = pestle.EmbeddingTable(weights, format, remap=torch.arange(50).flip(0).to(device))
        pestle.TableGroup([own, own]).save(tmp_path / "tables")
        group = pestle.TableGroup.load(tmp_path / "tables").to(device)
        ids, offsets = bags(device, 8, 50)
        return [
            torch.from_numpy(own.to_rowwise()),
            group.bag(ids, offsets, mode="mean", weights=torch.rand(len(ids)).to(device)),
            pickle.loads(pickle.dumps(own)).bag(ids[:6].view(2, 3), mode="max", dtype="float16"),
            own.lookup(ids[:6].view(3, 2).T),
            pestle.dequantize_rowwise(pestle.quantize_rowwise(weights, format), format, width=20),
        ]

    expect_same(job)


def test_converted_layers_serve():
    quantized = pestle.torch.quantize(nn.EmbeddingBag(5000, 16, padding_idx=3))

    def job(device):
        ids, offsets = bags(device, 8, 9)
        return copy.deepcopy(quantized).to(device)(ids, offsets[:-1])

    expect_same(job)


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "rowwise_adagrad", "id_counts": [30, 30]},
        {"optimizer": "adam", "mode": "mean", "eps": 0.01},
        {"optimizer": None},
    ],
)
def test_tables_train(options):
    def job(device):
        rows = 10 if "id_counts" in options else 30
        tables = pestle.torch.TableBatchedEmbedding([(rows, 8), (rows, 5)], **options).to(device)
        for _ in range(4):
            ids, offsets = bags(device, 12, 30)
            weights = torch.rand(len(ids)).to(device).requires_grad_()
            tables(ids, offsets, weights).sum().backward()
        gradients = [own.grad for own in (weights, *tables.parameters())]
        return gradients, list(tables.buffers()), tables.to_serving("float32").bag(ids, offsets)

    expect_same(job)


def test_jagged_operators_and_their_gradients():
    def job(device):
        lengths = torch.randint(4, (3, 5)).to(device)
        ids = torch.arange(int(lengths.sum())).to(device)
        weights, pooled = (
            torch.randn(shape).to(device).requires_grad_() for shape in (len(ids), (4, 9))
        )
        moved = jagged.permute(ids, lengths, [2, 0, 2], weights)
        regrouped = jagged.permute_pooled(pooled, [2, 3, 4], [2, 0, 2])
        (moved[2].square().sum() + regrouped.square().sum()).backward()
        return moved, jagged.permute(ids, lengths, [1])[:2], regrouped, weights.grad, pooled.grad

    expect_same(job)


def test_a_bad_id_cancels_its_step_and_is_reported():
    with on_gpu() as device:
        tables = pestle.torch.TableBatchedEmbedding([(5, 4)]).to(device)
        before = tables.weights()[0].clone()
        ids, offsets = torch.tensor([1, 2], device=device), torch.tensor([0, 2], device=device)
        result = tables(ids, offsets)
        ids.data[1] = 7
        result.sum().backward()
        with pytest.raises(ValueError, match="table 0 has the id 7 at position 1"):
            pestle.cuda.check(device)
        assert torch.equal(tables.weights()[0], before)
        with pytest.raises(ValueError, match="indices is on the CPU; expected it on cuda:0"):
            tables.to_serving().bag(np.array([1]), np.array([0, 1]))
        assert all(status.is_available for status in pestle.cuda.components().values())


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
def test_a_graph_repeats_a_step():
    tables = pestle.torch.TableBatchedEmbedding([(30, 8)]).cuda()
    twin, batch, graph = copy.deepcopy(tables), bags("cuda", 12, 30), torch.cuda.CUDAGraph()
    for _ in range(2):
        twin(*batch).sum().backward()
    with torch.cuda.graph(graph):
        tables(*batch).sum().backward()
    for _ in range(2):
        graph.replay()
    assert torch.equal(tables.weights()[0], twin.weights()[0])
