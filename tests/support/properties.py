"""What must hold for every random model. A seed decides the model, its inputs and the target."""

import itertools
import platform
from functools import cache, partial
from random import Random
from unittest import mock

import numpy as np
import pytest
from support import random_layers as layers
from support.far_sizes import ROLES, far_case
from support.graphs import (
    CPU_TARGETS,
    GPU_TARGETS,
    HOPPER,
    TOLERANCE,
    assert_matches,
    device_for,
    run_poisoned,
)
from support.guard_pages import guarded_model, in_child
from support.onnx_models import assert_close
from support.processors import EMULATED, target_for
from support.random_graphs import any_graph, is_exact, long_rows
from support.random_onnx import RandomModel

from tilewright.api import compile_source
from tilewright.base import symbolic
from tilewright.base.dtypes import DType
from tilewright.base.symbolic import bounds, evaluate, variables
from tilewright.compiler import compile_module
from tilewright.graph import interpreter
from tilewright.ir import primitives as p
from tilewright.ir.primitives import compute
from tilewright.kernels.knobs import Knobs
from tilewright.runtime.drivers.cpu.pool import POOL
from tilewright.runtime.model import Model
from tilewright.runtime.program import ALIGNMENT
from tilewright.settings import Settings

FAMILIES = {
    any_graph: 8,
    long_rows: 2,
    layers.product_with_weights: 3,
    layers.packed_product: 1.5,
    layers.tied_embedding: 1,
    layers.attention: 2,
    layers.convolution: 3,
    layers.product_of_views: 1,
    layers.decoder: 1,
    layers.hopper_product: 1.2,
    layers.hopper_attention: 0.5,
}
OLD_X86 = ["cpu:x86-64", "cpu:x86-64-v2", "cpu:sandybridge"]
CPUS = {"cpu": 7, "cpu:x86-64-v3": 3} | dict.fromkeys([*OLD_X86, *EMULATED], 0.7)
TARGETS = CPUS | {"cuda:sm_80": 3, HOPPER: 1, "vulkan": 0.2, "rocm": 1}
FAR_TARGETS = ["cpu", "cuda:sm_80", HOPPER, "vulkan"]
FAR_SEEDS = len(ROLES) * 2 * len(FAR_TARGETS)
ROUNDING = {DType.f64: 2**-50, DType.f32: 2**-21, DType.f16: 2**-10, DType.bf16: 2**-7}
"""One or two units in the last place of the narrow types, and the error of a polynomial in the wide ones."""


def _weighted(chance, options):
    return chance.choices(list(options), options.values())[0]


def draw_target(chance, patches, options=TARGETS):
    """The draw is the same on every machine. One that cannot run the target takes the CPU."""
    target, is_x86 = _weighted(chance, options), platform.machine() == "x86_64"
    runs_here = target in (*CPU_TARGETS, *GPU_TARGETS, HOPPER, *EMULATED, *OLD_X86 * is_x86)
    return target_for(target, patches) if runs_here else "cpu"


def patching(check):
    """The check is also given a `MonkeyPatch` that lasts for its seed, and that holds its estimate."""

    def checked(*arguments):
        symbolic.estimate.cache_clear()
        try:
            with pytest.MonkeyPatch.context() as patches:
                patches.setenv("TILEWRIGHT_CACHE", "off")
                patches.setenv("TILEWRIGHT_VERIFY", "1")
                check(*arguments, patches)
        finally:
            symbolic.estimate.cache_clear()

    return checked


def draw_estimate(chance, patches):
    """With a very small or a very large guess, sizes that are cheap to run lie far from it."""
    patches.setattr(symbolic, "TYPICAL_SIZE", chance.choice([symbolic.TYPICAL_SIZE] * 2 + [1, 2, 1 << 14]))


@patching
def check_graph(seed, patches):
    chance = Random(f"graph {seed}")
    family, target = _weighted(chance, FAMILIES), draw_target(chance, patches)
    wants_boxes = family in (layers.hopper_product, layers.hopper_attention)
    case, target = family(chance), HOPPER if wants_boxes else target
    print(f"graph {seed}: {family.__name__} for {target}, {case.precision=}, {case.runs}", flush=True)
    draw_estimate(chance, patches)
    _check_case(case, seed, chance, target, wants_boxes)


def check_far_size(seed):
    """Consecutive seeds go through every role, bounded and not, on every device."""
    rest, role = divmod(seed, len(ROLES))
    rest, bounded = divmod(rest, 2)
    chance, target = Random(f"size {seed}"), FAR_TARGETS[rest % len(FAR_TARGETS)]
    target = target if target in (*GPU_TARGETS, HOPPER) else "cpu"
    case = far_case(chance, *ROLES[role], bounded, DType.f16 if target == HOPPER else DType.f32)
    print(f"size {seed}: {ROLES[role]} for {target}, {bounded=}, {case.runs}", flush=True)
    _check_case(case, seed, chance, target, target == HOPPER)


