"""Reductions over axes and over windows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, at_most, maximum, product
from tilewright.frontend.stablehlo.bodies import extreme_kind, fold_axis, plain_kinds
from tilewright.frontend.stablehlo.ops.indexing import scatter_with
from tilewright.frontend.stablehlo.ops.shaping import dilate
from tilewright.frontend.stablehlo.program import Value
from tilewright.frontend.stablehlo.registry import Body, Dims, Ints, Node, dims, fitted, hlo_op, number
from tilewright.ir import primitives as p
from tilewright.ir.composites import positions_along, take, where
from tilewright.ir.composites.axes import reversed_along, squeezed, without
from tilewright.ir.control import while_loop
from tilewright.ir.tensor import Tensor, elementwise


def _halves(body: Body, operands: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    count = len(operands) // 2
    return body.promoted([fitted(x, operands[0].shape) for x in operands[:count]]), body.promoted(
        operands[count:]
    )


def _is_identity(initial: Tensor, kind: str) -> bool:
    return bool(number(initial) == p.Reduce(kind, ()).identity(initial.dtype))


def _merged(x: Tensor, axes: Ints) -> tuple[Tensor, int]:
    """The axes, which ascend, as one, and where that is."""
    first, others = min(axes, default=0), without(range(x.rank), axes)
    kept = without(x.shape, axes)
    ordered = x.transpose([*others[:first], *axes, *others[first:]])
    return ordered.reshape([*kept[:first], product(x.shape[axis] for axis in axes), *kept[first:]]), first


def _reduce(body: Body, inputs: Sequence[Tensor], initial: Sequence[Tensor], axes: Ints) -> list[Tensor]:
    if (kinds := plain_kinds(body.block)) is None:
        merged = [_merged(x, axes) for x in inputs]
        return fold_axis(body.each, initial, [x for x, _ in merged], merged[0][1])
    results = []
    for x, start, kind in zip(inputs, initial, kinds, strict=True):
        total = squeezed(x.reduce(kind, axes), axes)
        results.append(total if _is_identity(start, kind) else elementwise(kind, start, total))
    return results


def _counts_along(value: Value, axes: Ints) -> bool:
    return value.op is not None and [value.op.attributes.get("iota_dimension")] == list(axes)


@hlo_op("reduce")
def reduce(*operands: Tensor, node: Node, dimensions: Ints) -> list[Tensor]:
    (body,), axes = node.bodies, sorted(dimensions)
    inputs, initial = _halves(body, operands)
    if (kind := extreme_kind(body.block)) and _counts_along(node.op.operands[1], axes):
        x, indices = inputs
        best = x.reduce(kind, axes)
        is_best = elementwise("equal", x, best) | elementwise("not_equal", x, x)
        first = where(is_best, indices, indices.dtype.highest).reduce("min", axes)
        return body.each(*initial, *(squeezed(each, axes) for each in (best, first)))
    return _reduce(body, inputs, initial, axes)


def padding_pairs(padding: Tensor | p.Primitive | None, like: Tensor, rank: int) -> list[tuple[Dim, Dim]]:
    if padding is None or not rank:
        return [(0, 0)] * rank
    amounts = dims(padding if isinstance(padding, Tensor) else like.builder.apply(padding), signed=True)
    amounts = amounts * 2 * rank if len(amounts) == 1 else amounts
    return list(zip(amounts[::2], amounts[1::2], strict=True))


def any_windows(x: Tensor, first: int, sizes: Dims, strides: Ints, dilations: Ints) -> Tensor:
    """The primitive `Window`, or a gather in its place if the sizes are dynamic."""
    if all(isinstance(size, int) for size in sizes):
        return x.apply(p.Window(first, p.static(sizes), tuple(strides), tuple(dilations)))
    for done, (size, stride, dilation) in enumerate(zip(sizes, strides, dilations, strict=True)):
        axis = first + done
        count = maximum((x.shape[axis] - (size - 1) * dilation - 1) // stride + 1, 0)
        places = x.builder.iota(count).reshape((count, 1)) * stride + x.builder.iota(size) * dilation
        x = take(x, places, axis).move_axis(axis + 1, first + len(sizes) + done)
    return x


@dataclass(frozen=True)
class _Sweep:
    """How a window moves. Each field has an entry for each axis."""

    sizes: Dims
    strides: Ints
    dilations: Ints
    padding: Sequence[tuple[Dim, Dim]]

    @property
    def moving(self) -> list[int]:
        return [
            a
            for a, size in enumerate(self.sizes)
            if (size, self.strides[a], self.padding[a]) != (1, 1, (0, 0))
        ]

    def taps(self, x: Tensor, fill: Tensor) -> tuple[Tensor, range]:
        """The windows, and the axes that their taps lie on."""
        first, end = min(self.moving, default=0), max(self.moving, default=-1) + 1
        if first == end:
            return x, range(0)
        padded = x.pad([low for low, _ in self.padding], [high for _, high in self.padding], fill)
        fields = self.sizes[first:end], self.strides[first:end], self.dilations[first:end]
        return any_windows(padded, first, *fields), range(end, 2 * end - first)

    def scanned_axis(self, x: Tensor) -> int | None:
        """That on which each window holds all the elements up to its position, or all from there on."""
        if len(self.moving) != 1:
            return None
        (axis,), (size,) = self.moving, [self.sizes[a] for a in self.moving]
        if self.strides[axis] != 1 or self.dilations[axis] != 1 or at_most(size + 1, x.shape[axis]):
            return None
        if self.padding[axis] not in ((size - 1, 0), (0, size - 1)):
            return None
        if isinstance(size, int) and not at_most(x.shape[axis], size):
            return None
        x.builder.require_at_most(x.shape[axis], size, "a window of dynamic size must cover its axis")
        return axis

    def permuted(self, order: Ints) -> "_Sweep":
        sizes, padding = [self.sizes[a] for a in order], [self.padding[a] for a in order]
        return _Sweep(sizes, [self.strides[a] for a in order], [self.dilations[a] for a in order], padding)


def _scan(
    body: Body, inputs: Sequence[Tensor], initial: Sequence[Tensor], axis: int, backward: bool
) -> list[Tensor]:
    """With any body, each element takes in the one at a distance that doubles."""
    if kinds := plain_kinds(body.block):
        turned = partial(reversed_along, axes=[axis] if backward else [])
        return [turned(turned(x).apply(p.Scan(kind, axis))) for x, kind in zip(inputs, kinds, strict=True)]
    builder, length = inputs[0].builder, inputs[0].shape[axis]

    def step(distance: Tensor, *own: Tensor) -> list[Tensor]:
        offset = distance if backward else -distance
        others = [take(x, builder.iota(length) + offset, axis) for x in own]
        combined = body.each(*own, *others) if backward else body.each(*others, *own)
        places = positions_along(own[0], axis) + offset
        exists = (places >= 0) & (places < length)
        return [distance * 2, *(where(exists, new, old) for new, old in zip(combined, own, strict=True))]

    _, *totals = while_loop(
        lambda distance, *_: distance < length, step, [builder.scalar(1, DType.i64), *inputs]
    )
    return body.each(*initial, *totals)


@hlo_op("reduce_window")
def reduce_window(
    *operands: Tensor,
    node: Node,
    window_dimensions: Dims,
    window_strides: Ints = (),
    base_dilations: Ints = (),
    window_dilations: Ints = (),
    padding: Tensor | p.Primitive | None = None,
) -> list[Tensor]:
    (body,), rank = node.bodies, operands[0].rank
    ones = (1,) * rank
    inputs, initial = _halves(body, operands)
    inputs = [dilate(x, base_dilations or ones, fill) for x, fill in zip(inputs, initial, strict=True)]
    pairs = padding_pairs(padding, inputs[0], rank)
    sweep = _Sweep(window_dimensions, window_strides or ones, window_dilations or ones, pairs)
    kinds = plain_kinds(body.block)
    is_neutral = kinds is None or all(map(_is_identity, initial, kinds))
    if is_neutral and (axis := sweep.scanned_axis(inputs[0])) is not None:
        return _scan(body, inputs, initial, axis, backward=pairs[axis][0] == 0)
    channels_first = rank > 2 and min(sweep.moving, default=0) >= 2 and rank - 1 in sweep.moving
    order = p.Transpose((0, *range(2, rank), 1) if channels_first else tuple(range(rank)))
    sweep = sweep.permuted(order.permutation)
    taps = [sweep.taps(x.transpose(order.permutation), fill) for x, fill in zip(inputs, initial, strict=True)]
    return [x.transpose(order.inverse) for x in _reduce(body, [x for x, _ in taps], initial, taps[0][1])]


@hlo_op("@stablehlo.dynamic_reduce_window")
def dynamic_reduce_window(*operands: Tensor, node: Node) -> list[Tensor]:
    *inputs, sizes, strides, base_dilations, window_dilations, padding = operands
    return reduce_window(
        *inputs,
        node=node,
        window_dimensions=dims(sizes),
        window_strides=p.static(dims(strides)),
        base_dilations=p.static(dims(base_dilations)),
        window_dilations=p.static(dims(window_dilations)),
        padding=padding,
    )


@hlo_op("select_and_scatter")
def select_and_scatter(
    x: Tensor,
    source: Tensor,
    initial: Tensor,
    *,
    node: Node,
    window_dimensions: Ints = (),
    window_strides: Ints = (),
    padding: p.Primitive | None = None,
) -> Tensor:
    """Each element travels with its offset. That of padding is -1, and is never selected."""
    (select, combine), builder, ones = node.bodies, x.builder, (1,) * x.rank
    sweep = _Sweep(window_dimensions or ones, window_strides or ones, ones, padding_pairs(padding, x, x.rank))
    fills = [builder.scalar(0, x.dtype), builder.scalar(-1, DType.i64)]
    offsets = builder.iota(x.type.count).reshape(x.shape)
    taps = [_merged(*sweep.taps(each, fill)) for each, fill in zip((x, offsets), fills, strict=True)]

    def choose(left: Tensor, left_at: Tensor, right: Tensor, right_at: Tensor) -> list[Tensor]:
        keep = (right_at < 0) | ((left_at >= 0) & select.each(left, right)[0])
        return [where(keep, left, right), where(keep, left_at, right_at)]

    _, chosen = fold_axis(choose, fills, [each for each, _ in taps], taps[0][1])
    places, base = [fitted(chosen, source.shape)], initial.broadcast_to((x.type.count,))
    apart = all(step >= size for step, size in zip(sweep.strides, p.static(sweep.sizes), strict=True))
    return scatter_with(combine, [base], places, [source], range(x.rank), apart)[0].reshape(x.shape)
