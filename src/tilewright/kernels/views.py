"""Where each element of a result comes from, as index expressions."""

from collections.abc import Iterator

from tilewright.base.symbolic import Dim, Shape, ravel, unravel
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor
from tilewright.kernels.indexing import Guard, below, never_holds, within


def stretched(index: Shape, shape: Shape) -> Shape:
    """The index into an operand whose axes of size 1 broadcast."""
    return tuple(0 if size == 1 else position for position, size in zip(index, shape, strict=False))


def strided(index: Shape, starts: Shape, steps: Shape) -> Shape:
    return tuple(start + i * step for start, i, step in zip(starts, index, steps, strict=True))


def sources(tensor: Tensor, index: Shape) -> Iterator[tuple[Tensor, Shape, Guard]]:
    """The operand elements behind one element of a view or a pointwise op, and where each applies.

    Of a view's sources, the first whose guard holds is the element. The last one's guard may be assumed.
    """
    for operand, place, guard in _sources(tensor, index):
        if not never_holds(guard):
            yield operand, stretched(place, operand.shape), guard
            if not guard and isinstance(tensor.primitive, p.View):
                return


def _sources(tensor: Tensor, index: Shape) -> list[tuple[Tensor, Shape, Guard]]:
    operands = tensor.operands
    source = operands[0]
    match tensor.primitive:
        case p.Pointwise() | p.Broadcast():
            return [(operand, index, ()) for operand in operands]
        case p.Reshape():
            place = reshaped(index, tensor.shape, source.shape)
        case p.Transpose() as transpose:
            place = tuple(index[axis] for axis in transpose.inverse)
        case p.Slice(starts, steps):
            place = strided(index, starts, steps)
        case p.Window(axis, sizes, strides, dilations):
            taps, end = axis + len(sizes), axis + 2 * len(sizes)
            spans = zip(index[axis:taps], strides, index[taps:end], dilations, strict=True)
            place = (*index[:axis], *(i * stride + tap * gap for i, stride, tap, gap in spans), *index[end:])
        case p.Unpack(_, interleave):
            (depth, column), width = index[-2:], source.shape[-1] // interleave
            place = (
                *index[:-2],
                column // width,
                depth // interleave,
                column % width * interleave + depth % interleave,
            )
        case p.Pad(before, after):
            place = tuple(i - amount for i, amount in zip(index, before, strict=True))
            axes = zip(place, source.shape, before, after, strict=True)
            inside = tuple(c for i, size, low, high in axes if low or high for c in within(i, size))
            return [(source, place, inside), (operands[1], (), ())]
        case p.Concat(axis):
            parts = []
            start: Dim = 0
            for number, part in enumerate(operands):
                i = index[axis] - start
                guard = below(-1, i) + (below(i, part.shape[axis]) if number < len(operands) - 1 else ())
                parts.append((part, (*index[:axis], i, *index[axis + 1 :]), guard))
                start += part.shape[axis]
            return parts
        case other:
            raise NotImplementedError(other)
    return [(source, place, ())]


def reshaped(index: Shape, old: Shape, new: Shape) -> Shape:
    """Axes that a reshape leaves alone at either end keep their index, whatever is known of its range."""
    kept = [(position, size) for position, size in zip(index, old, strict=True) if size != 1]
    axes = [axis for axis, size in enumerate(new) if size != 1]
    result: list[Dim] = [0] * len(new)
    for end in (0, -1):
        while kept and axes and kept[end][1] == new[axes[end]]:
            result[axes.pop(end)] = kept.pop(end)[0]
    offset = ravel([position for position, _ in kept], [size for _, size in kept])
    for axis, position in zip(axes, unravel(offset, [new[axis] for axis in axes]), strict=True):
        result[axis] = position
    return tuple(result)


def destination(view: Tensor, index: Shape) -> Shape:
    """Where a reshape or a transpose puts its operand's element."""
    if isinstance(view.primitive, p.Transpose):
        return tuple(index[axis] for axis in view.primitive.permutation)
    return reshaped(index, view.operands[0].shape, view.shape)
