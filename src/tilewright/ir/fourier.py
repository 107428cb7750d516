"""Discrete Fourier transforms, as matrix products. None divides by the length.

A signal is `[.., length, parts]`, with a real part and perhaps an imaginary one.
"""

import math
from collections.abc import Sequence

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, ceil_div, maximum, minimum
from tilewright.ir.complex_numbers import Complex
from tilewright.ir.composites import concat, take, where
from tilewright.ir.control import if_else
from tilewright.ir.mathematics import cos, sin, smaller
from tilewright.ir.primitives import Contract
from tilewright.ir.tensor import GraphBuilder, Operand, Tensor, elementwise

MAX_FACTOR = 1 << 16
MAX_DIRECT_LENGTH = 512
"""A longer transform is split in two where its length has a factor. At this length the matrix takes 4 MB."""
MAX_UNSPLIT_LENGTH = 1024
"""A longer one with no known factor becomes a convolution, whose length has one."""


def spectrum(x: Tensor | Complex, axes: Sequence[int], sign: int = -1, onesided: bool = False) -> Complex:
    """If `onesided`, the last of the axes keeps only the bins up to the middle."""
    pairs = x.pairs() if isinstance(x, Complex) else x.reshape((*x.shape, 1))
    for axis in reversed(axes):
        length = x.shape[axis]
        bins = length // 2 + 1 if onesided and axis == axes[-1] else length
        pairs = transform(pairs.move_axis(axis, -2), length, bins, sign).move_axis(-2, axis)
    return Complex.from_pairs(pairs) if axes else Complex.of(x)


def real_signal(z: Complex, axes: Sequence[int], length: Dim) -> Tensor:
    """The inverse of a one-sided `spectrum`."""
    *others, last = axes
    half = spectrum(z, others, sign=1).pairs().move_axis(last, -2)
    result = from_half(half.slice(z.rank - 1, 0, minimum(z.shape[last], length // 2 + 1)), length)
    return result.reshape(result.shape[:-1]).move_axis(-1, last)


def from_half(x: Tensor, length: Dim) -> Tensor:
    """The real signal whose spectrum begins so. Most bins stand for their mirror image too."""
    index = x.builder.iota(x.shape[-2]).reshape((x.shape[-2], 1))
    return transform(where((index > 0) & (2 * index < length), 2 * x, x), length, length, 1, parts=1)


def transform(x: Tensor, length: Dim, bins: Dim, sign: int, parts: int = 2) -> Tensor:
    """To `[.., bins, parts]`. A signal that is shorter than `length` goes on with zeros."""
    given = x.shape[-1]
    x.builder.unify(minimum(maximum(given, 1), 2), given, "the last axis of a signal must have 1 or 2 parts")

    def trimmed(result: Tensor) -> Tensor:
        return result.slice(x.rank - 2, 0, bins).slice(x.rank - 1, 0, parts)

    if isinstance(length, int) and length > MAX_DIRECT_LENGTH:
        highest = min(math.isqrt(length), MAX_FACTOR)
        short = next(factor for factor in range(highest, 0, -1) if length % factor == 0)
        if short > 1:
            return trimmed(_cooley_tukey(_padded(x, length), short, length // short, sign))
    return if_else(
        x.builder.scalar(length, DType.i64) <= MAX_UNSPLIT_LENGTH,
        lambda: [_direct(x, length, bins, sign, parts)],
        lambda: [trimmed(_bluestein(_padded(x, length), sign))],
    )[0]


def _padded(x: Tensor, length: Dim) -> Tensor:
    padded = x.pad((0,) * x.rank, (0,) * (x.rank - 2) + (length - x.shape[-2], 0))
    return padded.with_sizes((*x.shape[:-2], length, x.shape[-1]))


def _rotations(turns: Tensor, length: Dim, sign: int, dtype: DType) -> Complex:
    """`exp(sign * 2 pi i * turns / length)`, read from a table of one turn."""
    angles = turns.builder.iota(length).cast(DType.f64) * (sign * math.tau) / length
    places = elementwise("rem", turns, length)
    return Complex(cos(angles), sin(angles)).map(lambda table: take(table.cast(dtype), places, 0))


def _products(builder: GraphBuilder, rows: Dim, columns: Dim) -> Tensor:
    return builder.iota(rows).reshape((rows, 1)) * builder.iota(columns)


def _direct(x: Tensor, length: Dim, bins: Dim, sign: int, parts: int = 2) -> Tensor:
    *outer, rows, given = x.shape
    turned = _rotations(_products(x.builder, rows, bins), length, sign, x.dtype)
    matrix = (
        concat([turned.pairs(), turned.turned(1).pairs()], 1).slice(1, 0, given * bins).slice(2, 0, parts)
    )
    result = x.apply(Contract(2, x.dtype), matrix.reshape((rows * given, parts * bins)))
    return result.reshape((*outer, bins, parts))


def _cooley_tukey(x: Tensor, rows: int, columns: Dim, sign: int) -> Tensor:
    outer, length = x.shape[:-2], rows * columns
    first = transform(x.reshape((*outer, rows, columns, x.shape[-1])).move_axis(-3, -2), rows, rows, sign)
    turned = Complex.from_pairs(first) * _rotations(
        _products(x.builder, columns, rows), length, sign, x.dtype
    )
    along = transform if isinstance(columns, int) else _direct
    second = along(turned.pairs().move_axis(-3, -2), columns, columns, sign)
    return second.move_axis(-3, -2).reshape((*outer, length, 2))


def _bluestein(x: Tensor, sign: int) -> Tensor:
    """As 2jk = j^2 + k^2 - (k - j)^2, the transform is a convolution with a chirp, between two more."""
    length, axis = x.shape[-2], x.rank - 2
    if isinstance(length, int):
        size = 1 << (2 * length - 1).bit_length()
        rows = 1 << size.bit_length() // 2
    else:
        rows = MAX_DIRECT_LENGTH
    columns = ceil_div(2 * length, rows)
    index = x.builder.iota(rows * columns)

    def chirp(places: Tensor) -> Complex:
        return _rotations(places * places, 2 * length, sign, x.dtype)

    def long(z: Complex, sign: int) -> Complex:
        return Complex.from_pairs(_cooley_tukey(_padded(z.pairs(), rows * columns), rows, columns, sign))

    both = x.pad((0,) * x.rank, (0,) * (x.rank - 1) + (2 - x.shape[-1],))
    own, mirrored = chirp(x.builder.iota(length)), chirp(smaller(index, -index + rows * columns))
    product = long(Complex.from_pairs(both) * own, -1) * long(mirrored.conjugate(), -1)
    return (long(product, 1).map(lambda part: part.slice(axis, 0, length) / (rows * columns)) * own).pairs()


def cosine_window(builder: GraphBuilder, count: Dim, periodic: bool, weights: Sequence[Operand]) -> Tensor:
    """A sum of harmonics, in f64."""
    angles = builder.iota(count).cast(DType.f64) * math.tau / (count if periodic else count - 1)
    waves = [cos(order * angles) * weight for order, weight in enumerate(weights)]
    return sum(waves[1:], waves[0])
