"""Propagate layouts: move transposes later, until they cancel or reach an op that absorbs them.

Front ends wrap each convolution in transposes to and from channels-last. After this pass a network of
them stays channels-last from its first layer to its last.
"""

from typing import TypeVar

from tilewright.base.symbolic import Shape
from tilewright.graph.rewriting import RulePass, long_axes
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor

T = TypeVar("T")


class SinkTransposes(RulePass):
    name = "graph-sink-transposes"

    def rule(self, tensor: Tensor) -> Tensor | None:
        primitive, operands = tensor.primitive, tensor.operands
        leader = next(
            (
                operand.primitive
                for operand in operands
                if isinstance(operand.primitive, p.Transpose)
                and (operand.shape == tensor.shape or not isinstance(primitive, p.Pointwise))
            ),
            None,
        )
        if leader is None:
            return None
        permutation, inverse = leader.permutation, leader.inverse

        def unpermuted(values: tuple[T, ...]) -> tuple[T, ...]:
            return tuple(values[axis] for axis in inverse)

        match primitive:
            case p.Transpose(outer):
                return operands[0].operands[0].transpose([permutation[axis] for axis in outer])
            case p.Reshape(shape):
                return _past_reshape(operands[0], leader, shape)
            case p.Pointwise():
                moved: p.Primitive = primitive
            case p.Reduce(kind, axes):
                moved = p.Reduce(kind, tuple(sorted(permutation[axis] for axis in axes)))
            case p.Pad(before, after):
                moved = p.Pad(unpermuted(before), unpermuted(after))
            case p.Slice(starts, steps, shape):
                moved = p.Slice(unpermuted(starts), unpermuted(steps), unpermuted(shape))
            case p.Concat(axis):
                moved = p.Concat(permutation[axis])
            case _:
                return None
        if not all(_transposes_cheaply(operand, leader, tensor) for operand in operands):
            return None

        def inner(operand: Tensor) -> Tensor:
            """A transpose that moves no data would become the next leader, and be sunk back for ever."""
            if operand.primitive == leader:
                return operand.operands[0]
            if len(long_axes(operand)) > 1:
                return operand.transpose(inverse)
            return operand.reshape(unpermuted(operand.shape)) if operand.shape else operand

        return tensor.builder.apply(moved, *map(inner, operands)).transpose(permutation)


def _past_reshape(transposed: Tensor, transpose: p.Transpose, shape: Shape) -> Tensor | None:
    """Possible if it changes only axes of size 1, or leading axes that the transpose leaves alone."""
    (source,), permutation = transposed.operands, transpose.permutation
    places = [axis for axis, size in enumerate(shape) if size != 1]
    origins = [permutation[axis] for axis in long_axes(transposed)]
    if [shape[place] for place in places] == [source.shape[origin] for origin in origins]:
        moves = {
            place: places[sorted(origins).index(origin)]
            for place, origin in zip(places, origins, strict=True)
        }
        moved = p.Transpose(tuple(moves.get(axis, axis) for axis in range(len(shape))))
        return source.reshape([shape[axis] for axis in moved.inverse]).transpose(moved.permutation)
    first = next((axis for axis, origin in enumerate(permutation) if axis != origin), 0)
    leading = len(shape) - (source.rank - first)
    if not first or leading < 0 or shape[leading:] != transposed.shape[first:]:
        return None
    reshaped = source.apply(p.Reshape(shape[:leading] + source.shape[first:]))
    return reshaped.transpose([*range(leading), *(axis - first + leading for axis in permutation[first:])])


def _transposes_cheaply(operand: Tensor, leader: p.Transpose, user: Tensor) -> bool:
    if operand.primitive == leader or isinstance(operand.primitive, p.Literal | p.Constant):
        return True
    is_stretched = isinstance(user.primitive, p.Pointwise) and operand.shape != user.shape
    return is_stretched or len(long_axes(operand)) <= 1
