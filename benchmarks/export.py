"""Compare an exported model's latency with the Python call's, in alternating rounds of one process.

The export is built as a shared library, so both sides get the same inputs, timer and machine state.
"""

import argparse
import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import median_latencies
from models import model_path, random_input, token_inputs

import tilewright as tw
from tilewright.export.folder import export_model
from tilewright.runtime.arguments import bind_symbols
from tilewright.settings import Settings

CASES = {"mobilenetv3": [None], "xenova-minilm": [(1, 16), (1, 128), (8, 64)]}
"""The batch and length of each run of a text model."""


class Input(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("bytes", ctypes.c_size_t))


class Output(ctypes.Structure):
    _fields_ = (*Input._fields_, ("rank", ctypes.c_int), ("shape", ctypes.c_void_p))


class Exported:
    def __init__(self, source: Path, folder: Path, threads: int) -> None:
        self.model, _ = export_model(source, Settings(), folder, "model")
        command = "cc -O2 -shared -fPIC model_runtime.c model.o -pthread -lm -o model.so"
        subprocess.run(command.split(), cwd=folder, check=True)
        self.library, self.instance = ctypes.CDLL(folder / "model.so"), ctypes.c_void_p()
        self.library.tw_model_error.restype = ctypes.c_char_p
        weights = bytes(folder / "model.weights")
        self.check(self.library.tw_model_create(ctypes.byref(self.instance), weights, threads))

    def check(self, status: int) -> None:
        if status:
            sys.exit(self.library.tw_model_error().decode())

    def caller(self, arrays: list[np.ndarray], symbols: dict[str, int]):
        sizes = (ctypes.c_int64 * len(symbols))(*(symbols[each.name] for each in self.model.symbols))
        inputs = (Input * len(arrays))(*((array.ctypes.data, array.nbytes) for array in arrays))
        outputs = (Output * len(self.model.outputs))()

        def call() -> Output:
            self.check(self.library.tw_model_run(self.instance, sizes, inputs, outputs))
            return outputs[0]

        return call


def compare(name: str, folder: Path, options: argparse.Namespace) -> None:
    model = tw.compile(model_path(name), threads=options.threads)
    exported = Exported(model_path(name), folder, options.threads)
    for size in CASES[name]:
        first = model.inputs[0]
        named = token_inputs(*size) if size else random_input(first.name, *first.shape)
        arrays = [named[each.name] for each in model.inputs]
        call = exported.caller(arrays, bind_symbols(model.program, [each.shape for each in arrays]).symbols)
        output = call()
        if ctypes.string_at(output.data, output.bytes) != model(*arrays)[0].tobytes():
            sys.exit(f"{name}: the export and the Python call give different results")
        calls = {"C": call, "Python": lambda arrays=arrays: model(*arrays)}
        medians = median_latencies(calls, options.rounds, options.seconds)
        label = f"{name} {'x'.join(map(str, arrays[0].shape))}"
        ratio = medians["C"] / medians["Python"]
        print(f"| {label} | {medians['C']:.2f} | {medians['Python']:.2f} | {ratio:.3f} |", flush=True)
    exported.library.tw_model_destroy(exported.instance)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append", choices=CASES, help="by default all")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each measurement in each round")
    options = parser.parse_args()
    print("| Model | C, median ms | Python, median ms | Ratio |\n|---|---|---|---|")
    for name in options.model or CASES:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, Path(folder), options)


if __name__ == "__main__":
    main()
