"""The 1-2-AX task: spot X after A if the last digit was 1, and Y after B if it was 2."""

import random

import torch
from torch import Tensor, nn

SYMBOLS = "123ABCXYZ"


def draw_12ax(frames: int, sequences: int, seed: int) -> tuple[Tensor, Tensor]:
    """Return one-hot symbols as [frames, sequences, 9], and the answers."""
    source = random.Random(seed)
    symbols, answers = [], []
    for _ in range(sequences):
        text, digit = "", ""
        while len(text) < frames:
            pairs = ["AX", "BY", source.choice("ABC") + source.choice("XYZ")]
            text += source.choice("12") + "".join(
                source.choices(pairs, [1, 1, 2], k=source.randint(1, 4))
            )
        for position, symbol in enumerate(text[:frames]):
            digit = symbol if symbol in "12" else digit
            symbols.append(SYMBOLS.index(symbol))
            answers.append(int(digit + text[position - 1] + symbol in ("1AX", "2BY")))
    codes, targets = (torch.tensor(all).view(sequences, frames).T for all in (symbols, answers))
    return nn.functional.one_hot(codes, len(SYMBOLS)).float(), targets


def train_on_12ax(kind: type[nn.LSTM], steps: int, cells: int = 32, layers: int = 2) -> list[float]:
    """Return the loss at each step."""
    torch.manual_seed(0)
    lstm, head = kind(len(SYMBOLS), cells, layers, bidirectional=True), nn.Linear(2 * cells, 2)
    optimizer = torch.optim.Adam([*lstm.parameters(), *head.parameters()], 0.01, fused=True)
    losses = []
    for step in range(steps):
        x, answers = draw_12ax(50, 40, step)
        loss = nn.functional.cross_entropy(head(lstm(x)[0]).flatten(0, 1), answers.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses
