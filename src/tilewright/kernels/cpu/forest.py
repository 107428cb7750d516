"""Decision trees: a workgroup takes a block of rows through one group of trees."""

from dataclasses import dataclass

from tilewright.base.symbolic import bounds, ceil_div, estimate
from tilewright.kernels.cpu.loops import share
from tilewright.kernels.cpu.machine import CpuMachine
from tilewright.kernels.forest import Walks
from tilewright.kernels.group import Group
from tilewright.kernels.knobs import Knobs


@dataclass(frozen=True)
class ForestSchedule:
    rows: int
    walks: int
    lanes: int


def schedule_forest(group: Group, machine: CpuMachine, knobs: Knobs) -> ForestSchedule:
    (result,) = group.outputs
    lanes = min(machine.lanes(result.dtype), 1 << (estimate(result.shape[2]) - 1).bit_length())
    return ForestSchedule(
        knobs.choose("rows", 64, (16, 32, 128, 256, 512)), knobs.choose("walks", 16, (4, 8, 12, 24)), lanes
    )


def generate_forest(group: Group, schedule: ForestSchedule) -> None:
    (result,) = group.outputs
    rows, groups, _ = result.shape
    part, block = group.kernel.grid(groups, ceil_div(rows, schedule.rows))
    most_rows = int(min(bounds(rows)[1], schedule.rows))
    Walks(group, schedule.walks, schedule.lanes).write(*share(rows, schedule.rows, block), part, most_rows)
