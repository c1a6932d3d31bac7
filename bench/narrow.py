"""int4 products against ONNX Runtime, ggml and PyTorch, and int7 against oneDNN's int8."""

import argparse
import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor
from tqdm import tqdm

import ggml
import pestle
from cases import COLD_BYTES, Case, Shape
from native import Native
from pestle._timing import Runner, race, repeating
from scores import Score, reports

SHAPES = [
    (1, 4096, 4096),
    (1, 3072, 768),
    (16, 4096, 4096),
    (32, 1536, 512),
    (128, 4096, 4096),
    (512, 768, 3072),
]


def _each(call: Callable[[], object], copies: int) -> Runner:
    """Time a call that does the job once for each copy."""
    return lambda count: repeating(call)(runs := -(-count // copies)) * count / (runs * copies)


def _in_turn(calls: list[Callable[[], Any]]) -> Runner:
    return _each(lambda: [call() for call in calls], len(calls))


def _onnx_runtime(codes: Tensor, scales: Tensor, x: Tensor, copies: int, threads: int) -> Runner:
    (outputs, inputs), groups = codes.shape, scales.shape[1]
    blobs = (codes[:, ::2] | codes[:, 1::2] << 4).view(outputs, groups, -1)
    constants = {f"w{number}": blobs.roll(number, 0) for number in range(copies)} | {"s": scales}
    fields = {
        "K": inputs,
        "N": outputs,
        "bits": 4,
        "block_size": inputs // groups,
        "accuracy_level": 4,
    }
    nodes = [
        onnx.helper.make_node(
            "MatMulNBits",
            ["x", f"w{number}", "s"],
            [f"y{number}"],
            domain="com.microsoft",
            **fields,
        )
        for number in range(copies)
    ]
    values = [
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        for name in ("x", *(node.output[0] for node in nodes))
    ]
    arrays = [
        onnx.numpy_helper.from_array(value.numpy(), name) for name, value in constants.items()
    ]
    operator_sets = [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid("com.microsoft", 1)]
    model = onnx.helper.make_model(
        onnx.helper.make_graph(nodes, "int4", values[:1], values[1:], arrays),
        opset_imports=operator_sets,
        ir_version=9,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return _each(functools.partial(session.run, None, {"x": x.numpy()}), copies)


def _pytorch(codes: Tensor, scales: Tensor, x: Tensor, copies: int) -> Runner:
    packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(codes.int(), 1)
    params = torch.stack([scales.T, torch.zeros_like(scales.T)], -1).bfloat16().contiguous()
    multiply = functools.partial(torch.ops.aten._weight_int4pack_mm_for_cpu, x.bfloat16())
    return _in_turn(
        [
            functools.partial(multiply, packed.clone(), codes.shape[1] // scales.shape[1], params)
            for _ in range(copies)
        ]
    )


def _int4(native: Native, shape: Shape, size: int, threads: int, rounds: int) -> Score:
    m, n, k = shape
    x, codes, scales = (
        torch.randn(m, k),
        torch.randint(16, (n, k), dtype=torch.uint8),
        torch.rand(n, k // size).half().float(),
    )
    copies = COLD_BYTES // (n * k // 2) + 1 if m == 1 else 1
    layers = [pestle.Linear.from_groups(codes, scales, group_size=size) for _ in range(copies)]
    weight = layers[0].dequantize()
    # The int8 probes on as many bytes, or on as many products.
    bound = Case("cpp", "", "int8", threads, m == 1, (m, n, layers[0].nbytes // n if m == 1 else k))
    with (
        ggml.product(weight, x.numpy(), copies, threads) as (call, y),
        native.entered(bound, ["traffic" if m == 1 else "arithmetic"]) as probe,
    ):
        assert np.linalg.norm(y - layers[0](x.numpy())) < 0.15 * np.linalg.norm(y)
        runners = {
            "Pestle": _in_turn([functools.partial(layer, x) for layer in layers]),
            "ONNX Runtime": _onnx_runtime(codes, scales, x, copies, threads),
            "ggml": _each(call, copies),
            "PyTorch": _pytorch(codes, scales, x, copies),
            "bound": next(iter(native.runners(probe).values())),
        }
        times = race(runners, rounds, threads)
    own, limit = times.pop("Pestle"), times.pop("bound")
    return Score(
        f"int4/{size}, {'M = 1' if m == 1 else 'M ≥ 16'}, {threads}",
        "x".join(map(str, shape)),
        own,
        times,
        limit,
    )


def _int7(native: Native, shape: Shape, threads: int, rounds: int) -> Score:
    m, n, k = shape
    layer, x = pestle.Linear(torch.randn(n, k), format="int7"), torch.randn(m, k)
    names = ["oneDNN matmul", "oneDNN convolution", "arithmetic"]
    with native.entered(Case("cpp", "", "static", threads, False, shape), names) as handles:
        times = race(
            {"Pestle": repeating(lambda: layer(x))} | native.runners(handles), rounds, threads
        )
    own, limit = times.pop("Pestle"), times.pop("arithmetic")
    return Score(
        f"int7, {threads}", "x".join(map(str, shape)), own, {"oneDNN": min(times.values())}, limit
    )


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--group-sizes", nargs="*", type=int, default=[128, 32])


def run(options: argparse.Namespace) -> tuple[str, str]:
    native, scores = Native(options.library), []
    for threads, shape in tqdm(list(itertools.product(options.threads, SHAPES))):
        torch.set_num_threads(threads)
        pestle.set_num_threads(threads)
        scores += [
            _int4(native, shape, size, threads, options.rounds) for size in options.group_sizes
        ]
        if shape[0] >= 128:
            scores.append(_int7(native, shape, threads, options.rounds))
    return reports(scores, "µs")
