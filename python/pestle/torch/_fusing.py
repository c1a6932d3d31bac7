"""Running recognised modules in their fused form, whenever nothing could tell the difference.

A fused module keeps its class, its children and its state. Only its `forward` is new.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.nn.modules import module as _all_modules

from pestle._native import is_plain_tensor
from pestle.torch._families import Family, Stack, family_of
from pestle.torch._masks import UnfusableError
from pestle.torch._plans import FeedForwardPlan, StackPlan

_is_training = operator.attrgetter("training")


def _is_awake(hook: Callable[..., Any]) -> bool:
    # Hugging Face leaves its hooks in place for good, and they act only while something collects.
    collector = getattr(hook, "__globals__", {}).get("_active_collector")
    return collector is None or bool(collector.get())


class Watch:
    """Tells cheaply whether some modules have changed, or must be called one by one."""

    def __init__(
        self, owner: nn.Module, roots: Iterable[nn.Module], own_forward: type | None = None
    ) -> None:
        self._modules = [module for root in roots for module in root.modules()]
        self._fields = [
            vars(m) for m in self._modules if m is not owner and type(m.forward) is not own_forward
        ]
        self._hooks = [
            hooks
            for m in self._modules
            if m is not owner
            for hooks in (m._forward_hooks, m._forward_pre_hooks)
        ] + [_all_modules._global_forward_hooks, _all_modules._global_forward_pre_hooks]
        self._lists = [module for module in self._modules if isinstance(module, nn.ModuleList)]
        tables = (table for m in self._modules for table in (m._modules, m._parameters, m._buffers))
        self._tables = [owner._modules, *filter(None, tables)]
        self._members = list(self._current())

    def _current(self) -> Iterable[object]:
        # A list of modules gets a new table when one is deleted.
        tables: list[Any] = [*self._tables, *(modules._modules for modules in self._lists)]
        return itertools.chain(*map(dict.values, tables), [self])

    def has_changed(self) -> bool:
        return not all(map(operator.is_, self._current(), self._members))

    def needs_each_call(self) -> bool:
        return (
            any(map(_is_training, self._modules))
            or any(map(operator.contains, self._fields, itertools.repeat("forward")))
            or (
                any(self._hooks)
                and any(_is_awake(hook) for own in self._hooks for hook in own.values())
            )
        )


def _call_with(replaced: dict[str, object], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    """Run the module's own `forward` on a twin that differs in some attributes."""
    twin = object.__new__(type(module))
    fields = twin.__dict__ = vars(module) | replaced
    count = len(fields)
    result = type(module).forward(twin, *args, **kwargs)
    vars(module).update(itertools.islice(fields.items(), count, None))
    return result


def _unchanged(x: Tensor) -> Tensor:
    return x


class FusedForward:
    """The `forward` of a fused module. `difference` and `obstacle` tell how its check went."""

    def __init__(self, module: nn.Module) -> None:
        self.__setstate__({"module": module})

    def __getstate__(self) -> dict[str, Any]:
        return {"module": self._module}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._module: nn.Module = state["module"]
        self._original = type(self._module).forward
        self._family = family_of(self._module)
        self._watch: Watch | None = None
        self._run: Callable[..., Any] | None = None
        self.difference: float | None = None
        self.obstacle: str | None = None

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """Gives `inspect.signature` the original's."""
        bound: Callable[..., Any] = self._original.__get__(self._module)
        return bound

    @property
    def is_stack(self) -> bool:
        return isinstance(self._family, Stack)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        run = None if is_compiling() else self.prepare()
        # A module may collect such outputs itself, layer by layer.
        if run is None or (
            kwargs and any(name.startswith("output_") and kwargs[name] for name in kwargs)
        ):
            return self._original(self._module, *args, **kwargs)
        return run(*args, **kwargs)

    def prepare(self) -> Callable[..., Any] | None:
        """Return the fused form if it can run now, after checking it if it is new."""
        family, watch = self._family, self._watch
        if family is None:
            return None
        if watch is None or watch.has_changed():
            self._run = self.difference = self.obstacle = None
            self._watch = watch = Watch(self._module, self._roots(family))
        # A stack asks for itself, since its owner's `forward` may be what adds the hooks.
        if self.obstacle or (not (self._run and self.is_stack) and watch.needs_each_call()):
            return None
        if self._run is None and is_plain_tensor(torch.empty(0)):
            try:
                with torch.no_grad():
                    self._run = self._plan(family, watch)
            # Another release of the model's code can fail the check in any of these ways.
            except (UnfusableError, AttributeError, RuntimeError, TypeError, ValueError) as error:
                self.obstacle = str(error)
        return self._run

    def _roots(self, family: Family) -> list[nn.Module]:
        if isinstance(family, Stack):
            paths = [family.layers]
        elif family.is_inline:
            paths = [family.up, family.activation, family.down]
        else:
            return [self._module]
        return [
            root
            for path in paths
            if isinstance(root := getattr(self._module, path, None), nn.Module)
        ]

    def _plan(self, family: Family, watch: Watch) -> Callable[..., Any]:
        module, original = self._module, self._original
        if isinstance(family, Stack):
            stack = StackPlan(list(getattr(module, family.layers)), family, watch.needs_each_call)
            self.difference = stack.difference
            return functools.partial(_call_with, {family.layers: [stack]}, module)

        part = FeedForwardPlan(module, family)
        self.difference = part.difference
        if not family.is_inline:
            return lambda *args, **kwargs: (
                part(*args)
                if len(args) == 1 and not kwargs and is_plain_tensor(args[0])
                else original(module, *args, **kwargs)
            )
        up, activation, down = (getattr(module, path) for path in family[:3])

        def whole(x: Tensor) -> Any:
            return part(x) if is_plain_tensor(x) else down(activation(up(x)))

        replaced = {family.up: whole, family.activation: _unchanged, family.down: _unchanged}
        return functools.partial(_call_with, dict(replaced), module)


def fuse(model: nn.Module) -> None:
    """Fuse each recognised module. One that is training or has hooks is checked later."""
    for module in model.modules():
        if family_of(module) is not None and "forward" not in vars(module):
            module.forward = FusedForward(module)
        if isinstance(module.forward, FusedForward):
            module.forward.prepare()
