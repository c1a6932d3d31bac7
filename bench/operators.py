"""The jagged operators and row encoders, from PyTorch, against their twins in torch.ops.fbgemm."""

import argparse
import functools
import itertools
from collections.abc import Callable
from typing import Any

import fbgemm_gpu.quantize_utils
import torch
from tqdm import tqdm

import pestle
from pestle import jagged
from pestle._timing import Runner, race, repeating
from scores import Score, reports

Twins = dict[str, tuple[Callable[[], Any], Callable[[], Any]]]
"""Pestle's call and the peer's, which return the same tensors."""

ops = torch.ops.fbgemm
_FEATURES = 8


def _id_twins(batch: int, longest: int) -> Twins:
    by_feature = torch.randint(longest + 1, (_FEATURES, batch), dtype=torch.int32)
    lengths = by_feature.flatten()
    offsets = jagged.offsets(lengths)
    starts, total = offsets[:-1], int(offsets[-1])
    ids, weights = torch.randint(100_000, (total,)), torch.randn(total)
    order, feature_order = torch.randperm(len(lengths)).int(), torch.randperm(_FEATURES).int()
    new_offsets, new_starts = jagged.offsets(lengths[order]), starts[order]
    wide, firsts = lengths.long(), lengths.long() // 3
    blocks = torch.full((_FEATURES,), 25_000)
    wide_offsets, wide_order = offsets.long(), order.long()

    def swapped(values: Any, new_lengths: Any, new_weights: Any) -> Any:
        return new_lengths, values, new_weights

    def unique() -> Any:
        found, count, _, _ = ops.get_unique_indices_with_inverse(ids, 100_000, False, True)
        return found[:count]

    return {
        "offsets, int32": (
            lambda: jagged.offsets(lengths),
            lambda: ops.asynchronous_complete_cumsum(lengths),
        ),
        "offsets, int64": (
            lambda: jagged.offsets(wide),
            lambda: ops.asynchronous_complete_cumsum(wide),
        ),
        "cumsum": (
            lambda: jagged.cumsum(lengths),
            lambda: ops.asynchronous_inclusive_cumsum(lengths),
        ),
        "ranges": (lambda: jagged.ranges(offsets), lambda: ops.offsets_range(starts, total)),
        "ranges from starts": (
            lambda: jagged.ranges(new_offsets, new_starts),
            lambda: ops.expand_into_jagged_permute(order, offsets, new_offsets, total),
        ),
        "invert_permutation": (
            lambda: jagged.invert_permutation(order),
            lambda: ops.invert_permute(order),
        ),
        "segment_sum": (
            lambda: jagged.segment_sum(weights, offsets),
            lambda: ops.segment_sum_csr(1, offsets, weights),
        ),
        "permute segments": (
            lambda: swapped(*jagged.permute(ids, lengths, order, weights)),
            lambda: ops.permute_1D_sparse_data(order, lengths, ids, weights),
        ),
        "permute features": (
            lambda: swapped(*jagged.permute(ids, by_feature, feature_order, weights)),
            lambda: ops.permute_2D_sparse_data(feature_order, by_feature, ids, weights),
        ),
        "slice": (
            lambda: jagged.slice(ids, wide_offsets, firsts, 8)[0],
            lambda: ops.jagged_slice(ids, wide, firsts, 8)[0],
        ),
        "select ids": (
            lambda: jagged.select(ids, wide_offsets, wide_order)[0],
            lambda: ops.jagged_index_select(ids[:, None], wide, wide_order)[0],
        ),
        "unique": (lambda: jagged.unique(ids)[0], unique),
        "bucketize": (
            lambda: jagged.bucketize(ids, wide, 4, blocks, weights=weights)[2::-1],
            lambda: (lambda found: (found[2], found[0], found[1]))(
                ops.block_bucketize_sparse_features(wide, ids, False, False, blocks, 4, weights)
            ),
        ),
    }


def _value_twins(batch: int, longest: int, width: int) -> Twins:
    lengths = torch.randint(longest + 1, (batch,))
    offsets = jagged.offsets(lengths)
    levels, total = [offsets], int(offsets[-1])
    x, y = torch.randn(2, total, width)
    padded, matrices = torch.randn(batch, longest, width), torch.randn(batch, width, width)
    weights, picks = torch.randn(batch * 2, longest), torch.randint(batch, (batch,))

    widths = [width, 2 * width, width, 4 * width] * 4
    order = torch.randperm(len(widths))
    pooled = torch.randn(batch, sum(widths))
    columns = jagged.offsets(torch.tensor(widths))
    permutation = (columns, order, jagged.offsets(torch.tensor(widths)[order]), order.argsort())
    order_list, both = order.tolist(), [pooled, pooled + 1]
    keys = [[f"{side}{number}" for number in range(len(widths))] for side in "ab"]
    groups = [keys[0][::2] + keys[1][1::2], keys[1][::2] + keys[0][1::2]]
    regrouping = jagged.Regrouping([dict(zip(own, widths, strict=True)) for own in keys], groups)
    plan = ops.kt_regroup_arguments(pooled, keys, [widths] * 2, groups)
    return {
        "to_padded": (
            lambda: jagged.to_padded(x, offsets, longest),
            lambda: ops.jagged_to_padded_dense(x, levels, [longest]),
        ),
        "from_padded": (
            lambda: jagged.from_padded(padded, offsets),
            lambda: ops.dense_to_jagged(padded, levels, total)[0],
        ),
        "add": (
            lambda: jagged.add(x, offsets, padded),
            lambda: ops.jagged_dense_elementwise_add_jagged_output(x, levels, padded)[0],
        ),
        "add_to_padded": (
            lambda: jagged.add_to_padded(x, offsets, padded),
            lambda: ops.jagged_dense_elementwise_add(x, levels, padded),
        ),
        "multiply": (
            lambda: jagged.multiply(x, offsets, padded),
            lambda: ops.jagged_dense_elementwise_mul(x, levels, padded)[0],
        ),
        "softmax": (
            lambda: jagged.softmax(x, offsets),
            lambda: ops.jagged_softmax(x, offsets, longest)[0],
        ),
        "matmul": (
            lambda: jagged.matmul(x, offsets, matrices),
            lambda: ops.jagged_dense_bmm(x, offsets, matrices, longest)[0],
        ),
        "outer": (
            lambda: jagged.outer(x, y, offsets),
            lambda: ops.jagged_jagged_bmm(x, y, offsets, longest),
        ),
        "weighted_sum": (
            lambda: jagged.weighted_sum(x, offsets, weights),
            lambda: ops.batched_dense_vec_jagged_2d_mul(weights, x, offsets),
        ),
        "select rows": (
            lambda: jagged.select(x, offsets, picks)[0],
            lambda: ops.jagged_index_select(x, lengths, picks)[0],
        ),
        "permute_pooled": (
            lambda: jagged.permute_pooled(pooled, widths, order_list),
            lambda: ops.permute_pooled_embs(pooled, *permutation),
        ),
        "regroup": (lambda: regrouping(both), lambda: ops.permute_multi_embedding(both, *plan)),
    }


