"""Language models beside llama.cpp and transformers.

pip install '.[benchmarks,text]' llama-cpp-python      # built from source, for this processor
python benchmarks/generation.py speed [--model billion]  # prefill and decoding, from the same GGUF file
python benchmarks/generation.py memory --model billion   # the peak of a process that fills a context
python benchmarks/generation.py batch                    # eight sequences against one
python benchmarks/generation.py tokens                   # greedy text against transformers'
python benchmarks/generation.py perplexity               # what each precision and format costs
"""

import argparse
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np
from bandwidth import read_bandwidth
from gguf_files import REPOSITORY, gguf_path
from measure import PAUSE_SECONDS

import tilewright as tw

STEPS = 32
CHUNK = 512
PROMPTS = ["Explain how a rainbow forms, in a few sentences.", "Count to twenty.", "The capital of France is"]
Step = Callable[[list[int]], int]
"""Takes new tokens, and gives the likeliest next one."""

_FILL = """
import sys
path, threads, context = sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
if sys.argv[1] == "ours":
    import tilewright as tw
    tw.Generator(path, threads=threads).generate(" a" * context, max_tokens=8)
else:
    from llama_cpp import Llama
    options = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": True, "verbose": False}
    Llama(path, n_ctx=context + 64, **options)(" a" * context, max_tokens=8, temperature=0)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def ours(model: tw.Model) -> Step:
    session = model.session()

    def step(ids: list[int]) -> int:
        for start in range(0, len(ids), CHUNK):
            (logits,) = session(np.array([ids[start : start + CHUNK]]))
        return int(logits.argmax())

    return step


def theirs(llama) -> Step:
    llama.reset()

    def step(ids: list[int]) -> int:
        llama.eval(ids)
        return int(np.ctypeslib.as_array(llama._ctx.get_logits_ith(-1), (llama.n_vocab(),)).argmax())

    return step


def seconds_of(step: Step, context: int) -> list[float]:
    """The prompt's, then each token's."""
    ids, times = np.random.default_rng(0).integers(1000, 40000, context).tolist(), [time.perf_counter()]
    for _ in range(STEPS + 1):
        ids = [step(ids)]
        times.append(time.perf_counter())
    return list(np.diff(times))


def speed(settings) -> None:
    from llama_cpp import Llama

    threads, bandwidth = settings.threads, read_bandwidth(settings.threads)
    print(f"Tokens a second. Memory is read at {bandwidth / 1e9:.1f} GB/s on {threads} threads.\n")
    print(
        "| Format | Context | Decode | llama.cpp | Ratio | Share of bandwidth | Prefill | llama.cpp | Ratio |"
    )
    print("|---" * 9 + "|")
    for format in settings.formats:
        path = gguf_path(settings.model, format)
        model = tw.Generator(path, threads=threads, precision=settings.precision).model
        options = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": True, "verbose": False}
        llama = Llama(str(path), n_ctx=max(settings.contexts) + 2 * STEPS, **options)
        makers = [lambda model=model: ours(model), lambda llama=llama: theirs(llama)]
        each_key = sum(4 * x.shape[1] * x.shape[3] for x in model.inputs if len(x.shape) == 4)
        for make in makers:
            seconds_of(make(), 8)
        for context in settings.contexts:
            runs = [], []
            for number in range(settings.rounds):
                for side in (number % 2, 1 - number % 2):
                    time.sleep(PAUSE_SECONDS)
                    runs[side].append(seconds_of(makers[side](), context))
            prefill = [context / statistics.median(run[0] for run in side) for side in runs]
            decode = [1 / statistics.median(each for run in side for each in run[1:]) for side in runs]
            share = (model.program.weights.nbytes + context * each_key) * decode[0] / bandwidth
            cells = [f"{a:.1f} | {b:.1f} | {a / b:.2f}" for a, b in (decode, prefill)]
            print(f"| {format} | {context} | {cells[0]} | {share:.0%} | {cells[1]} |", flush=True)


def memory(settings) -> None:
    """The first start compiles, unless the cache already has the model."""
    print("| Format | First start, MB | Second start | llama.cpp | Ratio |\n" + "|---" * 5 + "|")
    for format in settings.formats:
        arguments = gguf_path(settings.model, format), settings.threads, max(settings.contexts)
        commands = (
            [sys.executable, "-c", _FILL, side, *map(str, arguments)]
            for side in ("ours", "ours", "llama.cpp")
        )
        peaks = [int(subprocess.check_output(command)) * 1024 / 1e6 for command in commands]
        print(
            f"| {format} | {' | '.join(f'{each:.0f}' for each in peaks)} | {peaks[1] / peaks[2]:.2f} |",
            flush=True,
        )


def batch(settings) -> None:
    print("| Source | One, tokens a second | Eight | Ratio |\n" + "|---" * 4 + "|")
    prompts = [f"{'Then ' * n}count on: " + " ".join(map(str, range(n, n + 8))) for n in range(8)]
    for name, source in [
        ("safetensors", REPOSITORY),
        *((x, gguf_path(settings.model, x)) for x in settings.formats),
    ]:
        llm, rates = tw.Generator(source, threads=settings.threads, precision=settings.precision), ([], [])
        for _ in range(settings.rounds + 1):
            for own, some in zip(rates, (prompts[:1], prompts), strict=True):
                start = time.perf_counter()
                texts = llm.generate_all(some, max_tokens=128)
                seconds = time.perf_counter() - start
                own.append(sum(len(llm.tokenizer.encode(text).ids) for text in texts) / seconds)
        one, eight = (statistics.median(each[1:]) for each in rates)
        print(f"| {name} | {one:.0f} | {eight:.0f} | {eight / one:.2f} |", flush=True)


def tokens(settings) -> None:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    for name in REPOSITORY, "distilbert/distilgpt2":
        llm, tokenizer = tw.Generator(name, threads=settings.threads), AutoTokenizer.from_pretrained(name)
        reference, expected = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), []
        for prompt in PROMPTS:
            given = tokenizer(prompt, return_tensors="pt")
            ids = reference.generate(**given, max_new_tokens=48, do_sample=False)[
                0, given["input_ids"].shape[1] :
            ]
            expected.append(tokenizer.decode(ids, skip_special_tokens=True))
        alone, together = (
            [llm.generate(x, max_tokens=48) for x in PROMPTS],
            llm.generate_all(PROMPTS, max_tokens=48),
        )
        print(f"{name}: equal alone {alone == expected}, in a batch {together == expected}")


def perplexity(settings) -> None:
    """The text is the start of the Apache License, and of this project's manual."""
    root = Path(__file__).parents[1]
    texts = [(root / name).read_text() for name in ("LICENSE", "docs/architecture.md")]
    precisions = [settings.precision] if settings.precision else [None, "w8", "int8", "w4"]
    sources = [(str(each), REPOSITORY, each) for each in precisions]
    print("| Precision or file | Licence | Manual | Weights, MB |\n" + "|---" * 4 + "|")
    for name, source, precision in [
        *sources,
        *((x, gguf_path("smollm2", x), None) for x in settings.formats),
    ]:
        llm, cells = tw.Generator(source, precision=precision, threads=settings.threads), []
        for text in texts:
            ids, session, surprise = (
                llm.tokenizer.encode(" ".join(text.split())).ids[:768],
                llm.model.session(),
                0.0,
            )
            for token, following in pairwise(ids):
                logits = session(np.array([[token]]))[0][0].astype(np.float64)
                surprise += math.log(np.exp(logits - logits[following]).sum())
            cells.append(f"{math.exp(surprise / (len(ids) - 1)):.2f}")
        print(f"| {name} | {' | '.join(cells)} | {llm.model.program.weights.nbytes / 1e6:.0f} |", flush=True)


if __name__ == "__main__":
    reports = {report.__name__: report for report in (speed, memory, batch, tokens, perplexity)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("report", choices=reports)
    parser.add_argument("--model", choices=["smollm2", "billion"], default="smollm2")
    parser.add_argument("--formats", nargs="+", default=["Q4_0", "Q4_K_M", "Q8_0"])
    parser.add_argument("--precision")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--contexts", type=int, nargs="+", default=[32, 512, 2048])
    arguments = parser.parse_args()
    reports[arguments.report](arguments)
