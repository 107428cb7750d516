from itertools import accumulate, chain, repeat

import numpy as np
import pytest
from support.runtime_kernels import lookup_program

from tilewright.report import bench
from tilewright.runtime.model import Model


@pytest.mark.parametrize("repeats", [1, 4])
def test_the_first_run_is_dropped_and_the_times_are_divided(monkeypatch, repeats):
    durations = chain.from_iterable((0, ms * 10**6) for ms in [900, 8, 4, 44, 12, 24])
    monkeypatch.setattr(bench.time, "perf_counter_ns", accumulate(chain(durations, repeat(0))).__next__)
    result = bench.benchmark(Model(lookup_program()), {"ids": np.arange(3)}, 0, repeats)
    times = [result.min_ms, result.median_ms, result.p90_ms]
    assert times == pytest.approx([4 / repeats, 12 / repeats, 36 / repeats])
    assert (result.runs, result.dispatches) == (5, 2)
    assert (result.weight_bytes, result.arena_bytes, result.input_bytes, result.output_bytes) == (
        80,
        24,
        24,
        48,
    )
