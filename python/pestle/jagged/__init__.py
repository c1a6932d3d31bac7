"""Operators on jagged arrays.

A jagged array is `values`, whose first axis counts rows, and `offsets`, which rise from 0 to the
number of rows and cut them into B segments. Its padded form is [B, L, ...]. Rows of a segment past
the Lth have no place in it, and read as zeros from it. Float tensors get gradients.
"""

from pestle.jagged._columns import Regrouping, permute_pooled
from pestle.jagged._ids import (
    Buckets,
    bucketize,
    cumsum,
    invert_permutation,
    offsets,
    ranges,
    unique,
)
from pestle.jagged._picking import permute, select, slice
from pestle.jagged._values import (
    add,
    add_to_padded,
    from_padded,
    matmul,
    multiply,
    outer,
    repeat,
    segment_sum,
    softmax,
    to_padded,
    weighted_sum,
)

__all__ = [
    "Buckets",
    "Regrouping",
    "add",
    "add_to_padded",
    "bucketize",
    "cumsum",
    "from_padded",
    "invert_permutation",
    "matmul",
    "multiply",
    "offsets",
    "outer",
    "permute",
    "permute_pooled",
    "ranges",
    "repeat",
    "segment_sum",
    "select",
    "slice",
    "softmax",
    "to_padded",
    "unique",
    "weighted_sum",
]
