"""Agreement with fbgemm_gpu and PyTorch, run live. `.ci/peers` has an environment for it."""

import itertools

import pytest
import torch

import pestle.torch
from pestle import jagged

pytest.importorskip("fbgemm_gpu")

from fbgemm_gpu import quantize_utils, split_embedding_utils
from fbgemm_gpu.split_embedding_configs import SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_training import PoolingMode

import bags
import operators
import training

ops = torch.ops.fbgemm
FORMATS = ["int8", "int4", "int2", "float8", "float16", "float32"]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def awkward_rows(width):
    rows = torch.randn(400, width) * torch.logspace(-9, 3.5, 400)[:, None]
    rows[::7] += 3
    rows[1], rows[2], rows[3] = 0, 0.1, torch.arange(width) / 2
    return rows


@pytest.mark.parametrize("size", [(5, 3, 8), (64, 40, 72)])
@pytest.mark.parametrize("name", list(operators.twins(2, 2, 8)))
def test_operator(name, size):
    ours, theirs = operators.twins(*size)[name]
    operators.check_agreement(ours(), theirs())


@pytest.mark.usefixtures("every_isa")
@pytest.mark.parametrize("width", [8, 40, 136])
def test_row_bytes(width):
    rows = awkward_rows(width)
    assert torch.equal(pestle.quantize_rowwise(rows, 8), ops.FloatToFused8BitRowwiseQuantized(rows))
    assert torch.equal(
        pestle.quantize_rowwise(rows[:, 1:], 8),
        torch.ops.quantized.embedding_bag_byte_prepack(rows[:, 1:]),
    )
    for bits in (8, 4, 2):
        expected = ops.FloatToFusedNBitRowwiseQuantizedSBHalf(rows, bits)
        assert torch.equal(pestle.quantize_rowwise(rows, bits, layout="fused_half"), expected)
        codes, scaling = split_embedding_utils.quantize_embs(rows, SparseType[f"INT{bits}"])
        assert torch.equal(
            pestle.quantize_rowwise(rows, bits, layout="table_batched"),
            torch.cat([scaling, codes], 1),
        )


@pytest.mark.usefixtures("every_isa")
@pytest.mark.parametrize(
    ("bits", "bias", "largest"), [(4, 7, 240), (4, 15, 0.9375), (5, 31, 0.875)]
)
def test_float8_bytes(bits, bias, largest):
    halves = torch.arange(-(2**15), 2**15).short().view(torch.float16).float()
    x = halves[halves.abs() <= largest][None]
    expected = ops.FloatToHFP8Quantized(x, bits, bias, largest)
    options = {"exponent_bits": bits, "exponent_bias": bias}
    assert torch.equal(pestle.quantize_rowwise(x, "float8", **options), expected)
    assert torch.equal(
        pestle.dequantize_rowwise(expected, "float8", **options),
        ops.HFP8QuantizedToFloat(expected, bits, bias),
    )


@pytest.mark.usefixtures("every_isa")
@pytest.mark.parametrize(
    ("rounding", "number"), [("nearest", 0), ("floor", 1), ("even", 2), ("ceil", 4)]
)
def test_mx4_bytes(rounding, number):
    x = torch.cat([awkward_rows(70), torch.randint(-48, 49, (50, 70)) / 8])
    expected = quantize_utils.fp32_to_mx4(x, rounding_mode=number)
    assert torch.equal(pestle.quantize_mx4(x, rounding=rounding), expected)
    assert torch.equal(pestle.dequantize_mx4(expected), quantize_utils.mx4_to_fp32(expected))


