"""Write a WAV file from phoneme ids, with Piper's voice en_US-ljspeech-medium.

    pip install . huggingface_hub
    python examples/speak.py [-o speech.wav] [--ipa PHONEMES | ID ...]

The first run downloads the voice (63 MB) from huggingface.co and compiles it. `espeak-ng -q --ipa TEXT` turns
text into phonemes.
"""

import argparse
import json
import sys
import wave
from pathlib import Path

import numpy as np

import tilewright as tw

REPOSITORY, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
COMPILED = Path.home() / ".cache" / "tilewright-examples" / "piper-ljspeech.twm"
GREETING = "həlˈoʊ! ðɪs vˈɔɪs wʌz kəmpˈaɪld."  # noqa: RUF001


def ids_of(phonemes: str, table: dict[str, list[int]]) -> list[int]:
    """The voice expects a mark at each end, and a blank between any two symbols."""
    if unknown := set(phonemes) - set(table):
        raise tw.Error(f"the voice has no phoneme {min(unknown)!r}")
    return [number for symbol in "_".join(f"^{phonemes}$") for number in table[symbol]]


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a WAV file from phoneme ids.")
    parser.add_argument("ids", nargs="*", type=int, metavar="ID")
    parser.add_argument("--ipa", default=GREETING, help="phonemes to look up, if no ids are given")
    parser.add_argument("-o", "--output", default="speech.wav")
    parser.add_argument("--seed", type=int, help="for the same speech each time")
    arguments = parser.parse_args()
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        sys.exit(f"This example needs one more package: {sys.executable} -m pip install huggingface_hub")

    config = json.loads(Path(hf_hub_download(REPOSITORY, f"{VOICE}.json")).read_bytes())
    ids = arguments.ids or ids_of(" ".join(arguments.ipa.split()), config["phoneme_id_map"])
    if not COMPILED.exists():
        COMPILED.parent.mkdir(parents=True, exist_ok=True)
        tw.compile(hf_hub_download(REPOSITORY, VOICE)).save(COMPILED)
    scales = [config["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    voice = tw.load(COMPILED, seed=arguments.seed)
    (audio,) = voice(np.array([ids]), np.array([len(ids)]), np.array(scales, np.float32))

    rate = config["audio"]["sample_rate"]
    with wave.open(arguments.output, "wb") as file:
        file.setparams((1, 2, rate, audio.size, "NONE", ""))
        file.writeframes((audio.ravel().clip(-1, 1) * 32767).astype(np.int16).tobytes())
    print(f"wrote {arguments.output}: {audio.size / rate:.1f} seconds")


if __name__ == "__main__":
    try:
        main()
    except (tw.Error, OSError) as error:
        sys.exit(f"error: {error}")
