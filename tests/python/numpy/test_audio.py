import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pestle import audio

FRAMES = st.sampled_from([2, 7, 16, 262, 400, 1031])
PADDINGS = st.sampled_from(["reflect", "zeros", None])


def reference(x, n_fft, hop, padding):
    ends = [(0, 0), (n_fft // 2 * (padding is not None),) * 2]
    padded = np.pad(x.astype(float), ends, "reflect" if padding == "reflect" else "constant")
    frames = np.lib.stride_tricks.sliding_window_view(padded, n_fft, 1)[:, ::hop]
    return np.fft.rfft(frames * np.sin(np.pi * np.arange(n_fft) / n_fft) ** 2).swapaxes(1, 2)


@given(FRAMES, st.integers(1, 500), PADDINGS, st.integers(1031, 4000), st.sampled_from("fd"))
def test_spectra_and_features_match_numpy(n_fft, hop, padding, length, dtype):
    x = np.random.default_rng(0).standard_normal((length, 2)).astype(dtype).T
    expected = reference(x, n_fft, hop, padding)
    found = audio.stft(x, n_fft, hop, padding=padding)
    np.testing.assert_allclose(found, expected, atol=300 * np.finfo(dtype).eps)
    filters = audio.mel_filters(16000, n_fft, 9)
    levels = audio.Spectrogram(n_fft, hop, padding=padding, filters=filters, log="dB", floor=1e-3)(
        x
    )
    np.testing.assert_allclose(
        levels, 10 * np.log10((filters @ abs(expected) ** 2).clip(1e-3)), atol=1e-3
    )
    magnitudes = audio.Spectrogram(n_fft, hop, padding=padding, power=1, normalized=True)(x)
    np.testing.assert_allclose(magnitudes, abs(expected) / n_fft**0.5, atol=1e-5)


@given(FRAMES, st.integers(1, 500), PADDINGS, st.lists(st.integers(0, 1500), max_size=8))
def test_a_stream_equals_the_whole(n_fft, hop, padding, cuts):
    x = np.random.default_rng(0).standard_normal((2, 1500))
    spectrogram = audio.Spectrogram(n_fft, hop, padding=padding, power=1)
    stream = spectrogram.stream()
    for _ in range(2):
        parts = [*map(stream.push, np.split(x, sorted(cuts), 1)), stream.finish()]
        np.testing.assert_allclose(np.concatenate(parts, 2), spectrogram(x), atol=5e-5)


@pytest.mark.parametrize("window", [np.hanning, np.blackman, np.bartlett])
def test_the_inverse_gives_back_what_the_windows_cover(window):
    x, weights = np.sin(np.arange(96000) / 10 + 1), window(1025)[:-1]
    for padding in (None, "reflect"):
        found = audio.istft(
            audio.stft(x, 1024, 256, weights, padding=padding), 1024, 256, weights, padding=padding
        )
        np.testing.assert_allclose(found[2:], x[2:], atol=1e-9)
        assert found[0] == pytest.approx(x[0] if padding else 0)


def test_names_what_is_wrong():
    with pytest.raises(ValueError, match="there are 10 samples; expected at least 201"):
        audio.stft(np.ones(10), 400)
    with pytest.raises(ValueError, match="the window is 1 x 401"):
        audio.stft(np.ones(500), 400, window=np.ones(401))
