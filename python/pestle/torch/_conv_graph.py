"""Keeping images in 8 bits from one convolution to the next, in each module that can be traced.

As with transformers, the module keeps its class, children and state, and gets a new `forward`. An image
becomes codes with the parameters that its readers were calibrated for, so nothing more is stored.
"""

import contextlib
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.compiler import is_compiling

from pestle._native import is_plain_tensor
from pestle.torch._conv import Conv
from pestle.torch._conv_steps import ConvStep, Params, PoolStep, UnusualInputError
from pestle.torch._fusing import Watch

F = nn.functional
_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
_POOLS = {nn.MaxPool1d: 1, nn.MaxPool2d: 2, nn.MaxPool3d: 3}
_IDLE = (nn.Identity, nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)
_ADDS = (operator.add, operator.iadd, torch.add)
_ACTIVATIONS: dict[Any, str] = {
    **dict.fromkeys((nn.ReLU, F.relu, torch.relu, "relu"), "relu"),
    **dict.fromkeys((nn.ReLU6, F.relu6), "relu6"),
    **dict.fromkeys((nn.SiLU, F.silu), "silu"),
    nn.GELU: "gelu",
}


class _Proxy(fx.Proxy):
    """Records `x += y` as the change in place that it is."""


def _record(function: Callable[..., Any], proxy: _Proxy, other: Any) -> Any:
    return proxy.tracer.create_proxy("call_function", function, (proxy, other), {})


for _name in ("iadd", "isub", "imul", "itruediv"):
    setattr(_Proxy, f"__{_name}__", lambda a, b, own=getattr(operator, _name): _record(own, a, b))


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        is_pestles = type(m).__module__.startswith("pestle.")
        return is_pestles or super().is_leaf_module(m, module_qualified_name)

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)


