"""Sum many terms in short runs, since the error of one chain of f32 additions grows with its length.

After a run, its totals are added to those of the earlier runs. What that addition rounds off stays behind as
the start of the next run, so the error is that of one run however many there are.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, at_most, ceil_div, minimum
from tilewright.kernels.builder import Buffer, KernelBuilder, Register
from tilewright.kernels.gpu.machine import MatrixInstruction
from tilewright.kernels.sums import settled
from tilewright.kernels.values import Value

LONGEST_CHAIN = 4096
"""So many additions of one number are off by about 4e-5. Up to here, a product keeps its largest tiles."""
RUN = 512
"""In additions. Starting a pipeline again takes a small part of this time."""
EARLIER_RUNS = "earlier runs"


def is_long(additions: Dim, dtype: DType) -> bool:
    return dtype is DType.f32 and not at_most(additions, LONGEST_CHAIN)


def run_depth(depth: Dim, instruction: MatrixInstruction) -> int:
    """How much of a product's depth one run takes, or 0 if one chain is accurate enough."""
    at_once = 1 if instruction.name == "fma" else instruction.depth // instruction.additions
    return RUN * at_once if is_long(ceil_div(depth, at_once), instruction.total) else 0


@dataclass(frozen=True)
class Run:
    count: Dim
    step: Callable[[Dim], Dim]
    """Gives, for a turn of the run's own loop, the step of the whole sum."""


def runs_of(
    kernel: KernelBuilder,
    steps: Dim,
    length: int,
    totals: Collection[Register],
    factors: Callable[[], Sequence[Value]] | None = None,
    thread: Dim | None = None,
) -> Iterator[Run]:
    """Cut `steps` into runs of `length`, or leave them whole if that is 0. `totals` get the whole sums.

    `factors` gives, after a run, what each of the totals was multiplied by during it. With the number of
    the `thread`, the earlier sums lie in shared memory instead of registers.
    """
    if not length or at_most(steps, length):
        yield Run(steps, lambda turn: turn)
        return
    earlier = list(places_for(kernel, [total.value.lanes for total in totals], thread))
    for total, (memory, offset) in zip(totals, earlier, strict=True):
        memory.store(offset, total.value)
        total.value = kernel.constant(-0.0, DType.f32)
    for number in kernel.loop(ceil_div(steps, length)):
        yield _run(kernel, steps, number * length, length)
        scales = factors() if factors else [None] * len(totals)
        for total, (memory, offset), scale in zip(totals, earlier, scales, strict=True):
            after, total.value = settled(
                memory.load(offset) * scale if scale else memory.load(offset), total.value
            )
            memory.store(offset, after)
    for total, (memory, offset) in zip(totals, earlier, strict=True):
        total.value = memory.load(offset)


def places_for(
    kernel: KernelBuilder, widths: Sequence[int], thread: Dim | None
) -> Iterator[tuple[Buffer, Dim]]:
    """For f32 vectors needed only between runs: registers, or a thread's part of shared memory."""
    if thread is None:
        yield from ((kernel.local(DType.f32, lanes), kernel.lane(lanes)) for lanes in widths)
        return
    memory, start = kernel.shared(DType.f32, sum(widths) * kernel.threads, EARLIER_RUNS), 0
    for lanes in widths:
        yield memory, start * kernel.threads + thread * lanes + kernel.lane(lanes)
        start += lanes


def _run(kernel: KernelBuilder, steps: Dim, first: Dim, length: int) -> Run:
    count = length if steps % length == 0 else minimum(length, steps - first)
    return Run(count, lambda turn: kernel.bind(kernel.index(first + turn), 0, steps - 1))
