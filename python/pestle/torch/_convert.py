"""Finding a model's linear layers and embeddings, and swapping them."""

import collections
import contextlib
import copy
import fnmatch
import functools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from pestle import _native, _packed
from pestle.torch._attention import adopt_projection, projection_of, self_attentions
from pestle.torch._calibration import calibrate
from pestle.torch._conv import FLOAT_CONVS, Conv
from pestle.torch._conv_graph import fuse_graphs
from pestle.torch._embedding import Table, encode
from pestle.torch._families import merged_layers
from pestle.torch._fusing import fuse
from pestle.torch._linear import Linear, pack
from pestle.torch._packed_recurrent import convert_recurrent, float_recurrents

Model = TypeVar("Model", bound=nn.Module)

_CONV1D = "transformers.pytorch_utils.Conv1D"
_SET_UP_METHODS = {"__init__", "reset_parameters", "extra_repr", "__repr__"}

# Smaller tables save little, and every token meets the error of a position or a bias.
_FEWEST_ROWS = 4096
_LEAST_WIDTH = 8
_KEPT_TABLES = re.compile(r"(^|_)pos(_|$|emb)|position|wpe|bias", re.IGNORECASE)


def _is_conv1d(cls: type) -> bool:
    return f"{cls.__module__}.{cls.__name__}" == _CONV1D


def is_transposed(layer: nn.Module) -> bool:
    return any(map(_is_conv1d, type(layer).__mro__))


def _is_plain(module: nn.Module, is_base: Callable[[type], bool]) -> bool:
    """Whether `module` stores a float weight, and adds no behaviour to a base class."""
    weight = module._parameters.get("weight")
    if (
        type(weight) is not nn.Parameter
        or not weight.is_floating_point()
        or "forward" in vars(module)
    ):
        return False
    for cls in type(module).__mro__:
        if is_base(cls):
            return True
        behaviour = {name for name, value in vars(cls).items() if hasattr(value, "__get__")}
        if behaviour - _SET_UP_METHODS - {"__annotate_func__"}:
            return False
    return False


def is_float_layer(module: nn.Module) -> bool:
    """Whether `module` computes exactly x @ weight + bias, from a weight that it stores."""
    return "bias" in module._parameters and _is_plain(
        module, lambda cls: cls is nn.Linear or _is_conv1d(cls)
    )


def is_float_table(module: nn.Module) -> bool:
    """Whether `module` only looks up rows of a weight that it stores."""
    return (
        _is_plain(module, lambda cls: cls in (nn.Embedding, nn.EmbeddingBag))
        and module.max_norm is None
    )


def is_float_conv(module: nn.Module) -> bool:
    """Whether `module` only convolves, with padding of zeros and a weight that it stores."""
    return _is_plain(module, lambda cls: cls in FLOAT_CONVS) and module.padding_mode == "zeros"


def _is_large_table(name: str, module: nn.Module) -> bool:
    if not is_float_table(module) or _KEPT_TABLES.search(name.rpartition(".")[2]):
        return False
    rows, width = weight_of(module).shape
    return rows >= _FEWEST_ROWS and width >= _LEAST_WIDTH


def weight_of(layer: nn.Module) -> Tensor:
    """Return a float layer's weight as [outputs, inputs], or a table's as it is."""
    weight = layer.get_parameter("weight").detach()
    return weight.T if is_transposed(layer) else weight


def _matches(entry: str | type, name: str, module: nn.Module) -> bool:
    if isinstance(entry, type):
        return isinstance(module, entry)
    return name == entry or fnmatch.fnmatchcase(name, entry)


def _skipped(model: nn.Module, skip: Iterable[str | type]) -> set[nn.Module]:
    named = list(model.named_modules(remove_duplicate=False))
    skipped: set[nn.Module] = set()
    for entry in skip:
        matches = [module for name, module in named if _matches(entry, name, module)]
        if not matches and not isinstance(entry, type):
            raise ValueError(f"skip has {entry!r}; expected a name from model.named_modules()")
        skipped.update(inner for module in matches for inner in module.modules())
    return skipped


def refuse_save_pretrained(*args: Any, **kwargs: Any) -> NoReturn:
    raise RuntimeError(
        "from_pretrained could not read Pestle's layers. Use pestle.torch.save(model, path), "
        "and pestle.torch.load(float_model, path) to read it."
    )


def _has_quantized_layers(module: nn.Module) -> bool:
    return any(isinstance(inner, Linear | Table | Conv) for inner in module.modules())


def adapt_parents(model: nn.Module) -> None:
    """Fuse the parents of quantized layers, and close the paths on which they expect float ones."""
    for module in model.modules():
        if hasattr(type(module), "save_pretrained") and _has_quantized_layers(module):
            vars(module)["save_pretrained"] = refuse_save_pretrained
        if isinstance(module, nn.TransformerEncoderLayer) and _has_quantized_layers(module):
            # torch.compile overlooks the weights' __torch_function__, and would fuse the layer.
            module.activation_relu_or_gelu = 0
    fuse(model)
    fuse_graphs(model)


