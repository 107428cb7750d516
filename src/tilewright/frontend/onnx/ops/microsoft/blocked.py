"""The ops of `com.microsoft.nchwc`, in a file that was saved with all of ONNX Runtime's optimisations.

Their tensors have the shape `[batch, channels, height, width]`, but the elements lie as `[batch, blocks,
height, width, channels of a block]`. Each op undoes that and redoes it, and between two ops the views cancel.
"""

from tilewright.base.symbolic import ceil_div
from tilewright.frontend.onnx.checks import shaped
from tilewright.frontend.onnx.ops import windows
from tilewright.frontend.onnx.ops.microsoft.block_size import DOMAIN, block_size
from tilewright.frontend.onnx.ops.microsoft.products import Epilogue
from tilewright.frontend.onnx.ops.resizing import Filter, resize
from tilewright.frontend.onnx.ops.windows import Sliding
from tilewright.frontend.onnx.registry import Ints, Node, onnx_op
from tilewright.ir.primitives import check, static
from tilewright.ir.tensor import Tensor


def _plain(x: Tensor, node: Node) -> Tensor:
    (batch, channels, *image), block = shaped(x, "X", [None] * 4).shape, node.of_graph(block_size)
    return x.reshape((batch, channels // block, *image, block)).move_axis(4, 2).reshape(x.shape)


def _blocked(x: Tensor, node: Node) -> Tensor:
    (batch, channels, *image), block = x.shape, node.of_graph(block_size)
    return x.reshape((batch, channels // block, block, *image)).move_axis(2, 4).reshape(x.shape)


@onnx_op("ReorderInput", since=1, domain=DOMAIN)
def reorder_input(x: Tensor, *, node: Node, channels_last: int = 0) -> Tensor:
    x, block = shaped(x, "X", [None] * 4).move_axis(-1 if channels_last else 1, 1), node.of_graph(block_size)
    return _blocked(x.pad((0,) * 4, (0, ceil_div(x.shape[1], block) * block - x.shape[1], 0, 0)), node)


@onnx_op("ReorderOutput", since=1, domain=DOMAIN)
def reorder_output(x: Tensor, *, node: Node, channels: int, channels_last: int = 0) -> Tensor:
    check(channels > 0, f"channels must be positive, not {channels}")
    plain = _plain(x, node)
    x.builder.require_at_most(channels, x.shape[1], "the input must have the channels")
    return plain.slice(1, 0, channels).move_axis(1, -1 if channels_last else 1)


@onnx_op("Conv", since=1, domain=DOMAIN)
def conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    *,
    node: Node,
    group: int = 1,
    window: Sliding,
    epilogue: Epilogue,
) -> Tensor:
    """An input of fewer channels than a block is plain. Filters lie in blocks, and their depth if it can."""
    (filters, depth, *taps), block = static(shaped(weights, "W", [None] * 4).shape), node.of_graph(block_size)
    inner = 1 if depth < block else block
    stored = weights.reshape((filters // block, depth // inner, *taps, inner, block))
    weights = stored.transpose((0, 5, 1, 4, 2, 3)).reshape(weights.shape)
    source = x if depth * group < block else _plain(x, node)
    result = windows.conv(source, weights, bias, group=group, window=window)
    return _blocked(epilogue.after(result, addend and _plain(addend, node)), node)


@onnx_op("MaxPool", since=1, domain=DOMAIN)
def max_pool(x: Tensor, *, node: Node, storage_order: int = 0, window: Sliding) -> Tensor:
    return _blocked(
        windows.max_pool(_plain(x, node), node=node, storage_order=storage_order, window=window)[0], node
    )


@onnx_op("AveragePool", since=1, domain=DOMAIN)
def average_pool(x: Tensor, *, node: Node, count_include_pad: int = 0, window: Sliding) -> Tensor:
    return _blocked(
        windows.average_pool(_plain(x, node), count_include_pad=count_include_pad, window=window), node
    )


@onnx_op("GlobalMaxPool", since=1, domain=DOMAIN)
def global_max_pool(x: Tensor, *, node: Node) -> Tensor:
    return _blocked(windows.global_max_pool(_plain(x, node)), node)


@onnx_op("GlobalAveragePool", since=1, domain=DOMAIN)
def global_average_pool(x: Tensor, *, node: Node) -> Tensor:
    return _blocked(windows.global_average_pool(_plain(x, node)), node)


@onnx_op("Upsample", since=1, domain=DOMAIN)
def upsample(
    x: Tensor,
    *,
    node: Node,
    scales: Ints,
    coordinate_transformation_mode: str = "asymmetric",
    mode: str = "nearest",
) -> Tensor:
    transform = "asymmetric" if mode == "nearest" else coordinate_transformation_mode
    how = Filter(mode=mode, coordinate_transformation_mode=transform, nearest_mode="floor")
    return _blocked(resize(_plain(x, node), None, tuple(map(float, scales)), how=how), node)
