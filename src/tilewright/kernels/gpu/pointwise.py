"""Groups without an anchor: each thread computes one short vector."""

from dataclasses import dataclass

from tilewright.base.symbolic import ceil_div, product, unravel
from tilewright.kernels.elements import Elements
from tilewright.kernels.gpu.machine import GpuMachine, vector_width
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import below
from tilewright.kernels.knobs import Knobs
from tilewright.kernels.strides import probe


@dataclass(frozen=True)
class PointwiseSchedule:
    lanes: int
    threads: int


def schedule_pointwise(group: Group, machine: GpuMachine, knobs: Knobs) -> PointwiseSchedule:
    """Vectors stay within the innermost axis, unless all accesses are contiguous across the others too."""
    elements = Elements.of(group)
    shape, count = elements.shape, product(elements.shape)
    position = probe("position", count)
    is_flat = not elements.scattered(unravel(position.expr, shape), position)
    innermost = next((size for size in reversed(shape) if size != 1), 1)
    lanes = vector_width(count if is_flat else innermost, elements.result.dtype)
    lanes = lanes if elements.vectorises else 1
    lanes = knobs.choose("lanes", lanes, (each for each in (1, 2, 4) if each < lanes))
    return PointwiseSchedule(lanes, knobs.choose("threads", 256, (64, 128)))


def generate_pointwise(group: Group, schedule: PointwiseSchedule) -> None:
    kernel, elements, lanes = group.kernel, Elements.of(group), schedule.lanes
    vectors = product(elements.shape) // lanes
    (block,) = kernel.grid(ceil_div(vectors, schedule.threads))
    vector = block * schedule.threads + kernel.thread(schedule.threads)
    with kernel.when(below(vector, vectors)):
        elements.write(unravel(kernel.narrowed(vector, vectors) * lanes + kernel.lane(lanes), elements.shape))
