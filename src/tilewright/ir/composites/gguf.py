"""The block formats of GGUF files, as rows: where in a block's bytes its codes and their tables lie."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.base.symbolic import product
from tilewright.ir import primitives as p
from tilewright.ir.composites import where
from tilewright.ir.composites.quantised import Table, dequantize_groups, derived
from tilewright.ir.primitives import compute
from tilewright.ir.tensor import Tensor, elementwise

LATTICES = ("iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s")
"""Their codes each stand for several numbers, in tables of hundreds of rows."""

SIGNS = np.array([-1, 1])
NON_LINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
DOUBLED_FP4 = np.array([sign * size for sign in (1, -1) for size in (0, 1, 2, 3, 4, 6, 8, 12)])


class Blocks:
    """Reads fields of all the blocks `[count, bytes]`, by their offsets, as `[count, entries]`."""

    def __init__(self, octets: Tensor) -> None:
        self.octets = octets

    def bytes(self, start: int, count: int = 1) -> Tensor:
        return self.octets.slice(1, start, count)

    def number(self, start: int, dtype: DType = DType.f16) -> Tensor:
        pieces = (self.bytes(start + n).cast(DType[f"u{dtype.bits}"]) for n in range(dtype.size))
        return _joined(*((piece, 8 * n) for n, piece in enumerate(pieces))).apply(p.Bitcast(dtype))

    def fields(self, start: int, count: int, bits: int, run: int) -> Tensor:
        """Each run of bytes gives the lowest field of all of them, then the next field of all, and so on."""
        return self._planes(start, count, run, "shift_right", range(0, 8, bits)) & (1 << bits) - 1

    def trits(self, start: int, count: int, digits: int) -> Tensor:
        """A byte is a fraction of 256, and these are its first digits in base 3."""
        rest = self._planes(start, count, count, "mul", [3**n for n in range(digits)])
        return (rest > 85).cast(DType.u8) + (rest > 170).cast(DType.u8)

    def _planes(self, start: int, count: int, run: int, kind: str, numbers: Sequence[int]) -> Tensor:
        blocks, column = self.octets.shape[0], np.array(numbers, np.uint8)[:, None]
        runs = self.bytes(start, count).reshape((blocks, count // run, 1, run))
        if runs.is_constant:  # Folding would leave a result that is larger than its operands to a kernel.
            shape = blocks, count // run, len(numbers), run
            planes = derived(DType.u8, shape, lambda x: compute(p.Elementwise(kind), [x, column], {}), runs)
        else:
            planes = elementwise(kind, runs, runs.builder.constant(column))
        return planes.reshape((blocks, count * len(numbers)))


class Parts(NamedTuple):
    """The entries of each table divide a block evenly among them."""

    codes: Tensor
    scales: Sequence[Tensor]
    offsets: Sequence[Tensor] = ()


class Layout(NamedTuple):
    number: int
    """By which a file names it."""
    elements: int
    bytes: int
    """Of a block."""
    bits: int
    """Of a code."""
    parts: Callable[[Blocks], Parts]
    zero: int = 0
    book: Array | None = None


def _joined(*fields: tuple[Tensor, int]) -> Tensor:
    """Each is moved up by its number of bits."""
    return reduce(
        partial(elementwise, "or"), (elementwise("shift_left", x, n) if n else x for x, n in fields)
    )


def _in_a_row(first: Tensor, *others: Tensor) -> Tensor:
    return first.apply(p.Concat(1), *others)


def _six_bits(low: Tensor, high: Tensor) -> Tensor:
    return _joined((low, 0), (high, 4)).cast(DType.i8) - 32


def _nibbles(b: Blocks, start: int) -> Tensor:
    return b.fields(start, 16, 4, 16)


def _five_bits(b: Blocks, start: int) -> Tensor:
    return _joined((_nibbles(b, start + 4), 0), (b.fields(start, 4, 1, 1), 4))


def _signed_bytes(start: int, count: int, scale: DType, b: Blocks) -> Parts:
    return Parts(elementwise("xor", b.bytes(start, count), 128), [b.number(0, scale)])


def _q2_k(b: Blocks) -> Parts:
    scales, minima = b.bytes(0, 16) & 15, elementwise("shift_right", b.bytes(0, 16), 4)
    return Parts(b.fields(16, 64, 2, 32), [b.number(80), scales], [-b.number(82), minima])


def _q3_k(b: Blocks) -> Parts:
    codes = _joined((b.fields(32, 64, 2, 32), 0), (b.fields(0, 32, 1, 32), 2))
    return Parts(codes, [b.number(108), _six_bits(b.fields(96, 8, 4, 8), b.fields(104, 4, 2, 4))])


def _with_minima(b: Blocks, codes: Tensor) -> Parts:
    """Eight scales and minima of 6 bits. The last four of each keep their top bits above the first four."""

    def table(number: int) -> Tensor:
        first, low = b.bytes(4 + 4 * number, 4), b.fields(12, 4, 4, 4).slice(1, 4 * number, 4)
        return _in_a_row(first & 63, _joined((low, 0), (elementwise("shift_right", first, 6), 4)))

    return Parts(codes, [b.number(0), table(0)], [-b.number(2), table(1)])


def _q5_k(b: Blocks) -> Parts:
    return _with_minima(b, _joined((b.fields(48, 128, 4, 32), 0), (b.fields(16, 32, 1, 32), 4)))


def _q6_k(b: Blocks) -> Parts:
    codes = _joined((b.fields(0, 128, 4, 64), 0), (b.fields(128, 64, 2, 32), 4))
    return Parts(codes, [b.number(208), b.bytes(192, 16).cast(DType.i8)])


def _iq4_xs(b: Blocks) -> Parts:
    scales = _six_bits(b.fields(4, 4, 4, 1), b.fields(2, 2, 2, 1))
    return Parts(b.fields(8, 128, 4, 16), [b.number(0), scales])


def _tq1_0(b: Blocks) -> Parts:
    return Parts(_in_a_row(b.trits(0, 32, 5), b.trits(32, 16, 5), b.trits(48, 4, 4)), [b.number(52)])


def _mxfp4(b: Blocks) -> Parts:
    """The scale is 2^(e - 128). It is never NaN, so it takes a bf16."""
    e = b.bytes(0).cast(DType.u16)
    return Parts(_nibbles(b, 1), [where(e < 2, (e + 1) * 32, (e - 1) * 128).apply(p.Bitcast(DType.bf16))])


def _nvfp4(b: Blocks) -> Parts:
    """A scale is half of an unsigned e4m3, whose NaN counts as 0."""
    e = b.bytes(0, 4)
    halves = where(elementwise("equal", e, 127), 0, e & 127).apply(p.Bitcast(DType.f8e4m3fnuz))
    return Parts(b.fields(4, 32, 4, 8), [halves])


LAYOUTS = {
    "q4_0": Layout(2, 32, 18, 4, lambda b: Parts(_nibbles(b, 2), [b.number(0)]), zero=8),
    "q4_1": Layout(3, 32, 20, 4, lambda b: Parts(_nibbles(b, 4), [b.number(0)], [b.number(2)])),
    "q5_0": Layout(6, 32, 22, 5, lambda b: Parts(_five_bits(b, 2), [b.number(0)]), zero=16),
    "q5_1": Layout(7, 32, 24, 5, lambda b: Parts(_five_bits(b, 4), [b.number(0)], [b.number(2)])),
    "q8_0": Layout(8, 32, 34, 8, partial(_signed_bytes, 2, 32, DType.f16), zero=128),
    "q8_1": Layout(9, 32, 36, 8, partial(_signed_bytes, 4, 32, DType.f16), zero=128),
    "q2_k": Layout(10, 256, 84, 2, _q2_k),
    "q3_k": Layout(11, 256, 110, 3, _q3_k, zero=4),
    "q4_k": Layout(12, 256, 144, 4, lambda b: _with_minima(b, b.fields(16, 128, 4, 32))),
    "q5_k": Layout(13, 256, 176, 5, _q5_k),
    "q6_k": Layout(14, 256, 210, 6, _q6_k, zero=32),
    "q8_k": Layout(15, 256, 292, 8, partial(_signed_bytes, 4, 256, DType.f32), zero=128),
    "iq4_nl": Layout(20, 32, 18, 4, lambda b: Parts(_nibbles(b, 2), [b.number(0)]), book=NON_LINEAR),
    "iq4_xs": Layout(23, 256, 136, 4, _iq4_xs, book=NON_LINEAR),
    "tq1_0": Layout(34, 256, 54, 2, _tq1_0, zero=1),
    "tq2_0": Layout(35, 256, 66, 2, lambda b: Parts(b.fields(0, 64, 2, 32), [b.number(64)]), zero=1),
    "mxfp4": Layout(39, 32, 17, 4, _mxfp4, book=DOUBLED_FP4),
    "nvfp4": Layout(40, 64, 36, 4, _nvfp4, book=DOUBLED_FP4),
    "q1_0": Layout(41, 128, 18, 1, lambda b: Parts(b.fields(2, 16, 1, 1), [b.number(0)]), book=SIGNS),
    "q2_0": Layout(42, 64, 18, 2, lambda b: Parts(b.fields(2, 16, 2, 1), [b.number(0)]), zero=1),
}


def dequantize_blocks(octets: Tensor, format: str, shape: Sequence[int], dtype: DType = DType.f32) -> Tensor:
    """A tensor from its bytes, which run along its last axis. A constant stays about as small as they are."""
    p.check(
        format not in LATTICES,
        f"the lattice format {format.upper()} is not supported: use a file in a K format, such as Q2_K or "
        "Q3_K, or in IQ4_XS",
    )
    p.check(format in LAYOUTS, f"there is no GGUF format '{format}': use one of {', '.join(LAYOUTS)}")
    layout, name = LAYOUTS[format], format.upper()
    p.check(shape and min(shape) >= 0, f"a tensor in {name} cannot have the shape {tuple(shape)}")
    *outer, depth = shape
    p.check(depth % layout.elements == 0, f"{name} has blocks of {layout.elements}, but a row has {depth}")
    count = product(shape) // layout.elements
    reason = f"the bytes given and those of {tuple(shape)} in {name} must be as many"
    octets.builder.unify(octets.type.count, count * layout.bytes, reason)
    if not count:
        return octets.builder.scalar(0, dtype).broadcast_to(shape)
    codes, scales, offsets = layout.parts(Blocks(octets.reshape((count, layout.bytes))))

    def table(entries: Tensor) -> Table:
        group = layout.elements // p.static(entries.shape)[1]
        return entries.reshape((*outer, depth // group)), group

    return dequantize_groups(
        codes.reshape(shape),
        layout.bits,
        [*map(table, scales)],
        layout.zero,
        [*map(table, offsets)],
        layout.book,
        DType.f32 if dtype is DType.f64 else dtype,
    ).cast(dtype)
