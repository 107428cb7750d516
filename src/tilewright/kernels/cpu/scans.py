"""Running sums along the last axis: within a vector by doubling shifts, and then on to the next."""

from dataclasses import dataclass

from tilewright.base.symbolic import at_most, product, unravel
from tilewright.ir import primitives as p
from tilewright.kernels.arithmetic import elementwise
from tilewright.kernels.cpu.loops import choose_grain, rows_of_workgroup
from tilewright.kernels.cpu.machine import CpuMachine
from tilewright.kernels.group import Group
from tilewright.kernels.knobs import Knobs
from tilewright.kernels.sums import Totals


@dataclass(frozen=True)
class ScanSchedule:
    lanes: int
    grain: int


def is_row_scan(group: Group, machine: CpuMachine) -> bool:
    (result,) = group.outputs
    scan: p.Scan = result.op.record
    is_short = at_most(result.shape[scan.axis], machine.lanes(result.dtype) // 2)
    return product(result.shape[scan.axis + 1 :]) == 1 and not is_short and scan.may_regroup(result.dtype)


def schedule_scan(group: Group, machine: CpuMachine, knobs: Knobs) -> ScanSchedule:
    (result,) = group.outputs
    return ScanSchedule(machine.lanes(result.dtype), choose_grain(knobs))


def generate_scan(group: Group, schedule: ScanSchedule) -> None:
    kernel, (result,), lanes = group.kernel, group.outputs, schedule.lanes
    kind, axis, (source,) = result.op.record.kind, result.op.record.axis, result.operands
    outer, length = result.shape[:axis], result.shape[axis]
    for number, _ in rows_of_workgroup(kernel, product(outer), length, schedule.grain):
        identity = kernel.constant(p.Reduce(kind, ()).identity(result.dtype), result.dtype.computed_as, lanes)
        totals = Totals(kernel, kind, identity, 1, length // lanes + 1)
        for position, guard in kernel.vector_loop(length, lanes):
            index = (*unravel(number, outer), position, *[0] * (result.rank - axis - 1))
            running = group.read(source, index, guard).spread(lanes)
            for shift in (1 << n for n in range(lanes.bit_length() - 1)):
                earlier = identity.shuffle(
                    [n if n < shift else lanes + n - shift for n in range(lanes)], running
                )
                running = elementwise(kind, earlier, running)
            group.store(result, index, elementwise(kind, totals.values()[0], running), guard)
            totals.parts[0].value = elementwise(
                kind, totals.parts[0].value, running.shuffle([lanes - 1] * lanes)
            )
            totals.step()
