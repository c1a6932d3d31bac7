"""Recording a module's `forward` as a graph.

torch.fx's own tracer patches `nn.Module` for the whole process, which would catch other threads'
calls. This one runs on a twin of the module, which also shows what `forward` tries to change.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.fx.proxy import GraphAppendingTracer
from torch.utils import _pytree

_HARMLESS = {
    getattr,
    "size",
    "dim",
    *(getattr(operator, name) for name in ("getitem", "eq", "ne", "lt", "le", "gt", "ge", "mod")),
}


class UnusualInputError(Exception):
    """A graph does not hold for this input, so the module has to run layer by layer."""


class NeedsInputError(Exception):
    """The path through a module depends on the shape of its input."""


def _expect(value: object, expected: bool) -> None:
    if bool(value) != expected:
        raise UnusualInputError


class _Proxy(fx.Proxy):
    """Records `x += y` as the change in place that it is."""

    def _record(self, function: Callable[..., Any], other: Any) -> Any:
        return self.tracer.create_proxy("call_function", function, (self, other), {})

    __iadd__ = functools.partialmethod(_record, operator.iadd)
    __isub__ = functools.partialmethod(_record, operator.isub)
    __imul__ = functools.partialmethod(_record, operator.imul)
    __itruediv__ = functools.partialmethod(_record, operator.itruediv)


def is_layer(module: nn.Module) -> bool:
    """Whether a graph calls the module, rather than what the module calls."""
    return type(module).__module__.startswith(("torch.nn.", "pestle.")) and not isinstance(
        module, nn.Sequential
    )


def _contents(module: nn.Module) -> list[object]:
    """Return the attributes, and what lists and dictionaries among them hold."""
    found = list(vars(module).values())
    for value in vars(module).values():
        found += (
            value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
        )
    return found


class Trace(GraphAppendingTracer):
    """The `graph` of `call(module, x)` over `root`. It returns the leaves of `structure`."""

    def __init__(
        self, module: nn.Module, call: Callable[[nn.Module, Any], Any], example: Tensor | None
    ) -> None:
        super().__init__(fx.Graph())
        self.root, self._example = nn.ModuleDict({"module": module}), example
        twins: dict[nn.Module, nn.Module] = {}
        for name, own in module.named_modules(prefix="module"):
            twin = twins[own] = object.__new__(type(own))
            fields = ((key, value) for key, value in vars(own).items() if key != "forward")
            twin.__dict__ = {
                key: value.copy() if isinstance(value, dict | list) else value
                for key, value in fields
            }
            if own is not module and is_layer(own):
                twin.__dict__["forward"] = functools.partial(self._call, name)
        for twin in twins.values():
            twin._modules.update(
                {key: twins[child] for key, child in twin._modules.items() if child is not None}
            )

        before = [_contents(twin) for twin in twins.values()]
        random_state = torch.get_rng_state()
        leaves, self.structure = _pytree.tree_flatten(
            call(twins[module], self.create_proxy("placeholder", "x", (), {}))
        )
        for old, new in zip(before, map(_contents, twins.values()), strict=True):
            if len(old) != len(new) or not all(map(operator.is_, old, new)):
                raise TypeError("it sets attributes as it runs")
        if not torch.equal(random_state, torch.get_rng_state()):
            raise TypeError("it draws random numbers")
        self.graph.output(self.create_arg(leaves))

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return self.create_proxy("call_module", name, args, kwargs)

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)

    def create_arg(self, a: Any) -> Any:
        if not isinstance(a, Tensor):
            return super().create_arg(a)
        self.root.register_buffer(name := f"constant{len(self.graph.nodes)}", a.detach())
        constant = self.graph.get_attr(name)
        is_modules = any(
            a is own for own in (*self.root["module"].parameters(), *self.root["module"].buffers())
        )
        # What `forward` has made, it may also change or return.
        return constant if is_modules else self.graph.call_method("clone", (constant,))

    def to_bool(self, obj: fx.Proxy) -> bool:
        """Answer questions about the input that precede all work, and have each call check them."""
        nodes = list(self.graph.nodes)
        if not all(node.target in _HARMLESS or node.target is _expect for node in nodes[1:]):
            raise TypeError("its path depends on what it computes")
        if self._example is None:
            raise NeedsInputError
        interpreter = fx.Interpreter(self.root, graph=self.graph)
        interpreter.env[nodes[0]] = self._example
        for node in nodes[1:]:
            interpreter.env[node] = interpreter.run_node(node)
        answer = bool(interpreter.env[obj.node])
        self.create_proxy("call_function", _expect, (obj, answer), {})
        return answer
