"""Decision trees: a thread takes one row through one group of trees."""

from dataclasses import dataclass

from tilewright.base.symbolic import ceil_div
from tilewright.kernels.forest import Walks
from tilewright.kernels.gpu.machine import GpuMachine
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import below
from tilewright.kernels.knobs import Knobs


@dataclass(frozen=True)
class ForestSchedule:
    threads: int
    walks: int


def schedule_forest(group: Group, machine: GpuMachine, knobs: Knobs) -> ForestSchedule:
    return ForestSchedule(knobs.choose("threads", 64, (128, 256)), knobs.choose("walks", 8, (2, 4, 16)))


def generate_forest(group: Group, schedule: ForestSchedule) -> None:
    kernel, (result,) = group.kernel, group.outputs
    rows, groups, _ = result.shape
    part, block = kernel.grid(groups, ceil_div(rows, schedule.threads))
    row = block * schedule.threads + kernel.thread(schedule.threads)
    with kernel.when(below(row, rows)):
        Walks(group, schedule.walks, lanes=1).write(kernel.narrowed(row, rows), 1, part, most_rows=1)
