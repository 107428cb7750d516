"""Print what is said in a WAV file, with Whisper.

    pip install '.[text,torch]' transformers soundfile soxr
    python examples/transcribe.py speech.wav [--model openai/whisper-base]

The first run downloads the model (151 MB for whisper-tiny) from huggingface.co and compiles it. Later runs
need neither PyTorch nor transformers.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tilewright as tw

COMPILED = Path.home() / ".cache" / "tilewright-examples"
RATE = 16_000
WINDOW = 30 * RATE


def windows(audio: np.ndarray) -> Iterator[np.ndarray]:
    """Each ends in the quietest tenth of a second of its last five seconds, so as not to cut a word."""
    tenth = RATE // 10
    while audio.size:
        end = audio.size
        if end > WINDOW:
            loudness = audio[WINDOW - 50 * tenth : WINDOW].reshape(50, tenth).std(axis=1)
            end = WINDOW - (50 - loudness.argmin()) * tenth + tenth // 2
        yield np.pad(audio[:end], (0, WINDOW - end))
        audio = audio[end:]


def decode(session, heard, config: dict) -> list[int]:
    """The likeliest tokens, one by one. `heard` is the encoder's keys and values."""
    tokens = []

    def logits_after(token: int) -> np.ndarray:
        tokens.append(token)
        return session(np.array([token]), np.array([len(tokens) - 1]), *heard)["logits"].ravel()

    logits = logits_after(config["decoder_start_token_id"])
    if config.get("is_multilingual"):
        logits_after(max(config["lang_to_id"].values(), key=logits.item))
        logits_after(config["task_to_id"]["transcribe"])
    logits = logits_after(config["no_timestamps_token_id"])
    logits[config["begin_suppress_tokens"]] = -np.inf
    start = len(tokens)
    while len(tokens) < config["max_length"]:
        logits[config["suppress_tokens"]] = -np.inf
        if (token := int(logits.argmax())) == config["eos_token_id"]:
            break
        logits = logits_after(token)
    return tokens[start:]


def main() -> None:
    parser = argparse.ArgumentParser(description="Print what is said in a WAV file.")
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="openai/whisper-tiny", help="a Whisper model's name on the hub")
    arguments = parser.parse_args()

    import soundfile
    import soxr
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    with arguments.file.open("rb") as file:
        try:
            channels, rate = soundfile.read(file, dtype="float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise tw.Error(f"cannot read {arguments.file} as audio: {error.error_string}") from None
    audio = soxr.resample(channels.mean(axis=1), rate, RATE)

    config = json.loads(Path(hf_hub_download(arguments.model, "generation_config.json")).read_bytes())
    if "no_timestamps_token_id" not in config:
        raise tw.Error(f"{arguments.model} is not a Whisper model")
    tokenizer = Tokenizer.from_file(hf_hub_download(arguments.model, "tokenizer.json"))
    paths = [COMPILED / arguments.model / name for name in ("encoder.twm", "decoder.twm")]
    if not all(path.exists() for path in paths):
        from whisper_modules import compile_pretrained

        print(f"compiling {arguments.model}, once", file=sys.stderr)
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        for model, path in zip(compile_pretrained(arguments.model), paths, strict=True):
            model.save(path)
    encoder, decoder = map(tw.load, paths)
    for window in windows(audio):
        print(tokenizer.decode(decode(decoder.session(), encoder(window), config)).strip(), flush=True)


if __name__ == "__main__":
    try:
        main()
    except ModuleNotFoundError as error:
        sys.exit(f"This example needs one more package: {sys.executable} -m pip install {error.name}")
    except (tw.Error, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
