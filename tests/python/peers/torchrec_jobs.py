"""What test_torchrec.py runs in other processes, on fbgemm_gpu or on Pestle."""

import os
import signal
import sys
import warnings
from unittest import mock

import pytest
import stand_in
import torch
import torch.distributed as dist
import torchrec
from fbgemm_gpu.quantize_comm import QuantizedCommCodec
from fbgemm_gpu.split_embedding_configs import SparseType
from torch import nn
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.global_settings import set_propogate_device
from torchrec.inference.modules import quantize_inference_model, shard_quant_model
from torchrec.models.dlrm import DLRM
from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection

from recommender import Recommender, shard
from training import fbgemm_module

ops = torch.ops.fbgemm
IS_PESTLE = "pestle.fbgemm" in sys.modules


def losses(**options):
    model = Recommender(3, 50, 64, **options)
    batches = [model.batch(32, 2) for _ in range(3)]
    return torch.tensor([model.step(*batch) for batch in batches * 3])


def features(sizes=None, weighted=False):
    torch.manual_seed(dist.get_rank())
    lengths = torch.randint(4, (sum(sizes or [6] * 3),))
    ids = torch.randint(20, (int(lengths.sum()),))
    variable = {}
    if sizes:
        inverse = torch.stack([torch.arange(6) % size for size in sizes])
        variable = {
            "stride_per_key_per_rank": [[n] for n in sizes],
            "inverse_indices": (list("abc"), inverse),
        }
    weights = torch.rand(len(ids)) if weighted else None
    return torchrec.KeyedJaggedTensor(list("abc"), ids, weights, lengths, **variable)


def configs(kind, **options):
    torch.manual_seed(0)
    options["init_fn"] = lambda w: w.detach().copy_(torch.arange(w.numel()).view_as(w).sin())
    return [
        kind(20, 8, "shared", feature_names=["a", "b"], **options),
        kind(20, 8, "own", feature_names=["c"], init_fn=options["init_fn"]),
    ]


def descend(model, batch):
    """Return the outputs before and after some steps."""
    results = []
    for _ in range(3):
        output = model(batch)
        output = output.wait() if hasattr(output, "wait") else output
        parts = [output[key] for key in "abc"]
        results += [part if torch.is_tensor(part) else part.values() for part in parts]
        sum(part.sin().sum() for part in results[-3:]).backward()
    return [result.detach() for result in results]


class Parent(nn.Module):
    def __init__(self, child):
        super().__init__()
        self.child = child

    def forward(self, batch):
        return self.child(batch)


def sharded(collection, sharder, sharding, batch):
    _apply_optimizer_in_backward(torch.optim.SGD, collection.parameters(), {"lr": 0.1})
    return descend(shard(Parent(collection), "child", sharder, sharding), batch)


def bags(sharding, pooling="SUM", **options):
    tables = configs(torchrec.EmbeddingBagConfig, pooling=torchrec.PoolingType[pooling])
    collection = torchrec.EmbeddingBagCollection(tables, is_weighted="weighted" in options)
    return sharded(collection, EmbeddingBagCollectionSharder(), sharding, features(**options))


def sequences(sharding, **options):
    collection = torchrec.EmbeddingCollection(configs(torchrec.EmbeddingConfig))
    return sharded(collection, EmbeddingCollectionSharder(**options), sharding, features())


def serving_tables(model):
    return [module for module in model.modules() if hasattr(module, "assign_embedding_weights")]


def served(dtype, is_sharded):
    collection = torchrec.EmbeddingBagCollection(configs(torchrec.EmbeddingBagConfig))
    model = quantize_inference_model(DLRM(collection, 2, [8], [4, 1]), quantization_dtype=dtype)
    if is_sharded:
        set_propogate_device(True)
        rows = {
            name: weights
            for tables in serving_tables(model)
            for (name, *_), weights in zip(
                tables.embedding_specs, tables.split_embedding_weights(), strict=True
            )
        }
        model, _ = shard_quant_model(model, 1, "cpu", "cpu")
        for tables in serving_tables(model):
            tables.assign_embedding_weights([rows[name] for name, *_ in tables.embedding_specs])
    with torch.no_grad():
        return model(torch.ones(6, 2), features())


