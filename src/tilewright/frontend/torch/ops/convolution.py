"""Convolution and its gradients. They are computed with the channels last, between two transposes."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.base.symbolic import Dim, Shape, product
from tilewright.frontend.torch.registry import Node, aten_op
from tilewright.ir.composites import matmul, widened
from tilewright.ir.composites.convolution import convolve, windows
from tilewright.ir.composites.transposed_convolution import convolve_transposed, cropped
from tilewright.ir.primitives import static
from tilewright.ir.tensor import Tensor


@dataclass(frozen=True)
class _Geometry:
    """A transposed convolution is the gradient of a plain one, so each is the other's backward form."""

    strides: Sequence[int]
    padding: Sequence[Dim]
    dilations: Sequence[int]
    groups: int

    @staticmethod
    def of(x: Tensor, strides: Shape, padding: Shape, dilations: Shape, groups: Dim) -> "_Geometry":
        """One number may stand for all axes."""
        strides, padding, dilations = (
            each * ((x.rank - 2) // len(each)) for each in (strides, padding, dilations)
        )
        return _Geometry(static(strides), padding, static(dilations), *static([groups]))

    def gather(self, x: Tensor, weights: Tensor) -> Tensor:
        """The filters are transposed in two steps, each of which reads long runs of memory."""
        count, channels, *kernel = weights.shape
        rows = weights.move_axis(1, -1).reshape((count, product(kernel) * channels))
        filters = rows.transpose((1, 0)).reshape((*kernel, channels, count))
        both_ends = [(amount, amount) for amount in self.padding]
        return convolve(x, filters, self.strides, self.dilations, both_ends, self.groups, x.dtype.computed_as)

    def spread(self, x: Tensor, weights: Tensor, sizes: Shape) -> Tensor:
        x, weights = widened(x), widened(weights)
        return convolve_transposed(x, weights, self.strides, self.dilations, self.groups, self.padding, sizes)

    def correlate(self, x: Tensor, y: Tensor, shape: Shape) -> Tensor:
        """The gradient of the weights of `gather`, which have this shape, from that of its result."""
        filters, channels, *kernel = static(shape)
        taps = windows(x, kernel, self.strides, self.dilations, [(amount, amount) for amount in self.padding])
        taps, rank = taps.with_sizes((*y.shape[:-1], *taps.shape[y.rank - 1 :])), len(kernel)
        if filters == self.groups == x.shape[-1]:
            spread = y.reshape((*y.shape[:-1], *[1] * rank, filters))
            sums = (widened(taps) * widened(spread)).reduce("add", range(rank + 1))
            return sums.reshape((*kernel, filters)).move_axis(-1, 0).reshape(shape)
        count, area = product(y.shape[:-1]), product(kernel)
        right = taps.reshape((count, area, self.groups, channels)).move_axis(2, 0)
        left = y.reshape((count, self.groups, filters // self.groups)).move_axis(0, 2)
        sums = matmul(left, right.reshape((self.groups, count, area * channels)))
        return sums.reshape((filters, *kernel, channels)).move_axis(-1, 1)


@aten_op("convolution")
def convolution(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    strides: Shape,
    padding: Shape,
    dilations: Shape,
    transposed: bool,
    output_padding: Shape,
    groups: Dim,
    *,
    node: Node,
) -> Tensor:
    geometry, x = _Geometry.of(x, strides, padding, dilations, groups), x.move_axis(1, -1)
    result = geometry.spread(x, weights, node.shape[2:]) if transposed else geometry.gather(x, weights)
    return (result if bias is None else result + bias.cast(result.dtype)).move_axis(-1, 1)


@aten_op("convolution_backward")
def convolution_backward(
    gradient: Tensor,
    x: Tensor,
    weights: Tensor,
    bias_shape: Shape | None,
    strides: Shape,
    padding: Shape,
    dilations: Shape,
    transposed: bool,
    output_padding: Shape,
    groups: Dim,
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    geometry = _Geometry.of(x, strides, padding, dilations, groups)
    gradient, x = gradient.move_axis(1, -1), x.move_axis(1, -1)
    if transposed:
        of_input = geometry.gather(gradient, weights)
        of_input = cropped(of_input, [0] * (x.rank - 2), x.shape[1:-1])
        of_weights = geometry.correlate(gradient, x, weights.shape)
    else:
        of_input = geometry.spread(gradient, weights, x.shape[1:-1])
        of_weights = geometry.correlate(x, gradient, weights.shape)
    results = of_input.move_axis(-1, 1), of_weights, gradient.reduce("add", range(x.rank - 1))
    return [result if is_wanted else None for result, is_wanted in zip(results, wanted, strict=True)]


@aten_op("conv_tbc")
def convolution_over_time(x: Tensor, weights: Tensor, bias: Tensor, padding: int) -> Tensor:
    """Of `[time, batch, channels]`, with `[taps, channels, filters]`."""
    result = convolve(x.move_axis(0, 1), weights, [1], [1], [(padding, padding)], 1, x.dtype.computed_as)
    return (result + widened(bias)).move_axis(0, 1)
