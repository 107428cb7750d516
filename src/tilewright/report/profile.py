"""Where the time of a run goes, by the device's own clock."""

import statistics
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.report.sampling import sample
from tilewright.report.steps import Step, steps_of
from tilewright.runtime.hal import Sizes
from tilewright.runtime.model import Model, time_commands

MOST_RUNS = 1000


@dataclass(frozen=True)
class Row:
    """All that one kernel does in a run, or all fills, or all copies, or what the call takes beside those."""

    name: str
    kind: str
    calls: int
    time_ms: float
    share: float
    flops: int
    bytes_moved: int
    gflops_per_second: float
    gb_per_second: float
    nodes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Profile:
    steps: Sequence[Step]
    sizes: Sizes
    spans: Array
    """Nanoseconds, indexed by run, by step, and then start or end."""
    call_ms: float = 0
    """Of a whole call that is not timed inside."""

    def rows(self) -> list[Row]:
        """The slowest first. Times are means over the middle half of the runs: medians would not add up."""
        runs = self._fastest_first()
        middle = runs[len(runs) // 4 : len(runs) - len(runs) // 4]
        times = (middle[..., 1] - middle[..., 0]).mean(axis=0)
        groups: dict[tuple[str, str], list[int]] = defaultdict(list)
        for number, step in enumerate(self.steps):
            groups[step.kind, step.name].append(number)
        total = max(float(times.sum()), self.call_ms * 1e6)
        rows = [
            self._row([self.steps[n] for n in ns], float(times[ns].sum()), total) for ns in groups.values()
        ]
        if rest := total - float(times.sum()):
            rows.append(Row("host", "host", 0, rest / 1e6, rest / total, 0, 0, 0, 0, ()))
        return sorted(rows, key=lambda row: -row.time_ms)

    def trace(self) -> dict[str, Any]:
        """The median run in Chrome's trace event format, which Perfetto opens. It counts microseconds."""
        run = self._fastest_first()[len(self.spans) // 2].tolist()
        events = [
            {
                "name": step.name,
                "cat": step.kind,
                "ph": "X",
                "ts": start / 1e3,
                "dur": (end - start) / 1e3,
                "pid": 1,
                "tid": 1,
                "args": {
                    "nodes": step.nodes,
                    "flops": self.sizes[step.flops],
                    "bytes_moved": self.sizes[step.bytes_moved],
                },
            }
            for step, (start, end) in zip(self.steps, run, strict=True)
        ]
        return {"traceEvents": events, "displayTimeUnit": "ns"}

    def _fastest_first(self) -> Array:
        runs: Array = self.spans[np.argsort((self.spans[..., 1] - self.spans[..., 0]).sum(axis=1))]
        return runs

    def _row(self, steps: Sequence[Step], nanoseconds: float, total: float) -> Row:
        flops = sum(self.sizes[step.flops] for step in steps)
        moved = sum(self.sizes[step.bytes_moved] for step in steps)
        return Row(
            name=steps[0].name,
            kind=steps[0].kind,
            calls=len(steps),
            time_ms=nanoseconds / 1e6,
            share=nanoseconds and nanoseconds / total,
            flops=flops,
            bytes_moved=moved,
            gflops_per_second=nanoseconds and flops / nanoseconds,
            gb_per_second=nanoseconds and moved / nanoseconds,
            nodes=tuple(dict.fromkeys(node for step in steps for node in step.nodes)),
        )


def measure_profile(model: Model, inputs: Mapping[str, Array], seconds: float) -> Profile:
    """Command buffers follow one another with no gap. Only runs that take the first one's path count."""
    paths: list[list[Step]] = []
    calls: list[float] = []

    def run() -> Array | None:
        start = time.perf_counter()
        model.run(inputs)
        calls.append(time.perf_counter() - start)
        steps, spans, clock = [], [], 0
        for commands, sizes, times in time_commands(model, inputs).submissions:
            for step in (each for each in steps_of(commands) if sizes[each.workgroups]):
                steps.append(replace(step, flops=sizes[step.flops], bytes_moved=sizes[step.bytes_moved]))
                spans.append([clock + edge for edge in times[step.command]])
            clock += max((span.end for span in times), default=0)
        if paths and [step.name for step in steps] != [step.name for step in paths[0]]:
            return None
        paths[:] = paths or [steps]
        return np.array(spans, np.int64).reshape(-1, 2)

    first = run()
    assert first is not None
    runs = [spans for spans in sample(run, seconds, MOST_RUNS) if spans is not None]
    return Profile(paths[0], Sizes({}), np.stack(runs or [first]), 1e3 * statistics.median(calls))
