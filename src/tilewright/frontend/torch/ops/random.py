"""Ops that draw random numbers. They have PyTorch's distributions, but not its values."""

import math
from functools import partial
from typing import Any

import torch

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, at_most
from tilewright.frontend.torch import distributions
from tilewright.frontend.torch.registry import Node, aten_op, complex_op, pointwise
from tilewright.frontend.torch.tensors import Number
from tilewright.ir.composites import anywhere, argsort, random, sort_key, where, widened
from tilewright.ir.composites.complex_numbers import Complex
from tilewright.ir.composites.mathematics import equal, exp, floor, is_finite, log_one_plus, tan
from tilewright.ir.control import require
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise

_UNIFORM = ("rand", "rand_like", "rand.generator", "rand_like.generator")
_NORMAL = ("randn", "randn_like", "randn.generator", "randn_like.generator")


def _default(generator: Any) -> None:
    check(generator is None, "a generator of your own is not supported")


@aten_op(*_UNIFORM)
def unit_uniform(_: Any, *, dtype: Any, generator: Any = None, node: Node) -> Tensor:
    _default(generator)
    return random.uniform(node.builder, node.shape, node.dtype)


@aten_op(*_NORMAL)
def unit_normal(_: Any, *, dtype: Any, generator: Any = None, node: Node) -> Tensor:
    _default(generator)
    return random.normal(node.builder, node.shape, node.dtype)


@complex_op(*_UNIFORM)
def complex_uniform(size: Any, *, node: Node, **named: Any) -> Complex:
    return Complex(unit_uniform(size, **named, node=node), unit_uniform(size, **named, node=node))


@complex_op(*_NORMAL)
def complex_normal(size: Any, *, node: Node, **named: Any) -> Complex:
    parts = (unit_normal(size, **named, node=node) for _ in range(2))
    return Complex(*parts).scaled(math.sqrt(0.5))


@pointwise("uniform")
def uniform(_: Any, low: Tensor, high: Tensor, *, generator: Any, node: Node) -> Tensor:
    """A draw that rounds up to `high` becomes `low`."""
    _default(generator)
    result = (random.uniform(node.builder, node.shape, low.dtype) * (high - low) + low).cast(node.dtype)
    return where(equal(result, node.tensor(high)), node.tensor(low), result)


@pointwise(*(f"normal.{mean}_{std}" for mean in ("Tensor", "float") for std in ("Tensor", "float")))
def normal(
    mean: Tensor, std: Tensor, size: Any = None, *, generator: Any, dtype: Any = None, node: Node
) -> Tensor:
    _default(generator)
    return random.normal(node.builder, node.shape, mean.dtype) * std + mean


@pointwise("normal_functional")
def normal_like(_: Any, mean: Tensor, std: Tensor, *, generator: Any, node: Node) -> Tensor:
    return normal(mean, std, generator=generator, node=node)


@pointwise("log_normal")
def log_normal(_: Any, mean: Tensor, std: Tensor, *, generator: Any, node: Node) -> Tensor:
    return exp(normal(mean, std, generator=generator, node=node))


@aten_op("exponential")
def exponential(_: Any, rate: Number, *, generator: Any, node: Node) -> Tensor:
    _default(generator)
    return distributions.exponential(node.builder, node.shape) / node.tensor(rate, DType.f64)


@aten_op("geometric")
def geometric(x: Tensor, chance: Number, *, generator: Any, node: Node) -> Tensor:
    rate = -log_one_plus(-node.tensor(chance, DType.f64))
    return floor(exponential(x, rate, generator=generator, node=node)) + 1


@aten_op("cauchy")
def cauchy(_: Any, median: Number, width: Number, *, generator: Any, node: Node) -> Tensor:
    _default(generator)
    slope = tan((random.uniform(node.builder, node.shape, DType.f64) - 0.5) * math.pi)
    return slope * node.tensor(width, DType.f64) + node.tensor(median, DType.f64)


@aten_op("poisson")
def poisson(rate: Tensor, generator: Any) -> Tensor:
    _default(generator)
    require(~anywhere(~(rate >= 0)), "the rate of a Poisson distribution cannot be negative")
    return distributions.poisson(rate.cast(DType.f64))


@aten_op("_standard_gamma")
def gamma(concentration: Tensor, generator: Any, *, node: Node) -> Tensor:
    """Never below the least normal number."""
    _default(generator)
    least = torch.finfo(node.result.dtype).tiny
    return elementwise("max", distributions.gamma(concentration.cast(DType.f64)), least)