def operators():
    torch.manual_seed(0)
    lengths, order = torch.randint(5, (3, 4)), torch.tensor([2, 0, 2], dtype=torch.int32)
    offsets = ops.asynchronous_complete_cumsum(flat := lengths.view(-1))
    ids, rows = torch.randint(30, (int(offsets[-1]),)), torch.randn(int(offsets[-1]), 8)
    pooled = [torch.randn(4, 5), torch.randn(4, 7)]
    grouping = [["a", "b"], ["c", "d", "e"]], [[2, 3], [1, 2, 4]], [["e", "a"], ["b", "c", "a"]]
    split = flat, ids, True, True, torch.tensor([7, 9, 20]), 2
    picks = torch.tensor([5, 0, 5])
    ends = flat[picks].cumsum(0)
    x = torch.randn(4, 64)
    codecs = [QuantizedCommCodec(SparseType[name], 8.0) for name in ("FP16", "BF16", "INT8", "FP8")]
    contexts = [(codec, codec.create_context()) for codec in codecs]
    return [
        ops.asynchronous_complete_cumsum(lengths),
        ops.asynchronous_inclusive_cumsum(flat),
        ops.asynchronous_exclusive_cumsum(flat),
        ops.offsets_range(offsets[:-1], len(ids)),
        ops.invert_permute(torch.tensor([2, 0, 1], dtype=torch.int32)),
        ops.segment_sum_csr(2, torch.tensor([1, 2, 5], dtype=torch.int32), flat),
        ops.expand_into_jagged_permute(
            torch.arange(12).flip(0), offsets, len(ids) - offsets.flip(0), len(ids)
        ),
        ops.permute_1D_sparse_data(order, flat, ids, rows[:, 0].contiguous()),
        ops.permute_2D_sparse_data(order, lengths, ids),
        ops.permute_2D_sparse_data_input1D(order, flat, ids, 4),
        ops.jagged_to_padded_dense(rows, [offsets], [3], padding_value=1.5),
        ops.jagged_2d_to_dense(rows, offsets, 5),
        ops.dense_to_jagged(torch.randn(12, 5, 2), [offsets]),
        ops.jagged_index_select_2d_forward_v2(rows, picks, offsets[1:], ends),
        ops.group_index_select_dim0(pooled, [order.long()] * 2),
        ops.batch_index_select_dim0(x.view(-1), picks.repeat(2), [3, 3], [8, 6], [8, 32], True),
        ops.block_bucketize_sparse_features(*split, rows[:, 0].contiguous()),
        ops.block_bucketize_sparse_features(
            *split, batch_size_per_feature=torch.tensor([2, 7, 3]), max_B=7
        ),
        ops.block_bucketize_sparse_features_inference(*split, return_bucket_mapping=True),
        ops.block_bucketize_sparse_features_2d_weights(*split, rows, 8),
        ops.permute_pooled_embs_auto_grad(
            pooled[0], *map(torch.tensor, ([0, 2, 5], [1, 0], [0, 3, 5], [1, 0]))
        ),
        ops.regroup_keyed_tensor(pooled, *grouping),
        ops.FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(rows, 4),
        ops.merge_pooled_embeddings(pooled, 4, torch.device("cpu")),
        ops.sum_reduce_to_one([x, x], torch.device("cpu")),
        [(codes := codec.encode(x, own), codec.decode(codes, own)) for codec, own in contexts],
    ]


def exchanged_bytes(codec):
    """Return what this rank sends in each all-to-all of a step, and each feature's count of ids."""
    model = Recommender(4, 50, 64, codec=codec)
    model.step(*model.batch(32, 2))
    batch, sent = model.batch(32, 2), []
    exchange = dist.all_to_all_single

    def count(output, input, output_split_sizes=None, input_split_sizes=None, *rest, **options):
        own = (input_split_sizes or [len(input) // 2] * 2)[dist.get_rank()]
        sent.append((len(input) - own) * input.nbytes // len(input))
        return exchange(output, input, output_split_sizes, input_split_sizes, *rest, **options)

    with mock.patch.object(dist, "all_to_all_single", count):
        model.step(*batch)
    return sent, batch[1].length_per_key()


def everything():
    results = {
        f"dlrm by {way}": losses(sharding=way) for way in ("table", "column", "row", "replicated")
    }
    results |= {f"dlrm {codec}": losses(codec=codec) for codec in ("FP16", "BF16", "INT8")}
    for optimizer in (torch.optim.SGD, torch.optim.Adagrad):
        results[f"dlrm {optimizer.__name__}"] = losses(optimizer=optimizer)
    for way in ("table", "row"):
        results[f"weighted by {way}"] = bags(way, weighted=True)
        results[f"mean by {way}"] = bags(way, "MEAN")
        results[f"sequences by {way}"] = sequences(way)
        results[f"variable by {way}"] = bags(way, sizes=[2, 6, 3])
    if dist.get_world_size() == 1:
        results["operators"] = operators()
        tables = configs(torchrec.EmbeddingBagConfig)
        results["fused"] = descend(
            FusedEmbeddingBagCollection(tables, torch.optim.SGD, {"lr": 0.1}), features()
        )
        for dtype, is_sharded in [(torch.int8, False), (torch.quint4x2, False), (torch.int8, True)]:
            results[f"served {dtype} {is_sharded}"] = served(dtype, is_sharded)
    elif IS_PESTLE:
        results["own"] = {codec: losses(codec=codec) for codec in ("FP8", "FP8/32", "MX4")} | {
            "Adam": losses(optimizer=torch.optim.Adam),
            "deduplicated": sequences("table", use_index_dedup=True),
            "variable": [bags(way, "MEAN", sizes=[2, 6, 3]) for way in ("together", "table")],
            "bytes": {codec: exchanged_bytes(codec) for codec in ("FP32", "FP16", "INT8", "MX4")},
        }
    return results


def on_the_gpus_kernels():
    """Return pairs of results, of which the second are from the stand-in for a GPU."""

    def results():
        ways = ("table", "column", "replicated")
        return [losses(sharding=way) for way in ways] + [served(torch.int8, False)]

    expected = results()
    with stand_in.on_stand_in():
        return expected, results()


def refusals():
    """Return what a bad id raises, then an unsupported argument, then a bad id under repairs."""

    def outcome(**options):
        try:
            with warnings.catch_warnings(action="error"):
                tables = fbgemm_module([(5, 4)], "sgd", cache_load_factor=0.5, **options)
                tables(torch.tensor([7]), torch.tensor([0, 1]))
        except Exception as error:
            return type(error).__name__

    found = [outcome(), outcome(weights_precision=SparseType.INT8)]
    with pytest.raises(NotImplementedError, match=r"MANAGED_CACHING.*compute_kernels"):
        type(fbgemm_module([(5, 4)], "sgd"))([(5, 4, 2, 1)])
    sys.modules["pestle.fbgemm"].install(repair_ids=True)
    return [*found, outcome()]


def lose_a_rank():
    model = Recommender(3, 50, 64)
    model.step(*model.batch(32, 2))
    if dist.get_rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    model.step(*model.batch(32, 2))
