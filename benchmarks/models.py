"""Fetch or export the benchmark models, and make inputs for them.

    python benchmarks/models.py [NAME ...]

Files go to $TILEWRIGHT_MODELS, or ~/.cache/tilewright-models, and are made once.
"""

import os
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

FOLDER = Path(os.environ.get("TILEWRIGHT_MODELS", Path.home() / ".cache" / "tilewright-models"))


def token_inputs(batch: int, length: int) -> dict[str, np.ndarray]:
    """Random token ids. Every row after the first ends in padding."""
    random = np.random.default_rng(0)
    mask = np.ones((batch, length), np.int64)
    for row in range(1, batch):
        mask[row, random.integers(1, length + 1) :] = 0
    return {
        "input_ids": random.integers(1000, 30000, (batch, length)),
        "attention_mask": mask,
        "token_type_ids": np.zeros((batch, length), np.int64),
    }


def random_input(name: str, *shape: int) -> dict[str, np.ndarray]:
    return {name: np.random.default_rng(0).standard_normal(shape, np.float32)}


def export(module, inputs: dict[str, np.ndarray], path: Path, **options) -> None:
    import torch

    class FirstOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.module = module

        def forward(self, *values):
            return self.module(**dict(zip(inputs, values, strict=True)))[0]

    example = tuple(torch.from_numpy(value) for value in inputs.values())
    torch.onnx.export(
        FirstOutput().eval(), example, path, input_names=list(inputs), dynamo=True, verbose=False, **options
    )


def export_text_encoder(repository: str, path: Path) -> None:
    from transformers import AutoModel

    export(AutoModel.from_pretrained(repository), token_inputs(1, 128), path)


def export_classifier(repository: str, batch: int, path: Path) -> None:
    from transformers import AutoModelForImageClassification

    module = AutoModelForImageClassification.from_pretrained(repository)
    export(module, random_input("pixel_values", batch, 3, 224, 224), path)


def export_dynamic_classifier(repository: str, path: Path) -> None:
    from transformers import AutoModelForImageClassification

    module = AutoModelForImageClassification.from_pretrained(repository)
    axes = {0: "batch", 2: "height", 3: "width"}
    export(module, random_input("pixel_values", 2, 3, 224, 256), path, dynamic_shapes=((axes,),))


def export_whisper_encoder(path: Path) -> None:
    from transformers import WhisperModel

    encoder = WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    export(encoder, random_input("input_features", 1, 80, 3000), path)


def export_gpt2(path: Path) -> None:
    from transformers import AutoModelForCausalLM

    module = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False)
    export(module, {"input_ids": token_inputs(1, 128)["input_ids"]}, path)


def export_with_cache(model, path: Path) -> None:
    """The graph takes `past.N.key` and `past.N.value` for each layer, and gives them back longer."""
    import torch
    from transformers import DynamicCache

    class Flat(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, input_ids, attention_mask, position_ids, past):
            cache = DynamicCache(config=model.config)
            for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
                layer.lazy_initialization(keys, values)
                layer.keys, layer.values = keys, values
            result = self.model(
                input_ids, attention_mask, position_ids, past_key_values=cache, use_cache=True
            )
            return result.logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    config = model.config
    names = [f"{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")]
    past = [torch.zeros(2, config.num_key_value_heads, 5, config.head_dim) for _ in names]
    ids, mask, positions = (torch.ones(2, length, dtype=torch.int64) for length in (3, 8, 3))
    new = {0: "batch", 1: "seq"}
    torch.onnx.export(
        Flat().eval(),
        (ids, mask, positions, past),
        path,
        input_names=["input_ids", "attention_mask", "position_ids", *(f"past.{name}" for name in names)],
        output_names=["logits", *(f"present.{name}" for name in names)],
        dynamic_shapes=(new, {0: "batch", 1: "total"}, new, [{0: "batch", 2: "past"}] * len(names)),
        dynamo=True,
        verbose=False,
    )


def export_smollm2(path: Path) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    module = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32)
    export_with_cache(module, path)


def export_mobilenet(path: Path) -> None:
    from mobilenet import seeded_mobilenet_v3_large

    export(seeded_mobilenet_v3_large(), random_input("pixel_values", 1, 3, 224, 224), path)


def download(repository: str, name: str, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, name), path)


RECIPES: dict[str, Callable[[Path], None]] = {
    "minilm": partial(export_text_encoder, "sentence-transformers/all-MiniLM-L6-v2"),
    "bert": partial(export_text_encoder, "google-bert/bert-base-uncased"),
    "resnet50": partial(export_classifier, "microsoft/resnet-50", 1),
    "mobilenetv3": export_mobilenet,
    "xenova-minilm": partial(download, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "xenova-minilm-int8": partial(download, "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "resnet50-batch8": partial(export_classifier, "microsoft/resnet-50", 8),
    "resnet50-dynamic": partial(export_dynamic_classifier, "microsoft/resnet-50"),
    "whisper-encoder": export_whisper_encoder,
    "vit": partial(export_classifier, "google/vit-base-patch16-224", 1),
    "distilgpt2": export_gpt2,
    "smollm2": export_smollm2,
    "piper": partial(download, "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}


def model_path(name: str, recipe: Callable[[Path], None] | None = None) -> Path:
    """The model's ONNX file. It is built in a scratch folder, so an interrupted export is not reused."""
    folder = FOLDER / name
    if not folder.exists():
        unfinished = FOLDER / f"{name}.unfinished"
        unfinished.mkdir(parents=True, exist_ok=True)
        (recipe or RECIPES[name])(unfinished / "model.onnx")
        unfinished.rename(folder)
    return folder / "model.onnx"


if __name__ == "__main__":
    for name in sys.argv[1:] or RECIPES:
        print(model_path(name))
