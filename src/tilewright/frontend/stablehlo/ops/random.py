"""Random numbers. The specification leaves their values to the implementation."""

from tilewright.base.dtypes import DType
from tilewright.frontend.stablehlo.ops.shaping import result_shape
from tilewright.frontend.stablehlo.registry import hlo_op
from tilewright.ir.composites import random, where
from tilewright.ir.tensor import Tensor, elementwise


@hlo_op("rng")
def rng(a: Tensor, b: Tensor, sizes: Tensor, *, rng_distribution: str) -> Tensor:
    """Uniform in `[a, b)`, or normal with mean `a` and deviation `b`."""
    shape = result_shape(sizes)
    if rng_distribution == "NORMAL":
        return a + b * random.normal(a.builder, shape, a.dtype)
    if a.dtype.is_float:
        drawn = a + (b - a) * random.uniform(a.builder, shape, a.dtype)
        return where(drawn < b, drawn, a)
    low, width = a.cast(DType.u64), b.cast(DType.u64) - a.cast(DType.u64)
    steps = (random.uniform(a.builder, shape, DType.f64) * width.cast(DType.f64)).cast(DType.u64)
    return (low + elementwise("min", steps, width - 1)).cast(a.dtype)
