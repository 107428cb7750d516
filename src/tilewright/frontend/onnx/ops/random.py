"""Ops that draw random numbers. The standard fixes their distributions, not their values."""

from tilewright.base.dtypes import DType
from tilewright.frontend.onnx.registry import Dims, Node, onnx_op
from tilewright.frontend.onnx.standard import TensorProto
from tilewright.frontend.onnx.tensors import dtype_of
from tilewright.ir import primitives as p
from tilewright.ir.composites import widened
from tilewright.ir.composites.random import normal, uniform
from tilewright.ir.tensor import Tensor, elementwise


@onnx_op("RandomUniform", since=1)
@onnx_op("RandomUniformLike", since=1)
def random_uniform(
    like: Tensor | None = None,
    *,
    node: Node,
    shape: Dims = (),
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    shape, type = like.shape if like else shape, _type_or(dtype, like)
    node.builder.require_sizes(shape)
    return (widened(uniform(node.builder, shape, type, seed)) * (high - low) + low).cast(type)


@onnx_op("RandomNormal", since=1)
@onnx_op("RandomNormalLike", since=1)
def random_normal(
    like: Tensor | None = None,
    *,
    node: Node,
    shape: Dims = (),
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    shape, type = like.shape if like else shape, _type_or(dtype, like)
    node.builder.require_sizes(shape)
    return (normal(node.builder, shape, type.computed_as, seed) * scale + mean).cast(type)


@onnx_op("Bernoulli", since=15)
def bernoulli(x: Tensor, *, dtype: int | None = None, seed: float | None = None) -> Tensor:
    """`x` is the chance of a 1, as the standard's text says. Its function body has the chance of a 0."""
    return (uniform(x.builder, x.shape, x.dtype.computed_as, seed) < widened(x)).cast(_type_or(dtype, x))


@onnx_op("Multinomial", since=7)
def multinomial(
    logits: Tensor, *, dtype: int = TensorProto.INT32, sample_size: int = 1, seed: float | None = None
) -> Tensor:
    """A sample is the number of classes whose running total a uniform draw has passed."""
    p.check(logits.rank == 2, f"the input must be (batch, classes), not {logits.shape}")
    p.check(dtype_of(dtype) in (DType.i32, DType.i64), f"samples cannot be of type {dtype_of(dtype)}")
    p.check(sample_size >= 0, f"sample_size cannot be {sample_size}")
    batch, classes = logits.shape
    logits.builder.require_at_most(1, classes, "there must be a class to choose")
    wide = widened(logits).reshape((batch, 1, classes))
    running = elementwise("exp", wide - wide.reduce("max", [2])).apply(p.Scan("add", 2))
    total = running.reduce("max", [2])
    draws = uniform(logits.builder, (batch, sample_size, 1), wide.dtype, seed) * total
    passed = (running <= draws) & (running < total)
    return passed.cast(dtype_of(dtype)).reduce("add", [2]).reshape((batch, sample_size))


def _type_or(code: int | None, like: Tensor | None) -> DType:
    return dtype_of(code) if code is not None else like.dtype if like else DType.f32
