"""Time CUDA graphs between device events, and whole calls by the host's clock, in alternating rounds."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

ROUNDS, TURN_MILLISECONDS, MOST_REPEATS = 5, 25, 50


@dataclass
class Contender:
    launch: Callable[[], object]
    """Queues the kernels of one call on the stopwatch's stream."""
    call: Callable[[], object]
    """What a user does. It returns when the result is complete."""


class Stopwatch:
    """It works on a model's own stream."""

    def __init__(self, model, flush_bytes):
        device = model._loaded().device
        self.context, self.api, self.stream = device._context, device._context.api, device._context.stream
        self.flushed = device.allocate(flush_bytes)
        with self.context:
            self.events = [self.context.new_event(self, timed=True) for _ in range(2 * MOST_REPEATS)]

    def launch_of(self, call):
        """A function that launches the graph of the latest call again, with none of its Python."""
        launch, launched = self.api.cuGraphLaunch, []

        def noting(*arguments):
            launched.append(arguments)
            launch(*arguments)

        self.api.cuGraphLaunch = noting
        call()
        if len(launched) != 1:
            raise RuntimeError(f"a call launches {len(launched)} CUDA graphs, and only one can be timed")
        return lambda: launch(*launched[-1])

    def on_device(self, launch, repeats):
        """Milliseconds. Each launch starts with nothing of its own in the L2 cache."""
        api, pairs = self.api, list(zip(self.events[::2], self.events[1::2], strict=True))[:repeats]
        with self.context:
            for _ in range(4):  # The host gets ahead of the device.
                self._flush()
            for start, end in pairs:
                self._flush()
                api.cuEventRecord(start, self.stream)
                launch()
                api.cuEventRecord(end, self.stream)
            api.cuStreamSynchronize(self.stream)
            return [api.cuEventElapsedTime(start, end) for start, end in pairs]

    def _flush(self):
        self.api.cuMemsetD32Async(self.flushed.address, 0, self.flushed.nbytes // 4, self.stream)


def on_host(call, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(1e3 * (time.perf_counter() - start))
    return times


def race(stopwatch, contenders, rounds=ROUNDS):
    """For each, the median of its rounds' medians in milliseconds, and their range as a fraction of that."""
    names = list(contenders)
    estimates = {name: max(on_host(contenders[name].call, 1)[0], 1e-3) for name in names}
    repeats = {name: min(int(TURN_MILLISECONDS / estimates[name]) + 1, MOST_REPEATS) for name in names}
    device, wall = {name: [] for name in names}, {name: [] for name in names}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            wall[name].append(statistics.median(on_host(contenders[name].call, repeats[name])))
            device[name].append(
                statistics.median(stopwatch.on_device(contenders[name].launch, repeats[name]))
            )
    return {
        name: {
            "device_ms": statistics.median(device[name]),
            "spread": (max(device[name]) - min(device[name])) / statistics.median(device[name]),
            "wall_ms": statistics.median(wall[name]),
        }
        for name in names
    }