@pytest.mark.parametrize("mode", ["sum", "mean", "weighted", "pruned", "none"])
def test_table_batched_lookups(mode):
    widths = [32] * 6 if mode == "none" else [16, 64, 48, 8, 100, 12]
    tables = [
        (
            pestle.quantize_rowwise(torch.randn(50, width), format, layout="table_batched"),
            format,
            width,
        )
        for format, width in zip(FORMATS, widths, strict=True)
        if mode != "none" or format in ("int8", "float16", "float32")
    ]
    remap = torch.randint(-1, 50, (50,), dtype=torch.int32) if mode == "pruned" else None
    group = pestle.TableGroup(
        pestle.EmbeddingTable.from_rowwise(data, format, layout="table_batched", remap=remap)
        for data, format, _ in tables
    )
    offsets = jagged.offsets(torch.randint(9, (len(tables) * 7,), dtype=torch.int32))
    ids = torch.randint(50, (int(offsets[-1]),), dtype=torch.int32)
    if mode == "none":
        expected, actual = (
            bags.table_batched(tables, "NONE")(ids, offsets),
            group.lookup(ids, offsets),
        )
    else:
        pooling = "sum" if mode in ("sum", "weighted") else "mean"
        options = {} if remap is None else {"index_remapping": [remap] * len(tables)}
        weights = torch.randn(len(ids)) if mode == "weighted" else None
        expected = bags.table_batched(tables, pooling.upper(), **options)(ids, offsets, weights)
        actual = group.bag(ids, offsets, mode=pooling, weights=weights)
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize(("bits", "name"), [(8, "byte"), (4, "4bit"), (2, "2bit")])
def test_pytorch_quantized_bags(bits, name):
    data = getattr(torch.ops.quantized, f"embedding_bag_{name}_prepack")(torch.randn(99, 24))
    ids, offsets = torch.randint(99, (300,)), torch.tensor([0, 1, 1, 40, 300])
    lookup = getattr(torch.ops.quantized, f"embedding_bag_{name}_rowwise_offsets")
    actual = pestle.EmbeddingTable.from_rowwise(data, bits).bag(ids, offsets)
    torch.testing.assert_close(
        actual, lookup(data, ids, offsets, include_last_offset=True), atol=2e-4, rtol=1e-5
    )


@pytest.mark.parametrize(
    ("rule", "keep_ids", "dtype"),
    list(
        itertools.product(
            ["even", "blocks", "boundaries"], [False, True], [torch.int32, torch.int64]
        )
    ),
)
def test_bucketize(rule, keep_ids, dtype):
    lengths = torch.randint(9, (2 * 6,), dtype=dtype)
    ids = torch.randint(-5 if rule == "even" else 0, 90, (int(lengths.sum()),), dtype=dtype)
    sizes, weights = torch.tensor([7, 4], dtype=dtype), torch.randn(len(ids))
    ours, theirs = {"block_sizes": sizes}, {}
    if rule == "blocks":
        ours["blocks"] = theirs["total_num_blocks"] = torch.tensor([6, 12], dtype=dtype)
    if rule == "boundaries":
        ours = {"boundaries": torch.tensor([[0, 5, 5, 70], [0, 30, 31, 50]], dtype=dtype)}
        theirs = {"block_bucketize_pos": list(ours["boundaries"])}
    new_lengths, new_ids, *rest = ops.block_bucketize_sparse_features(
        lengths, ids, True, True, sizes, 3, weights, keep_orig_idx=keep_ids, **theirs
    )
    actual = jagged.bucketize(
        ids, lengths, 3, weights=weights, keep_ids=keep_ids, positions=True, places=True, **ours
    )
    operators.check_agreement(actual, [new_ids, new_lengths, *rest])


@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "rowwise_adagrad"])
def test_optimizers(optimizer, mode):
    """fbgemm_gpu's CPU build accepts a weight decay and ignores it, so there is none here."""
    shapes, features = [(20, 8), (20, 36)], [0, 1, 1]
    ours = pestle.torch.TableBatchedEmbedding(shapes, optimizer, features=features, mode=mode)
    theirs = training.fbgemm_module(
        shapes, optimizer, feature_table_map=features, pooling_mode=PoolingMode[mode.upper()]
    )
    for target, weights in zip(theirs.split_embedding_weights(), ours.weights(), strict=True):
        target.copy_(weights)
    for _ in range(30):
        offsets = jagged.offsets(torch.randint(6, (3 * 8,)))
        ids, gradient = torch.randint(20, (int(offsets[-1]),)), torch.randn(8, 80)
        for module in (ours, theirs):
            module(ids, offsets).backward(gradient)
    torch.testing.assert_close(ours.weights(), theirs.split_embedding_weights())
