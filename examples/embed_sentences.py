"""Rank sentences by how close they are in meaning to a query, with all-MiniLM-L6-v2.

    pip install . huggingface_hub tokenizers
    python examples/embed_sentences.py [QUERY [SENTENCE ...]]

The first run downloads the model (90 MB) from huggingface.co.
"""

import argparse
import sys

import numpy as np

import tilewright as tw

try:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer
except ImportError:
    sys.exit(
        f"This example needs two more packages: {sys.executable} -m pip install huggingface_hub tokenizers"
    )

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256
QUERY = "How can I make my neural network run faster?"
SENTENCES = [
    "The bread needs another ten minutes in the oven.",
    "Fusing kernels cuts the inference time of deep learning models.",
    "She ran faster than anyone else in the race.",
    "Our office network was down all morning.",
    "A cat is asleep on the windowsill.",
]


def embed(model: tw.Model, tokenizer: Tokenizer, texts: list[str]) -> np.ndarray:
    """A unit vector for each text: the mean of its tokens' states."""
    encodings = tokenizer.encode_batch(texts)
    mask = np.array([encoding.attention_mask for encoding in encodings])
    states = model(
        input_ids=np.array([encoding.ids for encoding in encodings]),
        attention_mask=mask,
        token_type_ids=np.array([encoding.type_ids for encoding in encodings]),
    )["last_hidden_state"]
    sums = (states * mask[..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    # Batch and length stay dynamic, so one compiled model serves both calls.
    model = tw.compile(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    (query,) = embed(model, tokenizer, [arguments.query])
    scores = embed(model, tokenizer, arguments.sentences) @ query

    print(arguments.query)
    for score, sentence in sorted(zip(scores, arguments.sentences, strict=True), reverse=True):
        print(f"{score:7.3f}  {sentence}")


if __name__ == "__main__":
    main()
