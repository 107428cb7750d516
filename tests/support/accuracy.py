"""Measure the error of compiled functions in units in the last place, against `long double`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from support.graphs import compiled

from tilewright.ir.composites import mathematics, matmul, softmax
from tilewright.ir.tensor import elementwise

HAS_LONG_DOUBLE = np.finfo(np.longdouble).nmant > 60

CLOSEST_TO_QUARTER_TURNS = [16367173 * 2.0**72, 6381956970095103 * 2.0**797]
"""The f32 and the f64 for which the reduction by pi/2 cancels the most digits."""


def _erf(x):
    """A series with no cancellation, which NumPy lacks in `long double`."""
    x = np.clip(x, -7, 7)
    total = np.ones_like(x)
    for n in range(200, 0, -1):
        total = 1 + total * (2 * x * x) / (2 * n + 1)
    return x * total * np.exp(-x * x) / np.sqrt(np.arctan(np.longdouble(1)))


def numbers(dtype, count, seed):
    """Special values, numbers of every exponent, and many where the functions change their method."""
    generator, info = np.random.default_rng(seed), np.finfo(dtype)
    uniform = partial(generator.uniform, size=count // 8)
    edges = [0, 0.5, 1, 2, 3, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal]
    parts = [
        [*edges, *CLOSEST_TO_QUARTER_TURNS, 1 - info.epsneg, 1 + info.eps],
        generator.integers(0, 256, count // 4 * info.bits // 8, np.uint8).view(dtype),
        2 ** generator.uniform(-info.nmant, 2, count // 64) * info.tiny,
        uniform(0, 1.2),
        uniform(0, 8),
        uniform(0, -1.02 * np.log(info.smallest_subnormal)),
        1 + uniform(-1, 1) * 2 ** uniform(-info.nmant, 0),
        2 ** uniform(-40, 40),
        np.round(2 ** uniform(0, 20)) * (np.pi / 2),
    ]
    values = np.concatenate([np.asarray(part).astype(dtype) for part in parts])
    return np.stack([values, -values], 1).ravel()


def _one(dtype, count):
    return [numbers(dtype, count // 2, 0)]


def _pairs(dtype, count):
    """Every pair of the special values, then numbers at random."""
    a, b = numbers(dtype, count // 2, 0), numbers(dtype, count // 2, 1)
    special, b = a[:28], np.random.default_rng(2).permutation(b)
    return [np.concatenate([np.repeat(special, 28), a]), np.concatenate([np.tile(special, 28), b])]


def _legs(dtype, count):
    """In half of the pairs, the two are of similar size."""
    y, x = _pairs(dtype, count // 2)
    similar = (y * np.random.default_rng(3).uniform(-4, 4, y.size)).astype(dtype)
    return [np.tile(y, 2), np.concatenate([x, similar])]


def _powers(dtype, count):
    """Half of the exponents are chosen so that the results cover the range of the type."""
    base, exponent = _pairs(dtype, count // 2)
    logarithm = np.random.default_rng(3).uniform(-1.2, 1.02, base.size) * np.log(np.finfo(dtype).max)
    aimed = (logarithm / np.log(np.abs(base))).astype(dtype)
    return [np.tile(base, 2), np.concatenate([exponent, np.where(base < 0, np.round(aimed), aimed)])]


def _logistic_arguments(dtype, count):
    """Without those whose result is subnormal, for which the function promises nothing better than 0."""
    (x,) = _one(dtype, count)
    lowest = np.log(np.finfo(dtype).tiny)
    return [x[~((x < lowest) & (x > 1.25 * lowest))]]


def _logistic(x):
    return 1 / (1 + np.exp(-x))


def _score_gaps(dtype, count):
    """A softmax takes the exponential of nothing above 0."""
    (x,) = _logistic_arguments(dtype, count)
    return [x[~(x > 0)]]


def attention_weight(gap):
    """That of the second of two keys, whose score is `gap` more than the first's."""
    (count,), builder = gap.shape, gap.builder
    queries, keys = (builder.scalar(0, gap.dtype).broadcast_to(s) for s in ((1, count, 64), (1, 64, 2)))
    scores = matmul(queries, keys) + gap.reshape((1, count, 1)).pad((0, 0, 1), (0, 0, 0))
    values = builder.iota(2).cast(gap.dtype).reshape((1, 2, 1))
    return matmul(softmax(scores, [-1]), values).reshape(gap.shape)


@dataclass(frozen=True)
class Function:
    formula: Callable
    exact: Callable
    arguments: Callable = _one


def _kind(kind, *rest):
    return Function(partial(elementwise, kind), *rest)


FUNCTIONS = {
    "exp": _kind("exp", np.exp),
    "log": _kind("log", np.log),
    "pow": _kind("pow", np.power, _powers),
    "tanh": _kind("tanh", np.tanh),
    "erf": _kind("erf", _erf),
    "sin": _kind("sin", np.sin),
    "cos": _kind("cos", np.cos),
    "atan2": _kind("atan2", np.arctan2, _legs),
    "tan": Function(mathematics.tan, np.tan),
    "asin": Function(mathematics.asin, np.arcsin),
    "acos": Function(mathematics.acos, np.arccos),
    "atan": Function(mathematics.atan, np.arctan),
    "sinh": Function(mathematics.sinh, np.sinh),
    "cosh": Function(mathematics.cosh, np.cosh),
    "asinh": Function(mathematics.asinh, np.arcsinh),
    "acosh": Function(mathematics.acosh, np.arccosh),
    "atanh": Function(mathematics.atanh, np.arctanh),
    "cbrt": Function(mathematics.cbrt, np.cbrt),
    "expm1": Function(mathematics.exp_minus_one, np.expm1),
    "log1p": Function(mathematics.log_one_plus, np.log1p),
    "logistic": Function(mathematics.logistic, _logistic, _logistic_arguments),
    "attention": Function(attention_weight, _logistic, _score_gaps),
}


def errors(actual, exact):
    """In ULPs. A wrong sign, even of zero, and a NaN that is missing or out of place count as infinite."""
    info = np.finfo(actual.dtype)
    beyond = np.longdouble(2) ** info.maxexp
    wide, exact = (np.clip(x.astype(np.longdouble), -beyond, beyond) for x in (actual, exact))
    _, exponent = np.frexp(np.clip(np.abs(exact), info.tiny, info.max))
    distance = np.ldexp(np.abs(wide - exact), info.nmant + 1 - exponent)
    wrong = np.isnan(actual) | (np.signbit(actual) != np.signbit(exact))
    return np.where(np.isnan(exact), np.where(np.isnan(actual), 0, np.inf), np.where(wrong, np.inf, distance))


def promised(target, dtype, *numbers):
    """Where results are held to their limits. WGSL may flush subnormals, in the steps of a function too."""
    least = 16 * np.finfo(dtype).tiny * (target == "vulkan")
    return ~np.any([(x != 0) & (np.abs(x) < least) for x in numbers], 0)


def largest_error(function, dtype, count, target):
    """With the arguments at which it was found."""
    with np.errstate(all="ignore"):
        arguments = function.arguments(dtype, count)
        exact = function.exact(*(x.astype(np.longdouble) for x in arguments))
        (actual,) = compiled(function.formula, *arguments, target=target)(*arguments)
        found = np.where(promised(target, dtype, exact, *arguments), errors(actual, exact), 0)
    return float(found.max()), [x[found.argmax()].item() for x in arguments]
