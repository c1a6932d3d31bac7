"""Keeping images in 8 bits from one convolution to the next, in each module that can be traced.

As with transformers, the module keeps its class, children and state, and gets a new `forward`. An
image becomes codes with the parameters of its readers, so nothing more is stored.
"""

import contextlib
import inspect
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.compiler import is_compiling
from torch.utils import _pytree

from pestle._native import is_plain_tensor
from pestle.torch._conv import Conv
from pestle.torch._conv_steps import ConvStep, Params, PoolStep
from pestle.torch._fusing import Watch
from pestle.torch._tracing import NeedsInputError, Trace, UnusualInputError, is_layer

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
_MOST_FORMS = 8


class _Fuser:
    def __init__(self, trace: Trace) -> None:
        self.root, self.graph, self.structure = trace.root, trace.graph, trace.structure
        self.steps: dict[fx.Node, ConvStep] = {}

    def module_of(self, node: fx.Node | None) -> Any:
        return (
            self.root.get_submodule(str(node.target)) if node and node.op == "call_module" else None
        )

    def kind_of(self, node: fx.Node) -> Any:
        return type(self.module_of(node)) if node.op == "call_module" else node.target

    def fuse(self) -> Callable[[Tensor], Any]:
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
        run, structure = fx.GraphModule(self.root, self.graph).forward, self.structure
        return lambda x: _pytree.tree_unflatten(run(x), structure)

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
        node = chain[0].next
        fresh: set[fx.Node] = set()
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


class _Forms:
    """For a module in one state and each way of calling it, a graph or why there is none."""

    def __init__(self, module: nn.Module) -> None:
        self.watch = Watch(module, [module], GraphForward)
        self.graphs: dict[Any, Callable[[Tensor], Any] | str] = {}
        # A graph has the values that it read: folded tensors, and the settings of users' modules.
        tensors = (*module.parameters(), *module.buffers())
        self._tensors = [tensor for tensor in tensors if not tensor.is_inference()]
        self._versions = [tensor._version for tensor in self._tensors]
        owners = [own for own in module.modules() if not is_layer(own)]
        owners += {id(own.config): own.config for own in owners if hasattr(own, "config")}.values()  # type: ignore[arg-type]
        self._tables: list[Any] = [
            getattr(own, "__dict__", own)
            for own in owners
            if hasattr(own, "__dict__") or isinstance(own, dict)
        ]
        self._settings = self._read_settings()

    def _read_settings(self) -> list[object]:
        # The last entry shifts, and so differs, when a setting is added or removed.
        return [*(value for table in self._tables for value in table.values()), self._tables]

    def is_current(self) -> bool:
        return (
            not self.watch.has_changed()
            and all(map(operator.is_, self._read_settings(), self._settings))
            and self._versions == [tensor._version for tensor in self._tensors]
        )


class GraphForward:
    """The `forward` of a module with int8 convolutions."""

    def __init__(self, module: nn.Module) -> None:
        self.__setstate__({"module": module})

    def __getstate__(self) -> dict[str, Any]:
        return {"module": self._module}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._module: nn.Module = state["module"]
        self._forms: _Forms | None = None

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(type(self._module).forward.__get__(self._module))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        values = [*args, *kwargs.values()]
        images = [value for value in values if not isinstance(value, int | float | str | None)]
        if (
            not is_compiling()
            and len(images) == 1
            and is_plain_tensor(x := images[0])
            and x.dtype == torch.float32
            and not x.requires_grad
        ):
            form = self._find(
                tuple(... if value is x else value for value in values), tuple(kwargs), x
            )
            version = x.is_inference() or x._version
            if not isinstance(form, str):
                with contextlib.suppress(UnusualInputError):
                    return form(x)
            if version != (x.is_inference() or x._version):
                raise ValueError("a model that changes its input in place needs a batch axis")
        return type(self._module).forward(self._module, *args, **kwargs)

    def _find(
        self, values: tuple[Any, ...], names: tuple[str, ...], x: Tensor | None
    ) -> Callable[[Tensor], Any] | str:
        """Return the graph for some arguments, in which `...` stands for `x`."""
        forms = self._forms
        if forms is None or not forms.is_current():
            forms = self._forms = _Forms(self._module)
        if forms.watch.needs_each_call():
            return "it is training or has hooks"
        if (values, names) in forms.graphs or len(forms.graphs) >= _MOST_FORMS:
            return forms.graphs.get((values, names), "its arguments keep changing")

        def call(twin: nn.Module, image: Any) -> Any:
            own, count = (
                [image if value is ... else value for value in values],
                len(values) - len(names),
            )
            return twin.forward(*own[:count], **dict(zip(names, own[count:], strict=True)))

        form: Callable[[Tensor], Any] | str
        try:
            with torch.no_grad():
                form = _Fuser(Trace(self._module, call, x)).fuse()
        except NeedsInputError:
            return "its first call will decide its path"
        except Exception as error:  # A model's own code can fail on a proxy in any way.
            form = str(error).partition("\n")[0] or type(error).__name__
        forms.graphs[values, names] = form
        return form

    def find_obstacle(self) -> str | None:
        """Return why the first way of calling the module has no graph, if that is so."""
        values, names = next(iter(self._forms.graphs if self._forms else []), ((...,), ()))
        form = self._find(values, names, None)
        return form if isinstance(form, str) else None


def fuse_graphs(model: nn.Module) -> None:
    for module in model.modules():
        has_forward = type(module).forward is not nn.Module.forward and "forward" not in vars(
            module
        )
        if has_forward and any(
            isinstance(inner, Conv) for inner in module.modules() if inner is not module
        ):
            module.forward = GraphForward(module)
