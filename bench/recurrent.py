"""LSTM and GRU inference over 100 frames, against PyTorch and ONNX Runtime."""

import argparse
import functools
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path

import onnx
import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic
from torch import Tensor, nn
from tqdm import tqdm

import pestle.torch
from cases import Case
from native import BOUNDS, Native
from pestle._timing import race, repeating
from scores import Score, reports

FRAMES = 100
_ONNX_GATES = {"LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2]}


def _onnx_runtime(
    module: nn.RNNBase, x: Tensor, is_int8: bool, threads: int
) -> Callable[[], object]:
    def reorder(*names: str) -> Tensor:
        order = _ONNX_GATES[module.mode]
        parts = (module.get_parameter(name).chunk(len(order)) for name in names)
        return torch.cat([gates[n] for gates in parts for n in order])[None]

    constants = {
        "W": reorder("weight_ih_l0"),
        "R": reorder("weight_hh_l0"),
        "B": reorder("bias_ih_l0", "bias_hh_l0"),
    }
    options = {"linear_before_reset": 1} if module.mode == "GRU" else {}
    declare = functools.partial(
        onnx.helper.make_tensor_value_info, elem_type=onnx.TensorProto.FLOAT
    )
    graph = onnx.helper.make_graph(
        [
            onnx.helper.make_node(
                module.mode, ["x", *constants], ["y"], hidden_size=module.hidden_size, **options
            )
        ],
        "recurrent",
        [declare("x", shape=x.shape)],
        [declare("y", shape=[len(x), 1, *x.shape[1:]])],
        [onnx.numpy_helper.from_array(value.numpy(), name) for name, value in constants.items()],
    )
    model = onnx.helper.make_model(
        graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=9
    )
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        if is_int8:
            quantize_dynamic(path, path, per_channel=True)
        session = onnxruntime.InferenceSession(path, settings)
    call = functools.partial(session.run, None, {"x": x.numpy()})
    torch.testing.assert_close(
        torch.from_numpy(call()[0])[:, 0], module(x)[0], rtol=0, atol=0.5 if is_int8 else 1e-4
    )
    return call


def bound(native: Native, kind: str, threads: int, shape: tuple[int, int, int]) -> dict[str, float]:
    """Return the microseconds of a product's arithmetic at the peak rate, and of its traffic."""
    with native.entered(Case("cpp", "", kind, threads, False, shape), BOUNDS) as handles:
        return race(native.runners(handles), 3, threads)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cells", nargs="+", choices=_ONNX_GATES, default=list(_ONNX_GATES))
    parser.add_argument(
        "--formats", nargs="+", choices=["float32", "int8"], default=["float32", "int8"]
    )
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 4, 64])
    parser.add_argument("--widths", nargs="+", type=int, default=[64, 128, 300, 1024])


@torch.no_grad()
def run(options: argparse.Namespace) -> tuple[str, str]:
    native, scores = Native(options.library), []
    cases = itertools.product(
        options.cells, options.formats, options.threads, options.widths, options.batches
    )
    for cell, format, threads, width, batch in tqdm(list(cases)):
        torch.set_num_threads(threads)
        module, x = getattr(nn, cell)(width, width).eval(), torch.randn(FRAMES, batch, width)
        ours, theirs = pestle.torch.quantize(module, format), module
        if format == "int8":
            theirs = torch.ao.quantization.quantize_dynamic(nn.Sequential(module), {type(module)})
        calls = {"Pestle": functools.partial(ours, x), "PyTorch": functools.partial(theirs, x)}
        runners = {name: repeating(call) for name, call in calls.items()}
        if format == "float32" or cell == "LSTM":  # It has no int8 GRU.
            runners["ONNX Runtime"] = repeating(_onnx_runtime(module, x, format == "int8", threads))
        times = race(runners, options.rounds, threads)
        step = bound(native, format, threads, (batch, len(module.weight_hh_l0), width))
        least = FRAMES * (step["arithmetic"] + max(step.values()))
        scores.append(
            Score(
                f"{cell} {format}, {threads}", f"{batch}x{width}", times.pop("Pestle"), times, least
            )
        )
    return reports(scores, "µs")
