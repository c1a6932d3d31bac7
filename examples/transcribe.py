"""Draws the first 30 seconds of a WAV file, and transcribes them with a quantized Whisper.

    python examples/transcribe.py speech.wav

Needs `pip install '.[torch]' matplotlib scipy transformers`, and downloads the model on first use.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.io import wavfile
from transformers import AutoTokenizer, WhisperForConditionalGeneration

import pestle.torch
from pestle import audio, fft

MODEL = "openai/whisper-tiny"
RATE, SECONDS = 16000, 30


def read(path: Path) -> NDArray[np.float32]:
    """Return one channel at Whisper's rate, with a peak of 1."""
    rate, channels = wavfile.read(path)
    samples = channels[: SECONDS * rate].astype(np.float32).reshape(-1, channels[0].size).mean(1)
    resampled = fft.irfft(fft.rfft(samples - samples.mean()), len(samples) * RATE // rate)
    return np.asarray(resampled / max(abs(resampled).max(), 1e-9), np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wav", type=Path)
    samples = read(parser.parse_args().wav)
    features = audio.whisper_features(np.pad(samples, (0, SECONDS * RATE - len(samples))))

    figure = Figure((10, 3), layout="constrained")
    figure.add_subplot(xlabel="seconds", ylabel="mel band").imshow(
        features[:, : len(samples) // 160],
        aspect="auto",
        origin="lower",
        extent=(0, len(samples) / RATE, 0, len(features)),
    )
    figure.savefig("spectrogram.png")
    print("wrote spectrogram.png")

    model = pestle.torch.quantize(WhisperForConditionalGeneration.from_pretrained(MODEL))
    tokens = model.generate(torch.from_numpy(features)[None])
    print(AutoTokenizer.from_pretrained(MODEL).decode(tokens[0], skip_special_tokens=True).strip())


if __name__ == "__main__":
    main()
