import numpy as np
import pytest

from pestle import audio

transformers = pytest.importorskip("transformers")


@pytest.mark.parametrize("bands", [80, 128])
def test_matches_whispers_feature_extractor(bands, random):
    time = np.arange(480_000) / 16000
    x = 0.3 * np.sin(2 * np.pi * 120 * time**2) + 0.02 * random.standard_normal(len(time))
    x = (x * (np.sin(time) > -0.5)).astype(np.float32)
    expected = transformers.WhisperFeatureExtractor(bands)(x, sampling_rate=16000).input_features[0]
    print(f"largest difference {abs(audio.whisper_features(x, bands) - expected).max():.1e}")
    np.testing.assert_allclose(audio.whisper_features(x, bands), expected, rtol=0, atol=1e-4)


def test_htk_filters_match():
    expected = transformers.audio_utils.mel_filter_bank(257, 40, 20, 7000, 22050, None, "htk").T
    found = audio.mel_filters(22050, 512, 40, 20, 7000, htk=True, unit_area=False)
    np.testing.assert_allclose(found, expected, atol=1e-6)
