"""Other runtimes, each as a function from inputs to a list of outputs. Their telemetry is off."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

Runner = Callable[[dict[str, np.ndarray]], list[np.ndarray]]

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Importing OpenVINO reports the import, unless this package is missing: then it uses a stub.
sys.modules["openvino_telemetry"] = None


def onnxruntime_runner(path: Path, threads: int) -> Runner:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def openvino_runner(path: Path, threads: int, precision: str | None = "f32") -> Runner:
    """With no precision it chooses its own."""
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        **({"INFERENCE_PRECISION_HINT": precision} if precision else {}),
        "INFERENCE_NUM_THREADS": threads,
        # Without this it takes one thread for each physical core, which may be fewer than the others get.
        "ENABLE_HYPER_THREADING": threads > physical_cores(),
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda inputs: list(request.infer(inputs, share_inputs=True, share_outputs=True).values())


def physical_cores() -> int:
    siblings = Path("/sys/devices/system/cpu").glob("cpu[0-9]*/topology/thread_siblings_list")
    return len({path.read_text() for path in siblings}) or os.cpu_count()


PEERS = {"onnxruntime": onnxruntime_runner, "openvino": openvino_runner}
