"""Complex values between real inputs and outputs, as pairs of real tensors: what a spectrum needs."""

import math
from dataclasses import dataclass
from typing import Any

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Shape
from tilewright.frontend.stablehlo.registry import DEFINITIONS, Ints, Node, hlo_op
from tilewright.ir import primitives as p
from tilewright.ir.composites import matmul, where
from tilewright.ir.tensor import Tensor, elementwise

ON_EACH_PART = (
    "add",
    "broadcast_in_dim",
    "concatenate",
    "dynamic_broadcast_in_dim",
    "dynamic_reshape",
    "dynamic_slice",
    "gather",
    "negate",
    "pad",
    "reshape",
    "reverse",
    "select",
    "slice",
    "subtract",
    "transpose",
)


@dataclass(frozen=True)
class Complex:
    real: Tensor
    imag: Tensor

    @property
    def shape(self) -> Shape:
        return self.real.shape


def _zeros(like: Tensor) -> Tensor:
    return like.builder.scalar(0, like.dtype).broadcast_to(like.shape)


@hlo_op(*ON_EACH_PART, on_complex=True)
def on_each_part(*operands: Tensor | Complex, node: Node, **attributes: Any) -> Complex:
    definition = DEFINITIONS[node.op.name]
    attributes |= {"node": node} if "node" in definition.keywords else {}
    parts = ([getattr(x, part, x) for x in operands] for part in ("real", "imag"))
    return Complex(*(definition.function(*each, **attributes) for each in parts))


@hlo_op("constant", on_complex=True)
def constant(*, node: Node, value: p.Primitive) -> Complex:
    pairs = node.builder.apply(value)
    parts = (pairs.slice(pairs.rank - 1, index, 1).reshape(pairs.shape[:-1]) for index in (0, 1))
    return Complex(*(part.broadcast_to(node.shape) for part in parts))


@hlo_op("complex", on_complex=True)
def complex_(real: Tensor, imag: Tensor) -> Complex:
    return Complex(real, imag)


@hlo_op("real", "imag", on_complex=True)
def part(z: Complex, *, node: Node) -> Tensor:
    return z.real if node.op.name == "real" else z.imag


@hlo_op("convert", on_complex=True)
def convert(x: Tensor | Complex, *, node: Node) -> Tensor | Complex:
    z = x if isinstance(x, Complex) else Complex(x, _zeros(x))
    stays_complex = getattr(node.op.results[0].type, "is_complex", False)
    return (
        Complex(z.real.cast(node.dtype), z.imag.cast(node.dtype))
        if stays_complex
        else z.real.cast(node.dtype)
    )


@hlo_op("multiply", on_complex=True)
def multiply(a: Complex, b: Complex) -> Complex:
    return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


@hlo_op("abs", on_complex=True)
def magnitude(z: Complex) -> Tensor:
    """Scaled by the larger part, so that no square overflows."""
    parts = elementwise("abs", z.real), elementwise("abs", z.imag)
    large, small = elementwise("max", *parts), elementwise("min", *parts)
    ratio = where(elementwise("equal", large, small), 1, small / large)
    return large * elementwise("sqrt", 1 + ratio * ratio)


def _transform(z: Complex, axis: int, length: int, count: Dim, inverse: bool) -> Complex:
    """The first `count` terms of the transform along an axis, as products with its matrix."""
    real, imag = z.real.move_axis(axis, -1), z.imag.move_axis(axis, -1)
    builder, given = real.builder, real.shape[-1]
    turns = elementwise("rem", builder.iota(given).reshape((given, 1)) * builder.iota(count), length)
    angles = turns.cast(DType.f64) * ((math.tau if inverse else -math.tau) / length)
    cos, sin = (
        (elementwise(kind, angles) / (length if inverse else 1)).cast(real.dtype) for kind in ("cos", "sin")
    )
    parts = matmul(real, cos) - matmul(imag, sin), matmul(real, sin) + matmul(imag, cos)
    return Complex(*(each.move_axis(-1, axis) for each in parts))


@hlo_op("fft", on_complex=True)
def fft(x: Tensor | Complex, *, fft_type: str, fft_length: Ints) -> Tensor | Complex:
    z, inverse = x if isinstance(x, Complex) else Complex(x, _zeros(x)), fft_type.startswith("I")
    *leading, last = fft_length
    for axis, length in enumerate(leading, -len(fft_length)):
        z = _transform(z, axis, length, length, inverse)
    if fft_type != "IRFFT":
        return _transform(z, -1, last, last // 2 + 1 if fft_type == "RFFT" else last, inverse)
    terms = z.real.builder.iota(z.shape[-1])
    copies = 1 + ((terms > 0) & (2 * terms < last)).cast(z.real.dtype)  # Most stand for their mirror too.
    return _transform(Complex(z.real * copies, z.imag * copies), -1, last, last, inverse).real
