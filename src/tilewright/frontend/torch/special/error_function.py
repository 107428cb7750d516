"""The tails of the error function, and its inverse."""

import math
from typing import Any

from tilewright.frontend.torch.special.fitting import fitted, mp
from tilewright.ir.composites import where
from tilewright.ir.composites.mathematics import absolute, equal, exp, log, smaller, sqrt
from tilewright.ir.tensor import Tensor


def _exact_tail(nearness: Any) -> Any:
    x = 4 / nearness - 4
    return mp.erfc(x) * mp.exp(x * x) * (x + 0.5)


def _scaled_tail(x: Tensor) -> Tensor:
    size = absolute(x)
    return fitted(4 / (4 + size), _exact_tail, 0, 1, 26) / (size + 0.5)


def erfcx(x: Tensor) -> Tensor:
    tail = _scaled_tail(x)
    return where(x < 0, 2 * exp(x * x) - tail, tail)


def erfc(x: Tensor) -> Tensor:
    tail = _scaled_tail(x) * exp(-x * x)
    return where(x < 0, 2 - tail, tail)


def _exact_ratio(depth: Any) -> Any:
    """erfinv(x) / x, where `depth` is -log(1 - x^2)."""
    x = mp.sqrt(-mp.expm1(-depth))
    root = mp.sqrt(depth)
    for _ in range(7):  # Newton's method, on the logarithm of the tail.
        tail = mp.erfc(root)
        root += (mp.log(tail * (1 + x)) + depth) * tail * mp.exp(root * root) * mp.sqrt(mp.pi) / 2
    return root / x


def _exact_far_ratio(log_depth: Any) -> Any:
    return _exact_ratio(mp.exp(log_depth)) * mp.exp(-log_depth / 2)


def _inverse(x: Tensor, gap: Tensor) -> Tensor:
    """`gap` is 1 - |x|, which may have more digits than that."""
    depth = -log(gap * (2 - gap))
    far = fitted(log(depth), _exact_far_ratio, math.log(6), math.log(750), 40) * sqrt(depth)
    return x * where(equal(gap, 0), math.inf, where(depth < 6, fitted(depth, _exact_ratio, 0, 6, 24), far))


def erfinv(x: Tensor) -> Tensor:
    return _inverse(x, 1 - absolute(x))


def ndtri(chance: Tensor) -> Tensor:
    return math.sqrt(2) * _inverse(2 * chance - 1, 2 * smaller(chance, 1 - chance))