def _check_case(case, seed, chance, target, wants_boxes):
    state = {f"y{output}": f"x{input}" for output, input in case.state.items()}
    # Sizes small enough to simulate would otherwise take the main loop without tensor maps.
    with _tuned({"warpgroups": 1} if wants_boxes else {}, chance, chance.choice([0, 0, 0.5])):
        program = compile_module(case.build(seed), Settings(target, precision=case.precision, state=state))
    check_arena(program, chance)
    module = case.build(seed)
    calls = _interpret_runs(case, module, seed, compute)

    @cache
    def disturbed():
        noises = [partial(_with_noise, np.random.default_rng(n), case.precision) for n in range(3)]
        return [_interpret_runs(case, module, seed, noise) for noise in noises]

    def check(model):
        session = model.session() if state else None
        for number, (arrays, expected) in enumerate(calls):
            copies = [array.copy() for array in arrays]
            results = list(enumerate(run_poisoned(model, copies, expected)))
            if session:
                given = session(*(x for n, x in enumerate(copies) if n not in case.state.values()))
                results += zip([n for n in range(len(expected)) if n not in case.state], given, strict=True)
            assert all(a.tobytes() == b.tobytes() for a, b in zip(arrays, copies, strict=True))
            for n, actual in results:
                others = (disturbed()[k][number][1][n] for k in range(3))
                assert_within_rounding(actual, expected[n], others, target)

    check_everywhere(program, target, check)


@patching
def check_onnx(recipe, seed, patches):
    chance = Random(f"{recipe.name} {seed}")
    target, source = draw_target(chance, patches), RandomModel(chance, recipe)
    ops = " ".join(node.op_type for node in source.nodes)
    print(f"{recipe.name} {seed}: {ops} for {target}, {source.precision=}", flush=True)
    draw_estimate(chance, patches)
    program = compile_source(source.proto, Settings(target, precision=source.precision))
    check_arena(program, chance)

    def check(model):
        for run in range(3):
            results = model(*(each.arrays[run] for each in source.inputs))
            for actual, value in zip(results, source.outputs, strict=True):
                assert_close([actual], [value.arrays[run]], atol=2e-5 * value.scale)

    check_everywhere(program, target, check)


def check_everywhere(program, target, check):
    """On a CPU, first between guard pages, where a stray access is a failure and not the end of the tests."""
    if target.startswith("cpu"):
        POOL.compile()
        in_child(lambda: [check(guarded_model(program, at_end)) for at_end in (True, False)])
    check(Model(program, device_for(target)))


def check_arena(program, chance):
    """Temporaries that are live together lie apart, at sizes far beyond those that a test can run."""
    symbols = sorted(
        variables(program.arena_bytes, *(n for t in program.temporaries for n in (t.offset, t.bytes)))
    )
    for _ in range(12 if symbols else 1):
        sizes = {}
        for each in symbols:
            low, high = bounds(each.expr)
            sizes[each.name] = int(min(low + chance.choice([0, 1, 2, 7, 64, 1009, 2**20 + 1]), high))
        live = [
            (t.first, t.last, evaluate(t.offset, sizes), evaluate(t.offset + t.bytes, sizes))
            for t in program.temporaries
            if evaluate(t.bytes, sizes) > 0
        ]
        total = evaluate(program.arena_bytes, sizes)
        assert all(start >= 0 and start % ALIGNMENT == 0 and end <= total for *_, start, end in live), sizes
        for (first, last, start, end), other in itertools.combinations(live, 2):
            assert last < other[0] or other[1] < first or end <= other[2] or other[3] <= start, sizes


def assert_within_rounding(actual, expected, disturbed, target):
    """A random graph may magnify rounding. `disturbed` yields what it gives with other roundings."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    dtype = DType.of(expected.dtype)
    if target == "vulkan" and dtype.is_float:  # WGSL leaves the others open.
        actual = np.where(np.isfinite(expected), actual, expected)
    try:
        assert_matches(actual, expected)
    except AssertionError:
        if not dtype.is_float:
            raise
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        with np.errstate(invalid="ignore"):
            errors = np.abs([each.astype(np.float64) - expected for each in disturbed])
        spread = errors[np.isfinite(errors)].max(initial=0)
        np.testing.assert_allclose(actual, expected, rtol=TOLERANCE[dtype], atol=4 * spread)


def _interpret_runs(case, module, seed, compute):
    """The inputs and outputs of each call. A state starts as zeros."""
    calls = []
    with mock.patch.object(interpreter, "compute", compute):
        for number, sizes in enumerate(case.runs):
            arrays = case.arrays(sizes, seed + number)
            for output, input in case.state.items():
                arrays[input] = calls[-1][1][output] if calls else np.zeros_like(arrays[input])
            calls.append((arrays, interpreter.interpret(module, arrays)))
    return calls


def _with_noise(generator, precision, primitive, operands, symbols):
    result = compute(primitive, operands, symbols)
    dtype = DType.of(result.dtype)
    if is_exact(primitive, dtype):
        return result
    size = np.abs(wide := result.astype(np.float64))
    if isinstance(primitive, p.Anchor | p.Scan | p.Scatter):  # A sum may cancel.
        size = compute(primitive, [np.abs(each) for each in operands], symbols).astype(np.float64)
        size = np.maximum(np.abs(wide), size / 8)
    if isinstance(primitive, p.Contract | p.Attend) and dtype is DType.f32:
        dtype = {"f16": DType.f16, "tf32": DType.f16, "bf16": DType.bf16}.get(precision, dtype)
    noise = np.where(np.isfinite(size), size, 0) * generator.uniform(-1, 1, result.shape) * ROUNDING[dtype]
    return np.asarray(wide + noise, result.dtype)


def _tuned(given, chance, share):
    """As if a database held these knobs for every kernel, and random values for a share of the others."""
    choose = Knobs.choose

    def forced(self, name, default, options):
        options = sorted({default, *options})
        if name not in given:
            given[name] = chance.choice(options) if chance.random() < share else None
        self.given = given
        return choose(self, name, default, options)

    return mock.patch.object(Knobs, "choose", forced)
