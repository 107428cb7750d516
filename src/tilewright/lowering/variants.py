"""Give a fusion of dynamic sizes the few schedules that between them fill a GPU at all sizes.

Calls fall into classes by the fusion's extent: the elements of its result, without their constant factor.
Borders are powers of four, so that layers change their kernels together, even across strides of two.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from typing import NamedTuple

from tilewright.base.symbolic import (
    Dim,
    Shape,
    Variable,
    estimate,
    evaluate,
    minimum,
    substitute,
    terms,
    variables,
)
from tilewright.ir.bodies import Body
from tilewright.ir.dialects.graph import Knob, Schedule
from tilewright.kernels import summary
from tilewright.kernels.builder import KernelBuilder
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.gpu.contraction_schedule import SplitDepth
from tilewright.kernels.gpu.parts import SUM_OF_PARTS
from tilewright.kernels.group import Group
from tilewright.kernels.knobs import Knobs
from tilewright.lowering.add_parts import parts_of
from tilewright.lowering.selection import Selection, written

Sizes = dict[str, int]

LEAST_FLOPS = {"contract": 8192, "attend": 1024, "reduce": 1024}
"""For each unit of the extent. A lighter fusion gains too little to be compiled more than once."""
AMPLE_ELEMENTS = 1 << 24
"""A result of so many fills any GPU, whatever its tiles."""
FEW_WAVES = range(1 << 17, 1 << 23)
"""With a result of so many elements, the best tiles turn on how full the last wave of workgroups is."""
MOST_STEPS = 64
LEAST_SIDE = 64
"""Several inner sizes are taken to be an image's, and no schedule is made for a smaller one."""


class _Plan(NamedTuple):
    """With more than one split, the schedule is that of the product's parts."""

    schedule: Schedule
    splits: int = 1

    @property
    def method(self) -> tuple[str, ...]:
        """Workgroups can be compared only between kernels that work alike, and those have the same knobs."""
        return self.schedule.generator, *(knob.name for knob in self.schedule.knobs if knob.name != "splits")


class _Sample(NamedTuple):
    sizes: Sizes
    border: int
    plan: _Plan


def variants(selection: Selection, planned: Schedule) -> tuple[Schedule, ...]:
    """From the largest class down, a schedule is kept for as long as it serves."""
    group = selection.group()
    if not selection.target.multiprocessors or group.kind not in LEAST_FLOPS:
        return (planned,)
    result = group.anchors[-1]
    factor = math.gcd(*terms(result.type.count).values()) or 1
    extent = result.type.count // factor
    if isinstance(extent, int) or estimate(summary.flops(group)) < LEAST_FLOPS[group.kind] * estimate(extent):
        return (planned,)
    samples = [
        _Sample(sizes, 4 ** math.ceil(math.log2(count) / 2), _plan_for(selection, sizes))
        for sizes in _growing(selection.body, result.shape, result.type.count)
        if (count := evaluate(extent, sizes)) > 0
    ]
    workgroups = cache(partial(_workgroups, selection))

    def share(plan: _Plan, members: Sequence[_Sample]) -> float:
        """Of the workgroups that the worst served needs. 1 is enough."""
        counts = ([evaluate(workgroups(p), each.sizes) for p in (plan, each.plan)] for each in members)
        return min(1, *(given / _needed(own, selection.target.multiprocessors) for given, own in counts))

    chosen: list[tuple[_Plan, int]] = []
    for border, found in groupby(sorted(samples, key=lambda each: -each.border), lambda each: each.border):
        members, kept = list(found)[::-1], [plan for plan, _ in chosen[-1:]]
        own = [each.plan for each in members]
        alike = [plan for plan in kept if plan.method in [each.method for each in own]]
        if border == 1 and chosen and own[0].method != chosen[0][0].method:
            alike = []  # A decoder's one token gets a kernel for few rows that takes no more than one.
        best = max([*alike, *own], key=partial(share, members=members))
        chosen += [] if best in kept else [(best, border)]
    schedules, floor = [], None
    for number, (plan, border) in reversed(list(enumerate(chosen))):
        guards = ([border - extent] if number else []) + ([extent - floor] if floor else [])
        schedule, floor = plan.schedule, border + 1
        if plan.splits > 1:
            most_rows = border * factor // estimate(result.shape[-1]) if number else 0
            knobs = Knob("splits", plan.splits), Knob("most_rows", most_rows), *schedule.knobs
            schedule = Schedule(SUM_OF_PARTS.name, knobs)
        schedules.append(replace(schedule, guard=minimum(guards[0], guards[-1]) if guards else 0))
    return tuple(schedules) or (planned,)


