"""The counter-based generators of Salmon and others (2011), with their words laid out as XLA does."""

from collections.abc import Sequence

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, ceil_div, product
from tilewright.frontend.stablehlo.ops.shaping import result_shape
from tilewright.frontend.stablehlo.registry import Dims, Node, hlo_op
from tilewright.ir.composites import concat, where
from tilewright.ir.composites.bits import reinterpret
from tilewright.ir.composites.mathematics import equal
from tilewright.ir.primitives import check
from tilewright.ir.tensor import GraphBuilder, Tensor, elementwise

ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
KEY_PARITY = 0x1BD11BDA
PHILOX_FACTORS = (0xD2511F53, 0xCD9E8D57)
PHILOX_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def _words(x: Tensor) -> list[Tensor]:
    return [x.cast(DType.u32), elementwise("shift_right", x, 32).cast(DType.u32)]


def _joined(low: Tensor, high: Tensor) -> Tensor:
    return low.cast(DType.u64) | elementwise("shift_left", high.cast(DType.u64), 32)


def _xor(x: Tensor, y: Tensor | int) -> Tensor:
    return elementwise("xor", x, y)


@hlo_op("@cu_threefry2x32_ffi", "@hip_threefry2x32_ffi")
def threefry(low_key: Tensor, high_key: Tensor, x: Tensor, y: Tensor) -> list[Tensor]:
    """Threefry-2x32 with 20 rounds."""
    keys = [low_key, high_key, _xor(_xor(low_key, high_key), KEY_PARITY)]
    x, y = x + low_key, y + high_key
    for group in range(1, 6):
        for turn in ROTATIONS[(group - 1) % 2]:
            x = x + y
            y = _xor(x, elementwise("shift_left", y, turn) | elementwise("shift_right", y, 32 - turn))
        x, y = x + keys[group % 3], y + keys[(group + 1) % 3] + group
    return [x, y]


def philox(keys: Sequence[Tensor], words: Sequence[Tensor]) -> Sequence[Tensor]:
    """Philox-4x32 with 10 rounds."""
    for _ in range(10):
        (low, high), (other_low, other_high) = (
            _words(word.cast(DType.u64) * factor)
            for word, factor in zip(words[::2], PHILOX_FACTORS, strict=True)
        )
        words = [
            _xor(_xor(other_high, words[1]), keys[0]),
            other_low,
            _xor(_xor(high, words[3]), keys[1]),
            low,
        ]
        keys = [key + step for key, step in zip(keys, PHILOX_KEY_STEPS, strict=True)]
    return words


def _unsigned(builder: GraphBuilder, size: Dim) -> Tensor:
    return builder.scalar(size, DType.u64)


def _paired_axis(builder: GraphBuilder, shape: Dims) -> tuple[Tensor, Tensor]:
    """The size and the stride of the first even axis, or else of the first of the longest."""
    size = stride = _unsigned(builder, 1)
    for axis, length in enumerate(shape):
        own = _unsigned(builder, length)
        wins = equal(size & 1, 1) & (equal(own & 1, 0) | (own > size))
        size, stride = (
            where(wins, own, size),
            where(wins, _unsigned(builder, product(shape[axis + 1 :])), stride),
        )
    return elementwise("max", size, 1), elementwise("max", stride, 1)


def _threefry_bits(state: Sequence[Tensor], shape: Dims, wide: bool) -> tuple[list[Tensor], Tensor]:
    """A block is one wide element, or two neighbours along one axis."""
    (key, counter, *rest), builder = state, state[0].builder
    places, count = builder.iota(product(shape)).cast(DType.u64), _unsigned(builder, product(shape))
    if wide:
        return [key, counter + count, *rest], _joined(*threefry(*_words(key), *_words(counter + places)))
    size, stride = _paired_axis(builder, shape)
    line, pairs = places / stride, (size + 1) / 2
    along = elementwise("rem", line, size)
    block = (line / size * pairs + along / 2) * stride + elementwise("rem", places, stride)
    words = threefry(*_words(key), *_words(counter + block))
    return [key, counter + count / size * pairs, *rest], where(equal(along & 1, 0), *words)


def _philox_bits(state: Sequence[Tensor], shape: Dims, wide: bool) -> tuple[list[Tensor], Tensor]:
    """The counter has 128 bits. In a state of two numbers, the key is its upper half too."""
    key, low, high = (*state, state[0])[:3]

    def advanced(steps: Tensor) -> list[Tensor]:
        return [low + steps, high + (low + steps < low).cast(DType.u64)]

    builder, count = key.builder, product(shape)
    blocks = ceil_div(count, 2 if wide else 4)
    counters = advanced(builder.iota(blocks).cast(DType.u64))
    words = philox(_words(key), [word for half in counters for word in _words(half)])
    columns = [_joined(*words[:2]), _joined(*words[2:])] if wide else words
    bits = concat([each.reshape((blocks, 1)) for each in columns], 1).reshape((blocks * len(columns),))
    return [key, *advanced(_unsigned(builder, blocks))][: len(state)], bits.slice(0, 0, count)


@hlo_op("rng_bit_generator", "@stablehlo.dynamic_rng_bit_generator")
def rng_bit_generator(
    state: Tensor, sizes: Tensor | None = None, *, node: Node, rng_algorithm: str
) -> list[Tensor]:
    """The state is a key and a counter. A narrow element is the low bits of a word."""
    check(state.dtype is DType.u64 and state.shape in ((2,), (3,)), "the state must be two or three u64")
    shape = result_shape(sizes) if sizes else node.shape
    parts = [state.slice(0, index, 1) for index in range(2 if state.shape == (2,) else 3)]
    generator = _threefry_bits if rng_algorithm == "THREE_FRY" else _philox_bits
    following, bits = generator(parts, shape, node.dtype.bits == 64)
    narrowed = bits.cast(DType[f"u{node.dtype.bits}"])
    return [concat(following, 0), reinterpret(narrowed, node.dtype).reshape(shape)]
