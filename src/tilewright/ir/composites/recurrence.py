"""The loop over time of a recurrent layer."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tilewright.base.dtypes import DType
from tilewright.ir.composites import take, where
from tilewright.ir.control import repeat
from tilewright.ir.primitives import Scatter
from tilewright.ir.tensor import Tensor, elementwise

Cell: TypeAlias = Callable[..., Sequence[Tensor]]
"""From one step's projected input and the states to the next states, of which the first is the output."""


def over_time(
    cell: Cell, projected: Tensor, initial: Sequence[Tensor], backward: bool, lengths: Tensor | None = None
) -> list[Tensor]:
    """Every step's output, and the last states, from `[steps, batch, gates]`.

    Past its length, in `[batch, 1]`, a sequence rests, and gives zeros.
    """
    builder, steps = projected.builder, projected.shape[0]

    def advance(time: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        new = cell(take(projected, time, 0), *states)
        if lengths is None:
            return [new[0].with_rank(3), *new]
        kept = (where(time < lengths, after, before) for after, before in zip(new, states, strict=True))
        return [where(time < lengths, new[0], 0).with_rank(3), *kept]

    def step(done: Tensor, outputs: Tensor, *states: Tensor) -> list[Tensor]:
        time = elementwise("sub", steps - 1, done) if backward else done
        output, *new = advance(time, states)
        return [outputs.apply(Scatter("replace", (-1, 1, 2), unique=True), output, time), *new]

    if steps == 1:
        return advance(builder.scalar(0, DType.i64), initial)
    outputs = builder.scalar(0, projected.dtype).broadcast_to((steps, *initial[0].shape))
    return repeat(steps, step, [outputs, *initial])
