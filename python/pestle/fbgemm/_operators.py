"""The operators of torch.ops.fbgemm, on pestle.jagged. Their gradients are that package's."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

import pestle
from pestle import jagged

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Sparse = tuple[Tensor, Tensor, Tensor | None]

_OPERATORS: dict[str, Callable[..., Any]] = {}
"""By schema."""


@functools.cache
def register() -> torch.library.Library:
    """Define the operators, which last as long as the result."""
    library = torch.library.Library("fbgemm", "FRAGMENT")
    for schema, function in _OPERATORS.items():
        library.impl(library.define(schema), function, "CompositeImplicitAutograd")
    return library


def _operator(signature: str, *aliases: str) -> Callable[[_Function], _Function]:
    def add(function: _Function) -> _Function:
        _OPERATORS.update({name + signature: function for name in (function.__name__, *aliases)})
        return function

    return add


def _segment_lengths(offsets: Tensor) -> Tensor:
    return offsets[1:] - offsets[:-1]


@_operator("(Tensor t_in) -> Tensor")
def asynchronous_complete_cumsum(lengths: Tensor) -> Any:
    if lengths.dim() == 2:
        return torch.stack([jagged.offsets(row) for row in lengths])
    return lengths.new_empty(len(lengths) + 1) if lengths.is_meta else jagged.offsets(lengths)


@_operator("(Tensor t_in) -> Tensor")
def asynchronous_inclusive_cumsum(lengths: Tensor) -> Any:
    return jagged.cumsum(lengths.reshape(-1)).view(lengths.shape)


@_operator("(Tensor t_in) -> Tensor")
def asynchronous_exclusive_cumsum(lengths: Tensor) -> Any:
    return jagged.cumsum(lengths.reshape(-1), exclusive=True).view(lengths.shape)


@_operator("(Tensor offsets, SymInt range_size) -> Tensor")
def offsets_range(starts: Tensor, size: int) -> Any:
    return jagged.ranges(torch.cat([starts, starts.new_full([1], size)]))


@_operator("(Tensor permute) -> Tensor")
def invert_permute(permutation: Tensor) -> Any:
    return jagged.invert_permutation(permutation)


@_operator("(SymInt batch_size, Tensor csr_seg, Tensor values) -> Tensor")
def segment_sum_csr(batch_size: int, segments: Tensor, values: Tensor) -> Any:
    offsets = segments.long() * batch_size
    first, end = int(offsets[0]), int(offsets[-1])
    return jagged.segment_sum(values.reshape(-1)[first:end], offsets - first)


@_operator(
    "(Tensor permute, Tensor input_offset, Tensor output_offset, SymInt output_size) -> Tensor"
)
def expand_into_jagged_permute(order: Tensor, old: Tensor, new: Tensor, _size: int) -> Any:
    return jagged.ranges(new, old[order])


_PERMUTED = "Tensor? weights=None, SymInt? permuted_lengths_sum=None) -> (Tensor, Tensor, Tensor?)"


@_operator(f"(Tensor permute, Tensor lengths, Tensor values, {_PERMUTED}", "permute_2D_sparse_data")
def permute_1D_sparse_data(
    order: Tensor, lengths: Tensor, values: Tensor, weights: Tensor | None = None, size: Any = None
) -> _Sparse:
    values, lengths, weights = jagged.permute(values, lengths, order, weights, size=size)
    return lengths, values, weights


@_operator(f"(Tensor permute, Tensor lengths, Tensor values, SymInt stride, {_PERMUTED}")
def permute_2D_sparse_data_input1D(
    order: Tensor,
    lengths: Tensor,
    values: Tensor,
    stride: int,
    weights: Tensor | None = None,
    size: Any = None,
) -> _Sparse:
    if stride == 0:
        return lengths.clone(), values.clone(), weights
    values, lengths, weights = jagged.permute(
        values, lengths.view(-1, stride), order, weights, size=size
    )
    return lengths.view(-1), values, weights


@_operator(
    "(Tensor values, Tensor[] offsets, SymInt[] max_lengths, float padding_value=0.) -> Tensor"
)
def jagged_to_padded_dense(
    values: Tensor, offsets: list[Tensor], lengths: list[int], padding: float = 0
) -> Any:
    return jagged.to_padded(values[: int(offsets[-1][-1])], offsets, lengths, padding)


@_operator("(Tensor values, Tensor offsets, SymInt max_sequence_length) -> Tensor")
def jagged_2d_to_dense(values: Tensor, offsets: Tensor, length: int) -> Any:
    return jagged_to_padded_dense(values, [offsets], [length])


@_operator("(Tensor dense, Tensor[] x_offsets, SymInt? total_L=None) -> (Tensor, Tensor[])")
def dense_to_jagged(padded: Tensor, offsets: list[Tensor], _size: Any = None) -> Any:
    return jagged.from_padded(padded, offsets), offsets


@_operator(
    "(Tensor values, Tensor indices, Tensor input_offsets, Tensor output_offsets, "
    "int? num_dense_output_rows=None) -> Tensor"
)
def jagged_index_select_2d_forward_v2(
    values: Tensor, picks: Tensor, ends: Tensor, *_sizes: Any
) -> Any:
    offsets = torch.cat([ends.new_zeros(1), ends])
    return jagged.select(values[: int(offsets[-1])], offsets, picks)[0]


@_operator(
    "(Tensor values, Tensor lengths, Tensor offsets, Tensor indices, SymInt batch_size, "
    "Tensor? weights=None, SymInt? selected_lengths_sum=None) -> Tensor[]"
)
def keyed_jagged_index_select_dim1(
    values: Tensor,
    lengths: Tensor,
    _offsets: Tensor,
    picks: Tensor,
    batch_size: int,
    weights: Tensor | None = None,
    _size: Any = None,
) -> list[Tensor]:
    if ((picks < 0) | (picks >= batch_size)).any():
        raise ValueError(f"indices has a value out of range; expected 0 to {batch_size - 1}")
    order = (torch.arange(0, len(lengths), max(batch_size, 1))[:, None] + picks).view(-1)
    return [part for part in jagged.permute(values, lengths, order, weights) if part is not None]


@_operator(
    "(Tensor hash_size_cumsum, Tensor hash_size_offsets, Tensor offsets, Tensor indices) "
    "-> (Tensor, Tensor, Tensor, Tensor)"
)
def jagged_unique_indices(_sizes: Tensor, features: Tensor, offsets: Tensor, ids: Tensor) -> Any:
    """Share each table's distinct ids out evenly among its bags."""
    tables = features.long() * ((len(offsets) - 1) // (len(features) - 1))
    distinct, starts, inverse = jagged.unique(ids, offsets[tables])
    bags = _segment_lengths(tables)
    count, among = (part.repeat_interleave(bags) for part in (_segment_lengths(starts), bags))
    lengths = (count // among + (jagged.ranges(tables) < count % among)).to(offsets.dtype)
    return lengths, jagged.offsets(lengths), distinct, inverse


@_operator("(Tensor[] input_group, Tensor[] indices_group) -> Tensor[]")
def group_index_select_dim0(inputs: list[Tensor], picks: list[Tensor]) -> list[Tensor]:
    return [rows.index_select(0, own) for rows, own in zip(inputs, picks, strict=True)]


@_operator(
    "(Tensor inputs, Tensor indices, SymInt[] input_num_indices, SymInt[] input_rows, "
    "SymInt[] input_columns, bool permute_output_dim_0_1=False) -> Tensor"
)
def batch_index_select_dim0(
    flat: Tensor,
    picks: Tensor,
    counts: list[int],
    heights: list[int],
    widths: list[int],
    side_by_side: bool = False,
) -> Tensor:
    shapes = list(zip(heights, widths, strict=True))
    parts = flat.split([height * width for height, width in shapes])
    picked = group_index_select_dim0(list(map(Tensor.view, parts, shapes)), picks.split(counts))
    return (
        torch.cat(picked, 1).view(-1) if side_by_side else torch.cat([p.view(-1) for p in picked])
    )


def _bucketize(
    lengths: Tensor,
    ids: Tensor,
    wants_positions: bool,
    wants_places: bool,
    block_sizes: Tensor,
    shards: int,
    weights: Tensor | None = None,
    batch_sizes: Tensor | None = None,
    _most_bags: int = -1,
    boundaries: list[Tensor] | None = None,
    keep_ids: bool = False,
    blocks: Tensor | None = None,
    keeps: Tensor | None = None,
) -> tuple[Any, ...]:
    if keeps is not None:
        keep_ids = bool(keeps.any())
        if keep_ids and not keeps.all():
            raise NotImplementedError("Pestle keeps the original ids of all features or of none")
    rule = {
        "block_sizes": None if boundaries else block_sizes,
        "blocks": None if boundaries else blocks,
        "boundaries": torch.stack(boundaries) if boundaries else None,
    }
    if batch_sizes is not None:
        # Each bag becomes a feature of its own.
        rule = {k: v if v is None else v.repeat_interleave(batch_sizes, 0) for k, v in rule.items()}
    ids, lengths, *others = jagged.bucketize(
        ids,
        lengths.view(-1),
        shards,
        weights=weights,
        keep_ids=keep_ids,
        positions=wants_positions,
        places=wants_places,
        **rule,
    )
    return lengths.view(-1), ids, *others


_BUCKETIZE = (
    "(Tensor lengths, Tensor indices, bool bucketize_pos, bool sequence, Tensor block_sizes, "
    "SymInt my_size, {weights}, Tensor? batch_size_per_feature=None, SymInt max_B=-1, "
    "Tensor[]? block_bucketize_pos=None, {mapping}bool keep_orig_idx=False, "
    "Tensor? total_num_blocks=None, Tensor? keep_orig_idx_per_feature=None) -> (Tensor, Tensor, "
)


@_operator(
    _BUCKETIZE.format(weights="Tensor? weights=None", mapping="") + "Tensor?, Tensor?, Tensor?)"
)
def block_bucketize_sparse_features(*arguments: Any) -> tuple[Any, ...]:
    return _bucketize(*arguments)


@_operator(
    _BUCKETIZE.format(weights="Tensor weights, SymInt weights_dim=1", mapping="")
    + "Tensor, Tensor?, Tensor?)"
)
def block_bucketize_sparse_features_2d_weights(*arguments: Any) -> tuple[Any, ...]:
    return _bucketize(*arguments[:7], *arguments[8:])


@_operator(
    _BUCKETIZE.format(weights="Tensor? weights=None", mapping="bool return_bucket_mapping=False, ")
    + "Tensor?, Tensor?, Tensor?, Tensor?)"
)
def block_bucketize_sparse_features_inference(*arguments: Any) -> tuple[Any, ...]:
    results = _bucketize(*arguments[:10], *arguments[11:])
    lengths, places, shards = results[0], results[-1], arguments[5]
    if places is None or not any(arguments[10:11]):
        return *results, None
    ends = lengths.view(shards, -1).sum(1).cumsum(0)
    return *results, torch.bucketize(places, ends, right=True).to(places.dtype)


@_operator(
    "(Tensor pooled_embs, Tensor offset_dim_list, Tensor permute_list, Tensor inv_offset_dim_list, "
    "Tensor inv_permute_list) -> Tensor",
    "permute_pooled_embs_auto_grad_split",
)
def permute_pooled_embs_auto_grad(
    pooled: Tensor, columns: Tensor, order: Tensor, *_inverse: Tensor
) -> Any:
    return jagged.permute_pooled(pooled, _segment_lengths(columns), order)


class PermutePooledEmbeddings:
    def __init__(
        self, embs_dims: Sequence[int], permute: Sequence[int], device: Any = None
    ) -> None:
        self._regrouping = jagged.Regrouping([dict(enumerate(embs_dims))], [permute])

    def __call__(self, pooled_embs: Tensor) -> Any:
        return self._regrouping([pooled_embs])[0]


class PermutePooledEmbeddingsSplit(nn.Module):
    def __init__(
        self, embs_dims: Sequence[int], permute: Sequence[int], device: Any = None
    ) -> None:
        super().__init__()
        self._permute = PermutePooledEmbeddings(embs_dims, permute)

    def forward(self, pooled_embs: Tensor) -> Any:
        return self._permute(pooled_embs)


@_operator(
    "(Tensor embs, str[][] keys, int[][] lengths, str[][] groups) "
    "-> (Tensor, Tensor, Tensor, int[])"
)
def kt_regroup_arguments(
    _like: Tensor, keys: list[list[str]], widths: list[list[int]], groups: list[list[str]]
) -> Any:
    """Return a row of input, output, their columns, width and 0 for each block, and the widths."""
    blocks = {
        key: (number, column, width)
        for number, (names, own) in enumerate(zip(keys, widths, strict=True))
        for key, width, column in zip(
            names, own, itertools.accumulate(own, initial=0), strict=False
        )
    }
    plan, totals = [], [0] * len(groups)
    for output, group in enumerate(groups):
        for number, column, width in (blocks[key] for key in group):
            plan.append([number, output, column, totals[output], width, 0])
            totals[output] += width
    parts = (plan, [sum(own) for own in widths], totals)
    return *(torch.tensor(part, dtype=torch.int32) for part in parts), totals


@functools.lru_cache
def _regrouping(
    plan: tuple[tuple[int, ...], ...], widths: tuple[int, ...], outputs: int
) -> jagged.Regrouping:
    # Keyed by input and first column, with the columns that no output takes as blocks too.
    cuts = [{0, width} for width in widths]
    groups: list[list[tuple[int, int]]] = [[] for _ in range(outputs)]
    for number, output, column, _, width, _ in plan:
        cuts[number] |= {column, column + width}
        groups[output] += [(number, column)] * (width > 0)
    blocks: list[Any] = [
        {(number, first): end - first for first, end in itertools.pairwise(sorted(own))}
        for number, own in enumerate(cuts)
    ]
    return jagged.Regrouping(blocks, groups)


@_operator(
    "(Tensor[] pooled_embs, Tensor permutes, Tensor in_shapes, Tensor out_shapes, "
    "SymInt[] out_lengths) -> Tensor[]"
)
def permute_multi_embedding(
    pooled: list[Tensor], plan: Tensor, old: Tensor, _new: Tensor, widths: list[int]
) -> list[Tensor]:
    return _regrouping(tuple(map(tuple, plan.tolist())), tuple(old.tolist()), len(widths))(pooled)


@_operator("(Tensor[] pooled_embs, str[][] keys, int[][] lengths, str[][] groups) -> Tensor[]")
def regroup_keyed_tensor(pooled: list[Tensor], *grouping: Any) -> list[Tensor]:
    return permute_multi_embedding(pooled, *kt_regroup_arguments(pooled[0], *grouping))


@_operator("(Tensor input, int bit_rate) -> Tensor")
def FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(rows: Tensor, bits: int) -> Any:
    return pestle.quantize_rowwise(rows.detach(), bits, layout="fused_half")


@_operator("(Tensor[] input_tensors, Device target_device) -> Tensor[]")
def all_to_one_device(tensors: list[Tensor], device: torch.device) -> list[Tensor]:
    return [tensor.to(device) for tensor in tensors]


@_operator("(Tensor[] input_tensors, Device target_device) -> Tensor")
def sum_reduce_to_one(tensors: list[Tensor], device: torch.device) -> Tensor:
    return functools.reduce(torch.add, all_to_one_device(tensors, device))


@_operator(
    "(Tensor[] pooled_embeddings, SymInt uncat_dim_size, Device target_device, "
    "SymInt cat_dim=1) -> Tensor"
)
def merge_pooled_embeddings(
    tensors: list[Tensor], _size: int, device: torch.device, axis: int = 1
) -> Tensor:
    return torch.cat(all_to_one_device(tensors, device), axis)


@_operator("(Tensor t) -> bool")
def is_uvm_tensor(_tensor: Tensor) -> bool:
    return False
