"""examples/transcribe.py decodes as transformers does, on a small random Whisper."""

from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def transcribe(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
    import transcribe

    return transcribe


def test_windows_end_in_a_pause_and_lose_nothing(transcribe):
    rate = transcribe.RATE
    audio = np.random.default_rng(0).uniform(1, 2, 70 * rate)
    audio[27 * rate : 27 * rate + rate // 10] = 1
    windows = list(transcribe.windows(audio))
    assert [window.size for window in windows] == [30 * rate] * 3
    assert np.count_nonzero(windows[0]) == 27 * rate + rate // 20
    np.testing.assert_array_equal(np.concatenate([window[window != 0] for window in windows]), audio)


@pytest.mark.one_in(3)
def test_tokens_equal_those_of_transformers(transcribe):
    torch = pytest.importorskip("torch", reason="needs the extra [torch]")
    transformers = pytest.importorskip("transformers", reason="needs the extra [benchmarks]")
    from whisper_modules import compile_whisper

    torch.manual_seed(0)
    special = {"eos_token_id": 40, "pad_token_id": 40, "bos_token_id": 40, "decoder_start_token_id": 41}
    sizes = {"vocab_size": 48, "d_model": 24, "encoder_layers": 1, "decoder_layers": 2, "init_std": 0.4}
    for part in ("encoder", "decoder"):
        sizes |= {f"{part}_attention_heads": 3, f"{part}_ffn_dim": 20}
    whisper = transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(**special, **sizes))
    config = special | {
        "is_multilingual": True,
        "lang_to_id": {"<|en|>": 42, "<|de|>": 43, "<|fr|>": 44},
        "task_to_id": {"transcribe": 45},
        "no_timestamps_token_id": 47,
        "begin_suppress_tokens": list(range(20, 41)),
        "suppress_tokens": [*range(10), *range(40, 48)],
        "max_length": 448,
    }
    whisper.eval().generation_config = transformers.GenerationConfig(**config)
    features = transformers.WhisperFeatureExtractor()
    audio = np.random.default_rng(0).uniform(-1, 1, 20 * transcribe.RATE).astype(np.float32)
    mel = features(audio, sampling_rate=transcribe.RATE, return_tensors="pt").input_features
    expected = whisper.generate(mel, task="transcribe")[0].tolist()

    encoder, decoder = compile_whisper(whisper, features)
    (window,) = transcribe.windows(audio)
    assert len(set(expected)) > 3
    assert transcribe.decode(decoder.session(), encoder(window), config) == expected
