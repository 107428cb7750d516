"""The operations that front ends share, each written in primitives. These are the everyday ones."""

import math
from collections.abc import Sequence

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, maximum, product
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Operand, Tensor, broadcast_shapes, elementwise


def clamp(x: Tensor, low: Operand, high: Operand) -> Tensor:
    return elementwise("min", elementwise("max", x, low), high)


def where(condition: Tensor, chosen: Operand, otherwise: Operand) -> Tensor:
    return elementwise("select", condition, chosen, otherwise)


def anywhere(mask: Tensor) -> Tensor:
    return mask.reduce("max", range(mask.rank)).reshape(())


def widened(x: Tensor) -> Tensor:
    """For formulas whose intermediate values would overflow or lose too much in a narrow float."""
    return x.cast(x.dtype.computed_as)


def positions_along(x: Tensor, axis: int) -> Tensor:
    """Each element's index on one axis, in a shape that broadcasts to that of `x`."""
    return x.builder.iota(x.shape[axis]).reshape([n if a == axis else 1 for a, n in enumerate(x.shape)])


def mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    return (widened(x).reduce("add", axes) / product(x.shape[axis] for axis in axes)).cast(x.dtype)


def deviations(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """From the mean, and that mean.

    The mean's rounding error is taken off too. Divided by a small deviation, it would pass for data.
    """
    average = mean(x, axes)
    rough = x - average
    return rough - mean(rough, axes), average


def softmax(x: Tensor, axes: Sequence[int], hidden_to_zero: bool = False) -> Tensor:
    """With `hidden_to_zero`, a row of nothing but -inf gives zeros rather than NaN."""
    wide = widened(x)
    peak = wide.reduce("max", axes)
    powers = elementwise("exp", wide - peak)
    weights = powers * (1 / powers.reduce("add", axes))
    return (where(elementwise("equal", peak, -math.inf), 0, weights) if hidden_to_zero else weights).cast(
        x.dtype
    )


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    shape = list(parts[0].shape)
    p.check(all(part.rank == len(shape) for part in parts), "the tensors to join differ in rank")
    for part in parts[1:]:
        for other, size in enumerate(part.shape):
            if other != axis:
                shape[other] = part.builder.unify(shape[other], size, "joined tensors must have equal sizes")
    kept = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    first, *rest = (part.with_sizes([*shape[:axis], part.shape[axis], *shape[axis + 1 :]]) for part in kept)
    return first.apply(p.Concat(axis), *rest) if rest else first


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """`numpy.take`, with i64 indices that are clamped."""
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    follows = (*range(axis), -1, *range(axis + indices.rank, len(shape)))
    spread = indices.reshape((1,) * axis + indices.shape + (1,) * (x.rank - axis - 1))
    return x.apply(p.Gather(follows, shape), spread)


def take_along(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """`numpy.take_along_axis`, with i64 indices that are clamped."""
    return x.apply(p.Gather(tuple(-1 if a == axis else a for a in range(x.rank)), indices.shape), indices)


def scatter(base: Tensor, how: p.Scatter, updates: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """Narrow floats that may pile up on one element do so in f32."""
    if how.unique or how.kind not in ("add", "mul"):
        return base.apply(how, updates, *indices)
    return widened(base).apply(how, widened(updates), *indices).cast(base.dtype)


def sort_key(x: Tensor) -> Tensor:
    """Integers in the order of the elements. For floats that is -NaN, -inf, .., -0, 0, .., inf, NaN."""
    if not x.dtype.is_float:
        return x.cast(DType.u8) if x.dtype is DType.bool else x
    signed = DType[f"i{x.dtype.bits}"]
    bits = x.apply(p.Bitcast(signed))
    return where(bits < 0, elementwise("xor", bits, signed.highest), bits)


def argsort(keys: Tensor, axis: int, count: Dim | None = None) -> Tensor:
    """Stable and ascending, of integers. With `count`, only so many of the first positions."""
    count = keys.shape[axis] if count is None else count
    return keys.move_axis(axis, -1).apply(p.Sort(count)).move_axis(-1, axis)


def matmul(left: Tensor, right: Tensor, dtype: DType | None = None) -> Tensor:
    """`numpy.matmul`."""
    p.check(left.rank and right.rank, "cannot multiply a scalar as a matrix")
    if right.rank == 1:
        result = matmul(left, right.reshape((*right.shape, 1)), dtype)
        return result.reshape(result.shape[:-1])
    if left.rank == 1 and right.rank > 2:
        result = matmul(left.with_rank(2), right, dtype)
        return result.reshape((*result.shape[:-2], result.shape[-1]))
    depth = left.builder.unify(left.shape[-1], right.shape[-2], "the inner sizes of a product must be equal")
    left = left.with_sizes((*left.shape[:-1], depth))
    right = right.with_sizes((*right.shape[:-2], depth, right.shape[-1]))
    if right.rank > 2:
        batch = broadcast_shapes(left.builder, [left.shape[:-2], right.shape[:-2]])
        left, right = (x.stretchable_to((*batch, *x.shape[-2:])) for x in (left, right))
    return left.apply(p.Contract(1, dtype or left.dtype), right)


def is_zero(x: Tensor) -> bool:
    return x.known is not None and not x.known.any()


def shared_heads(x: Tensor, queries: Tensor) -> Tensor:
    """A view with each head once for every head of the queries that uses it."""
    batch, heads, rest, wanted = x.shape[:-3], x.shape[-3], x.shape[-2:], queries.shape[-3]
    if heads == wanted:
        return x
    group = wanted // maximum(heads, 1)
    x.builder.unify(group * heads, wanted, "the heads of the queries must make equal groups")
    repeated = x.reshape((*batch, heads, 1, *rest)).broadcast_to((*batch, heads, group, *rest))
    return repeated.reshape((*batch, wanted, *rest))
