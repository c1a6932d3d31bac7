"""Reading attention masks as padding and causality, which is all that the fused block knows."""

import torch
from torch import Tensor

from pestle._native import is_plain_tensor


class UnfusableError(Exception):
    """A module or a call is not one that the fused form can do."""


def _visible(mask: object) -> Tensor:
    """Return which places a mask of booleans, or of numbers to add to the scores, lets through."""
    if not is_plain_tensor(mask):
        raise UnfusableError("the mask is no plain tensor")
    assert isinstance(mask, Tensor)
    if mask.dtype == torch.bool:
        return mask
    visible = mask == 0
    if not (visible | (mask <= -1e4)).all():
        raise UnfusableError("the mask adds a bias")
    return visible


def read_padding(mask: object, sequences: int, length: int) -> Tensor:
    """Return the [sequences, length] tokens that are not padding."""
    tokens = _visible(mask)
    if tokens.shape != (sequences, length):
        raise UnfusableError("the padding mask has another shape")
    return tokens


def read_pairs(mask: object, sequences: int, length: int) -> tuple[Tensor, bool]:
    """Return the tokens that are not padding and whether attention is causal."""
    shape = tuple(getattr(mask, "shape", ()))
    is_4d = len(shape) == 4 and shape[0] in (1, sequences) and shape[1] == 1
    if not (is_4d or len(shape) == 2) or shape[-2] not in (1, length) or shape[-1] != length:
        raise UnfusableError("the mask has another shape")
    assert isinstance(mask, Tensor)
    pairs = _visible(mask[..., :1, :] if mask.stride(-2) == 0 else mask)
    pairs = pairs[:, 0] if is_4d else pairs[None]
    tokens = pairs[:, -1]
    causal = False
    if pairs.shape[1] > 1 and not torch.equal(pairs, tokens[:, None].expand_as(pairs)):
        causal = True
        # What a padded token attends to does not matter.
        if not torch.equal(
            pairs & tokens[:, :, None], (tokens[:, None] & tokens[:, :, None]).tril_()
        ):
            raise UnfusableError("the mask has another pattern")
        # A token that sees itself is not padding, unless its row was opened to avoid a NaN.
        if (~tokens & pairs.diagonal(dim1=1, dim2=2) & ~pairs.all(2)).any():
            raise UnfusableError("the mask hides a token from only some others")
    return tokens.expand(sequences, length), causal
