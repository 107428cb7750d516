"""Narrow arithmetic on the CPU: quantised files beside the peers, and each precision beside f32.

    pip install '.[benchmarks]'
    python benchmarks/narrow.py files [--precision int8] [NAME ...]
    python benchmarks/narrow.py precisions [--target cpu:znver3] [--precision int8 ...] [NAME ...]

The files come from ONNX Runtime's quantisers. OpenVINO runs as it comes, in bf16 where the CPU has that.
"""

import argparse
import logging
import statistics
from functools import partial
from pathlib import Path

import numpy as np
from cpu import make_inputs, relative_error
from measure import median_latencies
from models import model_path, random_input
from peers import onnxruntime_runner, openvino_runner

import tilewright as tw

THREADS = 2
MODELS = ["minilm", "bert", "resnet50", "vit", "mobilenetv3"]


def dynamic(source: str, path: Path, **options) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(model_path(source), path, **options)


def four_bits(source: str, path: Path, **options) -> None:
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(onnx.load(model_path(source)), **options)
    quantiser.process()
    onnx.save(quantiser.model.model, path)


def static(source: str, form: str, data: str, path: Path) -> None:
    import onnx
    from onnxruntime import quantization

    class Images(quantization.CalibrationDataReader):
        left = iter([random_input("pixel_values", 1, 3, 224, 224)])

        def get_next(self):
            return next(self.left, None)

    options = {
        "quant_format": quantization.QuantFormat[form],
        "activation_type": quantization.QuantType[data],
    }
    quantization.quantize_static(onnx.load(model_path(source)), path, Images(), per_channel=True, **options)


FILES = {
    "minilm-int8": partial(dynamic, "xenova-minilm"),
    "minilm-4bit": partial(four_bits, "xenova-minilm", block_size=32, is_symmetric=True),
    "resnet50-qdq": partial(static, "resnet50", "QDQ", "QInt8"),
    "resnet50-operators": partial(static, "resnet50", "QOperator", "QUInt8"),
    "minilm-4bit-int8": partial(
        four_bits, "xenova-minilm", block_size=32, is_symmetric=True, accuracy_level=4
    ),
    "minilm-4bit-zeros": partial(four_bits, "xenova-minilm", block_size=128, is_symmetric=False),
    "resnet50-qdq-unsigned": partial(static, "resnet50", "QDQ", "QUInt8"),
    "mobilenetv3-qdq": partial(static, "mobilenetv3", "QDQ", "QUInt8"),
}


def cosine(a: np.ndarray, b: np.ndarray) -> float:
    """The least of any row's."""
    return float(((a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)).min())


def files(settings: argparse.Namespace) -> None:
    print(
        "| File | Ours, ms | ONNX Runtime | OpenVINO | Ours / better peer | Error | OpenVINO's |\n"
        + "|---" * 7
        + "|"
    )
    ratios = []
    for name in settings.names or FILES:
        path = model_path(f"quantised/{name}", FILES[name])
        model = tw.compile(
            path, settings.target, precision=(settings.precision or [None])[0], threads=THREADS
        )
        inputs, runners = (
            make_inputs(model, None),
            {"ours": model.run, "ort": onnxruntime_runner(path, THREADS)},
        )
        try:
            runners["openvino"] = openvino_runner(path, THREADS, precision=None)
        except Exception:
            logging.warning("OpenVINO cannot run %s", name)
        expected = runners["ort"](inputs)[0]
        errors = [
            f"{relative_error(run(inputs)[0], expected):.0e}" for key, run in runners.items() if key != "ort"
        ]
        ours, *peers = timed(runners, inputs, settings).values()
        ratios.append(ours / min(peers))
        cells = [*(f"{each:.2f}" for each in (ours, *peers)), "fails"][:3]
        print(f"| {name} | {' | '.join(cells)} | {ratios[-1]:.2f} | {' | '.join(errors)} |", flush=True)
    print(f"| Geometric mean | | | | {statistics.geometric_mean(ratios):.2f} | |")


def precisions(settings: argparse.Namespace) -> None:
    names = settings.precision or ["int8", "bf16", "f16", "w8", "w4"]
    print("Each precision's time over f32's, and the least cosine of a row of its output with f32's.\n")
    print(f"| Model | f32, ms | {' | '.join(names)} | OpenVINO |\n" + "|---" * (len(names) + 3) + "|")
    for name in settings.names or MODELS:
        path = model_path(name)
        models = {
            each: tw.compile(path, settings.target, precision=each, threads=THREADS)
            for each in [None, *names]
        }
        runners = {each: model.run for each, model in models.items()}
        runners["openvino"], inputs = (
            openvino_runner(path, THREADS, precision=None),
            make_inputs(models[None], None),
        )
        outputs = {each: np.array(run(inputs)[0], np.float64) for each, run in runners.items()}
        (_, plain), *others = timed(runners, inputs, settings).items()
        cells = (f"{time / plain:.2f} ({cosine(outputs[each], outputs[None]):.4f})" for each, time in others)
        print(f"| {name} | {plain:.2f} | {' | '.join(cells)} |", flush=True)


def timed(runners: dict, inputs: dict, settings: argparse.Namespace) -> dict:
    calls = {name: partial(run, inputs) for name, run in runners.items()}
    return median_latencies(calls, settings.rounds, settings.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=["files", "precisions"])
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--precision", action="append")
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--seconds", type=float, default=0.3)
    settings = parser.parse_intermixed_args()
    (files if settings.table == "files" else precisions)(settings)


if __name__ == "__main__":
    main()
