"""A training step of TorchRec's DLRM, on Pestle and on fbgemm_gpu. Each rank has one thread."""

import argparse
import statistics

from tqdm import tqdm

import ranks
from scores import Score, reports


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(rounds=3)


def run(options: argparse.Namespace) -> tuple[str, str]:
    scores = []
    for count in options.threads:
        # One process cannot hold both, so processes take turns.
        turns = [
            [
                ranks.run("recommender.time_steps", name, count)[0]
                for name in ("Pestle", "fbgemm_gpu")
            ]
            for _ in tqdm(range(options.rounds))
        ]
        ours, theirs = map(statistics.median, zip(*turns, strict=True))
        scores.append(Score(f"DLRM, {count}", "512 samples a rank", ours, {"fbgemm_gpu": theirs}))
    return reports(scores, "ms")
