"""The elementwise primitives on kernel values, defined for every input as their `reference` defines them."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from tilewright.base.dtypes import DType
from tilewright.ir.formats import Format
from tilewright.kernels import functions, powers, trigonometry
from tilewright.kernels.functions import maximum, minimum
from tilewright.kernels.small_types import from_byte, to_byte
from tilewright.kernels.values import Value


def from_stored(raw: Value, dtype: DType) -> Value:
    if dtype is DType.bool:
        return raw.apply("not_equal", 0)
    if dtype is DType.bf16:
        value = (raw.bitcast(DType.u16).convert(DType.u32) << 16).bitcast(DType.f32)
    elif dtype.is_small:
        value = from_byte(raw, dtype)
    else:
        return raw.convert(dtype.computed_as)
    if dtype.is_float:
        raw.builder.remember((dtype, value), raw)
    return value


def to_stored(value: Value, dtype: DType) -> Value:
    if raw := value.builder.recall((dtype, value)):
        return raw
    if dtype is DType.bf16:
        bits = value.bitcast(DType.u32)
        nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return value.is_nan().select(0x7FC0, nearest_even).convert(DType.u16).bitcast(dtype)
    return to_byte(value, dtype) if dtype.is_small else value.convert(dtype.stored_as)


def rounded(value: Value, dtype: DType) -> Value:
    """A narrow type is computed in a wider one. This gives it the value it would have after being stored."""
    return value if dtype is dtype.computed_as else from_stored(to_stored(value, dtype), dtype)


def cast(value: Value, dtype: DType) -> Value:
    if dtype is DType.bool:
        return value.apply("not_equal", 0)
    if value.dtype.is_float and dtype.is_integer:
        too_high = value >= float(dtype.highest + 1)
        inside = (too_high | value.is_nan()).select(0, maximum(value, dtype.lowest))
        return too_high.select(dtype.highest, inside.convert(dtype.computed_as))
    if value.dtype is DType.f64 and (dtype is DType.f16 or dtype.is_small):
        return rounded(_rounded_to_odd(value), dtype)
    return rounded(value.convert(dtype.computed_as), dtype)


def nearest_steps(steps: Value, zero: Value) -> Value:
    """The code less its zero, still as a float."""
    ends = zero.dtype.lowest, zero.dtype.highest
    low, high = (end - (zero.convert(DType.f32) if zero.number is None else zero.number) for end in ends)
    inside = (steps > low).select(steps, low)
    return (inside < high).select(inside, high).apply("round")


def quantized(steps: Value, zero: Value) -> Value:
    return (nearest_steps(steps, zero).convert(DType.i32) + zero.convert(DType.i32)).convert(zero.dtype)


def decoded(form: Format, levels: Value, tables: Sequence[Value]) -> Value:
    """`tables` has an entry of each. Without one of zeros, `levels` is less the format's own zero already."""
    given = (each.convert(DType.f32) for each in tables)
    levels = levels - next(given) if form.zeros else levels
    scale = reduce(Value.__mul__, [next(given) for _ in form.scales])
    return levels.fma(scale, reduce(Value.__mul__, given)) if form.offsets else levels * scale


def level_of(form: Format, codes: Value) -> Value:
    """Less the format's own zero. A book is searched by one bit after another."""
    if not form.book:
        return codes.bitcast(DType.i32).convert(DType.f32) - form.zero
    levels = [codes.builder.constant(n - form.zero, DType.f32) for n in memoryview(form.book).cast("f")]
    for bit in range(form.bits):
        is_clear = (codes & 1 << bit).equals(0)
        levels = [is_clear.select(*pair) for pair in zip(levels[::2], levels[1::2], strict=True)]
    return levels[0]


def level_in_place(form: Format, word: Value, shift: int) -> Value:
    """`level_of` the code from that bit on, with no book. Under the right exponent, it counts in ones."""
    half, place = divmod(shift, 16)
    bits = (word >> 16 * half) & ((1 << form.bits) - 1 << place) | (150 - place) << 23
    return bits.bitcast(DType.f32) - ((1 << 23 - place) + form.zero)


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