def _codec_twins(rows: int, width: int) -> Twins:
    x = torch.randn(rows, width)
    encode = functools.partial(pestle.quantize_rowwise, x)
    eight, four, two, floats, mx4 = (*map(encode, (8, 4, 2, "float8")), pestle.quantize_mx4(x))
    decode, peer = pestle.dequantize_rowwise, fbgemm_gpu.quantize_utils
    return {
        "encode int8": (lambda: encode(8), lambda: ops.FloatToFused8BitRowwiseQuantized(x)),
        "encode int4": (
            lambda: encode(4),
            lambda: ops.FloatToFusedNBitRowwiseQuantizedSBHalf(x, 4),
        ),
        "encode int2": (
            lambda: encode(2),
            lambda: ops.FloatToFusedNBitRowwiseQuantizedSBHalf(x, 2),
        ),
        "encode float8": (lambda: encode("float8"), lambda: ops.FloatToHFP8Quantized(x, 4, 7, 240)),
        "encode MX4": (lambda: pestle.quantize_mx4(x), lambda: peer.fp32_to_mx4(x)),
        "decode int8": (
            lambda: decode(eight, 8),
            lambda: ops.Fused8BitRowwiseQuantizedToFloat(eight),
        ),
        "decode int4": (
            lambda: decode(four, 4),
            lambda: ops.FusedNBitRowwiseQuantizedSBHalfToFloat(four, 4),
        ),
        "decode int2": (
            lambda: decode(two, 2),
            lambda: ops.FusedNBitRowwiseQuantizedSBHalfToFloat(two, 2),
        ),
        "decode float8": (
            lambda: decode(floats, "float8"),
            lambda: ops.HFP8QuantizedToFloat(floats, 4, 7),
        ),
        "decode MX4": (lambda: pestle.dequantize_mx4(mx4), lambda: peer.mx4_to_fp32(mx4)),
    }


def twins(batch: int, longest: int, width: int) -> Twins:
    return (
        _id_twins(batch, longest)
        | _value_twins(batch, longest, width)
        | _codec_twins(batch * longest // 2, width)
    )


def check_agreement(ours: Any, theirs: Any) -> None:
    """Integers and bytes have to be equal, and floats close."""
    if isinstance(ours, torch.Tensor):
        tolerance = 1e-4 if ours.is_floating_point() else 0
        torch.testing.assert_close(ours.flatten(), theirs.flatten(), atol=tolerance, rtol=tolerance)
    else:
        for pair in zip(ours, theirs, strict=True):
            check_agreement(*pair)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", default="", help="a part of the operators' names")


def _in_turn(calls: list[Callable[[], Any]]) -> Runner:
    turns = itertools.cycle(calls)
    return repeating(lambda: next(turns)())


def _blank_copies(result: Any) -> Callable[[], Any]:
    """Return a call that only makes and fills tensors like those of `result`."""
    tensors = [result] if isinstance(result, torch.Tensor) else result
    return lambda: [torch.zeros_like(tensor) for tensor in tensors]


def run(options: argparse.Namespace) -> tuple[str, str]:
    scores = []
    sizes = [(16, 10, 16), (256, 40, 64), (1000, 7, 104), (2048, 100, 32)]
    for size, threads in tqdm(list(itertools.product(sizes, options.threads))):
        torch.set_num_threads(threads)
        # With one input, the processor would learn its lengths by heart.
        inputs = [twins(*size) for _ in range(8 if size[0] < 2000 else 2)]
        for name in (name for name in inputs[0] if options.only in name):
            ours, theirs = ([pair[name][side] for pair in inputs] for side in (0, 1))
            check_agreement(ours[0](), theirs[0]())
            calls = {
                "Pestle": ours,
                "fbgemm": theirs,
                "bound": [_blank_copies(call()) for call in ours],
            }
            times = race(
                {key: _in_turn(own) for key, own in calls.items()}, options.rounds, threads
            )
            label = f"{'x'.join(map(str, size))}, {threads}"
            scores.append(
                Score(name, label, times["Pestle"], {"fbgemm": times["fbgemm"]}, times["bound"])
            )
    return reports(scores, "µs")
