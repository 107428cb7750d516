"""The last word on a set of winners: is the model faster with them?"""

import time
from collections.abc import Callable, Mapping
from statistics import median

from tilewright.base.dtypes import Array
from tilewright.runtime.model import Model
from tilewright.tune.workers import Knobs

FEWEST_PAIRS = 8
TIMING_SHARE, LONGEST_TIMING = 0.05, 6.0


def latency(model: Model, inputs: Mapping[str, Array]) -> float:
    start = time.perf_counter()
    model.run(inputs)
    return time.perf_counter() - start


def speedup(default: Model, tuned: Model, inputs: Mapping[str, Array], seconds: float) -> float:
    """The median over pairs of calls, in alternating order."""
    latency(default, inputs), latency(tuned, inputs)
    ratios: list[float] = []
    end = time.monotonic() + seconds
    while len(ratios) < FEWEST_PAIRS or time.monotonic() < end:
        step = -1 if len(ratios) % 2 else 1
        before, after = [latency(model, inputs) for model in [default, tuned][::step]][::step]
        ratios.append(before / after)
    return median(ratios)


class WholeModel:
    """It compiles and runs the untuned model at once, and so knows how long the check will take."""

    def __init__(
        self,
        compile: Callable[[Mapping[str, Knobs]], Model],
        make_inputs: Callable[[Model], Mapping[str, Array]],
        budget: float,
    ) -> None:
        start, self._compile = time.monotonic(), compile
        self.default = compile({})
        self.inputs = make_inputs(self.default)
        self.default.run(self.inputs)
        loading_seconds = time.monotonic() - start
        pairs = 2 * (FEWEST_PAIRS + 1) * latency(self.default, self.inputs)
        self._timing_seconds = min(TIMING_SHARE * budget, LONGEST_TIMING)
        self.checking_seconds = loading_seconds + max(pairs, self._timing_seconds)

    def speedup(self, winners: Mapping[str, Knobs], deadline: float) -> float:
        tuned = self._compile(winners)
        seconds = min(self._timing_seconds, deadline - time.monotonic())
        return speedup(self.default, tuned, self.inputs, seconds)
