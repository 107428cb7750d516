"""Groups without an anchor: each thread computes one short vector."""

from dataclasses import dataclass

from tilewright.base.symbolic import Shape, ceil_div, unravel
from tilewright.kernels.gpu.machine import vector_width
from tilewright.kernels.group import Group, probe
from tilewright.kernels.indexing import below


@dataclass(frozen=True)
class PointwiseSchedule:
    lanes: int
    threads: int = 256


def schedule_pointwise(group: Group) -> PointwiseSchedule:
    """Vectors stay within the innermost axis, unless all accesses are contiguous across the others too."""
    domain = group.domain
    position = probe("position", domain.type.count)
    index: Shape = unravel(position.expr, domain.shape)
    is_flat = not group.update and not group.scattered_reads(domain, index, position)
    innermost = next((size for size in reversed(domain.shape) if size != 1), 1)
    return PointwiseSchedule(vector_width(domain.type.count if is_flat else innermost, domain.dtype))


def generate_pointwise(group: Group, schedule: PointwiseSchedule) -> None:
    kernel, shape, lanes = group.kernel, group.domain.shape, schedule.lanes
    vectors = group.domain.type.count // lanes
    (block,) = kernel.grid(ceil_div(vectors, schedule.threads))
    vector = block * schedule.threads + kernel.thread(schedule.threads)
    with kernel.when(below(vector, vectors)):
        group.write_element(unravel(kernel.narrowed(vector, vectors) * lanes + kernel.lane(lanes), shape))