class _Root(nn.Module):
    """Gives the tracer one argument, and a place for its constants."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Tensor) -> Any:
        return type(self.module).forward(self.module, x)


class _Fuser:
    def __init__(self, module: nn.Module) -> None:
        self.root = _Root(module)
        self.graph = _Tracer().trace(self.root)
        self.steps: dict[fx.Node, ConvStep] = {}

    def module_of(self, node: fx.Node | None) -> Any:
        return (
            self.root.get_submodule(str(node.target)) if node and node.op == "call_module" else None
        )

    def kind_of(self, node: fx.Node) -> Any:
        return type(self.module_of(node)) if node.op == "call_module" else node.target

    def fuse(self) -> Callable[[Tensor], Any]:
        if not isinstance(next(reversed(self.graph.nodes)).args[0], fx.Node):
            raise TypeError("it returns more than a tensor")
        for node in list(self.graph.nodes):
            if self.kind_of(node) in _IDLE and node.args:
                node.replace_all_uses_with(node.args[0])
                self.graph.erase_node(node)
        for node in list(self.graph.nodes):
            if self.kind_of(node) is Conv and len(node.args) == 1 and not node.kwargs:
                self.join(node)
        for node, step in self.steps.items():
            readers = self.find_readers(node)
            wanted = {
                self.steps[user].conv.packed()[1]
                for user, image in readers or []
                if user.args[0] is image
            }
            if len(wanted) == 1:
                self.pass_codes(node, wanted.pop())
            step.feeds_steps = all(user in self.steps for user in node.users)
        for step in self.steps.values():
            step.prepare()
        return fx.GraphModule(self.root, self.graph).forward

    def join(self, first: fx.Node) -> None:
        """Replace a convolution, and what only its result leads to, with a step."""
        step, chain, inputs = ConvStep(self.module_of(first)), [first], [first.args[0]]

        def take(accepts: Callable[[fx.Node], Any]) -> bool:
            users = list(chain[-1].users)
            is_taken = (
                len(users) == 1 and bool(accepts(users[0])) and self.can_wait(chain, users[0])
            )
            chain.extend(users if is_taken else [])
            return is_taken

        def is_sum(node: fx.Node) -> bool:
            if node.target not in _ADDS or node.kwargs or len(set(node.all_input_nodes)) != 2:
                return False
            return node.target is not operator.iadd or node.args[0] is chain[-1]

        if take(
            lambda node: (
                self.kind_of(node) in _NORMS and self.module_of(node).running_mean is not None
            )
        ):
            step.norm = self.module_of(chain[-1])
        if take(is_sum):
            inputs += [node for node in chain[-1].all_input_nodes if node is not chain[-2]]
        if take(
            lambda node: (
                self.kind_of(node) in _ACTIVATIONS
                and getattr(self.module_of(node), "approximate", "none") == "none"
            )
        ):
            step.activation = _ACTIVATIONS[self.kind_of(chain[-1])]
        self.steps[self.replace(chain, step.run, inputs)] = step

    def can_wait(self, chain: list[fx.Node], last: fx.Node) -> bool:
        """Whether nothing else from the start of a chain up to `last` could change its inputs."""
        node, fresh = chain[0].next, set()
        while node is not last:
            is_pure = (
                node in chain
                or node in self.steps
                or self.kind_of(node) in (Conv, *_NORMS, *_POOLS, nn.AvgPool2d)
            )
            if not is_pure and not fresh.issuperset(node.all_input_nodes):
                return False
            fresh.add(node)
            node = node.next
        return True

    def replace(
        self, chain: list[fx.Node], run: Callable[..., Tensor], inputs: list[Any]
    ) -> fx.Node:
        def step(*arguments: Any) -> Tensor:
            return run(*arguments)

        with self.graph.inserting_before(chain[-1]):
            node = self.graph.call_function(step, tuple(inputs))
        chain[-1].replace_all_uses_with(node)
        for old in reversed(chain):
            self.graph.erase_node(old)
        return node

    def find_readers(self, image: fx.Node) -> list[tuple[fx.Node, fx.Node]] | None:
        """Return each step that reads an image or its pooled form, unless something else does."""
        readers = []
        for user in image.users:
            pool = self.module_of(user)
            if user in self.steps:
                readers.append((user, image))
            elif (
                type(pool) in _POOLS
                and not pool.ceil_mode
                and not pool.return_indices
                and (more := self.find_readers(user))
            ):
                readers += more
            else:
                return None
        return readers

    def pass_codes(self, image: fx.Node, params: Params) -> None:
        if image in self.steps:
            self.steps[image].output = params
        for user in list(image.users):
            if user not in self.steps:
                pool = PoolStep(self.module_of(user), _POOLS[self.kind_of(user)])
                self.pass_codes(self.replace([user], pool.run, [image]), params)
                continue
            self.steps[user].takes_codes |= user.args[0] is image
            if image in user.args[1:]:
                self.steps[user].residual = params


class GraphForward:
    """The `forward` of a module with int8 convolutions. `obstacle` tells why it was not traced."""

    def __init__(self, module: nn.Module) -> None:
        self.__setstate__({"module": module})

    def __getstate__(self) -> dict[str, Any]:
        return {"module": self._module}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._module: nn.Module = state["module"]
        self._watch: Watch | None = None
        self._tensors: list[Tensor] = []
        self._versions: list[int] = []
        self._run: Callable[[Tensor], Any] | None = None
        self.obstacle: str | None = None

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """Gives `inspect.signature` the original's."""
        bound: Callable[..., Any] = type(self._module).forward.__get__(self._module)
        return bound

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        is_usual = len(args) == 1 and not kwargs and not is_compiling() and is_plain_tensor(args[0])
        if (
            is_usual
            and args[0].dtype == torch.float32
            and not args[0].requires_grad
            and (run := self.prepare())
        ):
            with contextlib.suppress(UnusualInputError):
                return run(args[0])
        return type(self._module).forward(self._module, *args, **kwargs)

    def prepare(self) -> Callable[[Tensor], Any] | None:
        """Return the fused form if it can run now, after tracing the module if that has changed."""
        watch = self._watch
        if (
            watch is None
            or watch.has_changed()
            or self._versions != [tensor._version for tensor in self._tensors]
        ):
            self._run = self.obstacle = None
            self._watch = watch = Watch(self._module, [self._module], GraphForward)
            folded = (own for own in self._module.modules() if isinstance(own, (Conv, *_NORMS)))
            tensors = (tensor for own in folded for tensor in (*own.parameters(), *own.buffers()))
            self._tensors = [tensor for tensor in tensors if not tensor.is_inference()]
            self._versions = [tensor._version for tensor in self._tensors]
        if self.obstacle or watch.needs_each_call():
            return None
        if self._run is None:
            try:
                with torch.no_grad(), _restoring_attributes(self._module):
                    self._run = _Fuser(self._module).fuse()
            except Exception as error:  # A model's own code can fail on a proxy in any way.
                self.obstacle = str(error).partition("\n")[0] or type(error).__name__
        return self._run

    def describe(self) -> str:
        if self.prepare():
            return "8-bit between its convolutions"
        return (
            f"float between its parts, not traced: {self.obstacle or 'it is training or has hooks'}"
        )


@contextlib.contextmanager
def _restoring_attributes(root: nn.Module) -> Iterator[None]:
    """Undo what a `forward` has set on its module. A graph would not go on setting it."""
    saved = [(vars(module), dict(vars(module))) for module in root.modules()]
    try:
        yield
    finally:
        changed = [
            (now, old)
            for now, old in saved
            if any(
                old.get(name, now) is not value for name, value in now.items() if name != "_cache"
            )
        ]
        for now, old in changed:
            now.clear()
            now.update(old)
    if changed:
        raise TypeError("it sets attributes as it runs")


def fuse_graphs(model: nn.Module) -> None:
    parents = [
        module
        for module in model.modules()
        if type(module).forward is not nn.Module.forward
        and any(isinstance(inner, Conv) for inner in module.modules() if inner is not module)
    ]
    for module in parents:
        if "forward" not in vars(module):
            module.forward = GraphForward(module)
    for module in parents:
        if isinstance(module.forward, GraphForward):
            module.forward.prepare()
