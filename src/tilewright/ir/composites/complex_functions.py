"""Functions of complex numbers, with C's branch cuts. The inverse ones follow Kahan."""

import math
from collections.abc import Callable

from tilewright.ir.composites import mathematics as m
from tilewright.ir.composites import where
from tilewright.ir.composites.complex_numbers import Complex, choose
from tilewright.ir.tensor import Tensor


def _times(size: Tensor, factor: Tensor) -> Tensor:
    """A factor of 0 prevails over an infinite size, so that a real argument has a real result."""
    return where(m.equal(factor, 0) & ~m.is_finite(size), factor, size * factor)


def angle(z: Complex) -> Tensor:
    return m.atan2(z.imag, z.real)


def polar(size: Tensor, angle: Tensor) -> Complex:
    return Complex(size * m.cos(angle), size * m.sin(angle))


def reciprocal(z: Complex) -> Complex:
    return Complex.of(z.builder.scalar(1, z.dtype)) / z


def sign(z: Complex) -> Complex:
    size = abs(z)
    return z.map(lambda part: where(m.equal(size, 0), 0, part / size))


def exp(z: Complex) -> Complex:
    size = m.exp(z.real)
    return Complex(size * m.cos(z.imag), _times(size, m.sin(z.imag)))


def exp_minus_one(z: Complex) -> Complex:
    half = m.sin(0.5 * z.imag)
    return Complex(m.exp_minus_one(z.real) * m.cos(z.imag) - 2 * half * half, m.exp(z.real) * m.sin(z.imag))


def log(z: Complex) -> Complex:
    return Complex(m.log(abs(z)), angle(z))


def log_one_plus(z: Complex) -> Complex:
    result = log(z.shifted(1))
    near_zero = 0.5 * m.log_one_plus(z.real * (2 + z.real) + z.imag * z.imag)
    return Complex(where(m.absolute(z.real) + m.absolute(z.imag) < 0.5, near_zero, result.real), result.imag)


def power(z: Complex, exponent: Complex) -> Complex:
    result = exp(exponent * log(z))
    vanishes = m.equal(z.real, 0) & m.equal(z.imag, 0) & (exponent.real > 0)
    return result.map(lambda part: where(vanishes, 0, part))


def sqrt(z: Complex) -> Complex:
    large = m.sqrt(0.5 * m.absolute(z.real) + abs(z.scaled(0.5)))
    large = where(m.is_infinite(z.imag), math.inf, large)
    is_extreme = m.equal(large, 0) | m.is_infinite(z.imag)
    small = where(is_extreme, large, 0.5 * m.absolute(z.imag) / large)
    return Complex(where(z.real < 0, small, large), m.copy_sign(where(z.real < 0, large, small), z.imag))


def sinh(z: Complex) -> Complex:
    return Complex(m.sinh(z.real) * m.cos(z.imag), _times(m.cosh(z.real), m.sin(z.imag)))


def cosh(z: Complex) -> Complex:
    return Complex(m.cosh(z.real) * m.cos(z.imag), _times(m.sinh(z.real), m.sin(z.imag)))


def tanh(z: Complex) -> Complex:
    rise, cosine, sine = m.sinh(z.real), m.cos(z.imag), m.sin(z.imag)
    size = rise * rise + cosine * cosine
    far = Complex(m.sign(z.real), 4 * sine * cosine * m.exp(-2 * m.absolute(z.real)))
    return choose(m.absolute(z.real) > 20, far, Complex(rise * m.cosh(z.real) / size, sine * cosine / size))


def asin(z: Complex) -> Complex:
    below, above = _roots(z)
    return Complex(m.atan2(z.real, (below * above).real), m.asinh((below.conjugate() * above).imag))


def acos(z: Complex) -> Complex:
    below, above = _roots(z)
    return Complex(2 * m.atan2(below.real, above.real), m.asinh((above.conjugate() * below).imag))


def _roots(z: Complex) -> tuple[Complex, Complex]:
    return sqrt((-z).shifted(1)), sqrt(z.shifted(1))


def acosh(z: Complex) -> Complex:
    turned = acos(z)
    return Complex(m.absolute(turned.imag), m.copy_sign(turned.real, z.imag))


def atanh(z: Complex) -> Complex:
    return (log_one_plus(z) - log_one_plus(-z)).scaled(0.5)


def cos(z: Complex) -> Complex:
    return cosh(z.turned(1))


def _turned(odd: Callable[[Complex], Complex]) -> Callable[[Complex], Complex]:
    """`-i f(i z)`, which makes a circular function of a hyperbolic one, or the reverse."""
    return lambda z: odd(z.turned(1)).turned(-1)


sin, tan, asinh, atan = map(_turned, (sinh, tanh, asin, atanh))
