"""Bessel functions of the orders 0 and 1, and Airy's. Those that oscillate have the digits of an f32."""

import math
from typing import Any

from tilewright.frontend.torch.special.fitting import Exact, fitted, mp
from tilewright.ir.composites import where
from tilewright.ir.composites.complex_numbers import Complex
from tilewright.ir.composites.mathematics import absolute, cos, equal, exp, log, sin, sqrt
from tilewright.ir.tensor import Tensor


def _exact_i_near(x: Any, order: int) -> Any:
    return mp.besseli(order, x) * mp.exp(-x) / x**order


def _exact_i_far(inverse: Any, order: int) -> Any:
    return mp.besseli(order, 1 / inverse) * mp.exp(-1 / inverse) / mp.sqrt(inverse)


def scaled_i(x: Tensor, order: int) -> Tensor:
    """I(x) / e^|x|."""
    size = absolute(x)
    far = fitted(1 / size, _exact_i_far, 0, 1 / 8, 26, order) / sqrt(size)
    near = fitted(size, _exact_i_near, 0, 8, 30, order)
    return where(size <= 8, x * near, where(x < 0, -far, far)) if order else where(size <= 8, near, far)


def _exact_regular(square: Any, kind: str, order: int) -> Any:
    x = mp.sqrt(square)
    return getattr(mp, f"bessel{kind}")(order, x) / x**order


def _exact_without_logarithm(square: Any, kind: str, order: int) -> Any:
    x = mp.sqrt(square)
    partner, weight = _PARTNERS[kind, order]
    logarithmic = weight * mp.log(x) * getattr(mp, f"bessel{partner}")(order, x)
    return (getattr(mp, f"bessel{kind}")(order, x) - logarithmic) * x**order


_PARTNERS = {
    ("k", 0): ("i", -1.0),
    ("k", 1): ("i", 1.0),
    ("y", 0): ("j", 2 / math.pi),
    ("y", 1): ("j", 2 / math.pi),
}
"""Near 0, a function of the second kind has log(x) times this one of the first, with this weight."""


def _first_kind(x: Tensor, kind: str, order: int, reach: float) -> Tensor:
    even = fitted(x * x, _exact_regular, 0, reach**2, 12, kind, order)
    return x * even if order else even


def _second_kind(x: Tensor, kind: str, order: int, reach: float) -> Tensor:
    partner, weight = _PARTNERS[kind, order]
    smooth = fitted(x * x, _exact_without_logarithm, 0, reach**2, 12, kind, order)
    result = (smooth / x if order else smooth) + weight * log(x) * _first_kind(x, partner, order, reach)
    return where(equal(x, 0), math.inf if kind == "k" else -math.inf, result)


def _exact_k_far(inverse: Any, order: int) -> Any:
    return mp.besselk(order, 1 / inverse) * mp.exp(1 / inverse) / mp.sqrt(inverse)


def k(x: Tensor, order: int, scaled: bool = False) -> Tensor:
    near, far = _second_kind(x, "k", order, 2), fitted(1 / x, _exact_k_far, 0, 1 / 2, 24, order) / sqrt(x)
    return where(x <= 2, near * exp(x), far) if scaled else where(x <= 2, near, far * exp(-x))


def _exact_envelope(inverse: Any, function: Exact, part: str, *parameters: Any) -> Any:
    return getattr(function(1 / inverse, *parameters) * mp.expj(-1 / inverse), part)


def _wave(phase: Tensor, function: Exact, start: float, *parameters: Any) -> Complex:
    """For a complex function that turns as e^(i phase) does, from `start` on."""
    parts = (
        fitted(1 / phase, _exact_envelope, 0, 1 / start, 10, function, p, *parameters)
        for p in ("real", "imag")
    )
    return Complex(*parts) * Complex(cos(phase), sin(phase))


def _exact_hankel(x: Any, order: int) -> Any:
    return mp.hankel1(order, x) * mp.sqrt(x)


def j(x: Tensor, order: int) -> Tensor:
    size = absolute(x)
    far = _wave(size, _exact_hankel, 6, order).real / sqrt(size)
    return where(size <= 6, _first_kind(x, "j", order, 6), where(x < 0, -far, far) if order else far)


def y(x: Tensor, order: int) -> Tensor:
    return where(x <= 6, _second_kind(x, "y", order, 6), _wave(x, _exact_hankel, 6, order).imag / sqrt(x))


def _exact_airy_wave(phase: Any) -> Any:
    x = mp.cbrt(1.5 * phase) ** 2
    return mp.mpc(mp.airyai(-x), -mp.airybi(-x)) * x**0.25


def _exact_airy_decay(inverse: Any) -> Any:
    x = mp.cbrt(1.5 / inverse) ** 2
    return mp.airyai(x) * mp.exp(1 / inverse) * x**0.25


def airy(x: Tensor) -> Tensor:
    size = absolute(x)
    phase = size * sqrt(size) * (2 / 3)
    decay = fitted(1 / phase, _exact_airy_decay, 0, 1 / 3, 10) * exp(-phase)
    far = where(x < 0, _wave(phase, _exact_airy_wave, 3).real, decay) / sqrt(sqrt(size))
    return where(size <= 3, fitted(x, mp.airyai, -3, 3, 26), where(size < math.inf, far, math.nan))