def _needed(own: int, multiprocessors: int) -> float:
    """Half of what a size's own schedule launches, and more than that while multiprocessors are idle."""
    return max(own / 2, min(own, multiprocessors) * 0.6, 1)


def _growing(body: Body, shape: Shape, count: Dim) -> Iterator[Sizes]:
    """Sizes that grow one at a time: the inner ones up to what is typical, the outermost, and the rest."""
    outermost, *others = (sorted(variables(size)) for size in shape if variables(size))
    inner = sorted({each for some in others for each in some} - set(outermost))
    sizes = {each.name: estimate(each.expr) for each in body.symbols()}
    least = dict.fromkeys(outermost, 1) | dict.fromkeys(inner, LEAST_SIDE if len(inner) > 1 else 1)
    sizes |= {each.name: int(min(max(each.low, size), each.high)) for each, size in least.items()}
    stages: list[list[tuple[Variable, float]]] = [
        [(each, estimate(each.expr)) for each in inner],
        *([(each, each.high) for each in some] for some in (outermost, inner)),
    ]
    yield dict(sizes)
    for stage in stages:
        for symbol, most in stage * MOST_STEPS:
            if (elements := evaluate(count, sizes)) >= AMPLE_ELEMENTS:
                return
            if (size := sizes[symbol.name]) < most:
                power = 1 << size.bit_length() - 1
                between = [round(1.2 * power), round(1.5 * power)] if elements in FEW_WAVES else []
                sizes[symbol.name] = int(min(most, *(n for n in (*between, 2 * power) if n > size)))
                yield dict(sizes)


def _plan_for(selection: Selection, sizes: Sizes) -> _Plan:
    """What the fusion would get if it were pinned to these sizes."""
    splits = 1
    if selection.group().kind == "contract":
        product = Contraction(selection.group().anchors[0])
        if isinstance(product.depth * product.columns, int):
            pinned = selection.body.with_sizes(lambda size: substitute(size, sizes))
            product = Contraction(selection.target.group(pinned.fused([])).anchors[0])
            form = selection.target.choose_form(product, Knobs())
            splits = form.splits if isinstance(form, SplitDepth) else 1

    def typical(size: Dim) -> Dim:
        return substitute(size, {each.name: each.typically(sizes[each.name]) for each in variables(size)})

    own, knobs = _split(selection, splits), Knobs()
    decision = Selection(own.body.with_sizes(typical), own.constants, own.target).decide(knobs)
    return _Plan(written(decision, knobs), splits)


def _split(selection: Selection, splits: int) -> Selection:
    if splits == 1:
        return selection
    body, operands = parts_of(selection.body, splits, 0)
    constants = [number for number, operand in enumerate(operands) if operand in selection.constants]
    return Selection(body, constants, selection.target)


class _Counted(Exception):
    pass


class _Counter(KernelBuilder):
    """Stops a generator as soon as that has said how many workgroups it needs."""

    def grid(self, *counts: Dim) -> Shape:
        super().grid(*counts)
        raise _Counted


def _workgroups(selection: Selection, plan: _Plan) -> Dim:
    own = _split(selection, plan.splits)
    decision = own.decide(Knobs({knob.name: knob.value for knob in plan.schedule.knobs}))
    counter = _Counter(decision.group.kernel.index_type)
    with suppress(_Counted):
        decision.generator.write(Group(own.body.fused([]), counter), decision.schedule)
    return counter.workgroups
