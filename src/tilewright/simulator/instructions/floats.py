"""Floating-point arithmetic. An `.approx` instruction gives the accurate result."""

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.simulator import rounding
from tilewright.simulator.decoding import FLOATS, Function, Instruction, Step, decodes, elementwise


def low_half(x: Array) -> Array:
    return x.astype(np.uint16)


def high_half(x: Array) -> Array:
    return (x >> 16).astype(np.uint16)


def packed(low: Array, high: Array) -> Array:
    return low.view(np.uint16) | high.view(np.uint16).astype(np.uint32) << 16


def widened(bits: Array, type: str) -> Array:
    """A 16-bit float as f64."""
    return (rounding.from_bf16(bits) if type.startswith("bf") else bits.view(np.float16)).astype(np.float64)


def with_modifiers(instruction: Instruction, function: Function) -> Function:
    """Lifts a function on f32 or f64 to the instruction's type, with .ftz and .sat."""
    type, flush, saturate = instruction.type, instruction.take("ftz"), instruction.take("sat")
    if type in ("f32", "f64") and not flush and not saturate:
        return function

    def scalar(*values: Array) -> Array:
        if type.startswith("f16"):
            values = tuple(value.view(np.float16) for value in values)
        if flush:
            values = tuple(map(rounding.flushed, values))
        if "16" in type:
            result = function(*(widened(value, type) for value in values))
            result = rounding.to_bf16(result) if type.startswith("bf") else result.astype(np.float16)
        else:
            result = function(*values)
        result = rounding.flushed(result) if flush else result
        return rounding.saturated(result) if saturate else result

    if type.endswith("x2"):
        return lambda *values: packed(scalar(*map(low_half, values)), scalar(*map(high_half, values)))
    return scalar


def in_f64(function: Function) -> Function:
    return lambda x: function(x.astype(np.float64)).astype(x.dtype)


BINARY: dict[str, Function] = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
UNARY: dict[str, Function] = {
    "neg": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "rcp": np.reciprocal,
    "rsqrt": in_f64(lambda x: 1 / np.sqrt(x)),
    "ex2": in_f64(np.exp2),
    "lg2": in_f64(np.log2),
    "sin": in_f64(np.sin),
    "cos": in_f64(np.cos),
    "tanh": in_f64(np.tanh),
}


@decodes(*UNARY, types=FLOATS)
def unary(instruction: Instruction) -> Step:
    instruction.take("rn", "approx")
    return elementwise(
        instruction, with_modifiers(instruction, UNARY[instruction.name]), *[instruction.type] * 2
    )


@decodes(*BINARY, types=FLOATS)
def binary(instruction: Instruction) -> Step:
    instruction.take("rn", "approx", "full")
    return elementwise(
        instruction, with_modifiers(instruction, BINARY[instruction.name]), *[instruction.type] * 3
    )


@decodes("fma", "mad", types=FLOATS)
def fused_multiply_add(instruction: Instruction) -> Step:
    instruction.require("rn")
    function = {"f32": rounding.fma_f32, "f64": rounding.fma_f64}.get(instruction.type, rounding.fma_to_odd)
    return elementwise(instruction, with_modifiers(instruction, function), *[instruction.type] * 4)


@decodes("min", "max", types=FLOATS)
def extremum(instruction: Instruction) -> Step:
    """A NaN loses to a number unless the instruction says .NaN, and -0 is below +0."""
    largest = instruction.name == "max"
    choices = (np.minimum, np.maximum) if instruction.take("NaN") else (np.fmin, np.fmax)
    choose, signs = choices[largest], np.bitwise_and if largest else np.bitwise_or

    def function(a: Array, b: Array) -> Array:
        # Multiplying by 1 quietens a signalling NaN, which the C library's fmin would let through.
        result: Array = choose(a * 1, b * 1)
        if np.count_nonzero(equal := a == b):
            bits = f"u{a.itemsize}"
            return np.where(equal, signs(a.view(bits), b.view(bits)).view(a.dtype), result)
        return result

    return elementwise(instruction, with_modifiers(instruction, function), *[instruction.type] * 3)


@decodes("copysign", types=("f32", "f64"))
def copy_sign(instruction: Instruction) -> Step:
    """The sign comes from the first operand."""
    return elementwise(instruction, lambda a, b: np.copysign(b, a), *[instruction.type] * 3)


def is_subnormal(x: Array) -> Array:
    result: Array = (x != 0) & (np.abs(x) < np.finfo(x.dtype).smallest_normal)
    return result


PROPERTIES: dict[str, Function] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda x: x == x,
    "notanumber": np.isnan,
    "normal": lambda x: np.isfinite(x) & ~is_subnormal(x),
    "subnormal": is_subnormal,
}


@decodes("testp", types=("f32", "f64"))
def has_property(instruction: Instruction) -> Step:
    return elementwise(instruction, PROPERTIES[instruction.require(*PROPERTIES)], "pred", instruction.type)
