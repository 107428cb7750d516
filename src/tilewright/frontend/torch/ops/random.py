"""Ops that draw random numbers. They have PyTorch's distributions, but not its values."""

from typing import Any

from tilewright.base.dtypes import DType
from tilewright.frontend.torch.registry import Node, aten_op
from tilewright.frontend.torch.tensors import Number
from tilewright.ir import random
from tilewright.ir.composites import where, widened
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor


def _default(generator: Any) -> None:
    check(generator is None, "a generator of your own is not supported")


@aten_op("rand", "rand_like", "rand.generator", "rand_like.generator")
def unit_uniform(_: Any, *, dtype: Any, generator: Any = None, node: Node) -> Tensor:
    _default(generator)
    return random.uniform(node.builder, node.shape, node.dtype)


@aten_op("randn", "randn_like", "randn.generator", "randn_like.generator")
def unit_normal(_: Any, *, dtype: Any, generator: Any = None, node: Node) -> Tensor:
    _default(generator)
    return random.normal(node.builder, node.shape, node.dtype)


@aten_op("bernoulli.p")
def coin_flips(x: Tensor, chance: Number, *, generator: Any, node: Node) -> Tensor:
    _default(generator)
    return random.coin_flips(node.tensor(chance, DType.f64), x.shape)


@aten_op("native_dropout")
def dropout(x: Tensor, chance: Number, train: bool | None, *, node: Node) -> list[Tensor]:
    if train is False:
        return [x, node.tensor(True, DType.bool).broadcast_to(x.shape)]
    kept = 1 - node.tensor(chance, DType.f64)
    mask, wide = random.coin_flips(kept, x.shape), widened(x)
    return [wide * where(mask, where(kept > 0, 1 / kept, 0).cast(wide.dtype), 0), mask]
