"""The `torch.compile` backend beside eager mode and Inductor: error, first call and latency.

    pip install '.[benchmarks]'
    python benchmarks/pytorch.py [CASE ...]

Each backend makes its first call in a new process, with empty caches. The error is the relative norm against
eager mode; for training, it is the largest difference among the losses of twenty AdamW steps.
"""

import argparse
import copy
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
import transformers as hf
from measure import median_latencies
from models import random_input, token_inputs

from tilewright.torch_backend.partition import LEFT_TO_PYTORCH

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
STEPS = 20


@dataclass
class Case:
    module: torch.nn.Module
    use: Callable[[torch.nn.Module], Callable[[], torch.Tensor]]
    calls: int = 1
    """How many results are compared."""


def tensors(arrays: dict) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def inference(module: torch.nn.Module, arrays: dict) -> Case:
    inputs = tensors(arrays)
    return Case(module.eval(), lambda module: torch.no_grad()(lambda: module(**inputs)[0]))


def generation(**options: object) -> Case:
    """The logits of 32 greedy tokens."""
    prompt = tensors(token_inputs(1, 16))["input_ids"]
    options |= {"min_new_tokens": 32, "max_new_tokens": 32, "do_sample": False, "pad_token_id": 0}
    options |= {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    module = hf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    return Case(module, lambda module: lambda: torch.cat(module.generate(prompt, **options).logits))


def training(module: torch.nn.Module, arrays: dict) -> Case:
    """Without dropout, which draws other numbers in each backend."""
    inputs = tensors(arrays)
    labels = torch.arange(len(next(iter(inputs.values())))) % 2

    def use(module: torch.nn.Module) -> Callable[[], torch.Tensor]:
        optimizer = torch.optim.AdamW(module.parameters(), lr=2e-5)

        def step() -> torch.Tensor:
            loss = module(**inputs, labels=labels).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss.detach()

        return step

    return Case(module.train(), use, STEPS)


def image(batch: int = 1) -> dict:
    return random_input("pixel_values", batch, 3, 224, 224)


def decoded(length: int) -> dict:
    return {"decoder_input_ids": token_inputs(1, length)["input_ids"]}


CASES = {
    "minilm": lambda: inference(hf.AutoModel.from_pretrained(MINILM), token_inputs(1, 128)),
    "generate": generation,
    "generate-static": lambda: generation(cache_implementation="static"),
    "resnet50": lambda: inference(
        hf.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50"), image()
    ),
    "dinov2": lambda: inference(hf.AutoModel.from_pretrained("facebook/dinov2-small"), image()),
    "whisper": lambda: inference(
        hf.AutoModel.from_pretrained("openai/whisper-tiny"),
        random_input("input_features", 1, 80, 3000) | decoded(16),
    ),
    "t5": lambda: inference(
        hf.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small"),
        {"input_ids": token_inputs(1, 128)["input_ids"]} | decoded(32),
    ),
    "train-minilm": lambda: training(
        hf.AutoModelForSequenceClassification.from_pretrained(
            MINILM, hidden_dropout_prob=0, attention_probs_dropout_prob=0
        ),
        token_inputs(8, 64),
    ),
    "train-resnet18": lambda: training(
        hf.ResNetForImageClassification(
            hf.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
        ),
        image(8),
    ),
}


def made(name: str) -> Case:
    torch.manual_seed(0)
    return CASES[name]()


def runner(case: Case, backend: str) -> Callable[[], torch.Tensor]:
    module = copy.deepcopy(case.module)
    if backend == "frozen":
        module.forward = torch.compile(module.forward, backend="tilewright", options={"freeze": True})
    elif backend != "eager":
        module.forward = torch.compile(module.forward, backend=backend)
    return case.use(module)


def first_call(name: str, backend: str) -> float:
    command = [sys.executable, __file__, name, "--first-call-of", backend]
    return float(subprocess.check_output(command).split()[-1])


def measure(name: str, settings: argparse.Namespace) -> str:
    """The first calls fill the caches for the rest."""
    firsts = [first_call(name, each) for each in ("tilewright", "inductor") if not settings.skip_first_calls]
    case = made(name)
    torch.compiler.reset()
    LEFT_TO_PYTORCH.clear()
    backends = [each for each in settings.backends.split(",") if each != "frozen" or case.calls == 1]
    runners = {backend: runner(case, backend) for backend in backends}
    results = {
        each: torch.stack([run() for _ in range(case.calls)]).double() for each, run in runners.items()
    }
    gap = results["tilewright"] - results["eager"]
    error = gap.abs().max() if case.calls > 1 else gap.norm() / results["eager"].norm()
    times = median_latencies(runners, settings.rounds, settings.seconds)
    peer = min(time for backend, time in times.items() if backend in ("eager", "inductor"))
    parts = [f"error {error:.1e}", f"left to PyTorch: {', '.join(sorted(LEFT_TO_PYTORCH)) or 'nothing'}"]
    parts += [", ".join(f"{each} {time:.1f} ms" for each, time in times.items())]
    parts += [f"over the better peer {times['tilewright'] / peer:.2f}"]
    if firsts:
        ours, theirs = firsts
        parts += [f"first call {ours:.1f} s against Inductor's {theirs:.1f} s, {ours / theirs:.2f}"]
    return f"{name}: {'; '.join(parts)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(CASES), metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--backends", default="eager,inductor,tilewright", help="add frozen for that option")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--skip-first-calls", action="store_true")
    parser.add_argument("--first-call-of", help=argparse.SUPPRESS)
    settings = parser.parse_args()
    if unknown := [name for name in settings.names if name not in CASES]:
        parser.error(f"there is no case {unknown[0]!r}")
    temporary = tempfile.gettempdir()
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    for name in settings.names:
        if settings.first_call_of:
            case, start = made(name), time.perf_counter()
            runner(case, settings.first_call_of)()
            print(time.perf_counter() - start)
        else:
            with tempfile.TemporaryDirectory(dir=temporary) as folder:
                os.environ |= dict.fromkeys(["TILEWRIGHT_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"], folder)
                print(measure(name, settings), flush=True)


if __name__ == "__main__":
    main()
