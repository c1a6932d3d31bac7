"""Operators on lengths, offsets and ids."""

from typing import NamedTuple

from pestle import _native
from pestle._arrays import Array
from pestle.jagged._gradients import attach, needs_gradient

_COMPLETE, _EXCLUSIVE, _INCLUSIVE = range(3)


def offsets(lengths: Array) -> Array:
    """Return the n + 1 offsets of n lengths."""
    return _native.cumsum(lengths, _COMPLETE)


def cumsum(lengths: Array, *, exclusive: bool = False) -> Array:
    """Return where each segment ends, or if `exclusive` where it starts."""
    return _native.cumsum(lengths, _EXCLUSIVE if exclusive else _INCLUSIVE)


def ranges(offsets: Array, starts: Array | None = None) -> Array:
    """Return values that count up through each segment, from its value in `starts` or from 0."""
    return _native.ranges(offsets, starts)


def invert_permutation(permutation: Array) -> Array:
    """Return the `inverse` for which inverse[permutation[i]] is i."""
    return _native.invert_permutation(permutation)


def unique(ids: Array, offsets: Array | None = None) -> tuple[Array, Array, Array]:
    """Return each segment's distinct ids in rising order, their offsets, and each id's place there.

    Without `offsets` there is one segment.
    """
    distinct, count, new_offsets, inverse = _native.unique(ids, offsets)
    return distinct[:count], new_offsets, inverse


class Buckets(NamedTuple):
    ids: Array
    """Shard by shard, then bag by bag, and within a bag in their old order."""
    lengths: Array
    """The old shape, after a new axis for the shards."""
    weights: Array | None
    positions: Array | None
    """Of each new id within its old bag."""
    places: Array | None
    """Where each old id went."""


def bucketize(
    ids: Array,
    lengths: Array,
    shards: int,
    block_sizes: Array | None = None,
    *,
    blocks: Array | None = None,
    boundaries: Array | None = None,
    weights: Array | None = None,
    keep_ids: bool = False,
    positions: bool = False,
    places: bool = False,
) -> Buckets:
    """Split each bag among the shards that hold its rows. `lengths` has the bags of each feature.

    A feature's table has its number of `blocks`, by default one for each shard, of its size in
    `block_sizes`. Or else `boundaries` is [features, shards + 1] and bounds each shard's ids. Ids
    beyond either are dealt out in turn. New ids count from their shard's start, unless `keep_ids`.
    """
    is_followed = needs_gradient(weights)
    new_lengths, new_ids, new_weights, found_positions, found_places = _native.bucketize(
        ids,
        lengths,
        weights,
        shards,
        block_sizes,
        blocks,
        boundaries,
        keep_ids,
        positions,
        places or is_followed,
    )
    if is_followed:
        new_weights = attach(new_weights, [weights], [lambda g, at: g[at]], found_places)
    return Buckets(
        new_ids, new_lengths, new_weights, found_positions, found_places if places else None
    )
