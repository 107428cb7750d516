"""Borders that repeat an image's own pixels, and windows laid out as columns."""

from collections.abc import Iterator

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Shape, product
from tilewright.frontend.torch.images import channels_first, channels_last
from tilewright.frontend.torch.registry import Node, aten_op
from tilewright.ir.composites import take, widened
from tilewright.ir.composites.convolution import windows
from tilewright.ir.composites.resampling import put_back
from tilewright.ir.composites.transposed_convolution import cropped, overlap_add
from tilewright.ir.primitives import static
from tilewright.ir.tensor import Tensor, elementwise

PADS = [f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in "123"]


def _sources(x: Tensor, amounts: Shape, node: Node) -> Iterator[tuple[int, Dim, Tensor]]:
    """Each padded axis, with the channels last, its size, and the index that each result reads."""
    for later, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        size = x.shape[-1 - later]
        indices = x.builder.iota(before + size + after) - before
        if "reflection" in str(node.fx.target):
            for amount in (before, after):
                x.builder.require_at_most(amount + 1, size, "a reflection must be shorter than its axis")
            indices = elementwise(
                "min", elementwise("abs", indices), elementwise("sub", 2 * size - 2, indices)
            )
        yield len(amounts) // 2 - later, size, indices


@aten_op(*PADS, linear=[0])
def pad(x: Tensor, amounts: Shape, *, node: Node) -> Tensor:
    result = channels_last(x, len(amounts) // 2)
    for axis, _, indices in _sources(x, amounts, node):
        result = take(result, indices, axis)
    return channels_first(result)


@aten_op(*(f"{name}_backward" for name in PADS), linear=[0, 1])
def pad_backward(gradient: Tensor, x: Tensor, amounts: Shape, *, node: Node) -> Tensor:
    result = channels_last(widened(gradient), len(amounts) // 2)
    for axis, size, indices in _sources(x, amounts, node):
        result = put_back(result, indices, axis, size)
    return channels_first(result)


@aten_op("im2col", linear=[0])
def image_to_columns(x: Tensor, kernel: Shape, dilations: Shape, padding: Shape, strides: Shape) -> Tensor:
    both_ends = [(amount, amount) for amount in padding]
    taps = windows(channels_last(x, 2), static(kernel), static(strides), static(dilations), both_ends)
    columns = taps.transpose((0, 5, 3, 4, 1, 2))
    return columns.reshape((taps.shape[0], product(taps.shape[3:]), product(taps.shape[1:3])))


@aten_op("col2im", linear=[0])
def columns_to_image(
    x: Tensor, sizes: Shape, kernel: Shape, dilations: Shape, padding: Shape, strides: Shape, *, node: Node
) -> Tensor:
    x = widened(x).with_rank(3)
    x = x.cast(DType.i32) if x.dtype is DType.bool else x
    axes = zip(sizes, kernel, dilations, padding, strides, strict=True)
    positions = [(size + 2 * low - (taps - 1) * gap - 1) // step + 1 for size, taps, gap, low, step in axes]
    patches = x.reshape((x.shape[0], node.shape[-3], *static(kernel), *positions)).transpose(
        (0, 4, 5, 2, 3, 1)
    )
    return channels_first(cropped(overlap_add(patches, static(strides), static(dilations)), padding, sizes))
