"""Transforms and audio front ends against the CPU's."""

import pytest
import torch
from stand_in import NEEDS_DEVICE, expect_same

import pestle.torch
from pestle import audio

pytestmark = NEEDS_DEVICE


@pytest.mark.parametrize("name", ["fft", "ifft2", "rfft", "irfftn", "hfft2", "ihfftn"])
def test_transforms_have_gradients(name):
    def job(device):
        dtype = torch.float32 if name.startswith(("rfft", "ihfft")) else torch.complex64
        x = torch.randn(3, 4, 5, 6, dtype=dtype).to(device).requires_grad_()
        y = getattr(pestle.fft, name)(x.transpose(0, 2), norm="ortho")
        y.abs().square().mul(torch.rand(y.shape).to(device)).sum().backward()
        return y, x.grad

    expect_same(job, atol=1e-4, rtol=1e-4)


def test_audio_front_ends():
    def job(device):
        x = torch.randn(2, 900).to(device)
        spectra = audio.stft(x, 64)
        return (
            spectra,
            audio.istft(spectra, 64, length=900),
            audio.stft(x.double(), 30, 7, audio.hann_window(20), padding="zeros"),
            audio.whisper_features(x.half()),
            pestle.fft.convolve(x, x[:, :9]),
        )

    expect_same(job, atol=2e-4, rtol=2e-4)
