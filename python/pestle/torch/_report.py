"""What became of each part of a model."""

from typing import NamedTuple

from torch import nn

from pestle.torch._conv import Conv
from pestle.torch._conv_graph import GraphForward
from pestle.torch._embedding import Table
from pestle.torch._fusing import FusedForward
from pestle.torch._linear import Linear
from pestle.torch._packed_recurrent import QuantizedGRU, QuantizedLSTM


class Entry(NamedTuple):
    name: str
    kind: str
    nbytes: int
    """Of the module's own weights. Shared ones count where they first appear."""
    error: float | None
    """Relative. For a layer it is against float on random input, and for a fused module against
    the same layers called one by one."""


class Report(list[Entry]):
    """A list of entries that prints as a table."""

    def __repr__(self) -> str:
        rows = [("module", "became", "bytes", "error")]
        rows += [
            (name, kind, f"{size:,}", "" if error is None else f"{error:.2%}")
            for name, kind, size, error in self
        ]
        rows.append(("total", "", f"{sum(entry.nbytes for entry in self):,}", ""))
        a, b, c, d = (max(map(len, column)) for column in zip(*rows, strict=True))
        return "\n".join(
            f"{name:{a}}  {kind:{b}}  {size:>{c}}  {error:>{d}}".rstrip()
            for name, kind, size, error in rows
        )


def _fused_kind(forward: FusedForward) -> str:
    forward.prepare()
    kind = "fused stack" if forward.is_stack else "fused feed-forward"
    if forward.obstacle:
        return f"not fused: {forward.obstacle}"
    return kind if forward.difference is not None else f"{kind}, once in eval mode without hooks"


def report(model: nn.Module) -> Report:
    """Return an entry for each module that has weights or is fused."""
    entries = Report()
    seen: set[int] = set()
    traced: set[nn.Module] = set()
    for name, module in model.named_modules():
        tensors = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
        nbytes = sum(tensor.nbytes for tensor in tensors if id(tensor) not in seen)
        seen.update(map(id, tensors))
        if isinstance(module, Linear | Table):
            entries.append(
                Entry(name, f"{module.format} {type(module).__name__}", nbytes, module.error)
            )
        elif isinstance(module.forward, FusedForward):
            entries.append(
                Entry(name, _fused_kind(module.forward), nbytes, module.forward.difference)
            )
        elif isinstance(module, Conv):
            entries.append(Entry(name, "int8 Conv", nbytes, None))
        elif isinstance(module.forward, GraphForward):
            obstacle = None if module in traced else module.forward.find_obstacle()
            traced.update([] if obstacle else module.modules())
            kind = "8-bit between its convolutions"
            entries.append(
                Entry(name, f"not traced: {obstacle}" if obstacle else kind, nbytes, None)
            )
        elif isinstance(module, QuantizedLSTM | QuantizedGRU):
            entries.append(Entry(name, type(module).__name__, nbytes, None))
        elif tensors:
            kind = (
                f"{str(tensors[0].dtype).removeprefix('torch.')} {type(module).__name__}, unchanged"
            )
            entries.append(Entry(name, kind, nbytes, None))
    return entries
