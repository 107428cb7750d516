"""Orthogonal polynomials, by their recurrences. Each element may have its own degree."""

import math
from collections.abc import Callable
from functools import partial

from tilewright.base.dtypes import DType
from tilewright.frontend.torch.registry import pointwise
from tilewright.ir.composites import anywhere, where
from tilewright.ir.composites.mathematics import absolute, acos, cos, equal, is_nan, sin
from tilewright.ir.control import while_loop
from tilewright.ir.tensor import Tensor, broadcast_shapes

MAX_UNROLLED = 32
MAX_CHEBYSHEV_STEPS = 8
"""From -1 to 1, a higher degree has a closed form."""
MAX_HERMITE = {DType.f32: 128, DType.f64: 512}
"""PyTorch gives NaN for a higher degree."""

Recurrence = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From k and the polynomials of degrees k and k - 1, the next one."""


def _recur(linear: Tensor, degree: Tensor, following: Recurrence, skipped: Tensor | None = None) -> Tensor:
    """`linear` is the polynomial of degree 1. Elements that are `skipped` take no steps."""
    builder, shape = linear.builder, broadcast_shapes(linear.builder, [linear.shape, degree.shape])

    def is_due(k: Tensor, current: Tensor, _: Tensor) -> Tensor:
        due = (k < degree) & ~is_nan(current)
        return due if skipped is None else due & ~skipped

    def step(k: Tensor, current: Tensor, previous: Tensor) -> list[Tensor]:
        result = following(k.cast(current.dtype), current, previous)
        return [k + 1, where(is_due(k, current, previous), result, current), current]

    one = builder.scalar(1, linear.dtype).broadcast_to(shape)
    state = [builder.scalar(1, DType.i64), linear.broadcast_to(shape), one]
    if degree.known is not None and (highest := degree.known.max(initial=0)) <= MAX_UNROLLED:
        for _ in range(1, highest):
            state = step(*state)
    else:
        state = while_loop(lambda *state: anywhere(is_due(*state)), step, state)
    return where(degree < 0, 0, where(equal(degree, 0), 1, state[1]))


def _chebyshev(x: Tensor, degree: Tensor, slope: int, offset: int, shifted: bool) -> Tensor:
    """The four kinds differ only in their polynomial of degree 1."""
    x = x + x - 1 if shifted else x
    linear, n = slope * x + offset, degree.cast(x.dtype)
    is_closed = (degree > MAX_CHEBYSHEV_STEPS) & (absolute(x) <= 1)
    angle, excess = acos(x), linear - x
    at_ends = where(equal(degree & 1, 1), x, 1) * (1 + n * excess * x)
    closed = where(absolute(x) < 1, cos(n * angle) + excess * sin(n * angle) / sin(angle), at_ends)
    return where(is_closed, closed, _recur(linear, degree, lambda _, q, p: (x + x) * q - p, is_closed))


def _hermite(x: Tensor, degree: Tensor, scale: int) -> Tensor:
    is_too_high = degree > MAX_HERMITE[x.dtype]
    result = _recur(scale * x, degree, lambda k, q, p: scale * x * q - scale * k * p, is_too_high)
    return where(is_too_high, math.nan, result)


def _laguerre(x: Tensor, degree: Tensor) -> Tensor:
    return _recur(1 - x, degree, lambda k, q, p: ((k + k + (1 - x)) * q - k * p) / (k + 1), equal(x, 0))


def _legendre(x: Tensor, degree: Tensor) -> Tensor:
    is_end = equal(absolute(x), 1)
    linear = where(is_end & equal(degree & 1, 0), 1, x)
    return _recur(linear, degree, lambda k, q, p: ((k + k + 1) * x * q - k * p) / (k + 1), is_end)


def _declare(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @pointwise(*(f"special_{name}{form}" for form in ("", ".n_scalar", ".x_scalar")))
    def apply(x: Tensor, degree: Tensor) -> Tensor:
        return function(x, where(absolute(degree) < 2.0**63, degree, -1).cast(DType.i64))


for _kind, (_slope, _offset) in {"t": (1, 0), "u": (2, 0), "v": (2, -1), "w": (2, 1)}.items():
    for _prefix in ("", "shifted_"):
        _function = partial(_chebyshev, slope=_slope, offset=_offset, shifted=bool(_prefix))
        _declare(f"{_prefix}chebyshev_polynomial_{_kind}", _function)
_declare("hermite_polynomial_h", partial(_hermite, scale=2))
_declare("hermite_polynomial_he", partial(_hermite, scale=1))
_declare("laguerre_polynomial_l", _laguerre)
_declare("legendre_polynomial_p", _legendre)
