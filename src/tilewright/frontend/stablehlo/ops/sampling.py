"""Random numbers. The specification leaves their values to the implementation."""

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import ceil_div, product
from tilewright.frontend.stablehlo.ops.shaping import result_shape
from tilewright.frontend.stablehlo.registry import Node, hlo_op
from tilewright.ir import random
from tilewright.ir.bits import reinterpret
from tilewright.ir.composites import concat, where
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise

ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
KEY_PARITY = 0x1BD11BDA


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


def _words(x: Tensor) -> list[Tensor]:
    return [x.cast(DType.u32), elementwise("shift_right", x, 32).cast(DType.u32)]


def _threefry(key: Tensor, counter: Tensor) -> Tensor:
    """Threefry-2x32 with 20 rounds (Salmon and others, 2011), from and to u64."""
    keys = _words(key)
    keys.append(elementwise("xor", elementwise("xor", *keys), KEY_PARITY))
    x, y = (word + part for word, part in zip(_words(counter), keys, strict=False))
    for group in range(1, 6):
        for turn in ROTATIONS[(group - 1) % 2]:
            x = x + y
            y = elementwise(
                "xor", x, elementwise("shift_left", y, turn) | elementwise("shift_right", y, 32 - turn)
            )
        x, y = x + keys[group % 3], y + keys[(group + 1) % 3] + group
    return x.cast(DType.u64) | elementwise("shift_left", y.cast(DType.u64), 32)


@hlo_op("rng_bit_generator", "@stablehlo.dynamic_rng_bit_generator")
def rng_bit_generator(
    state: Tensor, sizes: Tensor | None = None, *, node: Node, rng_algorithm: str
) -> list[Tensor]:
    """The state is a key and a counter."""
    check(rng_algorithm != "PHILOX", "the PHILOX generator is not supported")
    check(state.dtype is DType.u64 and state.shape in ((2,), (3,)), "the state must be two or three u64")
    shape = result_shape(sizes) if sizes else node.shape
    count, per_block = product(shape), 8 // node.dtype.size
    blocks = ceil_div(count, per_block)
    key, counter, rest = state.slice(0, 0, 1), state.slice(0, 1, 1), state.slice(0, 2, state.shape[0] - 2)
    bits = reinterpret(_threefry(key, counter + state.builder.iota(blocks).cast(DType.u64)), node.dtype)
    return [
        concat([key, counter + blocks, rest], 0),
        bits.reshape((blocks * per_block,)).slice(0, 0, count).reshape(shape),
    ]
