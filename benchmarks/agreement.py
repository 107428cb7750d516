"""Compile real PyTorch modules, and compare their results with PyTorch's.

    pip install '.[benchmarks]'
    python benchmarks/agreement.py [NAME ...]

The exit status is 1 if an error, in relative norm, is above 1e-4.
"""

import argparse
import sys

import numpy as np
import torch
import transformers
from models import random_input, token_inputs

import tilewright as tw

TOLERANCE = 1e-4

CASES = {
    "vit": lambda: (
        transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224"),
        random_input("pixel_values", 1, 3, 224, 224),
    ),
    "whisper-encoder": lambda: (
        transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder,
        random_input("input_features", 1, 80, 3000),
    ),
    "distilgpt2": lambda: (
        transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False),
        {"input_ids": token_inputs(1, 128)["input_ids"]},
    ),
}


def agrees(name: str) -> bool:
    module, inputs = CASES[name]()
    model = tw.compile(module, example_inputs={key: np.zeros_like(value) for key, value in inputs.items()})
    with torch.no_grad():
        expected = (
            module(**{key: torch.from_numpy(value) for key, value in inputs.items()})[0].double().numpy()
        )
    difference = model.run(inputs)[0] - expected
    error = np.linalg.norm(difference) / np.linalg.norm(expected)
    print(
        f"{name}: relative error {error:.1e}; largest difference {np.abs(difference).max():.1e}, "
        f"in values of up to {np.abs(expected).max():.0f}"
    )
    return error <= TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(CASES), metavar="NAME", help=", ".join(CASES))
    names = parser.parse_args().names
    if unknown := [name for name in names if name not in CASES]:
        parser.error(f"there is no model {unknown[0]!r}")
    results = [agrees(name) for name in names]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
