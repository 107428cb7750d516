"""The elementwise primitives on kernel values, defined for every input as `ir.reference` defines them."""

from collections.abc import Callable
from functools import partial

from tilewright.base.dtypes import DType
from tilewright.ir.formats import Format
from tilewright.kernels import functions, powers, trigonometry
from tilewright.kernels.functions import maximum, minimum
from tilewright.kernels.values import Value


def from_stored(raw: Value, dtype: DType) -> Value:
    if dtype is DType.bool:
        return raw.apply("not_equal", 0)
    if dtype is DType.bf16:
        return (raw.bitcast(DType.u16).convert(DType.u32) << 16).bitcast(DType.f32)
    return raw.convert(dtype.computed_as)


def to_stored(value: Value, dtype: DType) -> Value:
    if dtype is DType.bf16:
        bits = value.bitcast(DType.u32)
        nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return value.is_nan().select(0x7FC0, nearest_even).convert(DType.u16).bitcast(dtype)
    return value.convert(DType.u8 if dtype is DType.bool else dtype)


def rounded(value: Value, dtype: DType) -> Value:
    """A narrow float is computed as f32. This gives it the value it would have after being stored."""
    return value if dtype is dtype.computed_as else from_stored(to_stored(value, dtype), dtype)


def cast(value: Value, dtype: DType) -> Value:
    if dtype is DType.bool:
        return value.apply("not_equal", 0)
    if value.dtype.is_float and dtype.is_integer:
        too_high = value >= float(dtype.highest + 1)
        inside = (too_high | value.is_nan()).select(0, maximum(value, dtype.lowest))
        return too_high.select(dtype.highest, inside.convert(dtype))
    if value.dtype is DType.f64 and dtype is DType.f16:
        return rounded(_rounded_to_odd(value), dtype)
    return rounded(value.convert(dtype.computed_as), dtype)


def dequantized(form: Format, codes: Value, *others: Value) -> Value:
    rest = list(others)
    if form.bits:
        codes = codes << (form.code.bits - form.bits - rest.pop(0)) >> (form.code.bits - form.bits)
    value = codes.convert(DType.f32)
    for code, number in enumerate(memoryview(form.book).cast("f")):
        value = (codes >= code).select(codes.builder.constant(number, DType.f32), value)
    value = value - rest.pop(0).convert(DType.f32) if form.zero else value
    return value * rest.pop(0).convert(DType.f32) if form.scale else value


def _rounded_to_odd(wide: Value) -> Value:
    """An f32 that rounds to a narrower type as the f64 itself would."""
    nearest = wide.convert(DType.f32)
    back, bits = nearest.convert(DType.f64), nearest.bitcast(DType.u32)
    toward_zero = bits - (abs(back) > abs(wide)).convert(DType.u32)
    return (toward_zero | back.apply("not_equal", wide).convert(DType.u32)).bitcast(DType.f32)


def _divide(a: Value, b: Value, kind: str) -> Value:
    if a.dtype.is_float or (b.number or 0) > 0:
        return a.apply(kind, b)
    by_zero = b.equals(0)
    by_minus_one = b.equals(-1) if a.dtype.is_signed else by_zero
    result = a.apply(kind, (by_zero | by_minus_one).select(1, b))
    if kind == "rem":
        return by_zero.select(a, result)
    return by_zero.select(~(a ^ a), by_minus_one.select(-a, result))


def _shift(a: Value, count: Value, kind: str) -> Value:
    """A count that is negative or too large shifts every bit out, in two halves.

    NVPTX would turn a select between a shift and zero into one shift, by a count cut to 32 bits.
    """
    count = count.bitcast(DType[f"u{a.dtype.bits}"]).apply("min", a.dtype.bits).bitcast(a.dtype)
    return a.apply(kind, count >> 1).apply(kind, count - (count >> 1))


def _popcount(a: Value) -> Value:
    """Counts in each pair of bits, each four and each byte. A product then adds up the bytes."""
    bits = a.bitcast(DType[f"u{a.dtype.bits}"])
    each_byte = int(bits.dtype.highest) // 0xFF
    bits -= (bits >> 1) & (0x55 * each_byte)
    bits = (bits & (0x33 * each_byte)) + ((bits >> 2) & (0x33 * each_byte))
    bits = (bits + (bits >> 4)) & (0x0F * each_byte)
    return ((bits * each_byte) >> (a.dtype.bits - 8)).bitcast(a.dtype)


def _leading_zeros(a: Value) -> Value:
    for step in range(a.dtype.bits.bit_length() - 1):
        a |= a >> 2**step
    return _popcount(~a)


_COMPOSED: dict[str, Callable[..., Value]] = {
    "neg": Value.__neg__,
    "not": Value.__invert__,
    "abs": lambda a: abs(a) if a.dtype.is_float or a.dtype.is_signed else a,
    "div": lambda a, b: _divide(a, b, "div"),
    "rem": lambda a, b: _divide(a, b, "rem"),
    "shift_left": lambda a, b: _shift(a, b, "shift_left"),
    "shift_right": lambda a, b: _shift(a, b, "shift_right"),
    "pow": powers.power,
    "max": maximum,
    "min": minimum,
    "exp": functions.exp,
    "log": functions.log,
    "tanh": functions.tanh,
    "erf": functions.erf,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "atan2": trigonometry.atan2,
    "popcount": _popcount,
    "leading_zeros": _leading_zeros,
}


def elementwise(kind: str, first: Value, *others: Value) -> Value:
    return _COMPOSED[kind](first, *others) if kind in _COMPOSED else first.apply(kind, *others)


def fold_lanes(combine: Callable[[Value, Value], Value], vector: Value) -> Value:
    while vector.lanes > 1:
        half = vector.lanes // 2
        vector = combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector


def combine_lanes(kind: str, vector: Value) -> Value:
    return fold_lanes(partial(elementwise, kind), vector)