def _relative_error(layer: nn.Module, weight: Tensor) -> float | None:
    """Return the error of a quantized layer or table, on a sample of its outputs."""
    rows = torch.arange(0, len(weight), len(weight) // 256 + 1, device="cpu")
    expected = weight[rows].float()
    if isinstance(layer, Table):
        actual = layer.weight[rows]
    else:
        x = torch.randn(
            8,
            weight.shape[1],
            generator=torch.Generator().manual_seed(0),
            device="cpu",
            dtype=torch.float32,
        )
        actual, expected = (
            _native.linear_tensors(x, layer.packed, None, True)[:, rows],
            x @ expected.T,
        )
    return float((actual - expected).norm() / expected.norm().clamp_min(1e-30))


def _jobs(
    model: nn.Module, layers: Iterable[nn.Module], merges: bool
) -> list[list[list[nn.Module]]]:
    """Return the weights to pack together, each as the layers that share it."""
    sharers = collections.defaultdict(list)
    for layer in layers:
        sharers[id(layer.weight), is_float_layer(layer), is_transposed(layer)].append(layer)
    alone = {own[0]: own for own in sharers.values()}
    jobs = []
    for parts in (parts for module in model.modules() for parts in merged_layers(module) if merges):
        if (
            all(part in alone for part in parts)
            and len({weight_of(part).shape for part in parts}) == 1
            and len(set(parts)) == len(parts)
        ):
            jobs.append([alone.pop(part) for part in parts])
    return jobs + [[own] for own in alone.values()]


def _convert(
    job: list[list[nn.Module]], pack_layer: Callable[[Tensor], Tensor], table_format: str
) -> None:
    given = [weight_of(sharers[0]) for sharers in job]
    weights = [weight.cpu() if weight.is_cuda else weight for weight in given]
    results: list[Any]
    if not is_float_layer(job[0][0]):
        results = [encode(weights[0], table_format)]
    elif len(job) == 1:
        results = [pack_layer(weights[0])]
    else:
        pieces = _packed.split_outputs(pack_layer(torch.cat(weights)), map(len, weights))
        results = list(map(torch.from_numpy, pieces))
    for sharers, weight, result in zip(job, weights, results, strict=True):
        for layer in sharers:
            if is_float_layer(layer):
                Linear.adopt(layer, result, weight.dtype, is_transposed(layer))
            else:
                Table.adopt(layer, result, weight.dtype)
            vars(layer)["error"] = _relative_error(layer, weight)
            if given[0].is_cuda:
                layer.to(given[0].device)


@contextlib.contextmanager
def _naming(layer: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"layer {layer!r}: {error}") from None


def quantize(
    model: Model,
    format: str = "int8",
    *,
    calibration: Iterable[Any] | None = None,
    skip: Iterable[str | type] | str = (),
    embedding_format: str | None = None,
    group_size: int = 128,
    zero_points: bool = False,
) -> Model:
    """Return a copy of `model` whose layers, transformers, LSTMs, GRUs and large tables use Pestle.

    `format` is one of `pestle.torch.Linear`'s, and `group_size` and `zero_points` are for "int4".
    Convolutions become int8 if there is `calibration`: batches of input, each a tensor, a sequence
    of arguments or a dict of named ones.
    LSTMs and GRUs take "int8" for any integer format.
    `embedding_format` is one of `pestle.EmbeddingTable`'s; by default it is "int8" for an integer
    `format`, or else the same. `skip` lists modules to leave in float with all that they contain,
    as names, shell-style patterns of names, or classes. Subclasses with behaviour of their own,
    layers with a computed weight, and small, position and bias tables stay float too.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; expected a torch.nn.Module")
    table_format = embedding_format or ("int8" if format.startswith("int") else format)
    pack_layer = functools.partial(
        pack, format=format, group_size=group_size, zero_points=zero_points
    )
    pack_layer(Tensor(0, 0))
    encode(Tensor(0, 1), table_format)

    skipped = _skipped(model, [skip] if isinstance(skip, str | type) else skip)
    attentions = [own for own in self_attentions(model).values() if own not in skipped]
    originals = {
        module: name
        for name, module in model.named_modules()
        if module not in skipped and (is_float_layer(module) or _is_large_table(name, module))
    }

    convs = {
        module: name
        for name, module in model.named_modules()
        if is_float_conv(module) and module not in skipped
    }
    inputs = {} if calibration is None else calibrate(model, convs, calibration)

    # Entering these modules' parameters as already copied lends the copy their float weights, which
    # it then replaces. A module that stays float and has such a weight too gets a copy of its own.
    copies: dict[int, Any] = {}
    for module in (*originals, *attentions):
        lent = "weight" if module in originals else "in_proj_weight"
        copies[id(module._parameters)] = {
            name: value if name == lent else copy.deepcopy(value, copies)
            for name, value in module._parameters.items()
        }
    result = copy.deepcopy(model, copies)
    names = {copies[id(module)]: name for module, name in originals.items()}
    for attention in (copies[id(own)] for own in attentions):
        adopt_projection(attention, layer := projection_of(attention))
        names[layer] = "in_proj"

    for job in tqdm(
        _jobs(result, names, format.startswith("int")),
        "Quantizing",
        unit="layer",
        delay=2,
        leave=False,
    ):
        with _naming(names[job[0][0]]):
            _convert(job, pack_layer, table_format)
    for module, name in {own: name for name, own in float_recurrents(model).items()}.items():
        if module not in skipped:
            with _naming(name):
                convert_recurrent(
                    copies[id(module)],
                    "int8" if format.startswith("int") else format.replace("float8", "bfloat16"),
                )
    for conv, (params, means) in inputs.items():
        with _naming(convs[conv]):
            Conv.convert(copies[id(conv)], params, means)
    adapt_parents(result)
    return result