def _integers(low: Number, span: Number, generator: Any, node: Node) -> Tensor:
    """A `span` of 0 stands for 2^64."""
    _default(generator)
    offsets = elementwise("rem", random.bits(node.builder, node.shape), node.tensor(span, DType.u64))
    return offsets.cast(DType.i64) + node.tensor(low, DType.i64)


@aten_op("randint.low", "randint.low_generator")
def integers_between(
    low: Number, high: Number, *_: Any, generator: Any = None, node: Node, **__: Any
) -> Tensor:
    first, end = (node.tensor(each, DType.i64) for each in (low, high))
    require(first < end, "the range of random integers cannot be empty")
    return _integers(first, end - first, generator, node)


aten_op("randint", "randint.generator")(partial(integers_between, 0))


@aten_op(*(f"randint_like{form}" for form in ("", ".generator", ".Tensor", ".Tensor_generator")), "random.to")
def integers_below_like(_: Tensor, high: Number, *, node: Node, **named: Any) -> Tensor:
    return integers_between(0, high, node=node, **named)


@aten_op("randint_like.low_dtype", "randint_like.low_generator_dtype", "random.from", "random")
def integers_like(x: Tensor, low: Any = 0, high: Number | None = None, *, node: Node, **named: Any) -> Tensor:
    """By default, up to the last integer before the type has a gap."""
    if high is not None:
        return integers_between(low, high, node=node, **named)
    last = 2 ** random.SIGNIFICANT_BITS[x.dtype] if x.dtype.is_float else int(x.dtype.highest)
    check(isinstance(low, int), "the least random integer must be known when compiling")
    return _integers(low, (last + 1 - low) % 2**64, named["generator"], node)


@aten_op("randperm", "randperm.generator")
def permutation(count: Dim, *, dtype: Any, generator: Any = None, node: Node) -> Tensor:
    _default(generator)
    return argsort(random.bits(node.builder, [count]).cast(DType.i64), 0)


@aten_op("multinomial")
def multinomial(x: Tensor, count: Dim, replacement: bool, *, generator: Any) -> Tensor:
    """Without replacement, each class waits for an exponential time at its own rate, and the first win."""
    _default(generator)
    weights, last = x.cast(DType.f64), x.rank - 1
    is_empty, is_invalid = equal(weights.reduce("max", [last]), 0), (weights < 0) | ~is_finite(weights)
    require(~anywhere(is_invalid | is_empty), "probabilities must be finite, not negative and not all zero")
    if replacement and not at_most(count, 1):
        return distributions.categorical(weights, count)
    x.builder.require_at_most(count, x.shape[last], "there must be a class for each sample")
    waits = distributions.exponential(x.builder, x.shape) / weights
    return argsort(sort_key(where(weights > 0, waits, math.inf)), last, count)


@aten_op("bernoulli.p", "bernoulli.Tensor")
def coin_flips(x: Tensor, chance: Number, *, generator: Any, node: Node) -> Tensor:
    _default(generator)
    if isinstance(chance, Tensor) and chance.rank:
        return random.uniform(x.builder, x.shape, DType.f64) < chance.cast(DType.f64)
    return random.coin_flips(node.tensor(chance, DType.f64), x.shape)


@aten_op("bernoulli")
def own_coin_flips(chance: Tensor, *, generator: Any, node: Node) -> Tensor:
    return coin_flips(chance, chance, generator=generator, node=node)


@pointwise("rrelu_with_noise_functional")
def random_relu(
    x: Tensor, noise: Tensor, low: Tensor, high: Tensor, training: bool, generator: Any, *, node: Node
) -> list[Tensor]:
    if not training:
        return [where(x > 0, x, x * ((low + high) / 2)), noise]
    slopes = where(x <= 0, widened(uniform(x, low, high, generator=generator, node=node)), 1)
    return [x * slopes, slopes]


@aten_op("native_dropout")
def dropout(x: Tensor, chance: Number, train: bool | None, *, node: Node) -> list[Tensor]:
    if train is False:
        return [x, node.tensor(True, DType.bool).broadcast_to(x.shape)]
    kept = 1 - node.tensor(chance, DType.f64)
    mask, wide = random.coin_flips(kept, x.shape), widened(x)
    return [wide * where(mask, where(kept > 0, 1 / kept, 0).cast(wide.dtype), 0), mask]


@pointwise("native_dropout_backward")
def dropout_gradient(gradient: Tensor, mask: Any, scale: Tensor) -> Tensor:
    return gradient * where(mask.cast(DType.bool), scale, 0)
