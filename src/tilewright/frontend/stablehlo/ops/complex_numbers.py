"""Complex values between real inputs and outputs, as pairs of real tensors: what a spectrum needs."""

import math
from typing import Any

from tilewright.frontend.stablehlo.registry import DEFINITIONS, Ints, Node, hlo_op
from tilewright.ir import fourier
from tilewright.ir import primitives as p
from tilewright.ir.complex_numbers import Complex
from tilewright.ir.tensor import Tensor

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


@hlo_op(*ON_EACH_PART, on_complex=True)
def on_each_part(*operands: Tensor | Complex, node: Node, **attributes: Any) -> Complex:
    definition = DEFINITIONS[node.op.name]
    attributes |= {"node": node} if "node" in definition.keywords else {}
    parts = ([getattr(x, part, x) for x in operands] for part in ("real", "imag"))
    return Complex(*(definition.function(*each, **attributes) for each in parts))


@hlo_op("constant", on_complex=True)
def constant(*, node: Node, value: p.Primitive) -> Complex:
    return Complex.from_pairs(node.builder.apply(value)).map(lambda part: part.broadcast_to(node.shape))


hlo_op("complex", on_complex=True)(Complex)
hlo_op("multiply", on_complex=True)(Complex.__mul__)
hlo_op("abs", on_complex=True)(Complex.__abs__)


@hlo_op("real", "imag", on_complex=True)
def part(z: Complex, *, node: Node) -> Tensor:
    return z.real if node.op.name == "real" else z.imag


@hlo_op("convert", on_complex=True)
def convert(x: Tensor | Complex, *, node: Node) -> Tensor | Complex:
    z = Complex.of(x).cast(node.dtype)
    return z if getattr(node.op.results[0].type, "is_complex", False) else z.real


@hlo_op("fft", on_complex=True)
def fft(x: Tensor | Complex, *, fft_type: str, fft_length: Ints) -> Tensor | Complex:
    axes, count = range(x.rank - len(fft_length), x.rank), math.prod(fft_length)
    if fft_type == "IRFFT":
        return fourier.real_signal(Complex.of(x), axes, fft_length[-1]) / count
    if fft_type == "IFFT":
        return fourier.spectrum(x, axes, sign=1).map(lambda part: part / count)
    return fourier.spectrum(x, axes, onesided=fft_type == "RFFT")
