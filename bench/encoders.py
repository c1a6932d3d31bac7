"""Whole text encoders, against PyTorch's quantizers, ONNX Runtime and OpenVINO."""

import argparse
import copy
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import nncf
import onnx
import onnxruntime
import openvino
import torch
import transformers
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model
from torch import Tensor, nn
from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

import pestle.torch
from cases import Case
from native import Native
from pestle._timing import Runner, race, repeating
from report import table
from scores import Score, reports

MODELS = {
    "MiniLM": "sentence-transformers/all-MiniLM-L6-v2",
    "BERT": "google-bert/bert-base-uncased",
}
SENTENCES = (Path(__file__).parents[1] / "tests/data/sentences.txt").read_text("utf-8").splitlines()
_INPUTS = ["input_ids", "attention_mask", "token_type_ids"]

Batch = dict[str, Tensor]
Encoder = Callable[[Batch], Any]


def pytorch_models(model: nn.Module) -> dict[str, Any]:
    """Return the model as Pestle and as each PyTorch-based peer runs it."""
    with_torchao = copy.deepcopy(model)
    quantize_(with_torchao, Int8DynamicActivationInt8WeightConfig())
    return {
        "Pestle": pestle.torch.quantize(model),
        "float32": model,
        "quantize_dynamic": torch.ao.quantization.quantize_dynamic(model, {nn.Linear}),
        "torchao": with_torchao,
    }


def without_stragglers(calls: dict[str, Callable[[], object]]) -> dict[str, Runner]:
    """Leave out a peer that takes five times as long as float32, as torchao does without VNNI."""
    runners = {key: repeating(call) for key, call in calls.items()}
    seconds = {key: min(run(1), run(1)) for key, run in runners.items()}
    return {key: run for key, run in runners.items() if seconds[key] < 5 * seconds["float32"]}


def openvino_request(model: Any, threads: int) -> Any:
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,
    }
    return openvino.compile_model(model, "CPU", settings).create_infer_request()


class _Plain(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> Any:
        return self.model(**dict(zip(_INPUTS, inputs, strict=True)))[0]


def _export(name: str, batch: Batch, path: Path) -> Any:
    model = transformers.AutoModel.from_pretrained(name, attn_implementation="eager").eval()
    axes = {key: {0: "batch", 1: "length"} for key in _INPUTS}
    torch.onnx.export(
        _Plain(model).eval(),
        tuple(batch[key] for key in _INPUTS),
        path,
        input_names=_INPUTS,
        dynamic_axes=axes,
        dynamo=False,
    )
    return model.config


def _arrays(batch: Batch) -> dict[str, Any]:
    return {key: batch[key].numpy() for key in _INPUTS}


def _exported(
    name: str, calibration: list[Batch], folder: Path
) -> dict[str, Callable[[int], Encoder]]:
    """Return for each engine a function of the number of threads."""
    plain, fused, quantized = (folder / f"{stage}.onnx" for stage in ("plain", "fused", "int8"))
    config = _export(name, calibration[0], plain)
    optimized = optimize_model(str(plain), "bert", config.num_attention_heads, config.hidden_size)
    print(
        "ONNX Runtime fused",
        {key: count for key, count in optimized.get_fused_operator_statistics().items() if count},
    )
    optimized.save_model_to_file(str(fused))
    # Seven-bit weights keep its sums from saturating on CPUs without VNNI.
    quantize_dynamic(
        fused,
        quantized,
        per_channel=True,
        reduce_range=pestle.isa() in ("avx2", "avx512"),
        weight_type=QuantType.QInt8,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )
    static = nncf.quantize(
        openvino.convert_model(plain),
        nncf.Dataset(calibration, _arrays),
        model_type=nncf.ModelType.TRANSFORMER,
    )

    def on_onnx_runtime(threads: int) -> Encoder:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(quantized, options)
        return lambda batch: session.run(None, _arrays(batch))

    def on_openvino(threads: int) -> Encoder:
        request = openvino_request(static, threads)
        return lambda batch: request.infer(_arrays(batch), share_inputs=True)

    return {"ONNX Runtime": on_onnx_runtime, "OpenVINO": on_openvino}


def _embeddings(encoder: Encoder, batch: Batch) -> Tensor:
    return (torch.as_tensor(encoder(batch)[0]) * batch["attention_mask"][..., None]).sum(1)


def _bound(native: Native, config: Any, batch: Batch, threads: int, rounds: int) -> float:
    """Return the microseconds of the products alone, at the peak rates of int8 and float32."""
    lengths, width = batch["attention_mask"].sum(1), config.hidden_size
    products = {
        "int8": int(lengths.sum()) * width * (4 * width + 2 * config.intermediate_size),
        "float32": int(lengths.square().sum()) * 2 * width,
    }
    total = 0.0
    for kind, count in products.items():
        with native.entered(
            Case("cpp", "", kind, threads, False, (256, 256, 256)), ["arithmetic"]
        ) as probe:
            total += race(native.runners(probe), rounds, threads)["arithmetic"] * count / 256**3
    return total * int(config.num_hidden_layers)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))


@torch.no_grad()
def run(options: argparse.Namespace) -> tuple[str, str]:
    native, scores, accuracies = Native(options.library), [], []
    for short, name in ((short, MODELS[short]) for short in options.models):
        tokenize = functools.partial(
            transformers.AutoTokenizer.from_pretrained(name),
            return_tensors="pt",
            padding=True,
            truncation=True,
        )
        text = [" ".join(SENTENCES[first : first + 20]) for first in range(0, 160, 10)]
        batches = {
            "1x16": tokenize(text[:1], max_length=16),
            "1x128": tokenize(text[:1], max_length=128),
            "16x128": tokenize(text, max_length=128),
            "32 sentences": tokenize(SENTENCES[:32]),
        }
        model = transformers.AutoModel.from_pretrained(name).eval()
        encoders: dict[str, Encoder] = {
            key: functools.partial(lambda own, batch: own(**batch), own)
            for key, own in pytorch_models(model).items()
        }
        with tempfile.TemporaryDirectory() as folder:
            engines = _exported(
                name,
                [tokenize(SENTENCES[first : first + 4]) for first in range(100, 200, 4)],
                Path(folder),
            )
            names = [*encoders, *engines]
            for threads in options.threads:
                torch.set_num_threads(threads)
                encoders |= {key: make(threads) for key, make in engines.items()}
                for label, batch in batches.items():
                    runners = without_stragglers(
                        {key: functools.partial(encoders[key], batch) for key in names}
                    )
                    names = list(runners)
                    times = race(runners, options.rounds, threads)
                    scores.append(
                        Score(
                            f"{short}, {threads}",
                            label,
                            times.pop("Pestle"),
                            times,
                            _bound(native, model.config, batch, threads, options.rounds),
                        )
                    )
        sample = tokenize(SENTENCES[:24])
        vectors = {key: _embeddings(own, sample) for key, own in encoders.items()}
        accuracies += [
            [short, key, f"{torch.cosine_similarity(own, vectors['float32']).mean():.4f}"]
            for key, own in vectors.items()
            if key != "float32"
        ]
    summary, details = reports(scores, "µs")
    return (
        f"{summary}\n{table(['Model', 'Contestant', 'Mean cosine to float32'], accuracies)}",
        details,
    )
