"""The host's own time for a call on CUDA, with a driver whose calls do nothing. It needs no GPU.

python benchmarks/gpu_host.py [--target cuda:sm_90a] [--precision f16]
"""

import argparse
import ctypes
import statistics
import time
from collections import Counter
from itertools import count

import numpy as np
from huggingface_hub import hf_hub_download

import tilewright as tw
from tilewright.runtime import drivers
from tilewright.runtime.drivers.cuda.driver import CudaDriver
from tilewright.simulator.driver_api import DriverApi

QUESTIONS = {"cuInit", "cuDriverGetVersion", "cuGetErrorString"}
NOTHING = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0)


class IdleDriver:
    """The stand-in answers questions about the device, which is taken for hardware."""

    def __init__(self, capability: tuple[int, int]) -> None:
        self.stand_in, self.calls, self.pinned = DriverApi(capability=capability), Counter(), []
        self.addresses = count(1 << 40, 1 << 32)

    def __getattr__(self, name: str):
        def idle(*_):
            self.calls[name] += 1
            return 0, next(self.addresses)

        is_answered = not name.startswith("cu") or name in QUESTIONS or name.startswith("cuDevice")
        setattr(self, name, found := getattr(self.stand_in, name) if is_answered else idle)
        return found

    def cuMemHostAlloc(self, nbytes: int, _flags: int):
        self.pinned.append(np.zeros(nbytes, np.uint8))
        return 0, self.pinned[-1].ctypes.data

    def cuFuncGetAttribute(self, attribute, _function):
        return 0, 1024 if attribute.name.endswith("THREADS_PER_BLOCK") else 0

    def cuGetProcAddress(self, *_):
        return 0, ctypes.cast(NOTHING, ctypes.c_void_p).value


def report(name: str, driver: IdleDriver, call, inputs: list) -> None:
    driver.calls.clear()
    times = []
    for each in inputs:
        start = time.perf_counter()
        call(**each)
        times.append(1e3 * (time.perf_counter() - start))
    graphs, updates = driver.calls["cuGraphInstantiate"], driver.calls["cuGraphExecKernelNodeSetParams"]
    cells = f"{statistics.median(times):.3f} | {statistics.mean(times):.3f} | {updates / len(times):.1f}"
    print(f"| {name} | {cells} | {graphs} in {len(times)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--target", default="cuda:sm_90a")
    parser.add_argument("--precision")
    settings = parser.parse_args()
    driver = IdleDriver(divmod(int(settings.target.partition("_")[2].rstrip("a")), 10))
    drivers.DRIVERS["cuda"] = CudaDriver("cuda", lambda: driver)
    print("| Call | Median ms | Mean | Nodes updated | New graphs |\n" + "|---" * 5 + "|")

    model = tw.compile("HuggingFaceTB/SmolLM2-135M-Instruct", settings.target, precision=settings.precision)
    session, token = model.session(), {"input_ids": np.array([[7]])}
    session(np.arange(300)[None])
    session(**token)
    report("A token of SmolLM2", driver, session, [token] * 3000)

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model = tw.compile(path, settings.target, precision=settings.precision)
    lengths = [256, 2, *np.random.default_rng(0).permutation(np.arange(3, 256))]
    inputs = [{each.name: np.ones((1, n), np.int64) for each in model.inputs} for n in lengths]
    for each in inputs[:2]:
        model(**each)
    report("A new length of MiniLM", driver, model, inputs[2:])


if __name__ == "__main__":
    main()
