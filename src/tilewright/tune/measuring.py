"""What a worker does with a candidate that is built: check its output, and time it against the default.

A timed run issues a task several times, with barriers. Inside a model a kernel finds its activations in
the cache, and its weights evicted by those of the other kernels. So each repetition reads a copy of the
weights of its own, and as many bytes as the rest of the model has are swept through the caches first.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median

import numpy as np

from tilewright.base.cached import cached_property
from tilewright.base.dtypes import Array
from tilewright.report.comparison import compare
from tilewright.runtime import hal, memory
from tilewright.runtime import program as rt
from tilewright.runtime.drivers import open_device
from tilewright.runtime.hal import Trace
from tilewright.runtime.instance import Instance
from tilewright.tune.workers import Job, Measurement

ROUND_SECONDS = 1.5e-3
"""Repetitions fill this time. A task that is longer on its own needs no warm-up either."""
MOST_REPEATS = 24
SWEEP_STEP, LONGEST_SWEEP = 1 << 20, 64 << 20
HOPELESS, PROMISING_ROUNDS = 1.5, 7
KEPT_BASELINES = 64


def measure(job: Job, program: rt.Program | None) -> Measurement:
    """Without a program, the default is timed alone."""
    baseline = _baseline_of(job)
    if program is None:
        seconds = min(baseline.after_sweep(baseline.default)[0] for _ in range(job.rounds))
        return Measurement(seconds, seconds)
    candidate = baseline.load(program)
    for output in candidate.outputs:
        output.reshape(-1).view(np.uint8)[...] = 0xFF  # NaN in every float type.
    candidate()
    for actual, expected in zip(candidate.outputs, baseline.expected, strict=True):
        if not compare(actual, expected, job.precision).matches:
            return Measurement(failure="wrong output")
    pairs: list[list[float]] = []
    while True:
        step = -1 if len(pairs) % 2 else 1
        pairs.append(baseline.after_sweep(*[candidate, baseline.default][::step])[::step])
        ratio = median(ours / default for ours, default in pairs)
        if len(pairs) >= _rounds_deserved(ratio, job.rounds):
            default_seconds = median(default for _, default in pairs)
            return Measurement(ratio * default_seconds, default_seconds)


def _rounds_deserved(ratio: float, rounds: int) -> float:
    """A lucky time misleads the search, while the time of a hopeless candidate hardly matters."""
    return max(rounds, PROMISING_ROUNDS) if ratio < 1 else rounds if ratio < HOPELESS else rounds / 2


def repeated(program: rt.Program, count: int, cold: bool) -> rt.Program:
    """All commands `count` times over. If `cold`, each time reads weights of its own."""
    size = program.weights.nbytes
    stride, weights = (size + -size % rt.ALIGNMENT) * cold, program.weights
    if stride and count > 1:
        weights = memory.allocate(count * stride)
        weights.reshape(count, stride)[:, :size] = program.weights

    def moved(command: rt.Instruction, distance: int) -> rt.Instruction:
        if not isinstance(command, rt.Dispatch):
            return command
        bindings = [
            replace(each, offset=each.offset + distance) if each.slot == rt.WEIGHTS_SLOT else each
            for each in command.bindings
        ]
        return replace(command, bindings=tuple(bindings))

    commands = [moved(each, n * stride) for n in range(count) for each in (*program.commands, rt.Barrier())]
    return replace(program, commands=tuple(commands), weights=weights, temporaries=())


class _Timer:
    """A call gives the seconds of one repetition. The first of several is a warm-up.

    Inputs and outputs are aligned and already touched, like a model's arena.
    """

    def __init__(self, program: rt.Program, device: hal.Device, inputs: Sequence[Array], count: int) -> None:
        self._instance, self._inputs, self._count = Instance(program, device), inputs, count
        self._plan = self._instance.plan(*(array.shape for array in inputs))
        self.outputs = [
            _aligned(np.zeros(shape, tensor.dtype.numpy))
            for shape, (_, tensor) in zip(self._plan.output_shapes, program.outputs, strict=True)
        ]

    def __call__(self) -> float:
        trace = Trace()
        self._instance.run(self._plan, self._inputs, self.outputs, trace)
        spans = np.array([span for each in trace.submissions for span in each.spans])
        nanoseconds = np.diff(spans[:, 1].reshape(self._count, -1).max(axis=1), prepend=0)
        return max(float(np.median(nanoseconds[self._count > 1 :])), 1) * 1e-9


def _aligned(array: Array) -> Array:
    copy = memory.allocate(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class _Baseline:
    """What all measurements of a task share."""

    def __init__(self, job: Job) -> None:
        program, inputs = job.task.build({}), job.task.inputs()
        self._task = job.task
        self._device = open_device(job.device or program.binary.driver, job.threads)
        self._inputs = [_aligned(inputs[name]) for name in program.inputs]
        steps = min(job.model_bytes - program.weights.nbytes, LONGEST_SWEEP) // SWEEP_STEP
        self._sweep = _sweep(program, self._device, steps) if steps > 0 else None
        once = _Timer(program, self._device, self._inputs, 1)
        self._count = min(int(ROUND_SECONDS / min(once(), once())), MOST_REPEATS) + 1
        self.default = self.load(program)
        self.default()

    @cached_property
    def expected(self) -> list[Array]:
        return self._task.expected()

    def load(self, program: rt.Program) -> _Timer:
        program = repeated(program, self._count, cold=self._sweep is not None)
        return _Timer(program, self._device, self._inputs, self._count)

    def after_sweep(self, *timers: _Timer) -> list[float]:
        if self._sweep:
            self._sweep()
        return [timer() for timer in timers]


_swept: list[Array] = []
_baselines: dict[object, _Baseline] = {}


def _sweep(program: rt.Program, device: hal.Device, steps: int) -> Callable[[], object]:
    """The device does the reading, so that it passes through the caches of all cores."""
    if not _swept:
        _swept.append(_aligned(np.ones(LONGEST_SWEEP, np.uint8)))
    copies = tuple(
        rt.Copy(rt.Reference(rt.WEIGHTS_SLOT, n * SWEEP_STEP), rt.Reference(rt.ARENA_SLOT), SWEEP_STEP)
        for n in range(steps)
    )
    reader = rt.Program(program.target, {}, (), (), copies, SWEEP_STEP, program.binary, _swept[0])
    return _Timer(reader, device, [], 1)


def _baseline_of(job: Job) -> _Baseline:
    key = (job.task.key, *sorted(job.task.sizes.items()), job.device, job.threads, job.model_bytes)
    baseline = _baselines[key] = _baselines.pop(key) if key in _baselines else _Baseline(job)
    if len(_baselines) > KEPT_BASELINES:
        del _baselines[next(iter(_baselines))]
    return baseline
