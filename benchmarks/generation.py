"""SmolLM2-135M-Instruct beside ONNX Runtime and transformers.

pip install '.[benchmarks]'
python benchmarks/generation.py speed      # prefill and decoding, and the share of the memory's bandwidth
python benchmarks/generation.py tokens     # greedy tokens against transformers, also on cuda-sim
python benchmarks/generation.py w8         # what precision="w8" costs in accuracy
"""

import argparse
import math
import statistics
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
from bandwidth import read_bandwidth
from measure import PAUSE_SECONDS
from models import model_path
from peers import onnxruntime_runner

import tilewright as tw

from causal_lm import REPOSITORY, STATE, export_with_cache, greedy_tokens, step_inputs  # isort: skip

STEPS = 48
PROMPTS = ["Explain how a rainbow forms, in a few sentences.", "Count to twenty."]


class Passing:
    """A session for a runtime that takes and gives its cache."""

    def __init__(self, runner, model: tw.Model) -> None:
        self.runner = runner
        self.past = {
            info.name: np.zeros((1, info.shape[1], 0, info.shape[3]), info.dtype) for info in model.inputs[3:]
        }

    def __call__(self, **inputs):
        logits, *present = self.runner(inputs | self.past)
        self.past = dict(zip(self.past, present, strict=True))
        return {"logits": logits}


def time_tokens(session, context: int, steps: int) -> list[float]:
    """The prompt's seconds, then each token's."""
    ids = np.random.default_rng(0).integers(1000, 40000, (1, context))
    times = [time.perf_counter()]
    times += [time.perf_counter() for _ in islice(greedy_tokens(session, ids, np.ones_like(ids)), steps + 1)]
    return list(np.diff(times))


def speed(settings) -> bool:
    path, threads = model_path("smollm2"), settings.threads
    models = {
        name: tw.compile(path, state=STATE, threads=threads, precision=precision)
        for name, precision in [("tilewright", None), ("tilewright w8", "w8")]
    }
    runner, plain = onnxruntime_runner(path, threads), models["tilewright"]
    makers = {name: model.session for name, model in models.items()} | {
        "onnxruntime": lambda: Passing(runner, plain)
    }
    bandwidth = read_bandwidth(threads)
    print(f"Memory is read at {bandwidth / 1e9:.1f} GB/s on {threads} threads")
    print("context  runtime        prefill ms  tokens/s  against onnxruntime  share of bandwidth")
    token_bytes = sum(4 * info.shape[1] * info.shape[3] for info in plain.inputs[3:])
    for make in makers.values():
        time_tokens(make(), 8, 2)
    for context in settings.contexts:
        runs = {name: [] for name in makers}
        for number in range(settings.rounds):
            for name in np.roll(list(makers), number):
                time.sleep(PAUSE_SECONDS)
                runs[name].append(time_tokens(makers[name](), context, 24))
        prefill = {name: statistics.median(run[0] for run in runs[name]) for name in runs}
        token = {name: statistics.median(each for run in runs[name] for each in run[1:]) for name in runs}
        for name in runs:
            line = f"{context:7}  {name:13} {1e3 * prefill[name]:11.0f} {1 / token[name]:9.1f}"
            if name in models:
                ratios = ", ".join(f"{each['onnxruntime'] / each[name]:.2f}x" for each in (prefill, token))
                read = streamed_bytes(models[name], plain) + context * token_bytes
                line += f" {ratios:>20} {read / token[name] / bandwidth:19.0%}"
            print(line, flush=True)
    return True


def streamed_bytes(model: tw.Model, plain: tw.Model) -> int:
    """With w8, the embedding is a table of its own, of which a token reads one row."""
    return plain.program.weights.nbytes // (1 if model is plain else 2)


def same_tokens(reference, model: tw.Model, ids: np.ndarray, mask: np.ndarray, title: str) -> bool:
    import torch

    options = {"max_new_tokens": STEPS, "do_sample": False, "eos_token_id": None, "pad_token_id": 0}
    reference.generation_config.eos_token_id = None
    expected = reference.generate(torch.tensor(ids), attention_mask=torch.tensor(mask), **options)[:, -STEPS:]
    ours = np.stack(list(islice(greedy_tokens(model.session(), ids, mask), STEPS)), axis=1)
    equal = ours == expected.numpy()
    print(f"{title}: {equal.sum()} of {equal.size} tokens are equal", flush=True)
    return bool(equal.all())


def tokens(settings) -> bool:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM

    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY, padding_side="left")
    chats = [[{"role": "user", "content": prompt}] for prompt in PROMPTS]
    texts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
    batch = tokenizer(texts, padding=True, return_tensors="np")
    ids, mask = batch["input_ids"], batch["attention_mask"]
    reference = AutoModelForCausalLM.from_pretrained(REPOSITORY, dtype=torch.float32)
    model = tw.compile(model_path("smollm2"), state=STATE, threads=settings.threads)
    results = [
        same_tokens(reference, model, ids[:1], mask[:1], "SmolLM2, alone"),
        same_tokens(reference, model, ids, mask, "SmolLM2, in a left-padded batch"),
    ]
    torch.manual_seed(0)
    sizes = {"vocab_size": 200, "hidden_size": 96, "intermediate_size": 160, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 6, "num_key_value_heads": 2}
    small = LlamaForCausalLM(
        LlamaConfig(**sizes, **heads, tie_word_embeddings=True, initializer_range=0.3)
    ).eval()
    with tempfile.TemporaryDirectory() as folder:
        export_with_cache(small, path := Path(folder, "small.onnx"))
        model = tw.compile(path, "cuda:sm_80", state=STATE, device="cuda-sim")
    results.append(same_tokens(small, model, ids[:1] % 200, mask[:1], "A small model on cuda-sim, alone"))
    results.append(same_tokens(small, model, ids % 200, mask, "A small model on cuda-sim, in that batch"))
    return all(results)


def w8(settings) -> bool:
    """The text is this project's own manual."""
    from transformers import AutoTokenizer

    text = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text()
    ids = np.array([AutoTokenizer.from_pretrained(REPOSITORY)(text)["input_ids"][:1024]])
    logs = {}
    for precision in (None, "w8"):
        session = tw.compile(model_path("smollm2"), state=STATE, precision=precision).session()
        logits = session(**step_inputs(ids, np.ones_like(ids)))["logits"][0]
        logits -= logits.max(axis=1, keepdims=True)
        logs[precision] = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
        perplexity = math.exp(-logs[precision][np.arange(ids.size - 1), ids[0, 1:]].mean())
        print(f"precision={precision}: perplexity {perplexity:.2f} over {ids.size} tokens")
    divergence = (np.exp(logs[None]) * (logs[None] - logs["w8"])).sum(axis=1).mean()
    agreement = (logs[None].argmax(axis=1) == logs["w8"].argmax(axis=1)).mean()
    print(
        f"KL divergence {divergence:.4f} nats; the likeliest token is the same at {agreement:.1%} of places"
    )
    return True


if __name__ == "__main__":
    reports = {report.__name__: report for report in (speed, tokens, w8)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("report", choices=reports)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--contexts", type=int, nargs="+", default=[32, 512, 2048])
    arguments = parser.parse_args()
    sys.exit(not reports[arguments.report](arguments))
