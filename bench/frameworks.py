"""The contestants that are called from Python, all with float input and output."""

import copy
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import onnx
import onnxruntime
import torch
from torch import Tensor, nn
from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

import pestle.torch
from cases import Case, Result
from native import BOUNDS, Native
from pestle._timing import Runner, race, repeating

MOST_COPIES = 256
"""Smaller weights would need too many Python objects to be made cold."""


def _quantize_dynamic(layer: nn.Module) -> Any:
    return torch.ao.quantization.quantize_dynamic(nn.Sequential(layer))[0]


def _torchao(layer: nn.Module) -> nn.Module:
    layer = copy.deepcopy(layer)
    quantize_(layer, Int8DynamicActivationInt8WeightConfig())
    return layer


def _torchao_compiled(layer: nn.Module) -> Any:
    return torch.compile(_torchao(layer), dynamic=False)


def _onnx_runtime(layer: nn.Linear, x: Tensor, case: Case) -> tuple[Runner, Tensor]:
    """One session holds all copies of the weight, which spares cold cases most of its overhead."""
    scales = layer.weight.abs().amax(dim=1) / 127
    codes = (layer.weight.T / scales).round().to(torch.int8)
    constants = {"scales": scales, "bias": layer.bias.detach()}
    nodes = []
    for number in range(case.copies):
        constants[f"w{number}"] = codes.clone()
        constants[f"w{number}"][0, 0] += number  # Equal weights would be merged.
        inputs = ["x", f"w{number}", "scales", "", "bias"]
        nodes.append(
            onnx.helper.make_node(
                "DynamicQuantizeMatMul", inputs, [f"y{number}"], domain="com.microsoft"
            )
        )
    declare = functools.partial(
        onnx.helper.make_tensor_value_info, elem_type=onnx.TensorProto.FLOAT, shape=None
    )
    graph = onnx.helper.make_graph(
        nodes,
        "linear",
        [declare("x")],
        [declare(node.output[0]) for node in nodes],
        [onnx.numpy_helper.from_array(value.numpy(), name) for name, value in constants.items()],
    )
    operator_sets = [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid("com.microsoft", 1)]
    model = onnx.helper.make_model(graph, opset_imports=operator_sets, ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = case.threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    call = functools.partial(session.run, None, {"x": x.numpy()})

    def run(count: int) -> float:
        runs = math.ceil(count / case.copies)
        return repeating(call)(runs) * count / (runs * case.copies)

    return run, torch.from_numpy(call()[0])


def _taking_turns(layers: list[nn.Module], x: Tensor) -> Runner:
    turns = itertools.cycle(layers)
    return repeating(lambda: next(turns)(x))


@torch.no_grad()
def measure(case: Case, rounds: int, native: Native, compiled: bool) -> Result:
    torch.manual_seed(0)
    torch.set_num_threads(case.threads)
    pestle.set_num_threads(case.threads)
    m, n, k = case.shape
    x, layer = torch.randn(m, k), nn.Linear(k, n)
    converters: dict[str, Callable[[nn.Module], nn.Module]] = {
        "Pestle": pestle.torch.quantize,
        "PyTorch float32": copy.deepcopy,
        "quantize_dynamic": _quantize_dynamic,
        "torchao": _torchao,
    }
    if compiled and not case.cold:
        torch.compiler.reset()
        converters["torchao compiled"] = _torchao_compiled

    runners = {"empty call": _taking_turns([pestle.torch.Linear(torch.ones(1, 1))], x[:1, :1])}
    outputs = {}
    for name, convert in converters.items():
        copies = math.ceil(case.copies / 4) if name == "PyTorch float32" else case.copies
        layers = [convert(layer) for _ in range(copies)]
        runners[name], outputs[name] = _taking_turns(layers, x), layers[0](x)
    if case.isa == "best":  # ONNX Runtime has no switch that holds it to AVX2.
        runners["ONNX Runtime"], outputs["ONNX Runtime"] = _onnx_runtime(layer, x, case)

    with native.entered(case, BOUNDS) as bounds:
        times = race(runners | native.runners(bounds), rounds, case.threads)
    exact = layer.double()(x.double())
    errors = {name: float((y - exact).norm() / exact.norm()) for name, y in outputs.items()}
    return Result(case, times, errors)
