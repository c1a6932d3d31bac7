"""Attaching gradients, without importing PyTorch until a tensor needs one."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

from pestle._arrays import Array

Rule = Callable[..., Array]
"""Gives an input's gradient, from those of the results and then the saved arrays."""


def needs_gradient(*inputs: Array) -> bool:
    for value in inputs:  # noqa: SIM110 - a generator would cost more than a small operation.
        if getattr(value, "requires_grad", False):
            return True
    return False


def attach_all(
    results: Sequence[Array], inputs: Sequence[Array], rules: Sequence[Rule], *saved: Array
) -> Any:
    return importlib.import_module("pestle._autograd").attach(results, inputs, rules, saved)


def attach(result: Array, inputs: Sequence[Array], rules: Sequence[Rule], *saved: Array) -> Array:
    return attach_all([result], inputs, rules, *saved)[0]
