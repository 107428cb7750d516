"""Constants, and ops that rearrange elements."""

from tilewright.base.symbolic import ceil_div, maximum
from tilewright.frontend.stablehlo.registry import Dims, Ints, Node, dims, hlo_op
from tilewright.ir import primitives as p
from tilewright.ir.composites import concat
from tilewright.ir.composites.axes import reversed_along
from tilewright.ir.tensor import Tensor


@hlo_op("constant", "chlo.constant", "arith.constant")
def constant(*, node: Node, value: p.Primitive) -> Tensor:
    return node.builder.apply(value).broadcast_to(node.shape)


@hlo_op("@AllocateBuffer")
def allocate(*, node: Node) -> Tensor:
    """Its elements may be anything."""
    return node.builder.scalar(0, node.dtype).broadcast_to(node.sizes_of(0))


@hlo_op("iota", "dynamic_iota")
def iota(sizes: Tensor | None = None, *, node: Node, iota_dimension: int) -> Tensor:
    shape, axis = result_shape(sizes) if sizes else node.shape, iota_dimension
    return spread(node.builder.iota(shape[axis]).cast(node.dtype), [axis], len(shape)).broadcast_to(shape)


def result_shape(sizes: Tensor) -> Dims:
    shape = dims(sizes)
    sizes.builder.require_sizes(shape)
    return shape


@hlo_op("get_dimension_size")
def get_dimension_size(x: Tensor, *, node: Node, dimension: int) -> Tensor:
    return x.builder.scalar(x.shape[dimension], node.dtype)


@hlo_op("set_dimension_size")
def set_dimension_size(x: Tensor, size: Tensor, *, dimension: int) -> Tensor:
    (count,) = result_shape(size)
    x.builder.require_at_most(count, x.shape[dimension], "a dimension cannot be set beyond its size")
    return x.slice(dimension, 0, count)


@hlo_op("reshape", "dynamic_reshape")
def reshape(x: Tensor, sizes: Tensor | None = None, *, node: Node) -> Tensor:
    return x.reshape(result_shape(sizes) if sizes else node.shape)


@hlo_op("transpose")
def transpose(x: Tensor, *, permutation: Ints) -> Tensor:
    return x.transpose(permutation)


def spread(x: Tensor, axes: Ints, rank: int) -> Tensor:
    """Puts the axes of `x` at the given places among `rank` axes. The others have size 1."""
    sizes = dict(zip(axes, x.shape, strict=True))
    ordered = x.transpose(sorted(range(x.rank), key=lambda axis: axes[axis]))
    return ordered.reshape([sizes.get(axis, 1) for axis in range(rank)])


@hlo_op("broadcast")
def broadcast(x: Tensor, *, broadcast_sizes: Ints) -> Tensor:
    return x.broadcast_to((*broadcast_sizes, *x.shape))


@hlo_op("broadcast_in_dim", "dynamic_broadcast_in_dim")
def broadcast_in_dim(
    x: Tensor,
    sizes: Tensor | None = None,
    *,
    node: Node,
    broadcast_dimensions: Ints,
    known_expanding_dimensions: Ints = (),
    known_nonexpanding_dimensions: Ints = (),
) -> Tensor:
    x = x.reshape([1 if axis in known_expanding_dimensions else size for axis, size in enumerate(x.shape)])
    shape = result_shape(sizes) if sizes else node.shape
    return (spread(x, broadcast_dimensions, len(shape)) if x.shape else x).broadcast_to(shape)


@hlo_op("concatenate")
def concatenate(*parts: Tensor, dimension: int) -> Tensor:
    return concat(parts, dimension)


@hlo_op("reverse")
def reverse(x: Tensor, *, dimensions: Ints) -> Tensor:
    return reversed_along(x, dimensions)


@hlo_op("slice")
def slice_(x: Tensor, *, start_indices: Dims, limit_indices: Dims, strides: Ints) -> Tensor:
    p.check(all(step > 0 for step in strides), "strides must be positive")
    for start, limit, size in zip(start_indices, limit_indices, x.shape, strict=True):
        for low, high in ((0, start), (start, limit), (limit, size)):
            x.builder.require_at_most(low, high, "a slice must lie inside its operand")
    shape = tuple(
        ceil_div(b - a, step) for a, b, step in zip(start_indices, limit_indices, strides, strict=True)
    )
    return x.apply(p.Slice(tuple(start_indices), tuple(strides), shape))


@hlo_op("real_dynamic_slice")
def real_dynamic_slice(x: Tensor, starts: Tensor, limits: Tensor, strides: Tensor) -> Tensor:
    return slice_(x, start_indices=dims(starts), limit_indices=dims(limits), strides=p.static(dims(strides)))


def dilate(x: Tensor, steps: Ints, fill: Tensor) -> Tensor:
    """Moves neighbours `steps` apart."""
    shape = [maximum((size - 1) * step + 1, 0) for size, step in zip(x.shape, steps, strict=True)]
    if all(step == 1 for step in steps) or tuple(shape) == x.shape:
        return x
    return fill.broadcast_to(shape).apply(p.Insert((0,) * x.rank, tuple(steps)), x)


@hlo_op("pad")
def pad(
    x: Tensor, fill: Tensor, *, edge_padding_low: Dims, edge_padding_high: Dims, interior_padding: Ints
) -> Tensor:
    p.check(all(gap >= 0 for gap in interior_padding), "interior padding cannot be negative")
    padded = dilate(x, [gap + 1 for gap in interior_padding], fill).pad(
        edge_padding_low, edge_padding_high, fill
    )
    x.builder.require_sizes(padded.shape)
    return padded


@hlo_op("dynamic_pad")
def dynamic_pad(x: Tensor, fill: Tensor, low: Tensor, high: Tensor, interior: Tensor) -> Tensor:
    gaps = p.static(dims(interior))
    return pad(
        x,
        fill,
        edge_padding_low=dims(low, signed=True),
        edge_padding_high=dims(high, signed=True),
        interior_padding=gaps,
    )
