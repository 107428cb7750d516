"""Depthwise convolution and pooling: lanes are channels, and a run of positions shares its loads."""

from dataclasses import dataclass

from tilewright.base.late_sizes import variable_of
from tilewright.base.symbolic import Shape, at_most, ceil_div, product, symbol, unravel, variables
from tilewright.ir import primitives as p
from tilewright.kernels.cpu.loops import choose_grain, planned, rows_of_workgroup, share
from tilewright.kernels.cpu.machine import CpuMachine
from tilewright.kernels.evaluation import accumulated
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import below
from tilewright.kernels.knobs import Knobs
from tilewright.kernels.rows import Rows
from tilewright.kernels.strides import probe, stride
from tilewright.kernels.sums import Totals

MAX_UNROLLED_TAPS = 7


@dataclass(frozen=True)
class WindowSchedule:
    lanes: int
    grain: int
    positions: int
    """How many neighbouring results are accumulated at once."""


def is_window(group: Group, machine: CpuMachine) -> bool:
    rows = Rows(group)
    slides = any(isinstance(tensor.primitive, p.Window) for tensor in group.tensors)
    return (
        slides
        and len(group.anchors) == 1
        and not rows.innermost
        and not rows.full_results
        and len(rows.kept) > 1
    )


def schedule_window(group: Group, machine: CpuMachine, knobs: Knobs) -> WindowSchedule:
    """Up to eight accumulators keep the FMA units busy. Of the counts near that, the least wasteful wins."""
    width = planned(Rows(group).kept[-2], 56)
    positions = min(range(8, 0, -1), key=lambda count: -(-width // count) * (count + 2))
    positions = knobs.choose("positions", positions, range(1, min(width, machine.registers // 2) + 1))
    return WindowSchedule(machine.choose_lanes(group.anchors[0].dtype, knobs), choose_grain(knobs), positions)


def _stops_at_edge(group: Group, rows: Rows) -> bool:
    """Whether padding keeps every read inside its buffer, for positions past the last too."""
    *outer, _, channel = rows.probe_row()
    position = symbol("%position")
    taps = tuple(probe(f"tap{n}", size).expr for n, size in enumerate(rows.reduced))
    for offset, guard in group.loads(
        group.anchors[0].operands[0], rows.index((*outer, position, channel), taps)
    ):
        limits = (stride(condition, variable_of(position)) for condition in guard)
        if variables(position) <= variables(offset) and not any(
            n is not None and at_most(n, -1) for n in limits
        ):
            return False
    return True


def generate_window(group: Group, schedule: WindowSchedule) -> None:
    kernel, rows, (anchor,) = group.kernel, Rows(group), group.anchors
    reduction, (source,) = anchor.primitive, anchor.operands
    assert isinstance(reduction, p.Reduce)
    lanes, positions, dtype = schedule.lanes, schedule.positions, anchor.dtype.computed_as
    *outer, width, channels = rows.kept
    looped, unrolled = rows.reduced, list[Shape]([()])
    if rows.reduced and isinstance(last := rows.reduced[-1], int) and last <= MAX_UNROLLED_TAPS:
        looped, unrolled = rows.reduced[:-1], [(tap,) for tap in range(last)]
    runs = (*outer, ceil_div(width, positions))
    overhangs = width % positions != 0 and not _stops_at_edge(group, rows)
    lane, results = kernel.lane(lanes), kernel.local(dtype, positions * lanes)

    for number, _ in rows_of_workgroup(kernel, product(runs), positions * channels, schedule.grain):
        *row, run = unravel(number, runs)
        for vector in kernel.loop(ceil_div(channels, lanes)):
            channel = vector * lanes + lane
            guard = below(channel, channels) if channels % lanes != 0 else ()
            identity = kernel.constant(reduction.identity(anchor.dtype), dtype, lanes)
            totals = Totals(kernel, reduction.kind, identity, positions, product(looped))
            for taps in kernel.loops(looped):
                for n, part in enumerate(totals.parts):
                    position, total = run * positions + n, part.value
                    inside = guard + (below(position, width) if overhangs and n else ())
                    for tap in unrolled:
                        index = rows.index((*row, position, channel), taps + tap)
                        total = accumulated(group, reduction.kind, total, source, index, inside)
                    part.value = total
                totals.step()
            # The epilogue loops over a copy, so that the accumulators themselves can stay in registers.
            for n, total in enumerate(totals.values()):
                results.store(n * lanes + lane, total)
            first, count = share(width, positions, run)
            for step in kernel.loop(count):
                index = rows.index((*row, first + step, channel), (0,) * len(rows.reduced))
                group.provide(anchor, index, results.load(step * lanes + lane))
                group.finish({anchor: index}, guard)
