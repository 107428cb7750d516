"""Fourier transforms, as matrix products, and the windows and filter banks that go with them.

The last axis of a signal holds a real part, and perhaps an imaginary one.
"""

import math
from collections.abc import Sequence

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, maximum, minimum
from tilewright.frontend.onnx.axes import checked_axis
from tilewright.frontend.onnx.registry import Dims, Ints, Node, onnx_op
from tilewright.frontend.onnx.tensors import dtype_of
from tilewright.ir.composites import concat, take, where, widened
from tilewright.ir.primitives import Contract, Window, check
from tilewright.ir.tensor import Tensor, elementwise

MAX_FACTOR = 1 << 16
MAX_DIRECT_LENGTH = 512
"""A longer transform is split in two where its length has a factor. At this length the matrix takes 4 MB."""


def _only(values: Sequence[Dim], name: str) -> Dim:
    check(len(values) == 1, f"{name} must be one number")
    return values[0]


def _rotations(like: Tensor, rows: Dim, columns: Dim, length: Dim, sign: int) -> tuple[Tensor, Tensor]:
    """`exp(sign * 2 pi i * row * column / length)`, read from a table of one turn."""
    iota = like.builder.iota
    angles = iota(length).cast(DType.f64) * (sign * 2 * math.pi) / length
    turns = elementwise("rem", iota(rows).reshape((rows, 1)) * iota(columns), length)
    cos, sin = (take(elementwise(kind, angles).cast(like.dtype), turns, 0) for kind in ("cos", "sin"))
    return cos, sin


def _complex(real: Tensor, imaginary: Tensor) -> Tensor:
    return concat([part.reshape((*part.shape, 1)) for part in (real, imaginary)], real.rank)


