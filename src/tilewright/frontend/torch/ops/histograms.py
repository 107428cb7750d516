"""Count the elements that fall in each bin."""

from collections.abc import Sequence
from typing import Any

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, product
from tilewright.frontend.torch.ops.ordering import insertion_points
from tilewright.frontend.torch.registry import Node, aten_op
from tilewright.frontend.torch.tensors import Number
from tilewright.ir.composites import where, widened
from tilewright.ir.composites.mathematics import is_finite
from tilewright.ir.composites.places import flat, slices_at
from tilewright.ir.control import bind_size, require
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise

Range = Sequence[float] | None


def _counted(bins: Tensor, count: Dim, weights: Tensor | None) -> Tensor:
    """The bin -1 is dropped."""
    shares = bins.builder.scalar(1, DType.i64) if weights is None else widened(flat(weights))
    zeros = bins.builder.scalar(0, shares.dtype).broadcast_to((count,))
    return slices_at(zeros, bins, 0).write("add", zeros, shares)


@aten_op("bincount")
def bin_count(x: Tensor, weights: Tensor | None, least: Dim, *, node: Node) -> Tensor:
    check(weights is None or x.shape != (0,), "PyTorch traces the wrong type for no elements with weights")
    x = x.cast(DType.i64)
    count = bind_size(elementwise("max", x.reduce("max", [0]) + 1, least))
    require(x.reduce("min", [0]) >= 0, "the numbers to count cannot be negative")
    return _counted(x, count, weights and weights.cast(node.dtype))


def _limits(x: Tensor, low: Tensor, high: Tensor, margin: float) -> tuple[Tensor, Tensor]:
    """An empty range is widened by the margin."""
    require(is_finite(low) & is_finite(high) & (low <= high), "a histogram needs a finite range")
    return where(low < high, low, low - margin).cast(x.dtype), where(low < high, high, high + margin).cast(
        x.dtype
    )


def _extent(x: Tensor, wanted: Tensor, low: Tensor, high: Tensor) -> list[Tensor]:
    """That of a vector, if it is wanted and has elements."""
    wanted &= x.builder.scalar(x.shape[0], DType.i64) > 0
    return [
        where(wanted, x.reduce(kind, [0]).cast(end.dtype), end) for kind, end in (("min", low), ("max", high))
    ]


@aten_op("histc")
def even_histogram(x: Tensor, count: int, lowest: Number, highest: Number, *, node: Node) -> Tensor:
    """Each step is rounded as in eager mode, since that decides the bin."""

    def rounded(value: Tensor) -> Tensor:
        return widened(value.cast(x.dtype))

    check(x.dtype.is_float, "it takes floats")
    x, (low, high) = flat(x), (node.tensor(end, x.dtype.computed_as) for end in (lowest, highest))
    low, high = _extent(x, elementwise("equal", low, high), low, high)
    low, high = map(widened, _limits(x, low, high, 1))
    wide, scale = widened(x), widened(node.tensor(count))
    bins = rounded(rounded(rounded(wide - low) * scale) / rounded(high - low)).cast(DType.i64)
    return _counted(
        where((wide >= low) & (wide <= high), elementwise("min", bins, count - 1), -1), count, None
    )


def _columns(points: Tensor, count: int) -> list[Tensor]:
    return [flat(points.slice(-1, column, 1)) for column in range(count)]


def _even_edges(x: Tensor, count: int, given: Range) -> Tensor:
    low, high = (x.builder.scalar(end, x.dtype) for end in given or (0, 1))
    if not given:
        low, high = _extent(x, x.builder.scalar(True, DType.bool), low, high)
    low, high = _limits(x, low, high, 0.5)
    places, step = x.builder.iota(count + 1), (high - low) / count
    from_low, from_high = places.cast(x.dtype), (places - count).cast(x.dtype)
    return where(places < (count + 1) // 2, step * from_low + low, step * from_high + high)


def _histogram(
    columns: Sequence[Tensor], edges: Sequence[Tensor], weight: Tensor | None, density: bool
) -> Tensor:
    """The last bin of each axis has its upper edge too."""
    builder, dtype = columns[0].builder, columns[0].dtype
    check(dtype in (DType.f32, DType.f64), "it takes f32 or f64")
    shape = [each.shape[0] - 1 for each in edges]
    bins, inside, volumes = (
        builder.scalar(0, DType.i64),
        builder.scalar(True, DType.bool),
        builder.scalar(1, dtype),
    )
    for x, each, count in zip(columns, edges, shape, strict=True):
        bins = bins * count + elementwise("min", insertion_points(each, x, right=True), count) - 1
        inside &= (x >= each.slice(0, 0, 1)) & (x <= each.slice(0, count, 1))
        volumes = volumes.reshape((*volumes.shape, 1)) * (each.slice(0, 1, count) - each.slice(0, 0, count))
    counts = _counted(where(inside, bins, -1), product(shape), weight).cast(dtype)
    return (counts / counts.reduce("add", [0])).reshape(shape) / volumes if density else counts.reshape(shape)


@aten_op("histogram.bin_ct", "histogram.bins_tensor")
def histogram(
    x: Tensor, bins: int | Tensor, *, range: Range = None, weight: Tensor | None, density: bool
) -> list[Tensor]:
    edges = bins if isinstance(bins, Tensor) else _even_edges(flat(x), bins, range)
    return [_histogram([flat(x)], [edges], weight, density), edges]


@aten_op("_histogramdd_bin_edges")
def bin_edges(points: Tensor, bins: Sequence[int], *, range: Range, **_: Any) -> list[Tensor]:
    return [
        _even_edges(x, count, range and range[2 * n : 2 * n + 2])
        for n, (x, count) in enumerate(zip(_columns(points, len(bins)), bins, strict=True))
    ]


@aten_op("_histogramdd_from_bin_cts", "_histogramdd_from_bin_tensors")
def histogram_of_points(
    points: Tensor, bins: Sequence[Any], *, range: Range = None, weight: Tensor | None, density: bool
) -> Tensor:
    edges = bins if isinstance(bins[0], Tensor) else bin_edges(points, bins, range=range)
    return _histogram(_columns(points, len(bins)), edges, weight, density)
