"""Rearranging the blocks of columns in pooled embeddings."""

import functools
import itertools
import operator
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from pestle import _native
from pestle._arrays import Array
from pestle.jagged._gradients import attach_all, needs_gradient

_Block = tuple[int, int, int]
"""The number of an input, or -1 for zeros, a first column and a count of columns."""


class _Plan:
    """Outputs that are each made of some blocks of inputs with given widths."""

    def __init__(self, given_widths: list[int], outputs: list[list[_Block]]) -> None:
        self.given_widths = given_widths
        self.outputs = outputs
        self.widths = [sum(count for _, _, count in blocks) for blocks in outputs]
        self.blocks = np.array([block for blocks in outputs for block in blocks], np.int64).reshape(
            -1, 3
        )

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        results = _native.regroup(arrays, self.given_widths, self.blocks, self.widths)
        if not needs_gradient(*arrays):
            return results
        rules = [functools.partial(self._gradient, number) for number in range(len(arrays))]
        return list(attach_all(results, arrays, rules))

    def _gradient(self, number: int, *gradients: Array) -> Array:
        return functools.reduce(
            operator.add, (plan(gradients)[0] for plan in self._adjoints[number])
        )

    @functools.cached_property
    def _adjoints(self) -> list[list["_Plan"]]:
        """For each input, plans whose results add up to its gradient. A repeat takes another."""
        uses: list[list[tuple[int, _Block]]] = [[] for _ in self.given_widths]
        for output, blocks in enumerate(self.outputs):
            columns = itertools.accumulate((count for _, _, count in blocks), initial=0)
            for (number, first, count), column in zip(blocks, columns, strict=False):
                if number >= 0:
                    uses[number].append((first, (output, column, count)))
        return [
            [_Plan(self.widths, [blocks]) for blocks in _layers(sorted(own), width)]
            for own, width in zip(uses, self.given_widths, strict=True)
        ]


def _layers(placed: list[tuple[int, _Block]], width: int) -> list[list[_Block]]:
    """Deal blocks, each with the column at which it lies, into rows where none overlap."""
    layers: list[list[_Block]] = [[]]
    ends = [0]
    for first, block in placed:
        if min(ends) > first:
            layers.append([])
            ends.append(0)
        layer = ends.index(min(ends))
        layers[layer] += [(-1, 0, first - ends[layer]), block]
        ends[layer] = first + block[2]
    rows = ([*blocks, (-1, 0, width - end)] for blocks, end in zip(layers, ends, strict=True))
    return [[block for block in blocks if block[2]] for blocks in rows]


class Regrouping:
    """Turns several [B, columns] arrays into others, made of their blocks of columns.

    `widths` has a mapping for each input, from the key of each block to its width, left to right.
    `groups` has the keys of each output, which may repeat and leave out.
    """

    def __init__(
        self, widths: Iterable[Mapping[Hashable, int]], groups: Iterable[Iterable[Hashable]]
    ) -> None:
        blocks: dict[Hashable, _Block] = {}
        totals = []
        for number, own in enumerate(widths):
            totals.append(0)
            for key, width in own.items():
                if key in blocks or width < 0:
                    raise ValueError(
                        f"{key!r} has the width {width}; expected it once, with at least 0"
                    )
                blocks[key] = (number, totals[-1], operator.index(width))
                totals[-1] += operator.index(width)
        try:
            self._plan = _Plan(totals, [[blocks[key] for key in group] for group in groups])
        except KeyError as error:
            raise ValueError(f"{error} is not a block; expected one of {list(blocks)}") from None

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        return self._plan(arrays)


@functools.lru_cache
def _permutation(widths: tuple[int, ...], order: tuple[int, ...]) -> Regrouping:
    return Regrouping([dict(enumerate(widths))], [order])


def _numbers(values: Array) -> tuple[int, ...]:
    return tuple(values.tolist() if hasattr(values, "tolist") else values)


def permute_pooled(pooled: Array, widths: Array, order: Array) -> Array:
    """Return the blocks of columns of `pooled`, which have `widths`, side by side in `order`."""
    return _permutation(_numbers(widths), _numbers(order))([pooled])[0]
