"""Generating 32 tokens, against the peers that run inside PyTorch."""

import argparse
import functools
from typing import Any

import torch
import transformers
from torch import nn

from encoders import SENTENCES, pytorch_models, without_stragglers
from pestle._timing import race, repeating
from scores import Score, reports

MODELS = {
    "GPT-2": ("openai-community/gpt2", "AutoModelForCausalLM"),
    "T5": ("google-t5/t5-small", "AutoModelForSeq2SeqLM"),
    "Whisper": ("openai/whisper-tiny", "AutoModelForSpeechSeq2Seq"),
}


def _with_plain_layers(model: nn.Module) -> nn.Module:
    """Replace GPT-2's Conv1D layers, which the peers would leave in float."""
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, transformers.pytorch_utils.Conv1D):
                layer = nn.Linear(*child.weight.shape)
                layer.load_state_dict({"weight": child.weight.T, "bias": child.bias})
                setattr(parent, name, layer)
    return model.eval()


def _inputs(short: str, name: str) -> dict[str, Any]:
    if short == "Whisper":
        return {
            "input_features": torch.randn(1, 80, 3000) / 2,
            "language": "en",
            "task": "transcribe",
        }
    return dict(
        transformers.AutoTokenizer.from_pretrained(name)(
            f"translate English to German: {SENTENCES[0]}", return_tensors="pt"
        )
    )


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))


@torch.no_grad()
def run(options: argparse.Namespace) -> tuple[str, str]:
    transformers.logging.set_verbosity_error()
    scores = []
    for short in options.models:
        name, kind = MODELS[short]
        models = pytorch_models(
            _with_plain_layers(getattr(transformers, kind).from_pretrained(name))
        )
        settings = _inputs(short, name) | {
            "min_new_tokens": 32,
            "max_new_tokens": 32,
            "do_sample": False,
        }
        brief = settings | {"min_new_tokens": 2, "max_new_tokens": 2}
        names = without_stragglers(
            {key: functools.partial(model.generate, **brief) for key, model in models.items()}
        )
        runners = {
            key: repeating(functools.partial(models[key].generate, **settings)) for key in names
        }
        for threads in options.threads:
            torch.set_num_threads(threads)
            times = {
                key: time / 1000 for key, time in race(runners, options.rounds, threads).items()
            }
            scores.append(Score(f"{short}, {threads}", "32 tokens", times.pop("Pestle"), times))
    return reports(scores, "ms")
