"""Finding a model's linear layers and embeddings, and swapping them."""

import copy
import fnmatch
import re
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeVar

from torch import Tensor, nn
from tqdm.auto import tqdm

from pestle.torch._embedding import Table, encode
from pestle.torch._linear import Linear, pack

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
    return any(isinstance(inner, Linear | Table) for inner in module.modules())


def adapt_parents(model: nn.Module) -> None:
    """Close the paths on which the parents of quantized layers would take them for float ones."""
    for module in model.modules():
        if hasattr(type(module), "save_pretrained") and _has_quantized_layers(module):
            vars(module)["save_pretrained"] = refuse_save_pretrained
        if isinstance(module, nn.TransformerEncoderLayer) and _has_quantized_layers(module):
            # torch.compile overlooks the weights' __torch_function__, and would fuse the layer.
            module.activation_relu_or_gelu = 0


def quantize(
    model: Model,
    format: str = "int8",
    *,
    skip: Iterable[str | type] | str = (),
    embedding_format: str | None = None,
) -> Model:
    """Return a copy of `model` whose linear layers and large embeddings run on Pestle.

    `format` is "int8", "bfloat16", "float16" or "float32". `embedding_format` is any format of
    `pestle.EmbeddingTable`; by default it is "int8" for an integer `format`, or else the same.
    `skip` lists modules to leave in float with all that they contain, as names, shell-style
    patterns of names, or classes. Subclasses with behaviour of their own, layers with a computed
    weight, and small, position and bias tables stay float too.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; expected a torch.nn.Module")
    table_format = embedding_format or ("int8" if format.startswith("int") else format)
    pack(Tensor(0, 0), format)
    encode(Tensor(0, 1), table_format)
    skipped = _skipped(model, [skip] if isinstance(skip, str | type) else skip)
    layers = {
        name: module
        for name, module in model.named_modules()
        if module not in skipped and (is_float_layer(module) or _is_large_table(name, module))
    }

    # Layers of one kind that share a weight share its new form too.
    def key_of(layer: nn.Module) -> tuple[int, bool, bool]:
        return id(layer.weight), is_float_layer(layer), is_transposed(layer)

    packed: dict[object, Any] = {}
    for name, layer in tqdm(layers.items(), "Quantizing", unit="layer", delay=2, leave=False):
        if (key := key_of(layer)) not in packed:
            try:
                weight = weight_of(layer)
                packed[key] = (
                    pack(weight, format) if is_float_layer(layer) else encode(weight, table_format)
                )
            except ValueError as error:
                raise ValueError(f"layer {name!r}: {error}") from None

    # Entering the layers' parameters as already copied keeps their float weights out of the copy,
    # unless a module that stays float has them too.
    copies: dict[int, Any] = {}
    for layer in layers.values():
        kept = {name: value for name, value in layer._parameters.items() if name != "weight"}
        copies[id(layer._parameters)] = copy.deepcopy(kept, copies)
    result = copy.deepcopy(model, copies)
    for layer in layers.values():
        arguments = (copies[id(layer)], packed[key_of(layer)], weight_of(layer).dtype)
        if is_float_layer(layer):
            Linear.adopt(*arguments, is_transposed(layer))
        else:
            Table.adopt(*arguments)
    adapt_parents(result)
    return result
