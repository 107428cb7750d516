"""The zoo's models. Nothing here imports PyTorch until a file must be exported."""

from functools import partial
from pathlib import Path

import numpy as np
import speech
from models import download, model_path

from zoo.entry import Arrays, Entry, Input, integers, normal, padding_mask, samples

ZOO: dict[str, Entry] = {}


def exported(
    name: str,
    task: str,
    inputs: dict[str, Input],
    *,
    trained: bool = False,
    dynamo: bool = False,
    **sizes: tuple[int, int],
) -> None:
    """The module is traced at the second size. One that is not `trained` gets seeded weights."""
    sample = samples(inputs, **sizes)

    def recipe(path: Path) -> None:
        from zoo import exporting, modules

        build = getattr(modules, name.replace("-", "_"))
        exporting.export(build, inputs, sample(1), path, dynamo=dynamo, seeded=not trained)

    ZOO[name] = Entry(task, partial(model_path, f"zoo/{name}", recipe), sample)


def tokens(length: str) -> Input:
    return integers(1000, 30000, "batch", length)


def decoding_step(which: int) -> Arrays:
    """One token after 128, or two rows of five after nine."""
    random, (batch, new, past) = np.random.default_rng(which), [(1, 1, 128), (2, 5, 9)][which]
    names = [f"past.{layer}.{part}" for layer in range(30) for part in ("key", "value")]
    return {
        "input_ids": random.integers(1000, 30000, (batch, new)),
        "attention_mask": np.ones((batch, past + new), np.int64),
        "position_ids": np.tile(np.arange(past, past + new), (batch, 1)),
    } | {name: random.standard_normal((batch, 3, past, 64), np.float32) for name in names}


def kokoro_phonemes(which: int) -> Arrays:
    """The phonemes of "oh", or of "hello world", in a random voice."""
    phonemes = [[57, 135], [50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4]][which]
    return {
        "input_ids": np.array([[0, *phonemes, 0]]),
        "style": 0.15 * np.random.default_rng(0).standard_normal((1, 256), np.float32),
        "speed": np.ones(1, np.float32),
    }


def loudness_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The mean difference in decibels over frames of 50 ms, as a share of the 60 dB that count.

    Kokoro takes the phase of rounding noise, so its samples cannot be compared.
    """
    ours, theirs = (
        np.sqrt(np.mean(wave.ravel()[: wave.size // 1200 * 1200].reshape(-1, 1200) ** 2, axis=1))
        for wave in (actual, expected)
    )
    floor = theirs.max() / 1000
    return float(np.abs(20 * np.log10(np.maximum(ours, floor) / np.maximum(theirs, floor))).mean() / 60)


TEXT = {"input_ids": tokens("length"), "attention_mask": padding_mask("batch", "length")}
TEXT_SIZES = {"batch": (1, 2), "length": (128, 37)}
TWO_TEXTS = TEXT | {"decoder_input_ids": tokens("written")}
IMAGE = {"pixel_values": normal("batch", 3, "height", "width")}


def image_sizes(timed: int, height: int, width: int) -> dict[str, tuple[int, int]]:
    return {"batch": (1, 2), "height": (timed, height), "width": (timed, width)}


def square(side: int) -> dict[str, Input]:
    return {"pixel_values": normal("batch", 3, side, side)}


exported("distilbert", "text classifier", TEXT, trained=True, dynamo=True, **TEXT_SIZES)
exported("mpnet", "text encoder", TEXT, trained=True, **TEXT_SIZES)
exported("deberta-v3-xsmall", "text encoder", TEXT, **TEXT_SIZES)
exported("modernbert", "text encoder", TEXT, **TEXT_SIZES)
exported("distilgpt2", "text decoder", TEXT, trained=True, dynamo=True, **TEXT_SIZES)
ZOO["smollm2"] = Entry("text decoder, one step", partial(model_path, "smollm2"), decoding_step)
exported("t5-small", "translation", TWO_TEXTS, trained=True, dynamo=True, written=(32, 11), **TEXT_SIZES)
exported("marian", "translation", TWO_TEXTS, written=(32, 11), **TEXT_SIZES)

exported("resnet50", "image classifier", IMAGE, trained=True, **image_sizes(224, 131, 160))
exported("efficientnet-b0", "image classifier", square(224), batch=(1, 2))
exported("convnext-tiny", "image classifier", IMAGE, dynamo=True, **image_sizes(224, 128, 160))
exported("swin-tiny", "image classifier", square(224), batch=(1, 2))
exported("mobilevit-small", "image classifier", square(256), batch=(1, 2))
exported("dinov2-small", "image encoder", IMAGE, trained=True, **image_sizes(224, 126, 154))
exported("detr", "detection", IMAGE, trained=True, **image_sizes(416, 227, 301))
exported("yolov8n", "detection, with NMS", IMAGE, **image_sizes(640, 256, 320))
exported("segformer-b0", "segmentation", IMAGE, dynamo=True, **image_sizes(512, 128, 160))
exported("deeplabv3", "segmentation", IMAGE, **image_sizes(385, 129, 161))
exported("depth-anything", "depth", IMAGE, **image_sizes(252, 126, 154))
exported("real-esrgan", "super-resolution", IMAGE, dynamo=True, **image_sizes(96, 37, 50))

LATENTS = {"sample": normal("batch", 4, "height", "width")}
PROMPT = {"timestep": integers(1, 1000, "batch"), "encoder_hidden_states": normal("batch", "length", 768)}
exported("diffusion-unet", "diffusion", LATENTS | PROMPT, length=(77, 20), **image_sizes(32, 12, 16))
exported("vae-decoder", "diffusion", LATENTS, trained=True, **image_sizes(8, 5, 6))

WAVE = {"input_values": normal("batch", "samples")}
MELS = {"input_features": normal("batch", 80, 3000), "decoder_input_ids": tokens("written")}
exported("wav2vec2", "speech recognition", WAVE, trained=True, batch=(1, 2), samples=(32000, 9001))
exported("whisper-tiny", "speech recognition", MELS, trained=True, dynamo=True, batch=(1, 2), written=(16, 5))
ZOO["piper"] = Entry(
    "speech synthesis",
    partial(model_path, "piper"),
    lambda which: speech.inputs([101, 31][which], speech.NO_NOISE),
)
ZOO["kokoro"] = Entry(
    "speech synthesis",
    partial(
        model_path, "zoo/kokoro", partial(download, "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    ),
    kokoro_phonemes,
    loudness_error,
    tolerance=0.05,
)

LINE = {"pixel_values": normal("batch", 1, 32, "width")}
exported("crnn", "OCR", LINE, batch=(1, 2), width=(320, 100))
exported(
    "trocr-small",
    "OCR",
    square(384) | {"decoder_input_ids": tokens("written")},
    batch=(1, 2),
    written=(16, 5),
)
CLIPS = {"clips": normal("batch", 3, "frames", "height", "width")}
exported("r3d-18", "video", CLIPS, dynamo=True, frames=(8, 12), **image_sizes(80, 48, 64))
exported("patchtst", "time series", {"past_values": normal("batch", 512, 7)}, dynamo=True, batch=(16, 3))
CLICKS = {"numbers": normal("batch", 13), "categories": integers(0, 100_000, "batch", 26)}
exported("dlrm", "recommender", CLICKS, dynamo=True, batch=(2048, 7))
