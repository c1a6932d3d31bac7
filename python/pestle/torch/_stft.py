"""torch.stft and istft. They run fused unless they need gradients or an unusual option."""

import torch
from torch import Tensor, nn

from pestle import audio
from pestle.torch import fft


def _whole_window(window: Tensor | None, length: int | None, n_fft: int, like: Tensor) -> Tensor:
    length = n_fft if length is None else length
    if window is None:
        window = torch.ones(length, dtype=like.real.dtype, device=like.device)
    if window.shape != (length,) or not 0 < length <= n_fft:
        raise ValueError(
            f"window has shape {tuple(window.shape)} and win_length is {length}; "
            f"expected the same, from 1 to {n_fft}"
        )
    before = (n_fft - length) // 2
    return (
        window if length == n_fft else nn.functional.pad(window, (before, n_fft - length - before))
    )


def _can_fuse(x: Tensor, window: Tensor) -> bool:
    needs_gradient = torch.is_grad_enabled() and (x.requires_grad or window.requires_grad)
    return fft.is_native(x) and not needs_gradient and not window.is_complex()


def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Tensor:
    """As torch.stft. The result is complex unless `return_complex` is False."""
    window = _whole_window(window, win_length, n_fft, input)
    hop = n_fft // 4 if hop_length is None else hop_length
    if onesided is None:
        onesided = not (input.is_complex() or window.is_complex())
    paddings = {"reflect": "reflect", "constant": "zeros"}
    result: Tensor
    if onesided and _can_fuse(input, window) and (not center or pad_mode in paddings):
        padding = paddings[pad_mode] if center else None
        result = audio.stft(input, n_fft, hop, window, padding=padding, normalized=normalized)
    else:
        if center:
            rows = nn.functional.pad(input.reshape(-1, input.shape[-1]), [n_fft // 2] * 2, pad_mode)
            input = rows.reshape(*input.shape[:-1], rows.shape[-1])
        frames = input.unfold(-1, n_fft, hop) * window
        result = (fft.rfft if onesided else fft.fft)(
            frames, norm="ortho" if normalized else None
        ).mT
    return torch.view_as_real(result) if return_complex is False else result


def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """As torch.istft, but a sample that no window covers is zero, and not an error."""
    window = _whole_window(window, win_length, n_fft, input)
    hop = n_fft // 4 if hop_length is None else hop_length
    if onesided is None:
        onesided = input.shape[-2] != n_fft
    frequencies = n_fft // 2 + 1 if onesided else n_fft
    if not input.is_complex() or input.shape[-2] != frequencies or (onesided and return_complex):
        raise ValueError(
            f"input is {input.dtype} with {input.shape[-2]} frequencies; "
            f"expected {frequencies} complex ones, and both sides for a complex result"
        )
    if not return_complex and _can_fuse(input, window):
        half, padding = input[..., : n_fft // 2 + 1, :], "zeros" if center else None
        result: Tensor = audio.istft(
            half, n_fft, hop, window, padding=padding, normalized=normalized, length=length
        )
        return result

    frames = (fft.ifft if return_complex else fft.irfft)(
        input.mT, n_fft, norm="ortho" if normalized else None
    )
    count, margin = frames.shape[-2], n_fft // 2 * center
    covered = n_fft + hop * (count - 1)
    end = covered - margin if length is None else margin + length
    places = torch.arange(covered, device=input.device).unfold(0, n_fft, hop).flatten()

    def overlap(values: Tensor) -> Tensor:
        sums = values.new_zeros(*values.shape[:-2], max(covered, end))
        return sums.index_add(-1, places, values.flatten(-2))[..., margin:end]

    squares = window.abs().square()
    weights = overlap(squares.expand(count, n_fft))
    return overlap(frames * window.conj()) / weights.where(
        weights > 1e-11 * squares.max(), torch.inf
    )
