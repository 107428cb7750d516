"""Random numbers, as pure integer arithmetic on a key that the runtime gives to each call.

A draw is a stretch of Steele, Lea and Flood's SplitMix64 sequence. Where it starts is a hash of the seed,
the number of the call and the number of the draw, so no element depends on another or on the target.
"""

import math
from collections.abc import Sequence

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, product
from tilewright.ir.primitives import check
from tilewright.ir.tensor import GraphBuilder, Tensor, elementwise

_GOLDEN_RATIO = 0x9E3779B97F4A7C15
SIGNIFICANT_BITS = {DType.bf16: 8, DType.f16: 11, DType.f32: 24, DType.f64: 53}


def uniform(builder: GraphBuilder, shape: Sequence[Dim], dtype: DType, seed: float | None = None) -> Tensor:
    """In [0, 1). A `seed` takes the place of the model's."""
    check(dtype.is_float, f"random numbers must be floats, not {dtype}")
    digits = SIGNIFICANT_BITS[dtype]
    top = elementwise("shift_right", _bits(builder, product(shape), seed), 64 - digits)
    exact = top.cast(DType.i64 if dtype is DType.f64 else DType.i32).cast(dtype.computed_as)
    return (exact * 2.0**-digits).cast(dtype).reshape(shape)


def normal(builder: GraphBuilder, shape: Sequence[Dim], dtype: DType, seed: float | None = None) -> Tensor:
    """Of mean 0 and variance 1, by the Box-Muller transform."""
    first, second = (uniform(builder, shape, dtype.computed_as, seed) for _ in range(2))
    radius = elementwise("sqrt", -2 * elementwise("log", 1 - first))
    return (radius * elementwise("cos", math.tau * second)).cast(dtype)


def bits(builder: GraphBuilder, shape: Sequence[Dim]) -> Tensor:
    """Any u64."""
    return _bits(builder, product(shape), None).reshape(shape)


def coin_flips(chance: Tensor, shape: Sequence[Dim]) -> Tensor:
    """True with a chance that is one number, rounded down to 32 bits.

    This is the cheap draw, for dropout: a keyed hash of the position in 32-bit arithmetic, with Wellons's
    multipliers. It therefore repeats after 2^32 elements.
    """
    builder = chance.builder
    start = _start(builder, None)
    low, high = (part.cast(DType.u32) for part in (start, elementwise("shift_right", start, 32)))
    z = _fold(builder.iota(product(shape)).cast(DType.u32) + low, 16) * 0x21F0AAAD
    z = (_fold(z, 15) + high) * 0x735A2D97
    z = _fold(z, 15) * 0x846CA68B
    return ((z < (chance * 2.0**32).cast(DType.u32)) | (chance >= 1)).reshape(shape)


def _bits(builder: GraphBuilder, count: Dim, seed: float | None) -> Tensor:
    return _advance(_start(builder, seed), builder.iota(count).cast(DType.u64))


def _start(builder: GraphBuilder, seed: float | None) -> Tensor:
    key, draw = builder.next_draw()
    own = None if seed is None else builder.scalar(hash(seed) % 2**64, DType.u64)
    start = _mix(own or key.slice(0, 0, 1).reshape(()))
    for part in (key.slice(0, 1, 1).reshape(()), builder.scalar(draw, DType.u64)):
        start = _advance(start, part)
    return start


def _advance(state: Tensor, steps: Tensor) -> Tensor:
    """The number that SplitMix64 gives after it has given `steps` others."""
    return _mix(state + (steps + 1) * _GOLDEN_RATIO)


def _mix(z: Tensor) -> Tensor:
    z = _fold(z, 30) * 0xBF58476D1CE4E5B9
    z = _fold(z, 27) * 0x94D049BB133111EB
    return _fold(z, 31)


def _fold(z: Tensor, shift: int) -> Tensor:
    return elementwise("xor", z, elementwise("shift_right", z, shift))
