"""The latency and the memory of a call."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.report.sampling import sample
from tilewright.runtime.model import Model, time_commands
from tilewright.runtime.program import Dispatch
from tilewright.system import HOST

MOST_RUNS = 1_000_000


@dataclass(frozen=True)
class Benchmark:
    median_ms: float
    min_ms: float
    p90_ms: float
    runs: int
    dispatches: int
    repeat_dispatches: int
    peak_memory_bytes: int
    weight_bytes: int
    arena_bytes: int
    input_bytes: int
    output_bytes: int


def benchmark(model: Model, inputs: Mapping[str, Array], seconds: float, repeats: int = 1) -> Benchmark:
    """`repeats` says how many times the model issues each dispatch. The times are divided by it."""
    program = model.program
    arrays = [inputs[name] for name in program.inputs]

    def call() -> int:
        start = time.perf_counter_ns()
        model(*arrays)
        return time.perf_counter_ns() - start

    times = np.array(sample(call, seconds, MOST_RUNS)) / (1e6 * repeats)
    trace = time_commands(model, inputs)
    return Benchmark(
        median_ms=float(np.median(times)),
        min_ms=float(times.min()),
        p90_ms=float(np.percentile(times, 90)),
        runs=len(times),
        dispatches=sum(
            isinstance(command, Dispatch) and each.sizes[command.workgroups] > 0
            for each in trace.submissions
            for command in each.commands
        ),
        repeat_dispatches=repeats,
        peak_memory_bytes=HOST.peak_memory_bytes(),
        weight_bytes=program.weights.nbytes,
        arena_bytes=sum(trace.working_bytes.values()),
        input_bytes=sum(
            array.size * tensor.dtype.size
            for array, tensor in zip(arrays, program.inputs.values(), strict=True)
        ),
        output_bytes=sum(array.nbytes for array in model(*arrays)),
    )
