"""WGSL expressions for arithmetic on one lane.

WGSL has no narrow types. A narrow integer is held extended to 32 bits, and a narrow float, which is only ever
stored and converted, as its bits in a `u32`.

A driver's compiler may reassociate floats and assume that none is NaN, which would undo the exact steps of
`exp` and its kin. So results pass through `kept_f32` or `kept_f64`, an identity that it cannot see through.
"""

import numpy as np

from tilewright.base.dtypes import DType

_OPERATORS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "rem": "%",
    "and": "&",
    "or": "|",
    "xor": "^",
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
}

_REMAINDER = """fn remainder_{type}(a: {type}, b: {type}) -> {type} {{
let divisor = abs(b);
var rest = abs(a);
if {undefined} {{ return {nan}; }}
var part = divisor;
while part + part <= rest {{ part += part; }}
loop {{
rest = select(rest, kept_{type}(rest - part), part <= rest);
if part <= divisor {{ break; }}
part *= 0.5;
}}
return bitcast<{type}>(bitcast<{bits}>(rest) | ((bitcast<{bits}>(a) >> {top}u) << {top}u));
}}"""


def remainder(dtype: DType) -> str:
    """Long division, in which every subtraction is exact. WGSL's `%` rounds."""
    undefined = f"{_is_nan('a', dtype, '>=')} || {_is_nan('b', dtype)} || divisor == 0"
    return _REMAINDER.format(
        type=dtype, bits=bits_type(dtype), top=dtype.bits - 1, undefined=undefined, nan=constant("nan", dtype)
    )


def _is_nan(value: str, dtype: DType, comparison: str = ">") -> str:
    """By its bits, since a compiler may take `x != x` to be false. With `>=`, infinities count too."""
    infinity = "0xffe0000000000000lu" if dtype.size == 8 else "0xff000000u"
    return f"(({to_bits(value, dtype)} << 1u) {comparison} {infinity})"


def type_name(dtype: DType) -> str:
    if dtype is DType.bool or dtype.size >= 4:
        return dtype.name
    return "i32" if dtype.is_signed else "u32"


def bits_type(dtype: DType) -> DType:
    return DType.u64 if dtype.size == 8 else DType.u32


def wrapped(value: str, dtype: DType) -> str:
    """A 32-bit value cut to a narrow type's bits."""
    return f"extractBits({value}, 0u, {dtype.bits}u)" if dtype.size < 4 and dtype is not DType.bool else value


def from_bits(bits: str, dtype: DType) -> str:
    return wrapped(f"bitcast<{type_name(dtype)}>({bits})", dtype)


def to_bits(value: str, dtype: DType) -> str:
    bits = f"bitcast<{bits_type(dtype).name}>({value})"
    return f"extractBits({bits}, 0u, {dtype.bits}u)" if dtype.size < 4 else bits


def constant(text: str, dtype: DType) -> str:
    """Floats depend on `zero`, which is loaded: a literal may not be infinite, and `x * 0` is folded."""
    if dtype is DType.bool:
        return "true" if int(text) else "false"
    if dtype.is_integer:
        half = 1 << dtype.bits - 1
        number = (int(text) + half * dtype.is_signed) % (2 * half) - half * dtype.is_signed
        if number == -(1 << 63):
            return "bitcast<i64>(0x8000000000000000lu | u64(zero))"
        return f"{type_name(dtype)}({number}{'lu' if dtype is DType.u64 else ''})"
    with np.errstate(over="ignore"):
        value = dtype.numpy.type(float(text))
    bits = int(np.array(value).view(f"u{dtype.size}"))
    if dtype.size < 4:
        return f"{bits}u"
    return f"bitcast<f64>({bits}lu | u64(zero))" if dtype is DType.f64 else f"bitcast<f32>({bits}u | zero)"


def convert(value: str, source: DType, target: DType) -> str:
    if source is DType.f16:
        return f"from_half({value})"
    if target is DType.f16:
        return f"to_half({value})"
    if source is DType.bool:
        return f"select({type_name(target)}(0), {type_name(target)}(1), {value})"
    if source.is_integer and target.is_integer and source.size <= 4 < target.size:
        value = f"{'i64' if source.is_signed else 'u64'}({value})"
    return wrapped(f"{type_name(target)}({value})", target)


def compute(kind: str, operands: list[str], source: DType, result: DType) -> str:
    expression = _expression(kind, operands, source, result)
    is_arithmetic = result.is_float and result.size >= 4 and kind not in ("select", "bitcast")
    return f"kept_{result}({expression})" if is_arithmetic else expression


def _expression(kind: str, operands: list[str], source: DType, result: DType) -> str:
    a, b = operands[0], operands[-1]
    match kind:
        case "not_equal" if source.is_float:  # WGSL's `!=` is false for a NaN.
            return _is_nan(a, source) if a == b else f"!({a} == {b})"
        case "rem" if source.is_float:
            return f"remainder_{source}({a}, {b})"
        case "fma":
            return f"fused_{source}({', '.join(operands)})"
        case "select" if result.is_float and result.size >= 4:  # Or it may become a `max`, which drops NaN.
            return f"select(kept_{result}({b}), {operands[1]}, {a})"
        case "xor" if source is DType.bool:
            return f"({a} != {b})"
        case "less" | "less_equal" if source is DType.bool:
            return f"(!{a} {'&' if kind == 'less' else '|'} {b})"
        case _ if kind in _OPERATORS:
            return wrapped(f"({a} {_OPERATORS[kind]} {b})", result)
        case "shift_left" | "shift_right":
            return wrapped(f"({a} {'<<' if kind == 'shift_left' else '>>'} u32({b}))", result)
        case "select":
            return f"select({b}, {operands[1]}, {a})"
        case "neg":
            return f"(-{a})"
        case "convert":
            return convert(a, source, result)
        case "bitcast":
            return from_bits(to_bits(a, source), result)
    return wrapped(f"{kind}({', '.join(operands)})", result)
