"""Chains of reductions over the same axes, such as softmax and layer norm, one row at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from tilewright.base.symbolic import Dim, Shape, ceil_div, estimate, product, ravel, unravel
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor
from tilewright.kernels import arithmetic
from tilewright.kernels.builder import Buffer, Register
from tilewright.kernels.cpu.loops import choose_grain, rows_of_workgroup, vector_axes
from tilewright.kernels.cpu.machine import CpuMachine
from tilewright.kernels.evaluation import accumulated
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import Guard, below
from tilewright.kernels.knobs import Knobs
from tilewright.kernels.rows import Rows
from tilewright.kernels.sums import Totals
from tilewright.kernels.values import Value

MAX_WIDE_OPS = 24


@dataclass(frozen=True)
class ReductionSchedule:
    lanes: int
    grain: int
    first_vector_axis: int | None
    """Counted among the reduced axes. With None the lanes are neighbouring rows instead."""
    accumulators: int
    keep_rows: bool
    """Whether a value that two passes over the row need is kept in scratch, or computed again."""


def schedule_reduction(group: Group, machine: CpuMachine, knobs: Knobs) -> ReductionSchedule:
    rows, source = Rows(group), group.anchors[0].operands[0]
    lanes, grain = machine.choose_lanes(source.dtype, knobs), choose_grain(knobs)
    if not rows.innermost:
        # Several vectors side by side hide an addition's latency, and read runs of several lines.
        lanes *= next(
            (n for n in (4, 2) if rows.kept[-1] % (n * lanes) == 0 and len(group.tensors) < MAX_WIDE_OPS), 1
        )
        return ReductionSchedule(lanes, grain, None, accumulators=1, keep_rows=False)
    row = rows.probe_row()
    axis = vector_axes(
        rows.reduced, lanes, lambda i, at: group.scattered_reads(source, rows.index(row, i), at)
    )
    # Four chains of additions hide their latency, where the row is long enough to use them.
    accumulators = 4 if estimate(product(rows.reduced[axis:])) >= 8 * lanes else 1
    fits = estimate(product(rows.reduced)) * source.dtype.computed_as.size <= machine.l2_bytes // 8
    return ReductionSchedule(
        lanes,
        grain,
        axis,
        knobs.choose("accumulators", accumulators, (1, 2, 4, 8)),
        knobs.switch("keep_rows", fits, fits),
    )


def generate_reduction(group: Group, schedule: ReductionSchedule) -> None:
    kernel, rows = group.kernel, Rows(group)
    size = product(rows.reduced)
    if schedule.first_vector_axis is not None:
        for number, _ in rows_of_workgroup(kernel, product(rows.kept), size, schedule.grain):
            _RowWriter(group, rows, schedule, unravel(number, rows.kept), ()).write()
        return
    *outer, width = rows.kept
    shape, lanes = (*outer, ceil_div(width, schedule.lanes)), schedule.lanes
    for number, _ in rows_of_workgroup(kernel, product(shape), size * lanes, schedule.grain):
        *position, vector = unravel(number, shape)
        column = vector * lanes + kernel.lane(lanes)
        guard = below(column, width) if width % lanes != 0 else ()
        _RowWriter(group, rows, schedule, (*position, column), guard).write()


class _RowWriter:
    def __init__(
        self, group: Group, rows: Rows, schedule: ReductionSchedule, row: Shape, guard: Guard
    ) -> None:
        self.group, self.kernel, self.rows, self.schedule = group, group.kernel, rows, schedule
        self.row, self.guard = row, guard
        axis = len(rows.reduced) if schedule.first_vector_axis is None else schedule.first_vector_axis
        self.outer, self.inner = rows.reduced[:axis], rows.reduced[axis:]
        self.kept: dict[Tensor, Buffer] = {}

    def write(self) -> None:
        group, rows = self.group, self.rows
        results = rows.index(self.row, (0,) * len(rows.reduced))
        for anchor, shared in zip(group.anchors, rows.shared_values(), strict=True):
            keep = shared if self.schedule.keep_rows else []
            group.provide(anchor, results, self.reduce(anchor, keep))
            for tensor in rows.row_values_after(anchor):
                group.provide(tensor, results, group.read(tensor, results, self.guard))
        group.finish(dict.fromkeys(group.anchors, results), self.guard)
        if rows.full_results:
            for outer in self.kernel.loops(self.outer):
                for position, tail in self.positions():
                    index, _ = self.visit(outer, position, tail)
                    group.finish(dict.fromkeys(rows.full_values, index), self.guard + tail)

    def positions(self, first: Dim = 0) -> Iterator[tuple[Dim, Guard]]:
        if not self.inner:
            return iter([(0, ())])
        return self.kernel.vector_loop(product(self.inner), self.schedule.lanes, first)

    def visit(self, outer: Shape, position: Dim, tail: Guard) -> tuple[Shape, Dim]:
        """The index of an element of the row, and its offset in scratch. Loads what is kept of it."""
        index = self.rows.index(self.row, outer + unravel(position, self.inner))
        offset = ravel(outer, self.outer) * product(self.inner) + position
        for tensor, buffer in self.kept.items():
            self.group.provide(tensor, index, buffer.load(offset, tail))
        return index, offset

    def reduce(self, anchor: Tensor, keep: Sequence[Tensor]) -> Value:
        kernel, group, lanes = self.kernel, self.group, self.schedule.lanes
        reduction, (source,) = anchor.primitive, anchor.operands
        assert isinstance(reduction, p.Reduce)
        identity = kernel.constant(reduction.identity(anchor.dtype), anchor.dtype.computed_as, lanes)
        count = self.schedule.accumulators
        rounds = product(self.inner) // (lanes * count) if count > 1 else 0
        steps = product(self.outer) * (ceil_div(product(self.inner), lanes) - rounds * (count - 1))
        totals = Totals(kernel, reduction.kind, identity, count, steps)
        buffers = {t: kernel.scratch(t.dtype.computed_as, product(self.rows.reduced)) for t in keep}

        def step(total: Register, outer: Shape, position: Dim, tail: Guard) -> None:
            index, offset = self.visit(outer, position, tail)
            before = total.value
            after = accumulated(group, reduction.kind, before, source, index, self.guard + tail)
            total.value = kernel.masked(tail, after, before)
            for tensor, buffer in buffers.items():
                buffer.store(offset, group.read(tensor, index, self.guard + tail), tail)

        for outer in kernel.loops(self.outer):
            for turn in kernel.loop(rounds):
                for number, total in enumerate(totals.parts):
                    step(total, outer, (turn * count + number) * lanes + kernel.lane(lanes), ())
                totals.step()
            for position, tail in self.positions(rounds * count):
                step(totals.parts[0], outer, position, tail)
                totals.step()
        self.kept |= buffers
        result = reduce(partial(arithmetic.elementwise, reduction.kind), totals.values())
        return arithmetic.combine_lanes(reduction.kind, result) if self.inner else result
