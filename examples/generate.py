"""Stream a reply from SmolLM2-135M-Instruct.

    pip install '.[torch]' transformers
    python examples/generate.py [PROMPT] [--precision w8]

The first run downloads the model (270 MB) from huggingface.co, exports it and compiles it.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from causal_lm import REPOSITORY, STATE, export_pretrained, greedy_tokens

import tilewright as tw

FOLDER = Path.home() / ".cache" / "tilewright-examples"


def open_model(precision: str | None) -> tw.Model:
    path = FOLDER / f"smollm2-{precision or 'f32'}.twm"
    if not path.exists():
        print(f"Compiling {REPOSITORY} into {path}", file=sys.stderr)
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            export_pretrained(source := Path(folder, "model.onnx"))
            tw.compile(source, precision=precision, state=STATE).save(path)
    return tw.load(path)


def main() -> None:
    parser = argparse.ArgumentParser(description="Stream a reply from SmolLM2-135M-Instruct.")
    parser.add_argument("prompt", nargs="?", default="What does a compiler do?")
    parser.add_argument("--precision", choices=["w8"])
    parser.add_argument("--tokens", type=int, default=200, help="the longest reply (default: 200)")
    arguments = parser.parse_args()
    try:
        from transformers import AutoTokenizer, TextStreamer
    except ImportError:
        sys.exit(f"This example needs more packages: {sys.executable} -m pip install '.[torch]' transformers")

    tokenizer, chat = AutoTokenizer.from_pretrained(REPOSITORY), open_model(arguments.precision).session()
    messages = [{"role": "user", "content": arguments.prompt}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    ids = np.array([tokenizer(prompt)["input_ids"]])
    printer, times = TextStreamer(tokenizer, skip_special_tokens=True), []
    for _, token in zip(range(arguments.tokens), greedy_tokens(chat, ids, np.ones_like(ids)), strict=False):
        times.append(time.perf_counter())
        printer.put(token)
        if token[0] == tokenizer.eos_token_id:
            break
    printer.end()
    if len(times) > 1:
        print(f"{(len(times) - 1) / (times[-1] - times[0]):.0f} tokens a second", file=sys.stderr)


if __name__ == "__main__":
    main()
