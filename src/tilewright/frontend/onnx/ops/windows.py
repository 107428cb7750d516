"""Convolution and pooling. They are computed with the channels last, between two transposes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Shape, ceil_div, maximum, minimum, product
from tilewright.frontend.onnx.registry import Attributes, Ints, Node, onnx_op
from tilewright.ir.composites import mean, positions_along, where, widened
from tilewright.ir.composites.convolution import convolve, pooling_windows, reduce_taps
from tilewright.ir.primitives import check, static
from tilewright.ir.tensor import Operand, Tensor, elementwise

AMBIGUOUS_AVERAGE = (
    "runtimes disagree on count_include_pad with ceil_mode, dilations and no pads: give pads, even of 0, "
    "or else the last window must end where the axis does"
)


@dataclass(frozen=True)
class Sweep:
    """How a window moves along one axis."""

    taps: int
    stride: int
    dilation: int
    before: Dim
    after: Dim
    overhang: int
    """How far beyond the padding the last window may reach, in `ceil_mode`."""
    positions: Dim


@dataclass(frozen=True, kw_only=True)
class Sliding(Attributes):
    """How a window moves. An empty list has its default. Tensors have their channels first."""

    auto_pad: str = "NOTSET"
    ceil_mode: int = 0
    dilations: Ints = ()
    kernel_shape: Ints = ()
    pads: Ints = ()
    strides: Ints = ()

    def kernel(self, weights: Tensor) -> Ints:
        kernel, given = static(weights.shape)[2:], self.kernel_shape
        check(given in ((), kernel), f"kernel_shape is {given}, but the weights have {kernel}")
        return kernel

    def steps(self, x: Tensor, kernel: Ints) -> tuple[Ints, Ints, Ints]:
        """Strides, dilations and pads."""
        rank, mode = len(kernel), self.auto_pad
        check(0 < rank == x.rank - 2, f"the window {kernel} does not suit the shape {x.shape}")
        strides, dilations = self.strides or (1,) * rank, self.dilations or (1,) * rank
        pads = self.pads or (0,) * 2 * rank
        check(len(strides) == len(dilations) == rank, f"strides and dilations need {rank} values each")
        check(min(kernel + strides + dilations) > 0, "the kernel, strides and dilations must be positive")
        check(len(pads) == 2 * rank and min(pads) >= 0, f"pads needs {2 * rank} values, none negative")
        check(mode in ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"), f"unknown auto_pad '{mode}'")
        check(mode in ("NOTSET", "") or not any(pads), "pads and auto_pad cannot both be given")
        return strides, dilations, pads

    def sweeps(self, x: Tensor, kernel: Ints = ()) -> list[Sweep]:
        strides, dilations, pads = self.steps(x, kernel := kernel or self.kernel_shape)
        return list(map(self._sweep, x.shape[2:], kernel, strides, dilations, pads, pads[len(kernel) :]))

    def _sweep(self, size: Dim, taps: int, stride: int, dilation: int, before: Dim, after: Dim) -> Sweep:
        span = (taps - 1) * dilation + 1
        if self.auto_pad.startswith("SAME"):
            total = maximum(span - 1 - (size - 1) % stride, 0)
            before = total // 2 if self.auto_pad == "SAME_UPPER" else ceil_div(total, 2)
            return Sweep(taps, stride, dilation, before, total - before, 0, ceil_div(size, stride))
        overhang = stride - 1 if self.ceil_mode and self.auto_pad != "VALID" else 0
        positions = maximum((before + size + after + overhang - span) // stride + 1, 0)
        if self.ceil_mode:
            positions = minimum(positions, ceil_div(before + size, stride))
        return Sweep(taps, stride, dilation, before, after, overhang, positions)


@onnx_op("Conv", since=1)
def conv(
    x: Tensor, weights: Tensor, bias: Tensor | None = None, *, group: int = 1, window: Sliding
) -> Tensor:
    sweeps = window.sweeps(x, window.kernel(weights))
    filters = weights.transpose((*range(2, x.rank), 1, 0))
    result = convolve(x.move_axis(1, -1), filters, *geometry(sweeps), group)
    return biased(result.with_sizes(with_positions(result, sweeps)), bias).move_axis(-1, 1)


def biased(x: Tensor, bias: Tensor | None) -> Tensor:
    """`x` has its channels last."""
    if bias is None:
        return x
    check(bias.rank == 1, f"the bias must be a vector, not of shape {bias.shape}")
    x.builder.unify(bias.shape[0], x.shape[-1], "there must be as many biases as filters")
    return x + bias


@onnx_op("MaxPool", since=1)
def max_pool(x: Tensor, *, node: Node, storage_order: int = 0, window: Sliding) -> Sequence[Tensor]:
    sweeps = window.sweeps(x)
    taps = _taps(x, sweeps, x.dtype.lowest)
    if not any(node.outputs[1:]):
        return [_pooled(taps, "max")]
    largest = taps.reduce("max", range(x.rank - 1, taps.rank - 1))
    found = elementwise("equal", taps, largest) | elementwise("not_equal", taps, taps)
    nowhere = DType.i64.highest
    offsets = _taps(x.builder.iota(x.type.count).reshape(x.shape), sweeps, nowhere)
    first = _pooled(where(found, offsets, nowhere), "min")
    return [_pooled(taps, "max"), _column_major(first, x.shape[2:]) if storage_order else first]


def _column_major(offset: Tensor, spatial: Shape) -> Tensor:
    """Reverses the order of the spatial axes within a row-major offset."""
    result = offset / product(spatial)
    for size in reversed(spatial):
        result = result * size + elementwise("rem", offset, size)
        offset /= size
    return result


@onnx_op("AveragePool", since=1)
def average_pool(x: Tensor, *, count_include_pad: int = 0, window: Sliding) -> Tensor:
    sweeps = window.sweeps(x)
    sums = reduce_taps(_taps(widened(x), sweeps, 0), "add")
    count = x.builder.scalar(1, sums.dtype)
    for axis, (sweep, size) in enumerate(zip(sweeps, x.shape[2:], strict=True), 1):
        padded = sweep.before + size + sweep.after
        if count_include_pad and sweep.overhang and not window.pads and sweep.dilation > 1:
            # Runtimes, like PyTorch, count nothing past the edge. For a dilated window, which PyTorch does
            # not have, the standard's own test does count it.
            reach = (sweep.positions - 1) * sweep.stride + (sweep.taps - 1) * sweep.dilation + 1
            x.builder.require_at_most(reach, size, AMBIGUOUS_AVERAGE)
        low, high = (0, padded) if count_include_pad else (sweep.before, sweep.before + size)
        if (low, high, sweep.overhang) == (0, padded, 0):
            count *= sweep.taps
        else:
            starts = positions_along(sums, axis) * sweep.stride
            count *= (_taps_below(high, starts, sweep) - _taps_below(low, starts, sweep)).cast(sums.dtype)
    return (sums / count).cast(x.dtype).move_axis(-1, 1)


def _taps_below(limit: Dim, starts: Tensor, sweep: Sweep) -> Tensor:
    reach = elementwise("max", elementwise("sub", limit, starts), 0)
    return elementwise("min", (reach + (sweep.dilation - 1)) / sweep.dilation, sweep.taps)


@onnx_op("LpPool", since=2)
def lp_pool(x: Tensor, *, p: int = 2, window: Sliding) -> Tensor:
    return _norm(x, p, lambda powers: window_sums(powers, window))


def window_sums(x: Tensor, window: Sliding) -> Tensor:
    return _pooled(_taps(x, window.sweeps(x), 0), "add")


@onnx_op("GlobalLpPool", since=2)
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return _norm(x, p, lambda powers: powers.reduce("add", range(2, x.rank)))


def _norm(x: Tensor, p: int, total: Callable[[Tensor], Tensor]) -> Tensor:
    check(p > 0, f"p must be positive, not {p}")
    size = elementwise("abs", widened(x))
    if p == 2:
        return elementwise("sqrt", total(size * size)).cast(x.dtype)
    return elementwise("pow", total(elementwise("pow", size, p)), 1 / p).cast(x.dtype)


@onnx_op("GlobalAveragePool", since=1)
def global_average_pool(x: Tensor) -> Tensor:
    return mean(x, range(2, x.rank))


@onnx_op("GlobalMaxPool", since=1)
def global_max_pool(x: Tensor) -> Tensor:
    return x.reduce("max", range(2, x.rank))


def geometry(sweeps: Sequence[Sweep]) -> tuple[list[int], list[int], list[tuple[Dim, Dim]]]:
    padding = [(sweep.before, sweep.after + sweep.overhang) for sweep in sweeps]
    return [sweep.stride for sweep in sweeps], [sweep.dilation for sweep in sweeps], padding


def with_positions(x: Tensor, sweeps: Sequence[Sweep]) -> Shape:
    return (x.shape[0], *(sweep.positions for sweep in sweeps), *x.shape[1 + len(sweeps) :])


def _taps(x: Tensor, sweeps: Sequence[Sweep], fill: Operand) -> Tensor:
    """From channels first to `[batch, positions.., taps.., channels]`."""
    taps = pooling_windows(x.move_axis(1, -1), [sweep.taps for sweep in sweeps], *geometry(sweeps), fill)
    return taps.with_sizes(with_positions(taps, sweeps))


def _pooled(taps: Tensor, kind: str) -> Tensor:
    return reduce_taps(taps, kind).move_axis(-1, 1)
