"""Samples, in f64, from distributions that take more than a formula."""

import math
from collections.abc import Callable, Sequence

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim
from tilewright.frontend.torch.special.gamma import log_gamma
from tilewright.ir.composites import anywhere, random, take_along, where
from tilewright.ir.composites.mathematics import absolute, exp, floor, is_finite, log, log_one_plus, sqrt
from tilewright.ir.control import while_loop
from tilewright.ir.primitives import Scan
from tilewright.ir.tensor import GraphBuilder, Tensor

MAX_CLASSES = 2**24
"""PyTorch's own limit."""


def exponential(builder: GraphBuilder, shape: Sequence[Dim]) -> Tensor:
    """With 24 bits, one draw in 17 million would be 0, whose logarithm ruins a Gumbel softmax."""
    return -log_one_plus(-random.uniform(builder, shape, DType.f64))


def categorical(weights: Tensor, count: Dim) -> Tensor:
    """With replacement along the last axis, by bisection of the running total."""
    builder, axis, classes = weights.builder, weights.rank - 1, weights.shape[-1]
    builder.require_at_most(classes, MAX_CLASSES, "there are too many classes")
    running, shape = weights.apply(Scan("add", axis)), (*weights.shape[:-1], count)
    draws = random.uniform(builder, shape, DType.f64) * running.slice(axis, classes - 1, 1)
    passed = builder.scalar(0, DType.i64).broadcast_to(shape)
    for bit in reversed(range(((classes if isinstance(classes, int) else MAX_CLASSES) - 1).bit_length())):
        passed = where(take_along(running, passed + (2**bit - 1), axis) <= draws, passed + 2**bit, passed)
    return passed


def _by_rejection(wanted: Tensor, otherwise: Tensor, propose: Callable[[], tuple[Tensor, Tensor]]) -> Tensor:
    """Each `wanted` element keeps the first proposal that is accepted."""

    def step(pending: Tensor, result: Tensor) -> list[Tensor]:
        value, is_accepted = propose()
        return [pending & ~is_accepted, where(pending, value, result)]

    return while_loop(lambda pending, _: anywhere(pending), step, [wanted, otherwise])[1]


def _uniform_like(x: Tensor) -> Tensor:
    return random.uniform(x.builder, x.shape, DType.f64)


def poisson(rate: Tensor) -> Tensor:
    """By inversion below a rate of 10, and by Hormann's transformed rejection from there on."""
    left, chance, count = _uniform_like(rate), exp(-rate), rate * 0
    for n in range(1, 48):
        left, chance = left - chance, chance * rate * (1 / n)
        count += (left >= 0).cast(DType.f64)

    def propose() -> tuple[Tensor, Tensor]:
        b = 0.931 + 2.53 * sqrt(rate)
        a = -0.059 + 0.02483 * b
        u, v = _uniform_like(rate) - 0.5, _uniform_like(rate)
        margin = 0.5 - absolute(u)
        k = floor((2 * a / margin + b) * u + rate + 0.43)
        height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b)
        is_inside = (margin >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        return k, is_inside | ((k >= 0) & (log(height) <= k * log(rate) - rate - log_gamma(k + 1)))

    return _by_rejection((rate >= 10) & is_finite(rate), where(rate < 10, count, rate), propose)


def gamma(concentration: Tensor) -> Tensor:
    """Marsaglia and Tsang's method. Below 1, it draws for one more and shrinks the result."""
    is_small = concentration < 1
    mode = where(is_small, concentration + 1, concentration) - 1 / 3

    def propose() -> tuple[Tensor, Tensor]:
        x = random.normal(mode.builder, mode.shape, DType.f64)
        root = 1 + x / sqrt(9 * mode)
        cube = root * root * root
        return mode * cube, log(_uniform_like(mode)) < 0.5 * x * x + mode * (1 - cube + log(cube))

    result = _by_rejection((concentration > 0) & (concentration < math.inf), concentration, propose)
    return where(is_small, result * exp(-exponential(mode.builder, mode.shape) / concentration), result)
