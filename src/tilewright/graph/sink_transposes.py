"""Propagate layouts: move transposes later, until they cancel or reach an op that absorbs them.

Front ends wrap each convolution in transposes to and from channels-last. After this pass a network of
them stays channels-last from its first layer to its last.
"""

from collections.abc import Sequence
from typing import TypeVar

from tilewright.base.symbolic import Shape
from tilewright.graph.matching import long_axes, moves_innermost_axis
from tilewright.graph.regrouping import merged_axes, regrouped
from tilewright.graph.rewriting import RulePass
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
        if leader is None or (isinstance(primitive, p.Gather) and operands[0].primitive != leader):
            return _past_merge(tensor)
        permutation, inverse = leader.permutation, leader.inverse

        def unpermuted(values: tuple[T, ...]) -> tuple[T, ...]:
            return tuple(values[axis] for axis in inverse)

        match primitive:
            case p.Transpose(outer):
                return operands[0].operands[0].transpose([permutation[axis] for axis in outer])
            case p.Reshape(shape):
                parts = regrouped(operands[0], shape) if moves_innermost_axis(operands[0]) else None
                if parts and parts.type != operands[0].type:
                    return parts.reshape(shape)
                return _past_reshape(operands[0], leader, shape)
            case p.Gather():
                return _past_gather(tensor, primitive, leader)
            case p.Broadcast(shape):
                return operands[0].operands[0].broadcast_to(unpermuted(shape)).transpose(permutation)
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
            return operand.operands[0] if operand.primitive == leader else _turned(operand, inverse)

        return tensor.builder.apply(moved, *map(inner, operands)).transpose(permutation)


def _past_gather(result: Tensor, gather: p.Gather, transpose: p.Transpose) -> Tensor | None:
    """The result's axes take the order in which the table's lie, so that neighbours read nearby elements."""
    (table, *indices), permutation = result.operands, transpose.permutation
    lying = {axis: permutation[own] for own, axis in enumerate(gather.follows)}
    if not moves_innermost_axis(table) or len(set(gather.follows) - {-1}) + len(indices) != table.rank:
        return None
    picked = sorted(permutation[own] for own, axis in enumerate(gather.follows) if axis < 0)
    if not picked:
        return None
    order = sorted(range(result.rank), key=lambda axis: lying.get(axis, picked[0]))
    turned = dict(zip((a for a, axis in enumerate(gather.follows) if axis < 0), indices, strict=True))
    follows = [
        gather.follows[own] if gather.follows[own] < 0 else order.index(gather.follows[own])
        for own in transpose.inverse
    ]
    moved = p.Gather(tuple(follows), tuple(result.shape[axis] for axis in order))
    indices = [_turned(turned[own], order) for own in transpose.inverse if own in turned]
    return table.operands[0].apply(moved, *indices).transpose(p.Transpose(tuple(order)).inverse)


def _turned(x: Tensor, order: Sequence[int]) -> Tensor:
    """A transpose that moves no data would become the next leader, and be sunk back for ever."""
    if len(long_axes(x)) > 1:
        return x.transpose(order)
    return x.reshape([x.shape[axis] for axis in order]) if x.shape else x


def _past_merge(tensor: Tensor) -> Tensor | None:
    """Axes that are merged although they do not lie together stay apart, as in a group normalisation."""
    primitive, operands = tensor.primitive, tensor.operands
    if isinstance(primitive, p.Reshape) and isinstance(operands[0].primitive, p.Reshape):
        return operands[0].operands[0].apply(primitive)
    merge = next(
        (x for x in operands if isinstance(x.primitive, p.Reshape) and moves_innermost_axis(x.operands[0])),
        None,
    )
    if merge is None or not (groups := merged_axes(shape := merge.operands[0].shape, merge.shape)):
        return None
    if isinstance(primitive, p.Reduce):
        return (
            merge.operands[0]
            .reduce(primitive.kind, [a for axis in primitive.axes for a in groups[axis]])
            .reshape(tensor.shape)
        )
    if not isinstance(primitive, p.Pointwise) or merge.shape != tensor.shape:
        return None

    def apart(x: Tensor) -> Tensor:
        return x.reshape(
            [1 if n == 1 else shape[a] for n, group in zip(x.shape, groups, strict=False) for a in group]
        )

    parts = [
        x.operands[0] if isinstance(x.primitive, p.Reshape) and x.operands[0].shape == shape else None
        for x in operands
    ]
    if any(
        not part and any(n != 1 and len(g) > 1 for n, g in zip(x.shape, groups, strict=False))
        for x, part in zip(operands, parts, strict=True)
    ):
        return None
    return tensor.builder.apply(
        primitive, *(part or apart(x) for x, part in zip(operands, parts, strict=True))
    ).reshape(tensor.shape)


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
    # One operand is transposed either way. If it is not the convolution, what follows stays channels-last.
    follows_convolution = any(x.primitive == leader and _is_convolved(x.operands[0]) for x in user.operands)
    return (
        is_stretched or len(long_axes(operand)) <= 1 or (follows_convolution and not _is_convolved(operand))
    )


def _is_convolved(x: Tensor) -> bool:
    """Whether it is in the layout that a convolution or a pooling gave."""
    pending, seen = [x], {x}
    for each in pending:
        if isinstance(each.primitive, p.Window):
            return True
        if isinstance(each.primitive, p.Pointwise | p.Reshape | p.Slice | p.Anchor) and len(pending) < 64:
            pending += [operand for operand in each.operands if operand not in seen]
            seen.update(each.operands)
    return False
