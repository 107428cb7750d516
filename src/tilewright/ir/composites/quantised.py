"""Numbers as codes: the forms in which front ends and precisions write them."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim, Shape, ceil_div, product
from tilewright.ir import primitives as p
from tilewright.ir.composites import is_zero, take
from tilewright.ir.folding import LITERAL_LIMIT, as_weight
from tilewright.ir.formats import RUN, Format
from tilewright.ir.tensor import Tensor, elementwise
from tilewright.ir.weights import Weight

Table = tuple[Tensor, int]
"""`[.., groups]`, and how many neighbours on the last axis of the codes share each entry."""

SHORT_AXIS = 8
LEAST_PEAK = 2.0**-120
"""Smaller ones count as this, so that a scale has a reciprocal."""


def quantize(steps: Tensor, zero: Tensor) -> Tensor:
    """The nearest code, of the zero's type."""
    if steps.dtype is DType.f32 and zero.dtype.size <= 2:
        return steps.apply(p.Quantize(), zero.stretchable_to(steps.shape))
    return (elementwise("round", steps) + zero.cast(steps.dtype)).cast(zero.dtype)


def dequantize(codes: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    """`(codes - zero) * scale` in f32."""
    zero = codes.builder.scalar(0, codes.dtype) if zero is None or is_zero(zero) else zero
    return codes.apply(
        p.Dequantize(), *(x.stretchable_to(codes.shape) for x in (zero, scale.cast(DType.f32)))
    )


def derived(dtype: DType, shape: Shape, compute: Callable[..., Array], *constants: Tensor) -> Tensor:
    """A constant that NumPy makes of others whenever it is read."""
    weights, type = [as_weight(each.op.record).weight for each in constants], TensorType(dtype, shape)
    weight, builder = Weight(weights[0].name, compute, weights), constants[0].builder
    if product(shape) in range(LITERAL_LIMIT + 1):
        return builder.constant(weight.read())
    return builder.apply(p.Constant(type, weight))


def split_bits(octets: Tensor, bits: int) -> Tensor:
    """Each byte as `8 // bits` on a new last axis, its lowest bits first. A constant stays one."""
    shifts, mask = np.arange(0, 8, bits, dtype=np.uint8), (1 << bits) - 1
    if octets.is_constant:
        return derived(
            DType.u8, (*octets.shape, len(shifts)), lambda x: x[..., None] >> shifts & mask, octets
        )
    return (
        elementwise("shift_right", octets.reshape((*octets.shape, 1)), octets.builder.constant(shifts)) & mask
    )


def dequantize_groups(
    codes: Tensor,
    bits: int,
    scales: Sequence[Table],
    zero: Table | int = 0,
    offsets: Sequence[Table] = (),
    book: Array | None = None,
    dtype: DType = DType.f32,
) -> Tensor:
    """The numbers of a `Format`, from one u8 for each. Constants are stored in `bits` each, and stay so.

    A product is fastest where the last axis is its depth.
    """
    zeros = [] if isinstance(zero, int) else [zero]
    if zeros and (known := zeros[0][0].known) is not None and known.size and (known == known.flat[0]).all():
        zeros, zero = ([], int(known.flat[0])) if known.flat[0] % 1 == 0 else (zeros, zero)
    tables, (*outer, depth) = [*zeros, *scales, *offsets], codes.shape
    for table, group in tables:
        wanted = (*outer, ceil_div(depth, group))
        p.check(table.shape == wanted, f"groups of {group} need a table of shape {wanted}, not {table.shape}")
    levels = b"" if book is None else np.resize(book.astype(np.float32), 1 << bits).tobytes()
    of_zeros, of_scales, of_offsets = (tuple(group for _, group in each) for each in (zeros, scales, offsets))
    form = Format(bits, zero if isinstance(zero, int) else 0, of_zeros, of_scales, of_offsets, levels)
    if not all(x.is_constant for x, _ in [(codes, 1), *tables]) or codes.type.count in range(
        LITERAL_LIMIT + 1
    ):
        return _spelled_out(form, codes, tables).cast(dtype)
    columns, (steps,) = product(outer), p.static([depth])
    shape = -(-steps // RUN) * bits, columns
    words = derived(DType.u32, shape, lambda x: form.packed(x.reshape(-1, steps).T), codes)
    across = [table.reshape((columns, table.shape[-1])).transpose((1, 0)) for table, _ in tables]
    return words.apply(p.Decode(form, steps, dtype), *across).transpose((1, 0)).reshape(codes.shape)


def _spelled_out(form: Format, codes: Tensor, tables: Sequence[Table]) -> Tensor:
    builder, depth = codes.builder, codes.shape[-1]

    def spread(table: Tensor, group: int) -> Tensor:
        places = elementwise("div", builder.iota(depth), group)
        return take(table.cast(DType.f32), places, table.rank - 1)

    given = (spread(*each) for each in tables)
    if form.book:
        values = take(builder.constant(np.frombuffer(form.book, np.float32)), codes.cast(DType.i64), 0)
    else:
        values = codes.cast(DType.f32)
    values -= next(given) if form.zeros else form.zero
    values *= reduce(Tensor.__mul__, [next(given) for _ in form.scales])
    return values + reduce(Tensor.__mul__, [next(given) for _ in form.offsets]) if form.offsets else values


def sums_in_integers(matrix: Tensor) -> bool:
    """Whether `product_of_groups` can do so with these weights."""
    if not isinstance(decode := matrix.primitive, p.Decode) or decode.depth % RUN:
        return False
    return decode.format.fits_bytes and (not decode.format.zeros or matrix.operands[1].dtype is DType.u8)


def product_of_groups(x: Tensor, weights: Tensor, group: int) -> Tensor:
    """`x @ weights` in f32, after rounding `x` to 8 bits with a scale for each group along the depth."""
    *rows, depth = x.shape
    count = ceil_div(depth, group)
    x = x.cast(DType.f32).pad((0,) * x.rank, (*[0] * len(rows), count * group - depth))
    x = x.reshape((*rows, count, group))
    peaks = elementwise("max", elementwise("abs", x).reduce("max", [-1]), LEAST_PEAK)
    rounded = dequantize(quantize(x * (127 / peaks), x.builder.scalar(0, DType.i8)), peaks / 127)
    if count * group == depth:
        return rounded.apply(p.Contract(2, DType.f32), weights)
    return (
        rounded.reshape((*rows, count * group)).slice(-1, 0, depth).apply(p.Contract(1, DType.f32), weights)
    )


def with_other_sign(codes: Tensor) -> Tensor:
    """The other 8-bit type, with each code moved by 128."""
    other, top_bit = (DType.u8, -128) if codes.dtype.is_signed else (DType.i8, 128)
    return elementwise("xor", codes, top_bit).apply(p.Bitcast(other))


def as_signed(codes: Tensor, zero: Tensor) -> tuple[Tensor, Tensor]:
    """Constant weights as every dot product takes them. A zero of 128 then costs nothing."""
    if codes.dtype is DType.u8 and codes.is_constant:
        return with_other_sign(codes), with_other_sign(zero)
    return codes, zero


def without_zero_points(
    raw: Tensor, depth: Dim, zeros: Sequence[Tensor], rows: Tensor, columns: Tensor
) -> Tensor:
    """`sum((a - a0) * (b - b0))`, given the sums of `a * b`, of `a` and of `b`."""
    left, right = (zero.cast(DType.i32).stretchable_to(raw.shape) for zero in zeros)
    if not is_zero(zeros[1]):
        raw -= right * (rows - left * depth)
    return raw if is_zero(zeros[0]) else raw - left * columns


def over_depth(kind: str, left: Tensor, axes: int, term: Callable[[Tensor], Tensor]) -> Tensor:
    """Reduces the terms of a product's left operand along its last axes. Windows share each pixel's part."""
    window = left.primitive
    is_image = isinstance(window, p.Window) and window.axis + 2 * len(window.sizes) == left.rank - 1
    if (
        not isinstance(window, p.Window)
        or not is_image
        or axes != len(window.sizes) + 1
        or set(window.sizes) == {1}
    ):
        return term(left).reduce(kind, range(-axes, 0))
    x = _reduced(kind, term(left.operands[0]), -1)
    spans = zip(window.sizes, window.strides, window.dilations, strict=True)
    for axis, (size, stride, gap) in enumerate(spans, window.axis):
        taps = _reduced(kind, x.apply(p.Window(axis, (size,), (stride,), (gap,))), axis + 1)
        x = taps.reshape(taps.shape[: axis + 1] + taps.shape[axis + 2 :])
    return x.reshape((*left.shape[:-axes], *[1] * axes))


def _reduced(kind: str, x: Tensor, axis: int) -> Tensor:
    """A short axis is written out, so that vectors run along another."""
    if (size := x.shape[axis]) not in range(1, SHORT_AXIS):
        return x.reduce(kind, [axis])
    return reduce(partial(elementwise, kind), (x.slice(axis, n, 1) for n in range(*p.static([size]))))
