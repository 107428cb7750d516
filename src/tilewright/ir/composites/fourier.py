"""Discrete Fourier transforms of any length, in O(n log n). None divides by the length.

A signal is `[.., length, parts]`, with a real part and perhaps an imaginary one. The primitive takes many
short signals side by side, so a long one is laid out as a matrix, whose columns and then rows are those.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.base.dtypes import DType
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim, Shape, at_most, ceil_div, maximum, minimum, product
from tilewright.ir.composites import where, widened
from tilewright.ir.composites.complex_numbers import Complex
from tilewright.ir.composites.mathematics import cos, sin, smaller
from tilewright.ir.control import bind_size, if_else
from tilewright.ir.primitives import Constant, Fourier
from tilewright.ir.tensor import GraphBuilder, Operand, Tensor, elementwise
from tilewright.ir.weights import Weight

SIDE_BY_SIDE = 16
"""So many signals fill the widest vectors."""
LONGEST_UNSPLIT = 512
LARGEST_FACTOR = 100
"""A length with a larger prime factor becomes a convolution, whose length has none."""
LARGEST_TABLE = 1 << 20
"""A larger table of rotations is computed during the run."""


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

    outer, rank = x.shape[:-2], x.rank
    if 0 in (length, bins):
        return x.builder.scalar(0, x.dtype).broadcast_to((*outer, bins, parts))
    padded = widened(x).pad((0,) * rank, (0,) * (rank - 2) + (length - x.shape[-2], 0))
    padded = padded.with_sizes((*outer, length, given)).pad(
        (0,) * rank, (0,) * (rank - 1) + (0 if given == 1 else 2 - given,)
    )
    signal = [padded.slice(rank - 1, n, 1).reshape((product(outer), length)) for n in range(1 + (given != 1))]
    shape = *outer, bins, parts

    def whole() -> Tensor:
        signals = outer[-1] if outer and not at_most(outer[-1], SIDE_BY_SIDE - 1) else product(outer)
        rows = product(outer[:-1]) if outer and signals == outer[-1] else 1
        return _side_by_side(
            [part.reshape((rows, signals, length)) for part in signal], Fourier(bins, sign, parts)
        )

    def convolved() -> Tensor:
        return _bluestein(signal, sign).map(lambda part: part.slice(1, 0, bins)).pairs().slice(2, 0, parts)

    if not isinstance(length, int):
        is_short = x.builder.scalar(length, DType.i64) <= LARGEST_FACTOR
        (result,) = if_else(is_short, lambda: [whole().reshape(shape)], lambda: [convolved().reshape(shape)])
    elif not _is_smooth(length, LARGEST_FACTOR):
        result = convolved()
    elif length <= (LARGEST_FACTOR if at_most(product(outer), SIDE_BY_SIDE // 2) else LONGEST_UNSPLIT):
        result = whole()
    else:
        result = _cooley_tukey(signal, *_sides(length), bins, sign, parts)
    return result.reshape(shape).cast(x.dtype)


def _is_smooth(length: int, largest: int) -> bool:
    for factor in range(2, largest + 1):
        while length % factor == 0:
            length //= factor
    return length == 1


def _sides(length: int) -> tuple[int, int]:
    """Near the root, with few lanes left empty."""

    def cost(rows: int) -> float:
        sides = rows, length // rows
        return sum(-(-side // SIDE_BY_SIDE) * SIDE_BY_SIDE / side + side / 4096 for side in sides)

    rows = min((n for n in range(1, min(math.isqrt(length), 1 << 16) + 1) if length % n == 0), key=cost)
    return rows, length // rows


def _rotations(like: Tensor, shape: Shape, turns: Callable[..., Any], length: Dim, sign: int) -> Complex:
    """`exp(sign * 2 pi i * turns(*index) / length)`, where `turns` takes tensors or arrays."""
    builder, dtype = like.builder, like.dtype
    if all(isinstance(n, int) for n in (length, *shape)) and at_most(product(shape), LARGEST_TABLE):

        def table(wave: np.ufunc) -> Tensor:
            def read() -> Any:
                angles = turns(*np.indices(shape)) % length * (sign * math.tau / length)  # type: ignore[arg-type,operator]
                return wave(angles).astype(dtype.numpy)

            return builder.apply(Constant(TensorType(dtype, shape), Weight("rotations", read)))

        return Complex(table(np.cos), table(np.sin))
    index = [builder.iota(n).reshape((n, *[1] * (len(shape) - 1 - axis))) for axis, n in enumerate(shape)]
    angles = elementwise("rem", turns(*index), length).cast(DType.f64) * (sign * math.tau) / length
    return Complex(cos(angles), sin(angles)).map(lambda part: part.cast(dtype))


def _side_by_side(parts: Sequence[Tensor], fourier: Fourier) -> Tensor:
    length = parts[0].shape[-1]
    return parts[0].apply(
        fourier, *parts[1:], _rotations(parts[0], (length,), lambda k: k, length, -1).pairs()
    )


def _cooley_tukey(
    signal: Sequence[Tensor], rows: Dim, columns: Dim, bins: Dim, sign: int, parts: int = 2
) -> Tensor:
    count = signal[0].shape[0]
    matrices = [part.reshape((count, rows, columns)).move_axis(1, 2) for part in signal]
    first = _side_by_side(matrices, Fourier(rows, sign, order=(0, 1, 3, 2)))
    planes = Complex(*(first.slice(2, n, 1).reshape((count, columns, rows)) for n in range(2)))
    turned = (planes * _rotations(first, (columns, rows), lambda j, k: j * k, rows * columns, sign)).map(
        lambda x: x.move_axis(1, 2)
    )
    kept = columns if bins == rows * columns else ceil_div(bins, rows)
    second = _side_by_side([turned.real, turned.imag], Fourier(kept, sign, parts, (0, 2, 1, 3)))
    return second.reshape((count, kept * rows, parts)).slice(1, 0, bins)


def _bluestein(signal: Sequence[Tensor], sign: int) -> Complex:
    """As 2jk = j^2 + k^2 - (k - j)^2, the transform is a convolution with a chirp, between two more."""
    builder, length = signal[0].builder, signal[0].shape[1]
    if isinstance(length, int):
        sizes = range(-(-2 * length // 256) * 256, 4 * length + 256, 256)
        rows, columns = _sides(next(n for n in sizes if _is_smooth(n, 5)))
    else:
        # A power of two, by one that is a power of two times at most 16.
        powers = builder.constant(1 << np.arange(4, 31))
        least = where(powers * powers >= 2 * length, powers, 1 << 31).reduce("min", [0])
        rows = bind_size(least, low=16)  # type: ignore[assignment]
        columns = bind_size(
            (2 * length - 1 + least * least / 16) / (least * least / 16) * (least / 16), low=1
        )  # type: ignore[assignment]
    size = rows * columns

    def long(z: Complex, sign: int, bins: Dim = size) -> Complex:
        padded = [part.pad((0, 0), (0, size - part.shape[1])) for part in (z.real, z.imag)]
        return Complex.from_pairs(_cooley_tukey(padded, rows, columns, bins, sign))

    def mirrored(k: Any) -> Any:
        distance = smaller(k, -k + size) if isinstance(k, Tensor) else np.minimum(k, size - k)
        return distance * distance

    own = _rotations(signal[0], (length,), lambda k: k * k, 2 * length, sign)
    spread = _rotations(signal[0], (size,), mirrored, 2 * length, -sign).map(lambda part: part.with_rank(2))
    z = Complex(*signal) * own if signal[1:] else own.map(lambda part: part * signal[0])
    return long(long(z, -1) * long(spread, -1).map(lambda part: part / size), 1, length) * own


def cosine_window(builder: GraphBuilder, count: Dim, periodic: bool, weights: Sequence[Operand]) -> Tensor:
    """A sum of harmonics, in f64."""
    angles = builder.iota(count).cast(DType.f64) * math.tau / (count if periodic else count - 1)
    waves = [cos(order * angles) * weight for order, weight in enumerate(weights)]
    return sum(waves[1:], waves[0])
