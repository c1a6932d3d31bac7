"""Short-time Fourier transforms and spectrograms, for arrays or tensors of [..., samples]."""

import functools
import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pestle import _native
from pestle._arrays import Array, fetch, floats, is_tensor, plain, signal

__all__ = [
    "Spectrogram",
    "Stream",
    "hann_window",
    "istft",
    "mel_filters",
    "stft",
    "whisper_features",
]

_PADDINGS = ("reflect", "zeros", None)
_LOGS = {None: 0, "ln": 1, "log10": 1 / math.log(10), "dB": 10 / math.log(10)}


def hann_window(length: int) -> NDArray[np.float64]:
    """Return the periodic Hann window."""
    return np.hanning(length + 1)[:-1]


@functools.lru_cache(64)
def _hann_on_gpu(length: int, device: Any) -> Array:
    return sys.modules["torch"].from_numpy(hann_window(length)).to(device)


def _framing(
    n_fft: int,
    hop: int | None,
    window: Array,
    padding: str | None,
    normalized: bool,
    x: Array = None,
) -> tuple[Any, ...]:
    if padding not in _PADDINGS:
        raise ValueError(f"padding is {padding!r}; expected reflect, zeros or None")
    hop = max(n_fft // 4, 1) if hop is None else hop
    if window is not None:
        window = signal(window, False)
    else:
        window = _hann_on_gpu(n_fft, x.device) if _native.is_on_gpu(x) else hann_window(n_fft)
    return n_fft, hop, window, _PADDINGS.index(padding), bool(normalized)


def _refuse_gradients(*values: Array) -> None:
    if any(
        is_tensor(v) and v.requires_grad and sys.modules["torch"].is_grad_enabled() for v in values
    ):
        raise ValueError("a tensor needs a gradient; expected pestle.torch.stft or istft for that")


def stft(
    x: Array,
    n_fft: int,
    hop: int | None = None,
    window: Array = None,
    *,
    padding: str | None = "reflect",
    normalized: bool = False,
) -> Array:
    """Return [..., n_fft // 2 + 1, frames].

    `hop` defaults to a quarter of a frame, and `window` to Hann's. `padding` adds half a frame at
    each end, which centres the frames; it is "reflect", "zeros" or None.
    """
    _refuse_gradients(x, window)
    return _native.stft(x, _framing(n_fft, hop, window, padding, normalized, x)).swapaxes(-1, -2)


def istft(
    spectra: Array,
    n_fft: int,
    hop: int | None = None,
    window: Array = None,
    *,
    padding: str | None = "reflect",
    normalized: bool = False,
    length: int | None = None,
) -> Array:
    """Undo `stft`, for `length` samples. A sample that no window covers is zero."""
    _refuse_gradients(spectra, window)
    spectra = plain(spectra, "spectra")
    framing = _framing(n_fft, hop, window, padding, normalized, spectra)
    if spectra.ndim < 2:
        raise ValueError(f"spectra has shape {spectra.shape}; expected [..., frequencies, frames]")
    *batch, frequencies, frames = spectra.shape
    if length is None:
        length = max((frames - 1) * framing[1] + (n_fft if padding is None else n_fft % 2), 0)
    flat = spectra.reshape(math.prod(batch), frequencies, frames)
    return _native.istft(flat, framing, length).reshape(*batch, length)


def mel_filters(
    sample_rate: float,
    n_fft: int,
    bands: int,
    low: float = 0,
    high: float | None = None,
    *,
    htk: bool = False,
    unit_area: bool = True,
) -> NDArray[np.float32]:
    """Return [bands, n_fft // 2 + 1] triangles, on Slaney's scale unless `htk` is set."""
    filters = np.empty((bands, n_fft // 2 + 1), np.float32)
    _native.mel_filters(filters, sample_rate, n_fft, low, high or 0, htk, unit_area)
    return filters


class Spectrogram:
    """From samples to float32 [..., bands, frames], in one pass.

    The first arguments are `stft`'s. Spectra are raised to `power`, 1 or 2, and weighed by
    `filters`. `log` is None, "ln", "log10" or "dB", and is taken of at least `floor`.
    """

    def __init__(
        self,
        n_fft: int,
        hop: int | None = None,
        window: Array = None,
        *,
        padding: str | None = "reflect",
        normalized: bool = False,
        power: int = 2,
        filters: Array = None,
        log: str | None = None,
        floor: float = 1e-10,
    ) -> None:
        if power not in (1, 2) or log not in _LOGS:
            raise ValueError(
                f"power is {power} and log is {log!r}; expected 1 or 2, and one of {[*_LOGS]}"
            )
        window = floats(hann_window(n_fft) if window is None else window, "window")
        self._framing = _framing(n_fft, hop, window, padding, normalized)
        weights = None if filters is None else floats(filters, "filters")
        self._features = (
            power == 2,
            weights,
            _LOGS[log] * (2 / power if log == "dB" else 1),
            floor,
        )
        self._on_gpus: dict[Any, tuple[Any, ...]] = {}

    def __call__(self, x: Array) -> Array:
        if not _native.is_on_gpu(x):
            return _native.spectrogram(x, self._framing, *self._features)
        if x.device not in self._on_gpus:
            framing, features = (
                tuple(fetch(v, x, False) if isinstance(v, np.ndarray) else v for v in values)
                for values in (self._framing, self._features)
            )
            self._on_gpus[x.device] = (framing, *features)
        return _native.spectrogram(x, *self._on_gpus[x.device])

    def stream(self) -> "Stream":
        return Stream(self)


class Stream:
    """A spectrogram of samples that come in pieces. Its results, joined, are those of the whole."""

    def __init__(self, spectrogram: Spectrogram) -> None:
        self._length, self._hop, window, padding, normalized = spectrogram._framing
        self._framing = (self._length, self._hop, window, _PADDINGS.index(None), normalized)
        self._features = spectrogram._features
        self._margin = 0 if _PADDINGS[padding] is None else self._length // 2
        self._mode: Any = "reflect" if _PADDINGS[padding] == "reflect" else "constant"
        self._kept: NDArray[np.float32] | None = None
        self._has_started = self._gives_tensors = False
        self._next = 0
        """Where the next frame starts among the kept samples."""

    def push(self, samples: Array) -> Array:
        """Return the frames that these samples complete."""
        self._gives_tensors = is_tensor(samples)
        if str(getattr(samples, "dtype", "")).removeprefix("torch.").startswith(("int", "uint")):
            raise TypeError(f"the samples have type {samples.dtype}; expected a float type")
        new = floats(samples, "samples")
        kept = new if self._kept is None else np.concatenate([self._kept, new], -1)
        return self._advance(kept, is_last=False)

    def finish(self) -> Array:
        """Return the frames that reach past the last sample, and start over."""
        if self._kept is None:
            raise ValueError("there are no samples; expected a push first")
        result = self._advance(self._kept, is_last=True)
        self._kept, self._has_started, self._next = None, False, 0
        return result

    def _advance(self, kept: NDArray[np.float32], is_last: bool) -> Array:
        starts = not self._has_started and (is_last or kept.shape[-1] > self._margin)
        if starts or is_last:
            ends = (self._margin * starts, self._margin * is_last)
            kept = np.pad(kept, [*[(0, 0)] * (kept.ndim - 1), ends], self._mode)
        self._has_started |= starts
        result = _native.spectrogram(kept[..., self._next :], self._framing, *self._features)
        self._next += result.shape[-1] * self._hop
        # The padding at the end may need samples that no frame does.
        dropped = max(min(self._next, kept.shape[-1] - self._margin - 1), 0)
        self._kept, self._next = kept[..., dropped:], self._next - dropped
        return sys.modules["torch"].from_numpy(result) if self._gives_tensors else result


@functools.cache
def _whisper_spectrogram(bands: int) -> Spectrogram:
    return Spectrogram(400, 160, filters=mel_filters(16000, 400, bands), log="log10")


def whisper_features(x: Array, bands: int = 80) -> Array:
    """Return Whisper's input for samples at 16 kHz. Its models expect 480,000 of them."""
    levels = _whisper_spectrogram(bands)(x)[..., :-1]
    if _native.is_on_gpu(levels):
        return (levels.maximum(levels.amax((-2, -1), keepdim=True) - 8) + 4) * 0.25
    values = np.asarray(levels)
    np.maximum(values, values.max((-2, -1), keepdims=True, initial=-np.inf) - 8, out=values)
    values += 4
    values *= 0.25
    return levels
