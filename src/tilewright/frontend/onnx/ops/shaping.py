"""Ops that give the same elements another shape or order, or repeat them."""

from collections.abc import Sequence

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import product
from tilewright.frontend.onnx.checks import checked_axes
from tilewright.frontend.onnx.containers import Value
from tilewright.frontend.onnx.registry import Dims, Ints, Node, onnx_op
from tilewright.ir.composites import where, widened
from tilewright.ir.composites.axes import squeezed, tiled
from tilewright.ir.composites.random import uniform
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, broadcast_shapes, elementwise


@onnx_op("Identity", since=1)
def identity(x: Value) -> Value:
    return x


@onnx_op("Dropout", since=7)
def dropout_with_numeric_mask(x: Tensor, *, node: Node, ratio: float = 0.5) -> Sequence[Tensor]:
    return _nothing_dropped(x, x.dtype, node)


@onnx_op("Dropout", since=10)
def dropout(
    x: Tensor,
    ratio: Tensor | float = 0.5,
    training_mode: Tensor | None = None,
    *,
    node: Node,
    seed: int | None = None,
) -> Sequence[Tensor]:
    if training_mode is None or (training_mode.known is not None and not training_mode.known.any()):
        return _nothing_dropped(x, DType.bool, node)
    wide = widened(x)
    rate = ratio.reshape(()) if isinstance(ratio, Tensor) else x.builder.scalar(ratio, wide.dtype)
    rate = where(training_mode.reshape(()), rate.cast(wide.dtype), 0)
    kept = uniform(x.builder, x.shape, wide.dtype, seed) >= rate
    return (wide * kept.cast(wide.dtype) / (1 - rate)).cast(x.dtype), kept


def _nothing_dropped(x: Tensor, mask_type: DType, node: Node) -> Sequence[Tensor]:
    return [x, x.builder.scalar(1, mask_type).broadcast_to(x.shape)] if any(node.outputs[1:]) else [x]


@onnx_op("Reshape", since=5)
def reshape(x: Tensor, shape: Dims, *, allowzero: int = 0) -> Tensor:
    """A symbolic size stands for itself, even where it turns out to be 0."""
    check(allowzero or 0 not in shape[x.rank :], f"{shape} copies a size that {x.shape} does not have")
    sizes = [x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(shape)]
    given = [size for size in sizes if size != -1]
    x.builder.require_sizes(given)
    if len(given) < len(sizes):
        check(len(given) + 1 == len(sizes) and 0 not in given, f"cannot work out the -1 in {shape}")
        sizes[sizes.index(-1)] = x.type.count // product(given)
    return x.reshape(sizes)


@onnx_op("Flatten", since=1)
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    check(-x.rank <= axis <= x.rank, f"cannot flatten a tensor of rank {x.rank} at axis {axis}")
    return x.reshape((product(x.shape[:axis]), product(x.shape[axis:])))


@onnx_op("Squeeze", since=1)
def squeeze(x: Tensor, axes: Ints | None = None, *, node: Node) -> Tensor:
    if axes is None:
        ones = [elementwise("equal", x.builder.scalar(size, DType.i64), 1) for size in x.shape]
        axes = tuple(axis for axis, is_one in enumerate(ones) if node.choices.decide(is_one))
    dropped = checked_axes(axes, x.rank)
    for axis in dropped:
        x = x.slice(axis, 0, x.builder.unify(x.shape[axis], 1, "the size of a squeezed axis must equal one"))
    return squeezed(x, dropped)


@onnx_op("Unsqueeze", since=1)
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    shape = list(x.shape)
    for axis in sorted(checked_axes(axes, x.rank + len(axes))):
        shape.insert(axis, 1)
    return x.reshape(shape)


@onnx_op("Transpose", since=1)
def transpose(x: Tensor, *, perm: Ints | None = None) -> Tensor:
    return x.transpose(range(x.rank)[::-1] if perm is None else perm)


@onnx_op("Expand", since=8)
def expand(x: Tensor, shape: Dims) -> Tensor:
    x.builder.require_sizes(shape)
    return x.broadcast_to(broadcast_shapes(x.builder, [x.shape, shape]))


@onnx_op("Tile", since=6)
def tile(x: Tensor, repeats: Dims) -> Tensor:
    check(len(repeats) == x.rank, f"the repeats {repeats} do not suit the shape {x.shape}")
    x.builder.require_sizes(repeats)
    return tiled(x, repeats)


@onnx_op("DepthToSpace", since=1)
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = _image_sizes(x, blocksize, mode)
    depth, block = channels // blocksize**2, (blocksize, blocksize)
    if mode == "DCR":
        blocks = x.reshape((batch, *block, depth, height, width)).move_axis(3, 1)
    else:
        blocks = x.reshape((batch, depth, *block, height, width))
    return blocks.transpose((0, 1, 4, 2, 5, 3)).reshape((batch, depth, height * blocksize, width * blocksize))


@onnx_op("SpaceToDepth", since=1)
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = _image_sizes(x, blocksize, mode)
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape((batch, channels, rows, blocksize, columns, blocksize))
    moved = blocks.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return moved.reshape((batch, channels * blocksize**2, rows, columns))


def _image_sizes(x: Tensor, blocksize: int, mode: str) -> Dims:
    check(mode in ("DCR", "CRD"), f"unknown mode '{mode}'")
    check(x.rank == 4 and blocksize > 0, f"blocks of {blocksize} do not suit the shape {x.shape}")
    return x.shape
