"""Describing modules to the extension, and checking that the description computes what they do."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pestle import _native
from pestle.torch._attention import SelfAttention
from pestle.torch._families import FeedForward, Stack
from pestle.torch._linear import Linear
from pestle.torch._masks import UnfusableError, read_padding, read_pairs

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}

_IGNORED_ARGUMENTS = {
    "position_ids",
    "cache_position",
    "return_dict",
    "num_items_in_batch",
    "is_causal",
}
"""Those that reach a layer and do not change its result. Any other has to be None or False."""


def _get(module: nn.Module, path: Any) -> Any:
    return attrgetter(path)(module) if isinstance(path, str) else path


def _activation(function: Callable[[Tensor], Tensor]) -> int:
    x = torch.linspace(-40, 40, 801, dtype=torch.float32, device="cpu")
    for name, known in _ACTIVATIONS.items():
        if torch.allclose(function(x.clone()), known(x), atol=1e-5, rtol=1e-5):
            return _native.parse_activation(name)
    raise UnfusableError(f"its activation is none of {', '.join(_ACTIVATIONS)}")


def _projection(module: nn.Module, path: str | None) -> tuple[Any, Any] | None:
    if path is None:
        return None
    layer, parent = module.get_submodule(path), module.get_submodule(path.rpartition(".")[0])
    if type(layer) is not Linear:
        raise UnfusableError(f"{path} is not quantized")
    if layer._gpu is not None:
        raise UnfusableError("it is on a GPU")
    is_merged = isinstance(parent, SelfAttention) and layer is parent.in_proj
    return layer.packed, parent.in_proj_bias if is_merged else layer.bias


def _norm(norm: nn.Module) -> tuple[Any, ...]:
    if type(norm) is nn.RMSNorm and norm.eps is not None:
        return norm.weight, None, norm.eps, True
    if type(norm) is not nn.LayerNorm:
        raise UnfusableError(f"it has a {type(norm).__name__}")
    return norm.weight, norm.bias, norm.eps, False


def _feed_forward(module: nn.Module, family: FeedForward) -> tuple[Any, ...]:
    up, down, gate = (_projection(module, path) for path in (family.up, family.down, family.gate))
    return up, down, _activation(_get(module, family.activation)), gate


def _block(layer: nn.Module, family: Stack) -> tuple[Any, ...]:
    query, key, value = (_projection(layer, path) for path in (*family.projections, None, None)[:3])
    attention = (
        query,
        _projection(layer, family.output),
        _get(layer, family.heads),
        key,
        value,
        None,
    )
    first, second = (
        _norm(_get(layer, path)) for path in (family.attention_norm, family.feed_forward_norm)
    )
    return (
        attention,
        first,
        _feed_forward(layer, family.feed_forward),
        second,
        bool(_get(layer, family.norm_first)),
    )


def _probe(layer: Linear, *shape: int) -> Tensor:
    noise = torch.randn(
        *shape, layer.in_features, generator=torch.Generator().manual_seed(0), device="cpu"
    )
    return noise.to(layer.weight.dtype)


def _difference(fused: Tensor, original: Tensor) -> float:
    """Return the relative difference. Rounding alone keeps it small, but not zero."""
    difference = float((fused - original).float().norm() / original.float().norm().clamp_min(1e-30))
    if not difference <= (0.02 if fused.element_size() > 2 else 0.06):
        raise UnfusableError(f"the fused form differs from it by {difference:.0%}")
    return difference


class FeedForwardPlan:
    def __init__(self, module: nn.Module, family: FeedForward) -> None:
        self._described = _feed_forward(module, family)
        x = _probe(_get(module, family.up), 4)
        if family.is_inline:
            original = _get(module, family.down)(
                _get(module, family.activation)(_get(module, family.up)(x))
            )
        else:
            original = type(module).forward(module, x)
        self.difference = _difference(self(x), original)

    def __call__(self, x: Tensor) -> Tensor:
        y: Tensor = _native.feed_forward(x, self._described)
        return y


class StackPlan:
    """Stands in for all the layers of a stack, as if they were one."""

    def __init__(
        self, layers: Sequence[nn.Module], family: Stack, needs_each_call: Callable[[], bool]
    ) -> None:
        kinds = {
            (type(layer), _get(layer, family.batch_first), _get(layer, family.causal))
            for layer in layers
        }
        if len(kinds) != 1:
            raise UnfusableError("its layers differ in kind")
        cls, self._batch_first, self._causal = kinds.pop()
        if not cls.__module__.startswith(("torch.nn.", "transformers.models.")):
            raise UnfusableError(f"its layers are of the class {cls.__name__}")
        self._layers, self._family, self._needs_each_call = layers, family, needs_each_call
        self._names = list(inspect.signature(cls.forward).parameters)[2:]
        self._blocks = [_block(layer, family) for layer in layers]
        self.difference = max(map(self._check, layers, self._blocks))

    def _check(self, layer: nn.Module, block: tuple[Any, ...]) -> float:
        family = self._family
        x = _probe(_get(layer, family.feed_forward.up), 5, 5)
        tokens = torch.ones(5, 5, dtype=torch.bool, device="cpu").triu().flip(1)
        padding = torch.zeros_like(x[..., 0]).masked_fill(~tokens, torch.finfo(x.dtype).min)
        masked = (
            {family.padding: padding}
            if family.padding
            else {family.mask: padding[:, None, None].expand(5, 1, 5, 5)}
        )
        # These tokens are the same whichever axis has the batch.
        return max(
            _difference(self._run([block], x, given)[tokens], layer(x, **given)[tokens])
            for given in ({}, masked)
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(self._layers[0], name)

    def __call__(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not self._needs_each_call():
            with contextlib.suppress(UnfusableError):
                return self._run(
                    self._blocks, x, dict(zip(self._names, args, strict=False), **kwargs)
                )
        for layer in self._layers:
            x = layer(x, *args, **kwargs)
        return x

    def _run(
        self, blocks: list[tuple[Any, ...]], x: Tensor, arguments: Mapping[str, Any]
    ) -> Tensor:
        family = self._family
        if not _native.is_plain_tensor(x) or x.is_nested or x.ndim != 3 or not x.numel():
            raise UnfusableError("the input is no plain batch")
        for name, value in arguments.items():
            is_known = name in _IGNORED_ARGUMENTS or name in (family.mask, family.padding)
            if not (value is None or value is False or is_known):
                raise UnfusableError(f"the call has {name}")
        batch = x if self._batch_first else x.transpose(0, 1)
        tokens, causal = None, self._causal or bool(arguments.get("is_causal"))
        if (mask := arguments.get(family.mask)) is not None:
            tokens, causal = read_pairs(mask, *batch.shape[:2])
            if family.padding and not tokens.all():
                raise UnfusableError("the mask hides tokens that are not padding")
        if family.padding and (mask := arguments.get(family.padding)) is not None:
            tokens = read_padding(mask, *batch.shape[:2])
        y: Tensor = _native.transformer(
            batch, blocks, None if tokens is None else tokens.view(torch.uint8), causal
        )
        return y if self._batch_first else y.transpose(0, 1).contiguous()
