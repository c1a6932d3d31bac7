import itertools

import pytest
import torch

import pestle.torch
from pestle.torch import fft


@pytest.mark.parametrize("kind", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
@pytest.mark.parametrize(
    ("end", "options"),
    [
        ("", {}),
        ("", {"n": 7, "dim": 0, "norm": "ortho"}),
        ("2", {"s": (3, 8), "norm": "forward"}),
        ("n", {"dim": (2, 0)}),
    ],
)
def test_values_and_two_derivatives(kind, end, options):
    for dtype in [torch.float64] + [torch.complex128] * (kind not in ("rfft", "ihfft")):
        x = torch.randn(4, 2, 5, dtype=dtype, requires_grad=True)

        def ours(x):
            return getattr(fft, kind + end)(x.conj(), **options)

        torch.testing.assert_close(ours(x), getattr(torch.fft, kind + end)(x.conj(), **options))
        assert torch.autograd.gradcheck(ours, x, fast_mode=True)
        assert torch.autograd.gradgradcheck(ours, x, fast_mode=True)


def test_takes_a_broadcast_gradient():
    x = torch.randn(6, 7, requires_grad=True)
    fft.ifft2(x).sum().abs().backward()
    expected = torch.zeros(6, 7)
    expected[0, 0] = x[0, 0].detach().sign()
    torch.testing.assert_close(x.grad, expected)


def test_widens_half_types_and_compiles():
    x = torch.arange(12)
    for dtype in (torch.int16, torch.bfloat16, torch.float16):
        torch.testing.assert_close(fft.rfft(x.to(dtype)), torch.fft.rfft(x))
    torch.testing.assert_close(torch.compile(fft.fft, backend="eager")(x), torch.fft.fft(x))
    torch.testing.assert_close(torch.vmap(fft.fft)(x.view(3, 4)), torch.fft.fft(x.view(3, 4)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"center": False, "win_length": 32},
        {"normalized": True, "onesided": False},
        {"pad_mode": "constant"},
        {"pad_mode": "replicate"},
    ],
)
def test_stft_and_its_inverse_match_pytorchs(options):
    options = {"n_fft": 32, "hop_length": 6, "win_length": 21} | options
    inverse = {name: value for name, value in options.items() if name != "pad_mode"}
    for needs_gradient, length in itertools.product([False, True], [None, 150]):
        x = torch.randn(3, 200, dtype=torch.float64, requires_grad=needs_gradient)
        window = (torch.rand(options["win_length"]).double() + 0.5).requires_grad_(needs_gradient)
        results = []
        for package in (pestle.torch, torch):
            spectra = package.stft(x, window=window, return_complex=True, **options)
            y = package.istft(spectra.square(), window=window, length=length, **inverse)
            results.append(
                [
                    spectra,
                    y,
                    *(torch.autograd.grad(y.sin().sum(), [x, window]) if needs_gradient else []),
                ]
            )
        torch.testing.assert_close(*results)
