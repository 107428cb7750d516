"""MiniLM in Windows Python under Wine, against Linux: the difference in results, and the latency.

    python benchmarks/wine.py

It installs this tree's wheel with `.ci/wine`. Each side compiles the model in a process of its own, and they
take turns. Windows also runs the file that Linux saved.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import median_latencies

import tilewright as tw

WINE = Path(__file__).parents[1] / ".ci" / "wine"
TOLERANCE = 1e-4


def serve(source: str, tokens: int, threads: int | None) -> None:
    """Saves results in the current folder, and then times a turn for each line of input."""
    model = tw.compile(source, shapes={"batch_size": 1, "sequence_length": tokens}, threads=threads)
    words = np.random.default_rng(0).integers(1000, 30000, (1, tokens))
    inputs = {"input_ids": words, "attention_mask": words * 0 + 1, "token_type_ids": words * 0}
    if sys.platform == "linux":
        model.save("linux.twm")
    np.savez(sys.platform, compiled=model(**inputs)[0], loaded=tw.load("linux.twm")(**inputs)[0])
    print("ready", flush=True)
    for seconds in sys.stdin:
        print(median_latencies({"": lambda: model(**inputs)}, 1, float(seconds))[""], flush=True)


def start(python: list[object], source: str, folder: str) -> subprocess.Popen[str]:
    command = [*python, Path(__file__).resolve(), *sys.argv[1:], "--serve", source]
    environment = os.environ | {"TILEWRIGHT_CACHE": "off"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen(command, cwd=folder, env=environment, text=True, **pipes)
    if process.stdout.readline() != "ready\n":
        sys.exit(f"{python[0]} failed")
    return process


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=10, help="0 only compares results (default 10)")
    parser.add_argument("--seconds", type=float, default=0.5, help="of each turn (default 0.5)")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return serve(arguments.serve, arguments.tokens, arguments.threads)
    from huggingface_hub import hf_hub_download

    source = os.path.realpath(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    subprocess.run([WINE, "wheel"], check=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        start([sys.executable], source, folder) as linux,
        start([WINE.resolve(), "python"], f"Z:{source}", folder) as windows,
    ):
        expected = np.load(f"{folder}/linux.npz")["compiled"]
        errors = {name: abs(found - expected).max() for name, found in np.load(f"{folder}/win32.npz").items()}
        for name, error in errors.items():
            print(f"largest difference from Linux, {name} on Windows: {error:.1e}")
        times = {linux: [], windows: []}
        for number in range(arguments.rounds):
            for process in (windows, linux) if number % 2 else (linux, windows):
                print(arguments.seconds, file=process.stdin, flush=True)
                times[process].append(float(process.stdout.readline()))
    if arguments.rounds:
        native, wine = map(statistics.median, times.values())
        print(f"Linux {native:.3f} ms, Wine {wine:.3f} ms, {wine / native:.2f} times")
    if not all(error <= TOLERANCE for error in errors.values()):
        sys.exit(f"the results differ by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
