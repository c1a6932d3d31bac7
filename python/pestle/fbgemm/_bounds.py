"""FBGEMM's repair of bad ids and offsets, for those who ask for it."""

import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pestle.fbgemm._types import BoundsCheckMode

repairs_ids = False


def look_up(
    lookup: Callable[[Tensor, Tensor], Tensor],
    ids: Tensor,
    offsets: Tensor,
    mode: int,
    id_ranges: Sequence[range],
    batch_sizes: Sequence[Sequence[int]] | None = None,
) -> Tensor:
    """Return `lookup(ids, offsets)`. `id_ranges` has each feature's good ids."""
    try:
        return lookup(ids, offsets)
    except ValueError as error:
        if not repairs_ids or mode in (BoundsCheckMode.FATAL, BoundsCheckMode.V2_FATAL):
            raise
        problem = error

    offsets = offsets.clamp(0, len(ids)).cummax(0).values
    offsets[0], offsets[-1] = 0, len(ids)
    samples = (len(offsets) - 1) // len(id_ranges)
    ids, bag = ids.clone(), 0
    for feature, good in enumerate(id_ranges):
        first, bag = bag, bag + (samples if batch_sizes is None else sum(batch_sizes[feature]))
        own = ids[offsets[first] : offsets[bag]]
        own.masked_fill_(torch.logical_or(own < good.start, own >= good.stop), 0)
    result = lookup(ids, offsets)
    if mode in (BoundsCheckMode.WARNING, BoundsCheckMode.V2_WARNING):
        warnings.warn(f"repaired a batch: {problem}", RuntimeWarning, stacklevel=3)
    return result