def _transform(x: Tensor, bins: Dim, sign: int) -> Tensor:
    """`[.., length, parts]` to the first bins, `[.., bins, 2]`."""
    *outer, length, parts = x.shape
    x.builder.unify(minimum(maximum(parts, 1), 2), parts, "the last axis of a signal must have 1 or 2 parts")
    if isinstance(length, int) and length > MAX_DIRECT_LENGTH:
        highest = min(math.isqrt(length), MAX_FACTOR)
        short = next(factor for factor in range(highest, 0, -1) if length % factor == 0)
        if short > 1:
            return _cooley_tukey(x, short, length // short, sign).slice(len(outer), 0, bins)
    cos, sin = _rotations(x, length, bins, length, sign)
    matrix = concat([_complex(cos, sin), _complex(-sin, cos)], 1).slice(1, 0, parts * bins)
    return x.apply(Contract(2, x.dtype), matrix.reshape((length * parts, 2 * bins))).reshape(
        (*outer, bins, 2)
    )


def _cooley_tukey(x: Tensor, rows: int, columns: int, sign: int) -> Tensor:
    outer = x.shape[:-2]
    first = _transform(x.reshape((*outer, rows, columns, x.shape[-1])).move_axis(-3, -2), rows, sign)
    real, imaginary = (first.slice(first.rank - 1, part, 1).reshape(first.shape[:-1]) for part in (0, 1))
    cos, sin = _rotations(x, columns, rows, rows * columns, sign)
    turned = _complex(real * cos - imaginary * sin, real * sin + imaginary * cos)
    second = _transform(turned.move_axis(-3, -2), columns, sign)
    return second.move_axis(-3, -2).reshape((*outer, rows * columns, 2))


@onnx_op("DFT", since=20)
def dft(
    x: Tensor, dft_length: Dims = (), axis: Ints = (-2,), *, inverse: int = 0, onesided: int = 0
) -> Tensor:
    """The inverse of a one-sided spectrum is real."""
    check(len(axis) == 1, "axis must be one number")
    along = checked_axis(axis[0], x.rank)
    check(along < x.rank - 1, "the last axis holds real and imaginary parts, and cannot be transformed")
    signal, given = widened(x).move_axis(along, -2), x.shape[along]
    length = (
        _only(dft_length, "dft_length") if dft_length else 2 * (given - 1) if inverse and onesided else given
    )
    x.builder.require_at_most(1, length, "a transform needs a positive length")
    kept = minimum(given, length // 2 + 1 if inverse and onesided else length)
    last = x.rank - 2
    signal = signal.slice(last, 0, kept).pad((0,) * x.rank, (0,) * last + (length - kept, 0))
    if inverse and onesided:
        index = x.builder.iota(length).reshape((length, 1))
        signal = where((index > 0) & (2 * index < length), 2 * signal, signal)
        result = _transform(signal, length, 1).slice(last + 1, 0, 1)
    else:
        result = _transform(signal, length // 2 + 1 if onesided else length, 1 if inverse else -1)
    return (result / length if inverse else result).cast(x.dtype).move_axis(-2, along)


@onnx_op("DFT", since=17)
def dft_with_axis_attribute(
    x: Tensor, dft_length: Dims = (), *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Tensor:
    return dft(x, dft_length, (axis,), inverse=inverse, onesided=onesided)


@onnx_op("STFT", since=17)
def stft(
    signal: Tensor,
    frame_step: Ints,
    window: Tensor | None = None,
    frame_length: Dims = (),
    *,
    onesided: int = 1,
) -> Tensor:
    check(signal.rank == 3, f"the signal must have three axes, not the shape {signal.shape}")
    check(window is None or window.rank == 1, "the window must be a vector")
    check(len(frame_step) == 1 and frame_step[0] > 0, "frame_step must be one positive number")
    length = _only(frame_length or (window.shape if window else signal.shape[1:2]), "frame_length")
    signal.builder.require_at_most(1, length, "a frame needs a positive length")
    if window is not None:
        length = signal.builder.unify(length, window.shape[0], "the window must be as long as a frame")
    if isinstance(length, int):
        frames = widened(signal).apply(Window(1, (length,), frame_step, (1,)))
    else:
        count = maximum((signal.shape[1] - length) // frame_step[0] + 1, 0)
        starts = signal.builder.iota(count).reshape((count, 1)) * frame_step[0]
        frames = take(widened(signal), starts + signal.builder.iota(length), 1)
    if window is not None:
        frames *= widened(window).reshape((length, 1))
    return _transform(frames, length // 2 + 1 if onesided else length, -1).cast(signal.dtype)


def _cosine_window(node: Node, size: Dims, periodic: int, code: int, weights: Sequence[float]) -> Tensor:
    count = _only(size, "size")
    node.builder.require_sizes(size)
    angles = node.builder.iota(count).cast(DType.f64) * (2 * math.pi) / (count if periodic else count - 1)
    waves = [weight * elementwise("cos", order * angles) for order, weight in enumerate(weights)]
    return sum(waves[1:], waves[0]).cast(dtype_of(code))


@onnx_op("HannWindow", since=17)
def hann_window(size: Dims, *, node: Node, output_datatype: int = 1, periodic: int = 1) -> Tensor:
    return _cosine_window(node, size, periodic, output_datatype, (0.5, -0.5))


@onnx_op("BlackmanWindow", since=17)
def blackman_window(size: Dims, *, node: Node, output_datatype: int = 1, periodic: int = 1) -> Tensor:
    return _cosine_window(node, size, periodic, output_datatype, (0.42, -0.5, 0.08))


@onnx_op("HammingWindow", since=17)
def optimal_hamming_window(size: Dims, *, node: Node, output_datatype: int = 1, periodic: int = 1) -> Tensor:
    return _cosine_window(node, size, periodic, output_datatype, (25 / 46, -21 / 46))


@onnx_op("HammingWindow", since=29)
def hamming_window(
    size: Dims,
    *,
    node: Node,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: int = 1,
    periodic: int = 1,
) -> Tensor:
    return _cosine_window(node, size, periodic, output_datatype, (alpha, -beta))


@onnx_op("MelWeightMatrix", since=17)
def mel_weight_matrix(
    num_mel_bins: Dims,
    dft_length: Dims,
    sample_rate: Tensor,
    lower: Tensor,
    upper: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    """Triangles between edges evenly spaced in `log(1 + hertz / 700)`, and moved down to whole bins."""
    count, length, builder = (
        _only(num_mel_bins, "num_mel_bins"),
        _only(dft_length, "dft_length"),
        lower.builder,
    )
    builder.require_sizes([count, length])
    rate, lower, upper = (each.reshape(()).cast(DType.f64) for each in (sample_rate, lower, upper))
    growth = elementwise("log", (700 + upper) / (700 + lower)) / (count + 2)
    hertz = (700 + lower) * elementwise("exp", builder.iota(count + 2).cast(DType.f64) * growth) - 700
    edges = elementwise("floor", hertz * (length + 1) / rate)
    left, peak, right = (edges.slice(0, start, count) for start in range(3))
    bins = builder.iota(length // 2 + 1).reshape((length // 2 + 1, 1)).cast(DType.f64)
    slopes = where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return where(elementwise("equal", bins, peak), 1, elementwise("max", slopes, 0)).cast(
        dtype_of(output_datatype)
    )
